"""Reads pip requirements for what they name inside the repository."""

import glob
import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.workspace.cache import content_digest
from trt_runner.workspace.tree import Tree

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_OPTION = re.compile(r"(-[rcef]|--requirement|--constraint|--editable|--find-links)[ =]*(.+)")
_LIST_OF_PACKAGES = re.compile(r"[\w./-]+\.(?:txt|in|lock)\b")
_LOCAL = re.compile(r"(?:[\w.-]+(?:\[.*\])? *@ *)?(?:file:)?([^\s;\[#]+)")


@dataclass
class Requirements:
    arguments: list[str] = field(default_factory=list)
    """For ``pip install``."""
    projects: list[str] = field(default_factory=list)
    """Arguments that install just the repository's own projects, which each side does anew."""
    digests: dict[str, str] = field(default_factory=dict)
    """Of each file that decides what else is installed."""


def read_requirements(tree: Tree, files: Sequence[str]) -> Requirements:
    """Returns what to install and what that depends on. pip explains a missing or wrong file."""
    reader = _Reader(tree, Requirements())
    for name in files:
        if posixpath.basename(name) in _PROJECT_FILES:
            folder = f"./{posixpath.dirname(name)}"
            reader.found.arguments += ["--editable", folder]
            reader.local(folder, editable=True)
        else:
            reader.found.arguments += ["--requirement", name]
            reader.listed(name)
    return reader.found


@dataclass(frozen=True)
class _Reader:
    """Follows requirements files. Names start at the project's root, where pip runs."""

    tree: Tree
    found: Requirements

    def listed(self, name: str) -> None:
        if name in self.found.digests:
            return
        for written in re.sub(r"\\\r?\n", "", self._text(name)).splitlines():
            line = re.sub(r"(^|\s)#.*", "", written).strip()
            option, value = match.groups() if (match := _OPTION.fullmatch(line)) else ("", line)
            value = value.strip("\"'")
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(name), value))
            if option in ("-r", "--requirement", "-c", "--constraint"):
                self.listed(beside)
            elif option in ("-f", "--find-links"):
                self._note(beside)
                self._note(value)
            elif value:
                self.local(value, editable=bool(option))

    def local(self, requirement: str, *, editable: bool) -> None:
        path = match[1] if (match := _LOCAL.match(requirement)) else ""
        # A bare word is a package's name, even where a folder has it too.
        if not (editable or re.search(r"^\.|/|\.(whl|gz|zip)$", path)):
            return
        self.tree.contents.need_outline(path)
        if not (self.tree.root / path).is_dir():
            self.tree.contents.need(path)
        if (self.tree.root / path).is_file():
            self._note(path)
        elif (self.tree.root / path).is_dir():
            self.found.projects += [
                *(["--editable"] if editable else []),
                posixpath.join(".", path),
            ]
            settings = " ".join(self._text(f"{path}/{name}") for name in _PROJECT_FILES)
            self.tree.contents.need_matching(posixpath.join(glob.escape(path), "requirements*"))
            others = [file.name for file in (self.tree.root / path).glob("requirements*")]
            for name in sorted({*_LIST_OF_PACKAGES.findall(settings), *others}):
                self.listed(f"{path}/{name}")

    def _note(self, name: str) -> None:
        self.tree.contents.need(posixpath.normpath(name))
        self.found.digests[name] = content_digest(self.tree.top, self._from_top(name))

    def _text(self, name: str) -> str:
        self._note(name)
        try:
            content = locate(self.tree.top, self._from_top(name)).read_bytes()
        except (OSError, OutsideRepositoryError):
            return ""
        return content.decode(json.detect_encoding(content), "replace")

    def _from_top(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.tree.folder, name))
