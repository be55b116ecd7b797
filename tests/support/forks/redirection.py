"""Has ``subprocess`` start a proxy in place of a command that a server's fork can run."""

import os
import re
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tests.support.forks.execution import python_command
from trt_runner.isolation.modules import module_command
from trt_runner.isolation.sandbox import Child

ROOT = Path(__file__).parents[3]
TORCH_ENV = Path(os.environ.get("TORCH_ENV") or ROOT / ".venv/torch")
HARMLESS_PATH = "PYTEST_PYTHONPATH_HIDES_NOTHING"
"""A test sets this variable if its PYTHONPATH replaces no module that a server has imported."""
_OURS = (
    [sys.executable, str(Path(sys.executable).with_name("trtbot"))],
    [sys.executable, "-m", "trt_ci"],
    [sys.executable, str(Path(__file__).parents[3] / "ci" / "action" / "__main__.py")],
    module_command("")[:-1],
)
_PROXY = [sys.executable, "-I", "-S", "-c", Path(__file__).with_name("proxy.py").read_text()]
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "MALLOC_", "GLIBC_", "ORT_")
_FOLLOWED = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
_NOT_PASSED_ON = {"executable", "preexec_fn", "shell", "umask", "user"}


class _ForSupervisor(list):
    """A supervisor's descriptors, which tell ``Popen`` the server for what it supervises."""

    server = None


def _read_at_start(variables):
    named = (name for name in variables if name.startswith(_READ_AT_START))
    return {name: variables[name] for name in named if name not in _FOLLOWED}


def _has_packages_of(executable, environment):
    """Whether a Python is that of an environment, or of one that a check laid over it."""
    prefix = Path(executable).parents[1]
    notes = prefix.glob("lib/*/site-packages/*.pth")
    return prefix == environment or any(f"'{environment}/lib/" in n.read_text() for n in notes)


def _imports_onnx(script):
    """Other scripts start about as soon as a fork, and many are there to show what they import."""
    return script.is_file() and re.search(rb"import .*\bonnx\b|from onnx\b", script.read_bytes())


class Redirection:
    def __init__(self, folder):
        """``folder`` has each server's socket."""
        self.wanted = True
        self._folder, self._usual = folder, _read_at_start(os.environ)

    def install(self):
        start_process, start_child = subprocess.Popen.__init__, Child.__init__

        def child(handle, command, isolation, pass_fds=()):
            pass_fds, variables = _ForSupervisor(pass_fds), {**os.environ, **command.env}
            pass_fds.server = self._server_for(command.argv, variables, command.cwd)
            if pass_fds.server:
                # A worker's own children are forks too.
                command = replace(command, readable=[*command.readable, self._folder])
            start_child(handle, command, isolation, pass_fds)

        def process(handle, args, *more, **options):
            server, at = self._place_of_proxy(args, options)
            if not server:
                start_process(handle, args, *more, **options)
                return
            passed = options.pop("pass_fds", ())
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
                connection.connect(str(server))
                number = connection.fileno()
                words = [*args[:at], *_PROXY, str(number), " ".join(map(str, passed)), *args[at:]]
                start_process(handle, words, *more, pass_fds=[*passed, number], **options)
            handle.args = args

        subprocess.Popen.__init__, Child.__init__ = process, child

    def _place_of_proxy(self, args, options):
        """Returns the server's socket or None, and how many of the arguments come before it."""
        if isinstance(passed := options.get("pass_fds"), _ForSupervisor):
            # Those of bubblewrap.
            return passed.server, len(args) - 1 - args[::-1].index(sys.executable)
        if isinstance(args, list | tuple) and _NOT_PASSED_ON.isdisjoint(options):
            return self._server_for(args, options.get("env") or os.environ), 0
        return None, 0

    def _server_for(self, argv, variables, export_folder=None):
        command = self.wanted and python_command(list(map(os.fsdecode, argv)), variables)
        if not (command and Path(command[0]).is_absolute()):
            return None
        changed = dict(_read_at_start(variables).items() ^ self._usual.items()).keys()
        if changed - {"PYTHONPATH"}:
            return None
        if any(command[: len(start)] == start for start in _OURS):
            return self._folder / "trtbot" if HARMLESS_PATH in variables or not changed else None
        if _has_packages_of(command[0], TORCH_ENV):
            return self._folder / "torch"
        exports = export_folder and command[1] != "-c" and _imports_onnx(export_folder / command[1])
        ours = exports and _has_packages_of(command[0], Path(sys.prefix))
        return self._folder / "trtbot" if ours else None
