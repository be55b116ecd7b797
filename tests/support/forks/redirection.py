"""Has ``subprocess`` start a proxy in place of ``trtbot``, a job's process or a worker."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

from trt_runner.isolation.modules import module_command
from trt_runner.isolation.sandbox import Child

TRTBOT_COMMANDS = (
    [str(Path(sys.executable).with_name("trtbot"))],
    [sys.executable, "-m", "trt_ci"],
)
MODULE_COMMAND = module_command("")[:-1]
_PROXY = [sys.executable, "-I", "-S", "-c", Path(__file__).with_name("proxy.py").read_text()]
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "MALLOC_", "GLIBC_", "OMP_", "ORT_")
_NOT_PASSED_ON = {"preexec_fn", "user", "umask"}


class _OfModule(list):
    """The descriptors of a supervisor whose child is one of trtbot's modules."""


def _read_at_start(variables):
    return {name: value for name, value in variables.items() if name.startswith(_READ_AT_START)}


@contextlib.contextmanager
def redirected(connect):
    """``connect`` returns a connection to the server, or None for a start of Python."""
    usual = _read_at_start(os.environ)
    start_process, start_child = subprocess.Popen.__init__, Child.__init__

    def child(self, command, isolation, pass_fds=()):
        is_module = list(command.argv[: len(MODULE_COMMAND)]) == MODULE_COMMAND
        if is_module and _read_at_start({**os.environ, **command.env}) == usual:
            pass_fds = _OfModule(pass_fds)
        start_child(self, command, isolation, pass_fds)

    def where_python_starts(words, options):
        if isinstance(options.get("pass_fds"), _OfModule):
            # Bubblewrap's arguments may come first.
            return len(words) - 1 - words[::-1].index(sys.executable)
        is_trtbot = any(words[: len(each)] == each for each in TRTBOT_COMMANDS)
        same = is_trtbot and _read_at_start(options.get("env") or os.environ) == usual
        return 0 if same and _NOT_PASSED_ON.isdisjoint(options) else None

    def process(self, args, *more, **options):
        words = list(map(os.fsdecode, args)) if isinstance(args, list | tuple) else []
        at = where_python_starts(words, options)
        if at is None or not (connection := connect()):
            return start_process(self, args, *more, **options)
        with connection:
            passed = options.pop("pass_fds", ())
            words[at:at] = [*_PROXY, str(connection.fileno()), " ".join(map(str, passed))]
            start_process(self, words, *more, pass_fds=[*passed, connection.fileno()], **options)
        self.args = args
        return None

    with (
        mock.patch.object(subprocess.Popen, "__init__", process),
        mock.patch.object(Child, "__init__", child),
    ):
        yield


def connection_to(address):
    connection = socket.socket(type=socket.SOCK_SEQPACKET, family=socket.AF_UNIX)
    connection.connect(str(address))
    return connection
