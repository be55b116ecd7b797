"""Folders kept between checks, by the content that they came from: environments and exports.

A folder counts once a marker beside it gives its size. While a check uses it, a lock keeps other
processes from pruning it.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from trt_runner.workspace.git.listing import folder_size

_FOLDER, _MARKER = "artifacts", ".done"
_KEY_LENGTH = 32
_OUR_NAMES = "[0-9a-f]" * _KEY_LENGTH + "-" + "[a-z0-9_]" * 8

Removable = tuple[float, int, Callable[[], object]]
"""An entry's last use, its size, and how to remove it."""


class Artifacts:
    """Finds and makes the kept folders of one check.

    With no ``cache`` they end with ``scratch``. ``fresh`` finds only those of this check.
    """

    def __init__(self, cache: Path | None, scratch: Path, *, fresh: bool = False) -> None:
        self._scratch = scratch.resolve() / _FOLDER
        self._shared = cache.resolve() / _FOLDER if cache else self._scratch
        self._fresh = fresh
        self._made: list[Path] = []
        self._locks = contextlib.ExitStack()

    def close(self) -> None:
        self._locks.close()

    def find(self, key: str) -> Iterator[Path]:
        """Yields the folders with this key, the latest used first."""
        markers = self._shared.glob(f"{key[:_KEY_LENGTH]}-*{_MARKER}")
        for marker in sorted(markers, key=_last_used, reverse=True):
            folder = marker.with_suffix("")
            if not self._fresh or folder in self._made:
                try:
                    self._hold(folder)
                    marker.stat()  # It may have been pruned while we waited.
                except OSError:
                    continue
                with contextlib.suppress(OSError):
                    os.utime(marker)
                yield folder

    def new(self, key: str, *, shared: bool) -> Path:
        """Returns an empty folder. Unless it is ``shared``, no other side or check finds it."""
        if shared:
            # A full or read-only cache costs speed, never a result.
            with contextlib.suppress(OSError):
                return self._new(self._shared, f"{key[:_KEY_LENGTH]}-")
        return self._new(self._scratch, "own-")

    def finish(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            folder.with_suffix(_MARKER).write_text(str(folder_size(folder)))
            self._made.append(folder)

    def discard(self, folder: Path) -> None:
        """Keeps a folder from being found. It is pruned once no check uses it."""
        with contextlib.suppress(OSError):
            folder.with_suffix(_MARKER).unlink()

    def _new(self, parent: Path, prefix: str) -> Path:
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        self._hold(folder)
        return folder

    def _hold(self, folder: Path) -> None:
        handle = os.open(folder, os.O_RDONLY)
        self._locks.callback(os.close, handle)
        fcntl.flock(handle, fcntl.LOCK_SH)


def removable(cache: Path) -> Iterator[Removable]:
    """Yields the finished folders. Those that a killed check left unfinished go at once.

    The cache's folder may hold files of the user's too, which no name of ours matches.
    """
    for folder in filter(Path.is_dir, cache.glob(f"{_FOLDER}/{_OUR_NAMES}")):
        marker = folder.with_suffix(_MARKER)
        try:
            size = int(marker.read_text())
        except (OSError, ValueError):
            _remove_unless_held(folder)
        else:
            yield _last_used(marker), size, partial(_remove_unless_held, folder)


def _last_used(marker: Path) -> float:
    try:
        return marker.stat().st_mtime
    except OSError:
        return 0


def _remove_unless_held(folder: Path) -> None:
    with contextlib.suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folder.with_suffix(_MARKER).unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            os.close(handle)
