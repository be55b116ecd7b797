"""Results stored by the content that they came from. A damaged entry is a miss."""

import contextlib
import functools
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import trt_ci
import trt_runner
from trt_ci.errors import UsageError
from trt_ci.results import Record
from trt_runner.isolation.hashing import sha256_of
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.workspace import artifacts
from trt_runner.workspace.git.listing import walk

DEFAULT_CACHE_GB = 20
OUTPUTS_PREFIX = "outputs-"
"""Of the keys of models' outputs, which are the only large entries."""
_OUR_NAME = re.compile(rf"({OUTPUTS_PREFIX})?[0-9a-f]{{64}}(\.\w+\.partial)?")
_MOST_OUTPUTS_BYTES = 200_000_000
_Entry = TypeVar("_Entry", bound=Record)


def default_cache_dir() -> Path:
    """Returns the folder of the cache."""
    if chosen := os.environ.get("TRTBOT_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trtbot"


def file_digest(path: Path) -> str:
    if not path.is_file():
        return "missing"
    try:
        with path.open("rb") as file:
            return sha256_of(file).hex()
    except OSError:
        return "unreadable"


def content_digest(root: Path, relative: str) -> str:
    """Returns the digest of a file or a whole folder of a repository."""
    try:
        path = locate(root, relative)
    except OutsideRepositoryError:
        return "outside"
    if not path.is_dir():
        return file_digest(path)
    # A link to a folder counts by its target's name, since it may lead in a circle.
    return digest_of(
        [
            (
                name,
                str(file.readlink())
                if file.is_dir()
                else content_digest(root, f"{relative}/{name}"),
            )
            for name in walk(path)[0]
            if (file := path / name)
        ]
    )


@functools.cache
def own_version() -> str:
    """Returns a digest of trtbot's source, which also tells apart installs of one release."""
    digest = hashlib.sha256()
    for package in (trt_ci, trt_runner):
        # pathlib would take most of the time, at the start of each check.
        for folder, _, names in sorted(os.walk(package.__path__[0])):
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                    digest.update(file.read())
    return digest.hexdigest()


def key_of(*parts: object) -> str:
    """Returns a cache key that holds for this version of trtbot alone."""
    return digest_of(own_version(), *parts)


def digest_of(*parts: object) -> str:
    plain = [
        part.model_dump(mode="json") if hasattr(part, "model_dump") else part for part in parts
    ]
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()


class Cache:
    """Stores records by key.

    With no folder it holds nothing. ``fresh`` replaces entries without reading them.
    """

    def __init__(self, root: Path | None, *, fresh: bool = False) -> None:
        self._root = root
        self._fresh = fresh

    def get(self, key: str, kind: type[_Entry]) -> _Entry | None:
        if not self._root or self._fresh:
            return None
        path = self._root / "results" / key
        try:
            seal, _, content = path.read_bytes().partition(b"\n")
            entry = kind.model_validate_json(content) if seal == _seal(key, content) else None
        except (OSError, ValueError):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return entry

    def put(self, key: str, entry: Record) -> None:
        if not self._root:
            return
        folder, content = self._root / "results", entry.model_dump_json().encode()
        # A full or read-only disk costs speed, never a result.
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(
                dir=folder, prefix=f"{key}.", suffix=".partial", delete=False
            ) as file:
                file.write(_seal(key, content) + b"\n" + content)
            Path(file.name).replace(folder / key)


def prune(root: Path, max_bytes: int) -> None:
    """Deletes what was used longest ago, here and in the caches just below, until the rest fits."""
    entries: list[artifacts.Removable] = []
    for cache in (root, *root.glob("*/")):
        entries += [*artifacts.removable(cache), *_removable(cache)]
    _keep_latest(entries, max_bytes)


def prune_large_entries(root: Path) -> None:
    """Prunes the command's own cache, but for its results, which are too small to matter."""
    text = os.environ.get("TRTBOT_CACHE_GB") or str(DEFAULT_CACHE_GB)
    try:
        max_bytes = int(float(text) * 2**30)
    except (ValueError, OverflowError):
        raise UsageError(f"TRTBOT_CACHE_GB must be a number, not {text!r}.") from None
    _keep_latest(list(artifacts.removable(root)), max_bytes)
    _keep_latest(list(_removable(root, OUTPUTS_PREFIX)), min(max_bytes, _MOST_OUTPUTS_BYTES))


def _removable(cache: Path, prefix: str = "") -> Iterator[artifacts.Removable]:
    ours = (path for path in cache.glob(f"results/{prefix}*") if _OUR_NAME.fullmatch(path.name))
    for path in filter(Path.is_file, ours):
        with contextlib.suppress(OSError):
            status = path.stat()
            yield status.st_mtime, status.st_size, partial(path.unlink, True)


def _keep_latest(entries: list[artifacts.Removable], max_bytes: int) -> None:
    kept = 0
    for _, size, remove in sorted(entries, key=lambda entry: -entry[0]):
        if kept + size > max_bytes:
            remove()
        else:
            kept += size


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).hexdigest().encode()
