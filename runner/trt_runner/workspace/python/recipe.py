"""Turns the config's ``python`` into the calls of uv that install it."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from trt_ci.config.python import PROJECT_FILES, Python
from trt_runner.workspace.cache import digest_of
from trt_runner.workspace.python.projects import DeclaredFiles, Lock, find_lock
from trt_runner.workspace.python.requirements import Requirements
from trt_runner.workspace.tree import Tree

Call = list[str]
"""The arguments of one call of uv, less the environment that it acts on."""


class Recipe:
    """What one side installs. Its calls run in the tree's root."""

    def __init__(self, settings: Python, tree: Tree) -> None:
        self.settings, self.files = settings, DeclaredFiles(tree)
        self.requirements = Requirements(self.files)
        self._locked: list[Call] = []
        self._resolved: Call = []
        self.own_calls: list[Call] = []
        """These install the locked projects of the repository itself, for each side anew."""
        self.package: str | None = None
        """The folder of a project that each side installs too, since no other call does."""
        self.package_is_optional = False
        for folder in self.files.upward(settings.project or "."):
            self.files.note(f"{folder}/uv.toml")
            # uv reads these settings whatever it installs. The rest of the file may play no part.
            table = DeclaredFiles(tree).table(f"{folder}/pyproject.toml")["tool"]["uv"]
            self.files.digests[f"{folder}/tool.uv"] = digest_of(repr(table))
        if settings.project:
            self._add_project(settings.project)
        for name in settings.requirements:
            self._add_requirements(name)
        self.requirements.lines += settings.packages

    def calls(self, folder: Path) -> list[Call]:
        """Returns the calls that install the packages, and writes their lists to a folder."""
        listed, resolved = self.requirements, list(self._resolved)
        lists = {"requirements": listed.index + listed.lines, "constraints": listed.constraints}
        for kind, lines in lists.items():
            if lines:
                (file := folder / f"{kind}.txt").write_text("\n".join(lines) + "\n", "utf-8")
                resolved.append(f"--{kind}={file}")
        if project := self.settings.project:
            resolved.append(f"--project={project}")  # uv looks for its settings there.
        last = [["pip", "install", *resolved, *listed.options]]
        return self._locked + (last if listed.lines or self._resolved else [])

    def _add_requirements(self, name: str) -> None:
        folder, base = posixpath.split(f"./{name}")
        if base in PROJECT_FILES:
            self._resolved.append(f"--editable={folder}")
            self.requirements.add_project(folder, editable=True)
        elif re.fullmatch(r"pylock(\.[^.]+)?\.toml", base):
            self._add_pylock(Lock(f"./{name}", self.files.table(name)), [])
        else:
            self.requirements.add_file(name)

    def _add_project(self, folder: str) -> None:
        extras, groups = self.settings.extras, self.settings.groups
        folder = folder if folder == "." else f"./{folder}"
        project = self.files.table(pyproject := f"{folder}/pyproject.toml")
        has_script = self.files.note(script := f"{folder}/setup.py").is_file()
        builds = "build-system" in project or has_script
        lock = find_lock(self.files, folder)
        if lock and lock.is_uvs:
            self._add_uv_lock(lock, folder)
        else:
            if lock:
                chosen = _each("--extra", lock.lists("extras", extras))
                chosen += _each("--group", lock.lists("dependency-groups", groups))
                self._add_pylock(lock, chosen)
            if project["tool"]["uv"].get("package", builds or "project" in project):
                # With no build system, pip would try to install it, and uv would not.
                self.package, self.package_is_optional = folder, not builds
        self.requirements.add_project(folder, editable=True)
        if lock and lock.covers(project, extras, groups):
            return
        # On top of a lock, uv keeps each locked version that the project still allows.
        self._resolved += _each("--group", [f"{pyproject}:{group}" for group in groups])
        if "project" in project or builds or extras or not groups:
            source = script if has_script and "project" not in project else pyproject
            self._resolved += [f"--requirements={source}", *_each("--extra", extras)]

    def _add_uv_lock(self, lock: Lock, folder: str) -> None:
        sync = ["sync", "--frozen", "--inexact", "--no-default-groups", f"--project={folder}"]
        sync += [*_each("--extra", self.settings.extras), *_each("--group", self.settings.groups)]
        self._locked.append([*sync, "--no-install-local"])
        self.own_calls.append([*sync, "--only-install-local"])
        self._note_paths(lock)

    def _add_pylock(self, lock: Lock, options: Call) -> None:
        self._locked.append(["pip", "install", f"--requirements={lock.name}", *options])
        self._note_paths(lock)

    def _note_paths(self, lock: Lock) -> None:
        for path, editable in lock.paths():
            self.requirements.add_path(path, editable=editable)


def _each(option: str, values: Sequence[str]) -> Call:
    return [f"{option}={value}" for value in values]
