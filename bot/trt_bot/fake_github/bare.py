"""A bare git repository, and the plumbing that the fake GitHub needs of it."""

import functools
import os
import re
import subprocess
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

from trt_ci.errors import TrtbotError

Files = Mapping[str, str | bytes | None]
"""Contents by path. None deletes the file."""

_STATUS = {"A": "added", "D": "removed", "M": "modified", "R": "renamed", "T": "changed"}


def git_environment() -> dict[str, str]:
    """Keeps the caller's git settings, hooks and repository out of the fake GitHub's."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return kept | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class GitFailed(TrtbotError):
    pass


class Bare:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._of_objects = functools.lru_cache(128)(self.git)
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

    def _about(self, revision: str, *arguments: str) -> bytes | None:
        """Returns git's answer to a question about a revision, or None if it fails."""
        ask = self._of_objects if re.fullmatch("[0-9a-f]{40}", revision) else self.git
        try:
            return ask(*arguments)
        except GitFailed:
            return None

    def resolve(self, revision: str, kind: str = "commit") -> str | None:
        question = ("rev-parse", "--verify", "--end-of-options", f"{revision}^{{{kind}}}")
        return found.decode().strip() if (found := self._about(revision, *question)) else None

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
        return self._about(sha, "cat-file", "blob", f"{sha}:{path}")

    def entries(self, tree: str, *, recursive: bool = False) -> list[dict[str, str]]:
        """Lists the tree or commit with this id."""
        listing = self._of_objects("ls-tree", "-z", *(["-r", "-t"] if recursive else []), tree)
        rows = listing.decode(errors="replace").split("\0")[:-1]
        keys = ("mode", "type", "sha", "path")
        return [dict(zip(keys, row.split(maxsplit=3), strict=True)) for row in rows]

    def changes(self, base: str, head: str) -> list[dict[str, str]]:
        """Returns the files of the three-dot diff, as GitHub lists them for a pull request."""
        names, text = (
            self._of_objects("diff", "-M", *form, f"{base}...{head}").decode(errors="replace")
            for form in (["--name-status", "-z"], [])
        )
        patches = iter(re.split(r"^diff --git ", text, flags=re.MULTILINE)[1:])
        fields = iter(names.split("\0")[:-1])
        changes = []
        for status, previous in zip(fields, fields, strict=True):
            path = next(fields) if status[0] == "R" else previous
            if status == "T":
                next(patches)  # git shows a change of type as a deletion and an addition.
            _, found, rest = next(patches).partition("\n@@ ")
            patch = {"patch": "@@ " + rest.removesuffix("\n")} if found else {}
            changes.append({"filename": path, "status": _STATUS[status[0]], **patch})
        return changes
