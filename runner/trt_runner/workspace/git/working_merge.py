"""Merges the user's working tree into base's tip, in a copy. The repository gains no object."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from trt_ci.errors import UsageError
from trt_ci.results import Report
from trt_ci.wording import listing
from trt_runner.workspace.git.local import checkout_commit
from trt_runner.workspace.git.merging import commit_tree, merge, onto_head
from trt_runner.workspace.git.program import Git
from trt_runner.workspace.tree import Tree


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
