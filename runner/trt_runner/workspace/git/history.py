"""Lets an export ask git for its commit and tags, without a way to change the real repository."""

import os
import shutil
from pathlib import Path

from trt_ci.config.file import CONFIG_PATHS
from trt_runner.workspace.git.program import Git


def add_history(git: Git, commit: str, into: Path, *, in_reach: bool = False) -> None:
    """Gives a folder a ``.git`` with the commit's ancestors, tags and index, but no file's content.

    With ``in_reach``, commands can read the real repository, whose objects are then shared.
    """
    # Without the user's settings, since a commit's attributes could choose a filter from them.
    own = Git(into, env={"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"})
    own.init_for(commit)
    folder = into.resolve() / ".git"
    form = "--format=%(objectname) %(refname)"
    tags = git.run("for-each-ref", form, f"--merged={commit}", "refs/tags").splitlines()
    if in_reach:
        (folder / "objects/info/alternates").write_text(f"{git.path('objects')}\n")
    else:
        own.output("index-pack", "--stdin", stdin=_pack(git, commit, tags))
    if (shallow := git.path("shallow")).is_file():
        shutil.copyfile(shallow, folder / "shallow")
    (folder / "packed-refs").write_text("".join(f"{tag}\n" for tag in tags), errors="replace")
    (folder / "HEAD").write_text(f"{commit}\n")
    own.run("read-tree", commit)
    if not in_reach:
        # Git would need the content of each file that its index has not seen.
        own.ask("update-index", "-q", "--refresh")


def _pack(git: Git, commit: str, tags: list[str]) -> bytes:
    trees = ("--objects", "--no-object-names", "--no-walk", "--filter=blob:none")
    objects = [
        *git.run("rev-list", commit).split(),
        *git.run("rev-list", *trees, commit).split(),
        *(line.split()[0] for line in tags),
    ]
    listed = "".join(f"{name}\n" for name in dict.fromkeys(objects))
    return git.output("pack-objects", "--quiet", "--window=0", "--stdout", stdin=listed.encode())


def config_at(git: Git, commit: str, folder: str = "") -> tuple[str, bytes] | None:
    """Returns the path and content of a commit's config."""
    paths = {str(Path(folder, name)): name for name in CONFIG_PATHS}
    there = git.entries("ls-tree", "--name-only", "--full-tree", commit, "--", *paths)
    if path := next((path for path in paths if path in there), None):
        return paths[path], git.output("cat-file", "blob", f"{commit}:{path}")
    return None
