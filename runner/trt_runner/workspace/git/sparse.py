"""A commit's files, each fetched and written only once something is about to read it.

All links are there from the start, so the file system itself tells where a name leads.
"""

import bisect
import fnmatch
import os
import posixpath
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from trt_ci.errors import TrtbotError
from trt_runner.isolation.paths import spellings
from trt_runner.workspace.git.checkout import LINK, Blobs, make_folders
from trt_runner.workspace.tree import Contents

_MAGIC = re.compile(r"[*?\[]")
_AFTER_SLASH = chr(ord("/") + 1)


@dataclass
class Supply:
    """What the sides of one job share."""

    write: Callable[[Blobs, Path], None]
    """Fetches these files and writes them into a folder."""
    sides: list["SparseCheckout"] = field(default_factory=list)
    lock: threading.RLock = field(default_factory=threading.RLock)


class SparseCheckout(Contents):
    def __init__(self, root: Path, blobs: Blobs, supply: Supply) -> None:
        self._root, self._supply = root, supply
        self._names, self._unwritten = sorted(blobs), dict(blobs)
        self._links = {name for name, facts in blobs.items() if facts.startswith(LINK)}
        self._waiting: list[Callable[[], None]] = []
        supply.sides.append(self)
        self._write(self._links)
        links = filter(Path.is_symlink, map(root.joinpath, self._links))
        self._has_detours = any(_is_detour(str(link.readlink())) for link in links)

    @property
    def complete(self) -> bool:
        return not self._unwritten

    def files(self) -> list[str]:
        """Returns the files' names, but for links that were left out and invalid UTF-8."""
        dropped = {name for name in self._links if not os.path.lexists(self._root / name)}
        if not dropped and "".join(self._names).isascii():
            return self._names
        return [
            name
            for name in self._names
            if name not in dropped
            and (name.isascii() or name.encode(errors="replace").decode() == name)
        ]

    def need(self, *names: str) -> None:
        with self._supply.lock:
            if self._has_detours or any(_is_detour(n) or n.split("/")[0] == ".git" for n in names):
                self.need_all()
            elif not self.complete:
                self._write(self._reached(s for name in names for s in spellings(name)))

    def need_matching(self, *patterns: str) -> None:
        with self._supply.lock:
            self.need(*patterns, *(name for each in patterns for name in self._matching(each)))

    def need_outline(self, folder: str) -> None:
        with self._supply.lock:
            self.need()
            if self.complete:
                return
            places = [place for name in spellings(folder) for place in self._resolved(name)]
            places += [p for at in places for n in self._entries(at) for p in self._resolved(n)]
            try:
                make_folders(self._root, filter(self._is_folder, places))
            except OSError as error:
                raise TrtbotError(f"cannot make the folders in {folder}: {error}") from error

    def entries(self, folder: str) -> set[str]:
        with self._supply.lock:
            start, below = len(folder) + bool(folder), [] if self.complete else self._below(folder)
            return {name[start:].partition("/")[0] for name in below if name in self._unwritten}

    def need_all(self) -> None:
        with self._supply.lock:
            # The git token may expire while a command runs, so the other side cannot wait.
            for side in self._supply.sides:
                side._write(side._names)
            waiting, self._waiting = self._waiting, []
        for action in waiting:
            action()

    def once_complete(self, action: Callable[[], None]) -> None:
        """Runs the action now if all files are written, or else once they are all needed."""
        with self._supply.lock:
            if not self.complete:
                self._waiting.append(action)
                return
        action()

    def _write(self, names: Iterable[str]) -> None:
        """Writes each file at most once, since a cached export may have replaced it."""
        if blobs := {name: self._unwritten[name] for name in names if name in self._unwritten}:
            self._supply.write(blobs, self._root)
            for name in blobs:
                del self._unwritten[name]

    def _resolved(self, name: str) -> list[str]:
        """Returns where a name leads, or nothing if that is outside. The root's name is empty."""
        if "\0" in name:
            return []
        real, root = os.path.realpath(self._root / name) + "/", f"{self._root}/"
        return [real[len(root) : -1]] if real.startswith(root) else []

    def _reached(self, names: Iterable[str]) -> Iterator[str]:
        """Yields each name with all below it, and all that the links among them lead to."""
        pending, seen = list(names), set[str]()
        while pending:
            for place in set(self._resolved(pending.pop())) - seen:
                seen.add(place)
                below = self._below(place)
                pending += self._links.intersection(below)
                yield from below
                # A file where the name has a folder is why that name cannot be read or written.
                while place:
                    yield place
                    place = posixpath.dirname(place)

    def _matching(self, pattern: str) -> list[str]:
        """Returns at least the files that the glob matches. Here a star also crosses folders."""
        if self.complete or not (magic := _MAGIC.search(pattern)):
            return []
        start = pattern[: magic.start()].rpartition("/")[0]
        parts = pattern[len(start) :].strip("/").split("/")
        while parts[-1:] == ["**"]:
            parts.pop()
        loose = "/".join("*" if "[" in part else part for part in parts).replace("**/", "*")
        expression = re.compile("|".join(fnmatch.translate(loose + end) for end in ("", "/*")))
        found = []
        for place in self._resolved(start):
            below, offset = self._below(place), len(place) + bool(place)
            targets = (p for link in self._links.intersection(below) for p in self._resolved(link))
            if not parts or (len(parts) > 1 and any(map(self._is_folder, targets))):
                return [start]
            found += [name for name in below if expression.match(name, offset)]
        return found

    def _span(self, folder: str) -> range:
        if not folder:
            return range(len(self._names))
        ends = (bisect.bisect_left(self._names, folder + end) for end in ("/", _AFTER_SLASH))
        return range(*ends)

    def _is_folder(self, place: str) -> bool:
        return bool(self._span(place))

    def _below(self, folder: str) -> list[str]:
        span = self._span(folder)
        return self._names[span.start : span.stop]

    def _entries(self, folder: str) -> set[str]:
        """Returns the folders and links directly in a folder."""
        prefix = folder and f"{folder}/"
        parts = (name[len(prefix) :].partition("/") for name in self._below(folder))
        return {prefix + own for own, slash, _ in parts if slash or prefix + own in self._links}


def _is_detour(path: str) -> bool:
    """Returns whether a path needs a folder that it does not lead into, as ``a/../b`` does."""
    return path.split("/").count("..") != posixpath.normpath(path).split("/").count("..")
