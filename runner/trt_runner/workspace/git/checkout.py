"""Writes a commit's files into a folder.

The blobs are written as they are stored. Git's own checkout would obey the commit's
``.gitattributes``, which choose filter programs and can change a file's bytes.
"""

import contextlib
import os
import posixpath
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import IO

from trt_ci.errors import TrtbotError
from trt_runner.workspace.git.history import add_history
from trt_runner.workspace.git.listing import drop_escaping_links, nameable
from trt_runner.workspace.git.program import Git, GitError
from trt_runner.workspace.tree import Tree

Blobs = dict[str, str]
"""Each file's ``MODE blob ID``, by its path. Few of a large repository's are ever taken apart."""

LINK, _EXECUTABLE = "120000", "100755"
_MAX_LINK_BYTES = 1024


def list_commit(git: Git, commit: str) -> tuple[Blobs, list[str]]:
    """Returns a commit's files and the paths of its submodules, and reads no file's content."""
    blobs, submodules = {}, []
    for entry in git.entries("ls-tree", "-r", "--full-tree", commit):
        facts, _, name = entry.partition("\t")
        if " blob " in facts:
            blobs[name] = facts
        else:
            submodules.append(name)
    names = [*blobs, *submodules]
    if names and _is_forbidden("/".join(names)):
        name = next(filter(_is_forbidden, names))
        raise TrtbotError(f"commit {commit[:7]} holds the forbidden path {name!r}; remove it")
    return blobs, submodules


def _is_forbidden(path: str) -> bool:
    enclosed = f"/{path.lower()}/"
    return any(f"/{part}/" in enclosed for part in ("", ".", "..", ".git"))


def make_folders(root: Path, names: Iterable[str]) -> None:
    """Makes the folders, never through a link, which a crafted commit can put in one's place."""
    real = Path(os.path.realpath(root))
    for name in names:
        if Path(os.path.realpath(real / name)) != real / name:
            raise NotADirectoryError(f"{name!r} is both a folder and a link")
        (real / name).mkdir(parents=True, exist_ok=True)


def _copy(source: IO[bytes], size: int, path: Path, executable: bool) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    with os.fdopen(os.open(path, flags, 0o777 if executable else 0o666), "wb") as file:
        while size:
            chunk = source.read(min(size, 1024 * 1024))
            if not chunk:
                raise GitError("cat-file", f"it stopped in the middle of {path.name}")
            size -= file.write(chunk)


def write_blobs(git: Git, blobs: Blobs, into: Path) -> None:
    """Writes the files, but for links that lead out of the tree. LFS files stay pointers."""
    make_folders(into, {posixpath.dirname(name) for name in blobs})
    links = {}
    with git.start("cat-file", "--batch") as process:
        assert process.stdin
        assert process.stdout
        for name, facts in blobs.items():
            mode, _, oid = facts.split()
            os.write(process.stdin.fileno(), f"{oid}\n".encode())
            header = process.stdout.readline().split()
            if header[1:2] != [b"blob"]:
                raise GitError("cat-file", f"the contents of {name!r} are missing")
            size = int(header[2])
            if mode == LINK and size <= _MAX_LINK_BYTES:
                links[into / name] = os.fsdecode(process.stdout.read(size))
            else:
                _copy(process.stdout, size, into / name, mode == _EXECUTABLE)
            process.stdout.read(1)
    for link, target in links.items():
        with contextlib.suppress(FileExistsError, FileNotFoundError, ValueError):
            link.symlink_to(target)
    drop_escaping_links(into, links)


def checkout(git: Git, commit: str, into: Path) -> Tree:
    """Writes all of a commit's files, and returns their tree."""
    blobs, _ = list_commit(git, commit)
    try:
        into.mkdir(parents=True, exist_ok=True)
        write_blobs(git, blobs, into)
    except OSError as error:
        raise TrtbotError(f"cannot write the files of commit {commit[:7]}: {error}") from error
    return Tree(
        root=into.resolve(),
        commit=commit,
        files=nameable(into, blobs),
        disposable=True,
        add_history=partial(add_history, git, commit),
    )
