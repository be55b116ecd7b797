"""A runner's folders. Several runners on one host may share them.

A folder in use is held by a lock, which the kernel drops when its holder dies. So what ``kill -9``
leaves behind can be told from what another runner is working in.

The cache's folder may hold the user's files too, so only folders with names of our own are removed.
"""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trt_runner.workspace.cache import prune
from trt_runner.workspace.git.listing import folder_size

_JOB_NAME = r"trtbot-job-[0-9a-f]{12}"
_MIRROR_NAME = r"trtbot-mirror-[0-9]+"


@contextlib.contextmanager
def holding(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Makes the folder and holds its lock. Without ``wait``, raises BlockingIOError if taken."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            handle = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            # The last holder may have removed it.
            if folder.exists() and os.path.samestat(os.fstat(handle), folder.stat()):
                yield
                return
        finally:
            os.close(handle)


def _remove(folder: Path) -> None:
    """Removes a folder, even with ones in it that its owner cannot enter, or nested without end.

    ``shutil`` recurses, and so fails at a depth that these programs do not mind.
    """

    def succeeds(*command: str) -> bool:
        quiet = subprocess.DEVNULL
        return not subprocess.call([*command, "--", folder], stdin=quiet, stderr=quiet)

    if not succeeds("rm", "-rf"):
        succeeds("chmod", "-R", "u+rwX")
        succeeds("rm", "-rf")


def _remove_unless_held(folder: Path) -> bool:
    try:
        with holding(folder, wait=False):
            _remove(folder)
    except BlockingIOError:
        return False
    return True


def _ours(parent: Path, name: str) -> list[Path]:
    named = (path for path in parent.glob("*") if re.fullmatch(name, path.name))
    return [path for path in named if path.is_dir() and not path.is_symlink()]


@dataclass(frozen=True)
class RunnerFolders:
    root: Path

    def create(self) -> None:
        # Private repositories end up here.
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def results(self, repository_id: int, *, with_credentials: bool = False) -> Path:
        """Returns a repository's cache. Jobs with credentials have one that no other job finds."""
        return self.root / "results" / f"{repository_id}{'-trusted' if with_credentials else ''}"

    def mirror(self, repository_id: int) -> Path:
        return self.root / "mirrors" / f"trtbot-mirror-{repository_id}"

    def device(self, name: str) -> Path:
        return self.root / "devices" / name

    @contextlib.contextmanager
    def job_folder(self) -> Iterator[Path]:
        folder = self.root / "jobs" / f"trtbot-job-{secrets.token_hex(6)}"
        with holding(folder):
            try:
                folder.chmod(0o700)
                yield folder
            finally:
                _remove(folder)

    def tidy(self, max_bytes: int) -> None:
        """Removes dead jobs' folders. Results may fill half the cache, and mirrors the rest.

        The cache leaves as much of its volume free as it takes, since jobs need room too.
        """
        self.create()
        for folder in _ours(self.root / "jobs", _JOB_NAME):
            _remove_unless_held(folder)
        results = self.root / "results"
        mirrors = []
        for folder in _ours(self.root / "mirrors", _MIRROR_NAME):
            with contextlib.suppress(FileNotFoundError):
                mirrors.append((folder.stat().st_mtime, folder_size(folder), folder))
        taken = folder_size(results) + sum(size for _, size, _ in mirrors)
        max_bytes = min(max_bytes, (taken + shutil.disk_usage(self.root).free) // 2)
        prune(results, max_bytes // 2)
        room = max_bytes - folder_size(results)
        for _, size, folder in sorted(mirrors, reverse=True):
            if size <= room or not _remove_unless_held(folder):
                room -= size
