"""Makes the copies in which exports, formatters and trial fixes may write."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from trt_ci.errors import TrtbotError
from trt_runner.isolation.paths import inside
from trt_runner.workspace.git.listing import drop_escaping_links, is_environment, nameable, walk
from trt_runner.workspace.git.local import tracked
from trt_runner.workspace.git.program import Git, is_repository
from trt_runner.workspace.tree import Tree


def _git(root: Path) -> Git:
    return Git(root, env={"GIT_ALLOW_PROTOCOL": "none", "GIT_WORK_TREE": str(root.resolve())})


def _untracked(git: Git) -> tuple[list[str], list[str]]:
    """Returns the untracked files that are not ignored, and apart from them environments."""
    names = [name.rstrip("/") for name in git.entries("ls-files", "-o", "--exclude-standard")]
    environments = [n.removesuffix("/pyvenv.cfg") for n in names if n.endswith("/pyvenv.cfg")]
    prefixes = tuple(f"{environment}/" for environment in environments)
    return [name for name in names if not name.startswith(prefixes)], environments


def _copy(root: Path, names: Iterable[str], into: Path) -> None:
    """Copies files and folders. Links are never followed, and those that lead out are left out."""
    links = []
    pending = list(names)
    while pending:
        name = pending.pop()
        source, copy = root / name, into / name
        if not (inside(root, source.parent) and inside(into, copy.parent)):
            continue
        if source.is_dir() and not source.is_symlink():
            pending += [f"{name}/{below}" for below in walk(source)[0]]
            continue
        if os.path.lexists(copy) or not (source.is_symlink() or source.is_file()):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if not source.is_symlink():
            shutil.copy2(source, copy)
        elif inside(root, source):
            # An absolute link would lead from the copy back into the original.
            copy.symlink_to(os.path.relpath(os.path.realpath(source), source.parent.resolve()))
            links.append(copy)
    drop_escaping_links(into, links)


def scratch_copy(tree: Tree, into: Path, only: Sequence[str] = ()) -> Tree:
    """Copies the tree with its untracked files, but without .git and what git ignores.

    ``only`` limits the copy to these paths from the repository's root.
    """
    tree.contents.need_all()
    top = tree.top
    if only:
        names = list(only)
    # A .git in a disposable tree can only be the work of an export.
    elif tree.disposable or not is_repository(top):
        names = walk(top)[0]
    else:
        git = _git(top)
        files, submodules = tracked(git)
        names = [*files, *submodules, *_untracked(git)[0]]
    root = into.resolve() / tree.folder
    try:
        root.mkdir(parents=True, exist_ok=True)
        _copy(top, names, into)
    except OSError as error:
        raise TrtbotError(f"cannot make a scratch copy of the repository: {error}") from error
    return tree.but(root=root, files=nameable(root, tree.files), disposable=True)


@contextmanager
def restored_afterwards(tree: Tree) -> Iterator[None]:
    """Puts a copy in the place of a disposable tree, whose path builds and installs have noted."""
    assert tree.disposable
    top = tree.top
    with tempfile.TemporaryDirectory(dir=top.parent, ignore_cleanup_errors=True) as folder:
        copy, kept, used = (Path(folder, name) for name in ("copy", "kept", "used"))
        try:
            shutil.copytree(top, copy, symlinks=True, copy_function=_copy_regular)
        except OSError as error:
            raise TrtbotError(f"cannot make a scratch copy of the repository: {error}") from error
        top.rename(kept)
        copy.rename(top)
        try:
            yield
        finally:
            with suppress(OSError):  # With no sandbox, a command can remove its own folder.
                top.chmod(stat.S_IRWXU)
                top.rename(used)
            kept.rename(top)


def _copy_regular(source: str, copy: str) -> None:
    """Copies a file, unless it is a pipe or a socket."""
    if Path(source).is_file():
        shutil.copy2(source, copy)


def left_behind(root: Path) -> tuple[list[str], list[str]]:
    """Returns what a scratch copy lacks: the paths that git ignores, and Python environments."""
    if not is_repository(root):
        return [], walk(root)[1]
    git = _git(root)
    listed = git.entries("ls-files", "-o", "-i", "--exclude-standard", "--directory")
    names = [name.rstrip("/") for name in listed if "__pycache__" not in name]
    environments = [name for name in names if is_environment(root / name)]
    return [name for name in names if name not in environments], environments + _untracked(git)[1]
