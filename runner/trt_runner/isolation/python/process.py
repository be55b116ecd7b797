"""A worker's handle on a child process in the repository's Python, which shares its sandbox."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trt_ci.errors import TrtbotError
from trt_runner.isolation.python.child import wire
from trt_runner.isolation.tracing import Trace
from trt_runner.isolation.workers.channel import channel

# The child's modules get a package of their own, so that none hides a module of the repository.
_BOOTSTRAP = """
import sys
sys.path[:] = filter(None, sys.path)
package = sys.modules["_trtbot"] = type(sys)("_trtbot")
package.__path__ = sys.argv[2:]
from _trtbot.requests import Requests
from _trtbot.serving import serve
serve(int(sys.argv[1]), Requests())
"""
_LOGGED_BYTES = 16_000


class EndedError(Exception):
    """The child gave no answer. The text says how it ended, as in "exited with status 1"."""


class PythonProcess:
    """Starts the child. A hang ends at the step's time limit, along with the worker."""

    def __init__(
        self,
        executable: Path,
        env: Mapping[str, str],
        root: Path,
        modules: Path,
        observed: Path | None = None,
    ) -> None:
        """``modules`` is a folder whose ``requests.py`` has the class ``Requests``.

        The worker's parent is told of all that the child uses in the folder ``observed``.
        """
        self._trace = trace = Trace(observed) if observed else None
        if trace:
            channel.traces.append(trace)
        self.folders = Path(wire.__file__).parent, modules
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed in close()
        ours, theirs = socket.socketpair()
        argv = [*map(str, (executable, "-c", _BOOTSTRAP, theirs.fileno(), *self.folders))]
        with ours, theirs:
            try:
                self._child = subprocess.Popen(
                    trace.command(argv) if trace else argv,
                    cwd=root,
                    env={**os.environ, **env, "PYTHONDONTWRITEBYTECODE": "1"},
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno(), *(trace.pass_fds if trace else ())],
                )
            except OSError as error:
                raise TrtbotError(
                    f"The repository's Python, {executable}, does not start: {error.strerror}."
                ) from None
            self._stream = ours.makefile("rwb")

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    @property
    def last_line(self) -> str:
        """The last line that it has printed."""
        return self._printed().strip().rpartition("\n")[2]

    def exchange(
        self, request: str, arrays: Sequence[Any] = (), **fields: Any
    ) -> tuple[dict[str, Any], list[Any]]:
        """Sends a request, and returns the answer's fields and arrays. Raises ``EndedError``."""
        try:
            wire.send(self._stream, {"request": request, **fields}, arrays)
            return wire.receive(self._stream)
        except (EOFError, OSError, ValueError, TypeError):
            raise EndedError(self._ending()) from None

    def close(self) -> None:
        """Ends it, and passes what it printed on to the log."""
        self._child.kill()
        self._child.wait()
        if self._trace:
            self._trace.close()
        with suppress(OSError):
            self._stream.close()
        sys.stderr.write(self._printed())
        self._output.close()

    def _ending(self) -> str:
        try:
            status = self._child.wait(5)
        except subprocess.TimeoutExpired:
            self._child.kill()
            return "broke off its answer"
        if -status in signal.valid_signals():
            return f"crashed ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def _printed(self) -> str:
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _LOGGED_BYTES))
        return self._output.read().decode(errors="replace")
