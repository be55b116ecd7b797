"""A bare git repository, and the plumbing that the fake GitHub needs of it."""

import functools
import os
import re
import subprocess
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from trt_ci.errors import TrtbotError

Files = Mapping[str, str | bytes | None]
"""Contents by path. None deletes the file."""

MAX_PATCH_LINES = 3000
_STATUS = {"A": "added", "D": "removed", "M": "modified", "R": "renamed", "T": "changed"}


def git_environment() -> dict[str, str]:
    """Keeps the caller's git settings, hooks and repository out of the fake GitHub's."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return kept | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class GitFailed(TrtbotError):
    pass


@dataclass(frozen=True)
class Entry:
    mode: str
    type: str
    sha: str
    size: int
    path: str


@dataclass(frozen=True)
class Change:
    path: str
    previous_path: str
    status: str
    sha: str
    patch: str | None
    """None for a binary file or a big diff."""

    def hunks(self, side: str) -> list[range]:
        sign = r"\+" if side == "RIGHT" else "-"
        found = re.findall(rf"^@@ [^@]*?{sign}(\d+)(?:,(\d+))? ", self.patch or "", re.MULTILINE)
        return [range(int(start), int(start) + int(count or 1)) for start, count in found]


class Bare:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._of_objects = functools.lru_cache(64)(self.git)
        """As ``git``, for a question about object ids, whose answer never changes."""
        path.mkdir(parents=True)
        self.git("init", "--quiet", "--bare", "--template=", "--initial-branch=main")
        with (path / "config").open("a") as config:
            config.write("[uploadpack]\nallowAnySHA1InWant = true\nallowFilter = true\n")
            config.write("[gc]\nauto = 0\n[maintenance]\nauto = false\n")

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        done = subprocess.run(
            ["git", f"--git-dir={self.path}", *arguments],
            input=stdin,
            capture_output=True,
            env=git_environment(),
            check=False,
        )
        if done.returncode:
            raise GitFailed(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def _answer(self, *arguments: str) -> str | None:
        try:
            return self.git(*arguments).decode().strip()
        except GitFailed:
            return None

    def resolve(self, revision: str, kind: str = "commit") -> str | None:
        return self._answer("rev-parse", "--verify", "--end-of-options", f"{revision}^{{{kind}}}")

    def merge_base(self, first: str, second: str) -> str | None:
        return self._answer("merge-base", first, second)

    def commit(self, parents: list[str], files: Files, *, author: str, message: str) -> str:
        """Lays ``files`` over the first parent. No branch moves."""

        def data(content: str | bytes) -> bytes:
            raw = content.encode() if isinstance(content, str) else content
            return b"data %d\n%b\n" % (len(raw), raw)

        # Two commits of one content in one second must still differ.
        name = uuid.uuid4().hex
        who = f"{author} <{name}@example.invalid> {int(time.time())} +0000"
        stream = [f"commit refs/hidden/{name}\nmark :1\ncommitter {who}\n".encode(), data(message)]
        for position, parent in enumerate(parents):
            stream.append(f"{'merge' if position else 'from'} {parent}\n".encode())
        for path, content in files.items():
            if content is None:
                stream.append(f"D {path}\n".encode())
            else:
                stream += [f"M 100644 inline {path}\n".encode(), data(content)]
        stream.append(f"\nget-mark :1\nreset refs/hidden/{name}\n\n".encode())
        return self.git("fast-import", "--quiet", stdin=b"".join(stream)).decode().strip()

    def commit_tree(self, tree: str, parents: list[str], message: str) -> str:
        identity = ["-c", "user.name=GitHub", "-c", "user.email=github@example.invalid"]
        options = [word for parent in parents for word in ("-p", parent)]
        return self.git(*identity, "commit-tree", *options, "-m", message, tree).decode().strip()

    def read(self, sha: str, path: str) -> bytes | None:
        try:
            return self.git("cat-file", "blob", f"{sha}:{path}")
        except GitFailed:
            return None

    def entries(self, tree: str, *, recursive: bool = False) -> list[Entry]:
        """Lists the tree or commit with this id."""
        listing = self._of_objects(
            "ls-tree", "-z", "--long", *(["-r", "-t"] if recursive else []), tree
        )
        entries = []
        for row in listing.decode(errors="replace").split("\0")[:-1]:
            facts, path = row.split("\t", 1)
            mode, kind, sha, size = facts.split()
            entries.append(Entry(mode, kind, sha, int(size.replace("-", "0")), path))
        return entries

    def changes(self, base: str, head: str) -> list[Change]:
        """The three-dot diff between two commit ids, as GitHub shows it for a pull request."""
        span = f"{base}...{head}"
        raw = self._of_objects("diff", "-M", "--raw", "--no-abbrev", "-z", span).decode(
            errors="replace"
        )
        text = self._of_objects("diff", "-M", span).decode(errors="replace")
        patches = iter(re.split(r"^diff --git ", text, flags=re.MULTILINE)[1:])
        fields = iter(raw.split("\0")[:-1])
        changes = []
        for facts in fields:
            *_, sha, status = facts.split()
            previous = next(fields)
            path = next(fields) if status[0] == "R" else previous
            if status == "T":
                next(patches)  # git shows a change of type as a deletion and an addition.
            _, found, rest = next(patches).partition("\n@@ ")
            shown = found and rest.count("\n") <= MAX_PATCH_LINES
            patch = "@@ " + rest.removesuffix("\n") if shown else None
            changes.append(Change(path, previous, _STATUS[status[0]], sha, patch))
        return changes
