"""Has ``subprocess`` start a proxy in place of a command that a server's fork can run."""

import os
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


def _has_torch(executable):
    """Whether a Python is that of PyTorch's environment, or of one that a check laid over it."""
    prefix = Path(executable).parents[1]
    notes = prefix.glob("lib/*/site-packages/*.pth")
    return prefix == TORCH_ENV or any(f"'{TORCH_ENV}/lib/" in note.read_text() for note in notes)


class Redirection:
    def __init__(self, folder):
        """``folder`` has each server's socket."""
        self.wanted = True
        self._folder, self._usual = folder, _read_at_start(os.environ)

    def install(self):
        start_process, start_child = subprocess.Popen.__init__, Child.__init__

        def child(handle, command, isolation, pass_fds=()):
            pass_fds = _ForSupervisor(pass_fds)
            pass_fds.server = self._server_for(command.argv, {**os.environ, **command.env})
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

    def _server_for(self, argv, variables):
        command = self.wanted and python_command(list(map(os.fsdecode, argv)), variables)
        if not (command and Path(command[0]).is_absolute()):
            return None
        changed = dict(_read_at_start(variables).items() ^ self._usual.items()).keys()
        if any(command[: len(start)] == start for start in _OURS):
            return None if changed else self._folder / "trtbot"
        has_torch = changed <= {"PYTHONPATH"} and _has_torch(command[0])
        return self._folder / "torch" if has_torch else None
