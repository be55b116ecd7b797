"""Reads the user's own repository, and leaves it as it was."""

import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trt_ci.errors import TrtbotError, UsageError
from trt_ci.report import Report
from trt_ci.wording import listing
from trt_runner.workspace.git.checkout import checkout
from trt_runner.workspace.git.history import add_history, config_at
from trt_runner.workspace.git.lfs import Pointer, lfs_storage, pointer_at, pointers_in
from trt_runner.workspace.git.listing import nameable, walk
from trt_runner.workspace.git.merging import commit_tree, merge, onto_head
from trt_runner.workspace.git.program import Git, is_repository
from trt_runner.workspace.git.submodules import Submodule, add_submodules, fetched
from trt_runner.workspace.tree import Tree

_SUBMODULE = "160000"
_NOT_CHECKED_OUT = "it is not checked out; run `git submodule update --init --recursive`"


def root_of(path: Path) -> Path:
    """Returns the root of the repository that holds a path or, outside git, its folder."""
    folder = (path if path.is_dir() else path.absolute().parent).resolve()
    return next(filter(is_repository, (folder, *folder.parents)), folder)


def tip_and_merge_base(git: Git, rev: str) -> tuple[str, str]:
    """Returns the commit that ``rev`` names, and its merge base with HEAD."""
    if not is_repository(git.folder):
        raise UsageError(f"--base needs a git repository, and {git.folder} is not in one")
    tip = git.commit(rev)
    if tip is None:
        raise UsageError(f"--base {rev!r} names no commit here; check its spelling, or fetch it")
    merge_base = git.ask("merge-base", tip, "HEAD")
    if merge_base is None:
        raise UsageError(
            f"{rev!r} and HEAD have no commit in common; "
            "if this is a shallow clone, run `git fetch --unshallow`"
        )
    return tip, merge_base


def tracked(git: Git) -> tuple[list[str], list[str]]:
    """Returns the tracked files, and the submodules."""
    files: list[str] = []
    submodules: list[str] = []
    for entry in git.entries("ls-files", "--stage"):
        (submodules if entry.startswith(_SUBMODULE) else files).append(entry.partition("\t")[2])
    return files, submodules


def working_tree(path: Path) -> Tree:
    """Returns the tree of the repository that holds a path or, outside git, of its folder."""
    root = root_of(path)
    if not is_repository(root):
        # A lone file may lie in a home folder, which is far too large to walk.
        names = walk(root)[0] if path.is_dir() else [entry.name for entry in root.iterdir()]
        return Tree(root=root, files=nameable(root, names))
    git = Git(root)
    commit, (files, submodules) = git.commit("HEAD"), tracked(git)
    return Tree(
        root=root,
        commit=commit,
        files=nameable(root, files),
        add_history=partial(_add_histories, root),
        add_submodules=lambda: [
            f"The submodule {path} is missing: {_NOT_CHECKED_OUT}."
            for path in submodules
            if not is_repository(root / path)
        ],
    )


def _add_histories(root: Path, copy: Path) -> None:
    """Gives a copy the history of its working tree, and of each submodule that is checked out."""
    git = Git(root)
    if copy.is_dir() and (commit := git.commit("HEAD")):
        add_history(git, commit, copy, in_reach=True)
        for path in filter(lambda path: is_repository(root / path), tracked(git)[1]):
            _add_histories(root / path, copy / path)


def checkout_base(root: Path, rev: str, into: Path, folder: str = "") -> Tree:
    """Writes the merge base of ``rev`` and HEAD. ``folder`` is the project's, for its config."""
    git = Git(root)
    tip, merge_base = tip_and_merge_base(git, rev)
    later = config_at(git, tip, folder) if tip != merge_base else None
    return checkout_commit(git, merge_base, into).but(later_config=later)


def checkout_commit(git: Git, commit: str, into: Path, more_lfs: Path | None = None) -> Tree:
    """Writes a commit of the user's repository. ``more_lfs`` is a further LFS storage."""
    root, tree = git.folder, checkout(git, commit, into)
    if pointers := [p for p in pointers_in(tree) if not (more_lfs and p.fill_from(more_lfs))]:
        _fill(pointers, git, tree)

    def submodules() -> list[str]:
        url = git.ask("config", "remote.origin.url") or str(root)
        return add_submodules(git, commit, url, tree.root, partial(_submodule, root, into))

    history = partial(add_history, git, commit, in_reach=True)
    return tree.but(add_history=history, add_submodules=submodules)


def _submodule(root: Path, base: Path, submodule: Submodule) -> Git:
    """Returns the user's clone of a submodule or, if that lacks base's commit, a download."""
    folder = root / submodule.path
    if not is_repository(folder):
        if folder.is_dir() and not any(folder.iterdir()):
            raise TrtbotError(_NOT_CHECKED_OUT)
        # This address is the commit's, not the user's, so git must not take any protocol.
        return fetched(submodule, base, {}, {"GIT_PROTOCOL_FROM_USER": "0"})
    own = Git(folder)
    if own.commit(submodule.commit):
        return own
    settings = own.config("--local", "--get-regexp", r"^(http|url|credential)\.")
    url = own.ask("config", "remote.origin.url") or submodule.url
    return fetched(replace(submodule, url=url), base, settings, {})


def _fill(pointers: list[Pointer], git: Git, tree: Tree) -> None:
    """Fills pointers from the repository's storage, or else through the user's own git-lfs.

    Only that knows their credentials, SSH keys and LFS server. An object that cannot be had stays
    a pointer, which the check then names as the cause.
    """
    storage, missing = lfs_storage(git), {}
    for pointer in pointers:
        name = pointer.path.relative_to(tree.root)
        in_head = pointer_at(git.folder / name)
        # What the user chose not to download for head is not wanted for base either.
        if not (in_head and in_head.oid == pointer.oid) and not pointer.fill_from(storage):
            missing["/" + re.sub(r"[^\w./-]", "?", str(name))] = pointer
    if missing:
        with tempfile.TemporaryDirectory(dir=tree.root.parent) as spare:
            remote = git.run("remote").split()
            remote = ["origin"] if "origin" in remote else remote[:1]
            replace(git, settings={"lfs.storage": spare}).ask(
                "lfs", "fetch", f"--include={','.join(missing)}", *remote, str(tree.commit)
            )
            for pointer in missing.values():
                pointer.fill_from(Path(spare))


@dataclass(frozen=True)
class WorkingMerge:
    tree: Tree
    git: Git
    snapshot: str
    """A commit of the working tree as it stood."""

    def for_working_tree(self, report: Report, folder: str) -> Report:
        """Returns the report on ``tree`` with the lines of the working tree."""
        moved = onto_head(report, self.git, str(self.tree.commit), self.snapshot, folder)
        return moved.but(head=self.git.commit("HEAD"))


def merge_working_tree(working: Tree, tip: str, scratch: Path) -> WorkingMerge | None:
    """Returns the merge, with uncommitted and untracked files, or None if there is a conflict."""
    own, objects, lfs = Git(working.root), scratch / "objects", scratch / "lfs"
    (objects / "info").mkdir(parents=True)
    (objects / "info/alternates").write_text(f"{own.path('objects')}\n")
    git = Git(working.root, env={"GIT_OBJECT_DIRECTORY": str(objects)})
    untracked = set(own.entries("ls-files", "--others", "--exclude-standard"))
    snapshot = _snapshot(git, scratch / "index", lfs)
    if (merged := merge(git, tip, snapshot)) is None:
        return None
    tree = checkout_commit(git, merged, scratch / "head", more_lfs=lfs)
    untracked -= set(git.entries("ls-tree", "-r", "--name-only", tip))
    files = [name for name in tree.files if name not in untracked]
    return WorkingMerge(tree.but(files=files), git, snapshot)


def _snapshot(git: Git, index: Path, lfs: Path) -> str:
    if (own_index := git.path("index")).is_file():
        # With its time, by which git tells the entries that it must not trust.
        shutil.copy2(own_index, index)
    settings = {"lfs.storage": str(lfs), "core.splitIndex": "false", "core.safecrlf": "false"}
    staging = replace(git, settings=settings, env={**git.env, "GIT_INDEX_FILE": str(index)})
    staging.run("add", "--all")
    if edited := staging.entries("diff-files", "--name-only", "--ignore-submodules=untracked"):
        raise UsageError(
            f"--merge cannot take the uncommitted changes in {listing(edited)}. Commit them there."
        )
    return commit_tree(git, staging.run("write-tree"), "HEAD")
