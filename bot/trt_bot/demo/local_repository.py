"""Puts a repository of this machine on the fake GitHub, and only ever reads it."""

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trt_bot.fake_github import GitHub, Repository
from trt_ci.errors import UsageError

HEAD_BRANCH = "trtbot-demo"


def _git(folder: Path, *arguments: str) -> str:
    # Inside a git hook, these would name the hook's repository in place of the folder's.
    overriding = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
    environment = {name: value for name, value in os.environ.items() if name not in overriding}
    done = subprocess.run(["git", "-C", folder, *arguments], env=environment, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise UsageError(f"git cannot read {folder}: {cause}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _ask(folder: Path, *arguments: str) -> str | None:
    """Git's answer, or None if it rejects."""
    with suppress(UsageError):
        return _git(folder, *arguments)
    return None


@dataclass(frozen=True)
class LocalChange:
    """A repository's HEAD, and the revision against which it is proposed."""

    name: str
    git_folder: Path
    head: str
    base: str
    merge_base: str
    base_branch: str
    whole_history: bool
    """False for a shallow or partial clone."""


def read_change(folder: Path, revision: str) -> LocalChange:
    git_folder = (folder / _git(folder, "rev-parse", "--git-common-dir")).resolve()
    head = _ask(folder, "rev-parse", "--verify", "HEAD^{commit}")
    if head is None:
        raise UsageError(f"{folder} has no commit yet. The demo checks what is committed.")
    if len(head) != 40:
        raise UsageError(f"{folder} uses SHA-256 object names, which GitHub does not host.")
    shallow = _ask(folder, "rev-parse", "--is-shallow-repository") == "true"
    advice = " This clone is shallow; try `git fetch --unshallow`." if shallow else ""
    base = _ask(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if base is None:
        raise UsageError(f"--base {revision} names no commit in {folder}.{advice}")
    merge_base = _ask(folder, "merge-base", base, head)
    if merge_base is None:
        raise UsageError(f"--base {revision} and HEAD have no commit in common.{advice}")
    partial = _ask(folder, "config", "--get-regexp", r"^remote\..*\.promisor$") is not None
    root = Path(_ask(folder, "rev-parse", "--show-toplevel") or folder).resolve()
    return LocalChange(
        name=re.sub(r"[^A-Za-z0-9_-]+", "-", root.name) or "repository",
        git_folder=git_folder,
        head=head,
        base=base,
        merge_base=merge_base,
        base_branch=_branch_name(folder, revision),
        whole_history=not (shallow or partial),
    )


def _branch_name(folder: Path, revision: str) -> str:
    ref = _ask(folder, "rev-parse", "--verify", "--symbolic-full-name", revision) or ""
    named = re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(.+)", ref)
    return named[1] if named and named[1].split("/")[0] != HEAD_BRANCH else "base"


def host(github: GitHub, change: LocalChange) -> Repository:
    """A repository whose default branch is the base, and whose ``HEAD_BRANCH`` is the change."""
    repository = github.create_repository(f"local/{change.name}")
    repository.default_branch = change.base_branch
    bare = repository.bare
    # Borrowing the objects copies nothing, however long the history or large the models.
    (bare.path / "objects/info/alternates").write_bytes(bytes(change.git_folder / "objects"))
    storage = _ask(change.git_folder, "config", "--type=path", "lfs.storage") or "lfs"
    stored = (change.git_folder / storage / "objects").glob("??/??/*")
    repository.lfs_objects.update({path.name: path for path in stored})

    base, head = change.base, change.head
    if not change.whole_history:
        # A server cannot hand out commits whose ancestors it lacks.
        trees = [f"{change.merge_base}^{{tree}}", f"{change.head}^{{tree}}"]
        _require_objects(change, trees)
        base = bare.commit_tree(trees[0], [], f"The files of {change.merge_base}")
        head = bare.commit_tree(trees[1], [base], f"The files of {change.head}")
    with github.webhooks.held():
        repository.set_branch(change.base_branch, base)
        repository.set_branch(HEAD_BRANCH, head)
    return repository


def _require_objects(change: LocalChange, trees: list[str]) -> None:
    listed = _ask(change.git_folder, "rev-list", "--objects", "--missing=print", *trees)
    if listed is None or re.search(r"^\?", listed, re.MULTILINE):
        raise UsageError(
            "This partial clone lacks some files of HEAD or of the base. "
            f"Check out {change.merge_base[:12]} once to download them, or use a full clone."
        )
