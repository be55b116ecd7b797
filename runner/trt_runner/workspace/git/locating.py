"""Finds the user's repository, and the commit in it that is base."""

import os
from pathlib import Path

from trt_ci.errors import UsageError
from trt_runner.workspace.git.program import Git


def is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git" / "HEAD") or (folder / ".git").is_file()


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
