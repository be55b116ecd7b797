"""Keeps paths and links from leaving a repository."""

import contextlib
import os
import shutil
import unicodedata
from collections.abc import Sequence
from pathlib import Path


class OutsideRepositoryError(Exception):
    """A path, or a link on it, leads out of the repository."""


def inside(root: Path, path: Path) -> bool:
    """Whether a path lies in the root once every link is followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


def spellings(name: str) -> list[str]:
    """Returns a name's Unicode forms, since macOS and editors store accents differently."""
    forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return list(dict.fromkeys([name, *forms]))


def locate(root: Path, relative: str) -> Path:
    """Returns the path below ``root``, whether or not a file is there."""
    try:
        path = next((root / s for s in spellings(relative) if (root / s).exists()), root / relative)
        # Unlike ``inside``, this raises for a loop of links.
        if inside(root, path.resolve()):
            return path
    except (OSError, RuntimeError, ValueError):
        pass
    raise OutsideRepositoryError(f"{relative} leads outside the repository")


def remove(top: Path, names: Sequence[str]) -> None:
    """Removes files, links and folders of a tree, and follows no link out of it."""
    for name in names:
        with contextlib.suppress(OutsideRepositoryError, FileNotFoundError, NotADirectoryError):
            place = entry_at(top, name)
            if place.is_dir() and not place.is_symlink():
                shutil.rmtree(place)
            else:
                place.unlink()


def entry_at(top: Path, name: str) -> Path:
    """Returns the path as ``locate`` does, but follows no link at its very end."""
    folder, _, own = name.rpartition("/")
    return locate(top, folder) / own
