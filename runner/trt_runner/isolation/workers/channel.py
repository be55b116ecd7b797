"""A worker's way back to its parent: lines of JSON on a socket of their own.

Native libraries write to standard output, so that cannot carry messages. Nothing is pickled,
because a worker reads untrusted models and its parent must not trust it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from trt_runner.isolation.tracing import Trace


class NotRunError(Exception):
    """A check cannot be done, for a reason that is no failure of the model."""


@dataclass
class Channel:
    stream: IO[bytes] | None = None
    fatal: list[str] = field(default_factory=list)
    """Activities that have already killed a worker."""
    doing: list[str] = field(default_factory=list)
    retiring: bool = False
    traces: list["Trace"] = field(default_factory=list)
    """Of each child in which this worker has run a repository's code."""

    def send(self, **message: object) -> None:
        if self.stream:
            self.stream.write(json.dumps(message).encode() + b"\n")
            self.stream.flush()


channel = Channel()


def retire() -> None:
    """Makes the current call this process's last, since its state must not reach the next."""
    channel.retiring = True


@contextmanager
def activity(doing: str) -> Iterator[None]:
    """Names native work, so that a crash or hang is blamed on it and not repeated."""
    if doing in channel.fatal:
        raise NotRunError(f"an earlier check crashed or hung while {doing}")
    channel.doing.append(doing)
    channel.send(doing=doing)
    try:
        yield
    finally:
        channel.doing.pop()
        channel.send(doing=channel.doing[-1] if channel.doing else "")
