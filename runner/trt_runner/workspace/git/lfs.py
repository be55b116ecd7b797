"""Finds Git LFS pointers, and replaces them with their objects from a storage folder."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from trt_runner.workspace.git.program import Git
from trt_runner.workspace.tree import Tree

_MAX_POINTER_BYTES = 1024
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*"
)


@dataclass(frozen=True)
class Pointer:
    """A file that stands for an object of Git LFS."""

    path: Path
    oid: str
    size: int

    def fill_from(self, storage: Path) -> bool:
        """Puts the object in the pointer's place. Returns False if this storage lacks it."""
        stored = object_path(storage, self.oid)
        if not stored.is_file():
            return False
        # A copy, never a hard link, through which an export could change the stored object.
        shutil.copyfile(stored, self.path)
        return True


def pointer_at(path: Path) -> Pointer | None:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_POINTER_BYTES:
        return None
    match = _POINTER.fullmatch(path.read_bytes())
    return Pointer(path, match[1].decode(), int(match[2])) if match else None


def pointers_in(tree: Tree) -> list[Pointer]:
    return [pointer for name in tree.files if (pointer := pointer_at(tree.root / name))]


def lfs_storage(git: Git) -> Path:
    common = git.folder / git.run("rev-parse", "--git-common-dir")
    return common / (git.ask("config", "lfs.storage") or "lfs")


def object_path(storage: Path, oid: str) -> Path:
    return storage / "objects" / oid[:2] / oid[2:4] / oid
