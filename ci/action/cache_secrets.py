"""Keeps secrets out of the cache that is saved, which a fork's pull request can read."""

import os
import shutil
from pathlib import Path

from trt_runner.isolation.sandbox.masking import contains_secret, mask

_BLOCK_BYTES = 16 * 2**20
_OVERLAP_BYTES = 2**20
"""More than a secret has in any encoding: GitHub allows 48 KB."""


def remove_entries_with(secrets: list[str], cache: Path, *, public: bool) -> None:
    """Removes each result, export and environment that holds a secret. It will be made again.

    A ``public`` cache keeps no export or environment, which may hold what a secret has fetched.
    """
    for entry in list(cache.glob("*/*")) if secrets else ():
        if entry.is_dir() and not entry.is_symlink():
            if public or any(_holds(path, secrets) for path in entry.rglob("*")):
                _remove_folder(entry)
        elif entry.exists() and (_holds(entry, secrets) or _holds_piece(entry, secrets)):
            entry.unlink()


def _holds(path: Path, secrets: list[str]) -> bool:
    if contains_secret(bytes(path), secrets):
        return True
    if path.is_symlink():
        return contains_secret(bytes(path.readlink()), secrets)
    if not path.is_file():
        return False
    with path.open("rb") as file:
        for start in range(0, path.stat().st_size, _BLOCK_BYTES):
            file.seek(start)
            if contains_secret(file.read(_BLOCK_BYTES + _OVERLAP_BYTES), secrets):
                return True
    return False


def _holds_piece(result: Path, secrets: list[str]) -> bool:
    """A result may quote an error that was cut short."""
    if result.stat().st_size > _OVERLAP_BYTES:
        return False
    text = result.read_text(encoding="utf-8", errors="replace")
    return mask(text, secrets) != text


def _remove_folder(folder: Path) -> None:
    for marker in folder.parent.glob(f"{folder.name}.*"):
        marker.unlink()
    # An export may have made its folders read-only.
    for path, _, _ in os.walk(folder):
        Path(path).chmod(0o700)
    shutil.rmtree(folder)
