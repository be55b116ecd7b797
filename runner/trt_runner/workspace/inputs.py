"""Describes what a command finds at the paths that it uses, so that two trees can be compared."""

import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from trt_runner.isolation.paths import inside
from trt_runner.isolation.tracing import Use
from trt_runner.workspace.cache import digest_of, file_digest
from trt_runner.workspace.git.listing import walk
from trt_runner.workspace.tree import Tree

Inputs = dict[str, str]
"""The state of each input, by its id: ``path NAME``, ``entries NAME`` or ``git``.

Names start at the repository's root. A path that was looked for in vain is an input too.
"""
GIT, MISSING, FOLDER = "git", "missing", "folder"


def input_id(use: Use) -> str:
    """Returns the id of the input that a use depends on."""
    if ".git" in use.name.split("/")[: None if use.kind == "lists" else -1]:
        return GIT
    return f"{'entries' if use.kind == 'lists' else 'path'} {use.name}"


def states(tree: Tree, ids: Iterable[str]) -> Inputs:
    """Returns each input's present state. Of a sparse tree it writes only the files among them."""
    parts = {each: each.partition(" ")[::2] for each in ids}
    paths = (name for kind, name in parts.values() if kind == "path")
    # Links are there from the start, and asking for one would write all that it leads to.
    files = (name for name in paths if not os.path.islink(tree.top / name))  # noqa: PTH114
    tree.contents.need(*(name for name in files if not _is_folder(tree, name)))
    return {each: _state(tree, *parts[each]) for each in parts}


def unchanged(tree: Tree, inputs: Mapping[str, str]) -> bool:
    """Whether a command would find in this tree all that it found when it had these inputs."""
    # Folders come first, since comparing them fetches no file.
    files = {each for each in inputs if each.startswith("path ")}
    stages = (inputs.keys() - files, files)
    return all(states(tree, ids).items() <= inputs.items() for ids in stages)


def differ(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Whether two runs found different things at a path that both used."""
    return any(other.get(each, state) != state for each, state in one.items() if each != GIT)


def missing(inputs: Mapping[str, str]) -> set[str]:
    """Returns the names that were looked for in vain."""
    return {each.removeprefix("path ") for each, state in inputs.items() if state == MISSING}


def digest(inputs: Mapping[str, str]) -> str:
    """Returns a digest that is equal for two runs which found the same files.

    It leaves out the commit, and the missing paths, since temporary files have random names.
    """
    return digest_of(sorted(i for i in inputs.items() if i[0] != GIT and i[1] != MISSING))


def whole_tree(tree: Tree) -> list[str]:
    """Returns the ids of all the inputs that the tree offers."""
    tree.contents.need_all()
    files = walk(tree.top)[0]
    folders = {"", *(str(each) for name in files for each in Path(name).parents[:-1])}
    return [*(f"path {name}" for name in files), *(f"entries {name}" for name in sorted(folders))]


def entries_state(names: Iterable[str]) -> str:
    """Returns the state of a folder with these entries."""
    return digest_of(sorted(set(names) - {".git", "__pycache__"}))


def path_state(path: Path) -> str:
    """Returns what a path is: missing, a folder, a link with its target, or a file's digest."""
    try:
        mode = path.lstat().st_mode
    except (OSError, ValueError):
        return MISSING
    if stat.S_ISLNK(mode):
        return f"link {path.readlink()}"
    if stat.S_ISDIR(mode):
        return FOLDER
    return f"{'program' if mode & stat.S_IXUSR else 'file'} {file_digest(path)}"


def _state(tree: Tree, kind: str, name: str) -> str:
    path = tree.top / name
    if kind == GIT:
        return str(tree.commit)
    if "\0" in name or not inside(tree.top, path.parent if kind == "path" and name else path):
        return "outside"
    if kind == "entries":
        _, folders, files = next(os.walk(path), ("", [], []))
        return entries_state([*folders, *files, *tree.contents.entries(name)])
    # A sparse tree gets its .git only when a command is about to run.
    return FOLDER if path.name == ".git" or _is_folder(tree, name) else path_state(path)


def _is_folder(tree: Tree, name: str) -> bool:
    return not name or bool(tree.contents.entries(name))
