"""Reads what a project declares in its pyproject.toml and lock file. uv explains a wrong file."""

import glob
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from trt_runner.workspace.cache import content_digest
from trt_runner.workspace.python.toml import Table
from trt_runner.workspace.tree import Tree


@dataclass(frozen=True)
class DeclaredFiles:
    """Reads a tree's files by their names from its root, and keeps the digest of each."""

    tree: Tree
    digests: dict[str, str] = field(default_factory=dict)

    def note(self, name: str) -> Path:
        name = posixpath.normpath(name)
        self.tree.contents.need(name)
        if name not in self.digests:
            self.digests[name] = content_digest(self.tree.top, self.tree.from_top(name))
        return self.tree.root / name

    def text(self, name: str) -> str | None:
        self.note(name)
        return self.tree.text(posixpath.normpath(name), most_bytes=-1)  # A lock file can be large.

    def table(self, name: str) -> Table:
        return Table.parse(self.text(name) or "")

    def upward(self, folder: str) -> list[str]:
        """Returns a folder and those around it, as far as the repository's root."""
        depth = len(Path(self.tree.from_top(folder)).parts)
        return [posixpath.normpath(folder + "/.." * up) for up in range(depth + 1)]


@dataclass(frozen=True)
class Lock:
    """A uv.lock or pylock.toml."""

    name: str
    content: Table

    @property
    def is_uvs(self) -> bool:
        return posixpath.basename(self.name) == "uv.lock"

    @property
    def packages(self) -> list[Table]:
        return self.content.tables("package" if self.is_uvs else "packages")

    def paths(self) -> Iterator[tuple[str, bool]]:
        """Yields the local projects and archives that it names, and whether each is editable."""
        for package in self.packages:
            source, folder = package["source"], package["directory"]
            copies = (
                source.text("directory"),
                source.text("path"),
                package["archive"].text("path"),
            )
            found = [(source.text("editable"), True), *((path, False) for path in copies)]
            found.append((folder.text("path"), folder.get("editable") is True))
            beside = posixpath.dirname(self.name)
            yield from ((posixpath.join(beside, p), editable) for p, editable in found if p)

    def lists(self, kind: str, names: Sequence[str]) -> list[str]:
        """Returns the ``extras`` or ``dependency-groups`` among these that a pylock.toml has."""
        known = set(map(canonicalize_name, self.content.texts(kind)))
        return [name for name in names if canonicalize_name(name) in known]

    def covers(self, project: Table, extras: Sequence[str], groups: Sequence[str]) -> bool:
        """Whether it holds an allowed version of all that a pyproject.toml asks for by name."""
        if not self.is_uvs and (
            len(self.lists("extras", extras)) < len(extras)
            or len(self.lists("dependency-groups", groups)) < len(groups)
        ):
            return False
        manifest = self.content["manifest"]
        overrides = (each.text("name") for each in manifest.tables("overrides"))
        exempt = {*overrides, *manifest.texts("excludes")}
        exempt.add(canonicalize_name(project["project"].text("name")))
        locked = [(each.text("name"), each.text("version")) for each in self.packages]
        for text in _declared(project, extras, groups):
            with suppress(InvalidRequirement, ValueError):
                wanted = Requirement(text)
                name = canonicalize_name(wanted.name)
                versions = [version for other, version in locked if other == name]
                allowed = (not v or wanted.specifier.contains(v, True) for v in versions)
                # A marker may leave it out of every environment that the lock is for.
                if not (any(allowed) or name in exempt or (wanted.marker and not versions)):
                    return False
        return True


def find_lock(files: DeclaredFiles, folder: str) -> Lock | None:
    """Returns the lock file of a project, which may be that of its workspace."""
    for name in (f"{_workspace(files, folder)}/uv.lock", f"{folder}/pylock.toml"):
        if (text := files.text(name)) is not None:
            return Lock(name, Table.parse(text))
    return None


def _declared(settings: Table, extras: Sequence[str], groups: Sequence[str]) -> list[str]:
    """Returns the requirements that a pyproject.toml itself lists, with these extras and groups."""

    def chosen(lists: Table, names: Sequence[str]) -> list[str]:
        wanted = set(map(canonicalize_name, names))
        return [r for key in lists if canonicalize_name(key) in wanted for r in lists.texts(key)]

    return [
        *settings["project"].texts("dependencies"),
        *chosen(settings["project"]["optional-dependencies"], extras),
        *chosen(settings["dependency-groups"], groups),
    ]


def local_dependencies(files: DeclaredFiles, folder: str) -> Iterator[tuple[str, bool]]:
    """Yields the paths that ``tool.uv`` lets a project depend on, and whether each is editable."""
    root = _workspace(files, folder)
    for place in dict.fromkeys([folder, root]):
        sources = files.table(f"{place}/pyproject.toml")["tool"]["uv"]["sources"]
        for source in (each for name in sources for each in (sources[name], *sources.tables(name))):
            if path := source.text("path"):
                yield posixpath.join(place, path), source.get("editable") is True
    yield from ((member, True) for member in _members(files, root))


def _workspace(files: DeclaredFiles, folder: str) -> str:
    """Returns the root of a project's uv workspace, or else its own folder."""
    own = files.tree.from_top(folder)
    for root in files.upward(folder):
        if own in map(files.tree.from_top, _members(files, root)):
            return root
    return folder


def _members(files: DeclaredFiles, root: str) -> list[str]:
    """Returns the folders of the workspace at this root, which is one of them."""
    settings = files.table(f"{root}/pyproject.toml")["tool"]["uv"]
    if "workspace" not in settings:
        return []

    def matching(key: str) -> set[str]:
        found: set[str] = set()
        for pattern in settings["workspace"].texts(key):
            if not re.search(r"^/|\.\.|\*\*", pattern):
                pattern = posixpath.normpath(f"{glob.escape(root)}/{pattern}/pyproject.toml")
                files.tree.contents.need_matching(pattern)
                found.update(glob.glob(pattern, root_dir=files.tree.root))  # noqa: PTH207
        return {posixpath.dirname(name) or "." for name in found}

    return sorted({root, *matching("members") - matching("exclude")})
