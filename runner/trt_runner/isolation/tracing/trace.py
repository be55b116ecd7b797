"""The handle on the tracer of one command."""

import os
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TRACER = Path(__file__).with_name("tracer.py")
_LONGEST_MESSAGE = 16_384
_MOST_USES = 2_000_000


class Use(NamedTuple):
    """One way in which a command used one path of the folder."""

    kind: str
    """It ``asks`` whether or what a path is, ``opens`` or ``writes`` it, ``lists`` a folder, or
    ``moves`` a file or a whole folder from or to it."""
    name: str
    """With the links on the way resolved, each of which is asked for. The folder itself is ""."""


class Trace:
    """Collects the uses of ``folder``. The command waits while ``before_use`` runs."""

    def __init__(self, folder: Path, before_use: Callable[[Use], None] = lambda use: None) -> None:
        self.uses: list[Use] = []
        self.escaped = False
        """The command did something that cannot be traced, and may have failed for the tracing."""
        self.pass_fds: list[int] = []
        """Pass these to the command."""
        self.folder, self._before_use, self._began = folder, before_use, False
        self._error: Exception | None = None
        if sys.platform == "linux":
            self._ours, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self.pass_fds.append(self._theirs.fileno())
            self._listener = threading.Thread(target=self._listen, daemon=True)
            self._listener.start()

    @property
    def complete(self) -> bool:
        """Whether ``uses`` has all that the command's own processes did."""
        return self._began and not self.escaped

    def command(self, argv: Sequence[str]) -> list[str]:
        """Returns the arguments that run a program, given by its path, under the tracer."""
        tracer = [sys.executable, "-I", "-S", str(_TRACER), *map(str, self.pass_fds)]
        return [*tracer, str(self.folder), *argv] if self.pass_fds else list(argv)

    def close(self) -> None:
        """Stops listening, once the command has ended. Raises what ``before_use`` raised."""
        if self.pass_fds:
            self.pass_fds = []
            self._ours.shutdown(socket.SHUT_RDWR)
            self._listener.join()
            self._ours.close()
            self._theirs.close()
        if self._error:
            raise self._error

    def _listen(self) -> None:
        with suppress(OSError):
            while message := self._ours.recv(_LONGEST_MESSAGE):
                kind, _, name = os.fsdecode(message).partition(" ")
                if kind == "begins":
                    self._began = True
                elif kind == "escapes" or len(self.uses) >= _MOST_USES:
                    self.escaped = True
                else:
                    self._note(Use(kind, name))
                self._ours.send(b"1")

    def _note(self, use: Use) -> None:
        self.uses.append(use)
        try:
            self._before_use(use)
        except Exception as error:
            self._error = self._error or error
