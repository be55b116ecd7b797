"""Notices that a file changed while it was being checked."""

import os
from pathlib import Path

from trt_runner.workspace.git.listing import walk


def stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does, even if it then gets its old content back."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Watch:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._stamps: dict[str, object] = {}

    def add(self, name: str) -> str:
        """Starts to watch a file or folder. Call it before that is first read."""
        self._stamps.setdefault(name, self._stamp(name))
        return name

    def changed(self) -> list[str]:
        return [name for name, before in self._stamps.items() if self._stamp(name) != before]

    def _stamp(self, name: str) -> object:
        path = self._root / name
        return [(n, stamp(path / n)) for n in walk(path)[0]] if os.path.isdir(path) else stamp(path)  # noqa: PTH112
