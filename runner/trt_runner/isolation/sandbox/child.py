"""Starts a child under its supervisor, and follows it to its end."""

import contextlib
import marshal
import os
import selectors
import site
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from trt_ci.errors import TrtbotError
from trt_runner.isolation.sandbox import bubblewrap
from trt_runner.isolation.sandbox.terms import Command, Isolation

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_KEPT_BYTES = 256 * 1024
_SUPERVISOR_PATIENCE_SECONDS = 10
_OUR_SETTINGS = ("TRTBOT_", "CELERY_")
_ALWAYS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "TZ")
_GPU = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME", "CUDA_PATH")
_PROXY = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_TRUST = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")


class Child:
    """Starts a command, which with all that it starts dies with this process, even by ``kill -9``.

    Any thread may use it.
    """

    def __init__(
        self, command: Command, isolation: Isolation, pass_fds: Sequence[int] = ()
    ) -> None:
        self.exceeded: str | None = None
        """The limit that got it killed, if one did, as in "the memory limit of 64 MiB"."""
        self._output_limit = isolation.output_bytes
        self._output = bytearray()
        self._written = 0
        self._pipe: int | None = None
        self._lock = threading.Lock()
        self._status: int | None = None
        self._failure: Exception | None = None
        self._started = threading.Event()
        self._ended = threading.Event()

        line = bubblewrap.arguments(command, isolation) if isolation.sandbox else []
        line += [sys.executable, "-I", "-S", str(_SUPERVISOR)]
        spec = {
            "argv": [os.fsencode(argument) for argument in command.argv],
            "env": {
                os.fsencode(name): os.fsencode(value)
                for name, value in _variables(command, isolation).items()
            },
            "fds": list(pass_fds),
            "sandboxed": isolation.sandbox,
            "memory": isolation.memory_bytes,
            "processes": isolation.processes,
            "ram_disks": bubblewrap.RAM_DISKS if isolation.sandbox else [],
        }
        self._control, theirs = socket.socketpair()

        def spawn() -> subprocess.Popen[bytes]:
            with theirs:
                return subprocess.Popen(
                    line,
                    cwd=command.cwd,
                    # Some builds of Python find their own library only through this variable.
                    env=_inherit("LD_LIBRARY_PATH") | {"LC_ALL": "C.UTF-8"},
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=pass_fds,
                    start_new_session=True,
                )

        # Bubblewrap dies with the thread that started it, so that must be one that lasts.
        threading.Thread(target=self._follow, args=(spawn,), daemon=True).start()
        self._started.wait()
        if self._failure:
            raise TrtbotError(f"cannot start {command.argv[0]}: {self._failure}")
        with contextlib.suppress(OSError):  # A sandbox that did not start says why in its output.
            self._control.sendall(marshal.dumps(spec))

    def poll(self) -> int | None:
        """Returns the exit status, or a crash's signal negated, or None while it runs."""
        return self._status

    def wait(self, timeout: float | None = None) -> int | None:
        self._ended.wait(timeout)
        return self._status

    def kill(self) -> None:
        """Ends the whole tree, and returns once it is gone."""
        self.hang_up()
        if not self._ended.wait(_SUPERVISOR_PATIENCE_SECONDS):
            self._process.kill()
            self._ended.wait(_SUPERVISOR_PATIENCE_SECONDS)

    def take_output(self) -> str:
        """Returns what it has printed since the last call. Of a great deal, only the end."""
        self._drain()
        with self._lock:
            taken, self._output = self._output, bytearray()
        return taken.decode(errors="replace")

    def hang_up(self) -> None:
        """Ends the whole tree, without waiting."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def _drain(self) -> bool:
        """Reads what waits in the pipe, and says whether more may come."""
        with self._lock:
            if self._pipe is None:
                return False
            try:
                chunk = os.read(self._pipe, 1024 * 1024)
            except BlockingIOError:
                return True
            self._output += chunk
            del self._output[:-_KEPT_BYTES]
            self._written += len(chunk)
        if self._output_limit and self._written > self._output_limit:
            self.exceeded = f"the output limit of {self._output_limit / 2**20:g} MiB"
            self.hang_up()
        return bool(chunk)

    def _follow(self, spawn: Callable[[], subprocess.Popen[bytes]]) -> None:
        try:
            self._process = spawn()
        except (OSError, ValueError) as error:
            self._failure = error
            self._control.close()
            self._started.set()
            return
        with self._process as process, self._control:
            assert process.stdout
            self._pipe = process.stdout.fileno()
            os.set_blocking(self._pipe, False)
            self._started.set()
            outcome = self._await_outcome(self._pipe)
            status = process.wait()
            self._drain()
            with self._lock:
                self._pipe = None
        if outcome:
            status, exceeded = marshal.loads(outcome)
            self.exceeded = self.exceeded or exceeded
        self._status = status
        self._ended.set()

    def _await_outcome(self, pipe: int) -> bytes:
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            selector.register(self._control, selectors.EVENT_READ)
            while not any(key.fileobj is self._control for key, _ in selector.select()):
                if not self._drain():
                    selector.unregister(pipe)
        try:
            return self._control.recv(4096)
        except OSError:
            return b""


def _inherit(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _variables(command: Command, isolation: Isolation) -> dict[str, str]:
    """Returns the environment variables that a command gets."""
    if not isolation.sandbox:
        env = {k: v for k, v in os.environ.items() if not k.startswith(_OUR_SETTINGS)}
        return env | dict(command.env)
    env = {"HOME": bubblewrap.HOME, "LANG": "C.UTF-8", "PATH": os.defpath} | _inherit(*_ALWAYS)
    if site.ENABLE_USER_SITE:
        env["PYTHONUSERBASE"] = site.getuserbase()
    if command.gpu:
        env |= _inherit(*_GPU)
    if command.online(isolation):
        env |= _inherit(*_PROXY, *_TRUST)
    return env | dict(command.env)
