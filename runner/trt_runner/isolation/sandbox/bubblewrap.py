"""What a sandbox holds, as bubblewrap's arguments. It starts empty and gets what is listed."""

import os
import shutil
import site
import sys
from collections.abc import Iterator
from pathlib import Path

import trt_ci
import trt_runner
from trt_ci.errors import TrtbotError
from trt_runner.isolation.sandbox.terms import Command, Isolation

HOME = "/tmp/.home"
# Files here take memory, so they count against its limit.
RAM_DISKS = ["/tmp", "/dev"]

_SYSTEM = [
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys/devices/system"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/localtime", "/etc/os-release"),
]
_NETWORK = [
    *("/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs", "/etc/ssl/cert.pem"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs"),
]
# A prefix may be the home itself, or a project's folder, so it is never shown whole.
_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "ssl", "pyvenv.cfg")
# Of a discrete GPU, of WSL, and of a Jetson.
_GPU_DEVICES = ("nvidia*", "dxg", "nvmap", "nvhost-*", "nvgpu")
_MOST_LINKS = 40
_READ, _WRITE, _HIDE = "--ro-bind", "--bind", "--tmpfs"


def _links_from(executable: Path) -> list[Path]:
    hops = [executable]
    while hops[-1].is_symlink() and len(hops) < _MOST_LINKS:
        hops.append(Path(os.path.normpath(hops[-1].parent / hops[-1].readlink())))
    return hops[1:]


def environment_parts(prefix: Path) -> list[Path]:
    """Returns what a sandbox must show for an environment's Python to start."""
    python = prefix / "bin/python"
    prefixes = (prefix, python.resolve().parents[1])
    return [*_links_from(python), *(each / part for each in prefixes for part in _PREFIX_PARTS)]


def _interpreter() -> Iterator[Path]:
    yield from _links_from(Path(sys.executable))
    for prefix in {Path(sys.prefix), Path(sys.base_prefix)}:
        yield from (prefix / part for part in _PREFIX_PARTS)
    if site.ENABLE_USER_SITE:
        yield Path(site.getusersitepackages())
    # An editable install leaves these in a checkout, the rest of which stays out of sight.
    for package in (trt_ci, trt_runner):
        yield from map(Path, package.__path__)


def _wanted(command: Command, isolation: Isolation) -> dict[Path, str]:
    system = [*_SYSTEM, *(_NETWORK if command.online(isolation) else ())]
    if command.gpu:
        system.append("/sys")
    ours = [*map(Path, system), *_interpreter(), *isolation.readable]
    home = os.path.expanduser("~")  # noqa: PTH111 - Path raises for a user with no home.
    hidden = [Path(home), *isolation.hidden]
    wanted: dict[Path, str] = {}
    for paths, how in ((hidden, _HIDE), (ours, _READ), (command.readable, _READ)):
        wanted |= dict.fromkeys(_spellings(list(paths)), how)
    return wanted | dict.fromkeys(_spellings(list(command.writable)), _WRITE)


def _spellings(paths: list[Path]) -> Iterator[Path]:
    """Yields each path that exists, both as given and with its links resolved."""
    for path in paths:
        if os.path.exists(path):  # noqa: PTH110 - Path.exists raises where access is denied.
            yield Path(os.path.normpath(path.absolute()))
            yield path.resolve()


def _mounts(wanted: dict[Path, str]) -> dict[Path, str]:
    """Returns the mounts, outer folders first, less those that a folder around them settles."""
    mounts: dict[Path, str] = {}
    for path in sorted(wanted, key=lambda path: path.parts):
        around = next((mounts[parent] for parent in path.parents if parent in mounts), _HIDE)
        if wanted[path] != around and (around == _HIDE or path == path.resolve()):
            mounts[path] = wanted[path]
    return mounts


def arguments(command: Command, isolation: Isolation) -> list[str]:
    """Returns the start of a command line. The program that follows it becomes process 1."""
    program = shutil.which("bwrap")
    if program is None:
        raise TrtbotError("bubblewrap is not installed; install the package `bubblewrap`")
    line = [program, "--unshare-all", "--die-with-parent", "--new-session", "--as-pid-1"]
    line += ["--cap-drop", "ALL"]
    if command.online(isolation):
        line.append("--share-net")
    line += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--dir", HOME]
    if command.gpu:
        for device in (path for pattern in _GPU_DEVICES for path in Path("/dev").glob(pattern)):
            line += ["--dev-bind", str(device), str(device)]
    mounts = _mounts(_wanted(command, isolation))
    for path, how in mounts.items():
        line += [how, str(path)] if how == _HIDE else [how, str(path), str(path)]
    cwd = str(command.cwd.resolve())
    line += ["--dir", cwd, "--chdir", cwd]
    for path in (*(path for path, how in mounts.items() if how == _HIDE), Path("/")):
        line += ["--remount-ro", str(path)]
    return [*line, "--"]
