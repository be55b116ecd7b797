"""Lists the files of a folder, and keeps its links from leading out of it."""

import contextlib
import mmap
import os
import re
from collections.abc import Iterable
from pathlib import Path

from trt_runner.isolation.paths import inside


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def walk(root: Path) -> tuple[list[str], list[str]]:
    """Returns the files and links below a folder, and apart from them its Python environments."""
    files, environments = [], []
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            entries = list(os.scandir(root / prefix))
        except OSError:
            continue
        for entry in entries:
            if entry.name in (".git", "__pycache__"):
                continue
            if not entry.is_dir(follow_symlinks=False):
                files.append(prefix + entry.name)
            elif is_environment(Path(entry.path)):
                environments.append(prefix + entry.name)
            else:
                pending.append(f"{prefix}{entry.name}/")
    return sorted(files), sorted(environments)


def folder_size(folder: Path) -> int:
    """Returns the size in bytes, with a share for each hard link. Files may vanish meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(f"{parent}/{name}")
                total += status.st_size // max(status.st_nlink, 1)
    return total


def nameable(root: Path, names: Iterable[str]) -> list[str]:
    """Returns the names that exist and are valid UTF-8, as a config or a report needs."""
    return [
        name
        for name in dict.fromkeys(names)
        if name.encode(errors="replace").decode() == name and os.path.lexists(f"{root}/{name}")
    ]


def drop_escaping_links(root: Path, links: Iterable[Path]) -> None:
    # All are judged before any is removed, since one link may lead through another.
    for link in [link for link in links if not inside(root, link)]:
        link.unlink()


def matches(root: Path, pattern: str) -> list[str]:
    """Returns the files and folders that a name or a glob stands for. ``**`` follows no link."""
    if os.path.exists(root / pattern):  # noqa: PTH110 - Path raises for a name that is too long.
        return [pattern]
    # To pathlib, two stars within a name are an error, and two at the end match only folders.
    plain = re.sub(r"(?<=[^/])\*\*+|\*\*+(?!/)", "*", pattern)
    found = (path.relative_to(root) for path in root.glob(plain))
    return sorted(str(path) for path in found if not {".git", "__pycache__"} & set(path.parts))


def mentions(file: Path, texts: Iterable[str]) -> list[str]:
    """Returns those of the texts that a file of any size holds, or none if it cannot be read."""
    try:
        with (
            file.open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            return [text for text in texts if content.find(os.fsencode(text)) >= 0]
    except (OSError, ValueError):
        return []
