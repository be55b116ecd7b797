"""Has git unpack base's largest files while a command still imports its code.

Git inflates about 200 MB a second, and no step starts before base is complete. This module must
not import pydantic.
"""

import heapq
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from trt_ci.errors import TrtbotError
from trt_runner.isolation.workers.pool import cores
from trt_runner.workspace.git.locating import root_of, tip_and_merge_base
from trt_runner.workspace.git.program import Git

_LEAST_BYTES = 2_000_000
_PLAIN = "100644"


@dataclass(frozen=True)
class Unpacking:
    """Each blob's file and the process that writes it, by its ``MODE blob ID``."""

    started: dict[str, tuple[Path, subprocess.Popen[bytes]]] = field(default_factory=dict)

    def move(self, blob: str, path: Path) -> bool:
        """Waits for the blob, and puts it there. False if git has to be asked for it again."""
        if blob not in self.started:
            return False
        file, process = self.started.pop(blob)
        process.communicate()
        if not process.returncode:
            file.replace(path)
        return not process.returncode


@contextmanager
def unpacking_base(
    path: Path, rev: str | None, scratch: Path, *, merge: bool = False
) -> Iterator[Unpacking]:
    """What fails here is left to the checkout, which names the cause."""
    # A partial clone would fetch each blob to learn its size.
    git, unpacking = Git(root_of(path), env={"GIT_ALLOW_PROTOCOL": "none"}), Unpacking()
    with ExitStack() as processes:
        with suppress(TrtbotError, OSError):
            for oid in (
                _largest(git, tip_and_merge_base(git, rev)[0 if merge else 1]) if rev else ()
            ):
                with (scratch / oid).open("wb") as file:
                    process = processes.enter_context(git.start("cat-file", "blob", oid, into=file))
                processes.callback(process.kill)
                unpacking.started[f"{_PLAIN} blob {oid}"] = scratch / oid, process
        yield unpacking


def _largest(git: Git, commit: str) -> list[str]:
    sizes = {}
    for entry in git.entries("ls-tree", "-r", "--long", "--full-tree", commit):
        mode, _, oid, size = entry.partition("\t")[0].split()
        if mode == _PLAIN and size.isdigit() and int(size) >= _LEAST_BYTES:
            sizes[oid] = int(size)
    return heapq.nlargest(cores(), sizes, key=sizes.__getitem__)
