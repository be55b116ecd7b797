"""Installs trtbot with the job's Python, unless a cache has restored the same install.

With the argument ``key`` it only names the install. It runs before trtbot is there, and perhaps on
too old a Python, so it imports nothing but the standard library.
"""

import hashlib
import os
import platform
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("bot/trt_bot", "ci/trt_ci", "runner/trt_runner")
_OLDEST_PYTHON = (3, 10)
# NVIDIA's images set these for their own packages. Their pins conflict with trtbot's.
_IMAGE_SETTINGS = ("PIP_CONSTRAINT", "PIP_NO_BUILD_ISOLATION")


def main() -> None:
    if sys.version_info < _OLDEST_PYTHON:
        _fail(
            f"python3 is {platform.python_version()}, and trtbot needs 3.10 or later. "
            "Use a newer image, or run actions/setup-python first."
        )
    folder = Path(os.environ["RUNNER_TEMP"], "trtbot")
    key, stamp = _key(folder), folder / "installed"
    installed = stamp.is_file() and stamp.read_text() == key
    if sys.argv[1:] == ["key"]:
        with Path(os.environ["GITHUB_OUTPUT"]).open("a") as outputs:
            outputs.write(f"folder={folder}\nkey={key}\npresent={str(installed).lower()}\n")
    elif not installed:
        _install(folder)
        stamp.write_text(key)


def _key(folder: Path) -> str:
    """Returns the install's cache key. It covers the path and the system's packages too."""
    system = sorted(f"{each.name}=={each.version}" for each in metadata.distributions())
    machine = [sys.version, sys.executable, platform.machine(), *platform.libc_ver()]
    digest = hashlib.sha256("\n".join([str(folder), *machine, *system]).encode())
    sources = sorted(path for package in _PACKAGES for path in (_ROOT / package).rglob("*"))
    for path in (_ROOT / "pyproject.toml", _ROOT / "constraints.txt", *sources):
        if path.is_file() and path.suffix != ".pyc":
            digest.update(bytes(path.relative_to(_ROOT)) + path.read_bytes())
    return f"trtbot-install-{digest.hexdigest()[:32]}"


def _install(folder: Path) -> None:
    # The system's packages are an image's TensorRT, and what the workflow installed for exports.
    venv.create(folder, system_site_packages=True, clear=True, symlinks=True)
    python = [str(folder / "bin" / "python"), "-I", "-m"]
    # Images built on Ubuntu, as NVIDIA's are, often have pip but no ensurepip.
    for get_pip in (["pip", "--version"], ["ensurepip"]):
        if subprocess.run([*python, *get_pip], capture_output=True).returncode == 0:
            break
    else:
        _fail("python3 has neither pip nor ensurepip. Install python3-pip in an earlier step.")
    env = {name: value for name, value in os.environ.items() if name not in _IMAGE_SETTINGS}
    install = ["pip", "install", "--quiet", f"--constraint={_ROOT / 'constraints.txt'}", str(_ROOT)]
    if subprocess.run([*python, *install], env=env).returncode:
        _fail("pip could not install trtbot. Its reason is in this step's log.")


def _fail(message: str) -> None:
    print(f"::error title=trtbot::{message}")
    sys.exit(3)


if __name__ == "__main__":
    main()
