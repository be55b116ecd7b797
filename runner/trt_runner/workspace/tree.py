"""One side's files."""

import glob
import json
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import InstanceOf

from trt_ci.results import Record
from trt_runner.isolation.paths import OutsideRepositoryError, locate


class Contents:
    """Writes a tree's files on request.

    Ask for a tree's files before reading them, since a runner's are written only on request.

    This one has them all. A name that the tree lacks is ignored.
    """

    @property
    def complete(self) -> bool:
        return True

    def need(self, *names: str) -> None:
        """Writes these files and whole folders, with all that their links lead to."""

    def need_matching(self, *patterns: str) -> None:
        """Does the same for names that may be globs."""

    def need_outline(self, folder: str) -> None:
        """Makes this folder and the folders in it, which may stay empty."""

    def entries(self, folder: str) -> set[str]:
        """Returns the names in a folder that are, or hold, files which are not yet written."""
        return set()

    def need_all(self) -> None:
        """Writes every file. Call it before any of the repository's code runs."""


@dataclass(frozen=True)
class _FolderContents(Contents):
    whole: Contents
    prefix: str

    @property
    def complete(self) -> bool:
        return self.whole.complete

    def need(self, *names: str) -> None:
        self.whole.need(*(self.prefix + name for name in names))

    def need_matching(self, *patterns: str) -> None:
        self.whole.need_matching(*(glob.escape(self.prefix) + pattern for pattern in patterns))

    def need_outline(self, folder: str) -> None:
        self.whole.need_outline(self.prefix + folder)

    def need_all(self) -> None:
        self.whole.need_all()


class Tree(Record):
    root: Path
    commit: str | None = None
    files: list[str]
    """The tracked files, by their paths from the root."""
    contents: InstanceOf[Contents] = Contents()
    disposable: bool = False
    """Exports may write here. Otherwise they run in a copy."""
    folder: str = ""
    """Where the root lies in its repository, for a project that is only a part of one."""
    add_history: Callable[[Path], None] | None = None
    """Gives a copy of the repository a ``.git`` of its own, at this commit."""
    add_submodules: Callable[[], list[str]] | None = None
    """Puts the submodules in place, and gives a sentence for each that cannot be had."""
    later_config: tuple[str, bytes] | None = None
    """For a merge base: the path and content of the config at the tip of the base branch."""
    made_from: "Tree | None" = None
    """For a trial merge: the user's working tree, which has the ignored files and environments."""
    patch: dict[str, bytes] = {}
    """For a fix on trial: the files whose content is to be another than on disk."""

    @property
    def working_tree(self) -> "Tree | None":
        """The user's own files, if this tree is them or was made from them."""
        return self.made_from if self.disposable else self

    @property
    def top(self) -> Path:
        """The root of its repository."""
        return [self.root, *self.root.parents][len(Path(self.folder).parts)]

    def from_top(self, name: str) -> str:
        """Returns a name from the repository's root, given one from this tree's."""
        return posixpath.normpath(posixpath.join(self.folder, name))

    def text(self, name: str, most_bytes: int = 1_000_000) -> str | None:
        """Returns a file's text with plain line ends, or None if it cannot be read."""
        self.contents.need(name)
        try:
            with locate(self.top, self.from_top(name)).open("rb") as file:
                content = self.patch.get(name) or file.read(most_bytes)
        except (OSError, ValueError, OutsideRepositoryError):
            return None
        text = content.decode(json.detect_encoding(content), "replace")
        return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")

    def part(self, folder: str) -> "Tree":
        """Returns a folder of this tree as a tree of its own."""
        if not folder:
            return self
        prefix = f"{folder}/"
        return self.but(
            root=self.root / folder,
            files=[name.removeprefix(prefix) for name in self.files if name.startswith(prefix)],
            contents=_FolderContents(self.contents, prefix),
            folder=Path(self.folder, folder).as_posix(),
        )
