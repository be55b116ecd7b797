"""Calls git."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trt_ci.errors import TrtbotError

_NO_PROGRAMS = {"core.fsmonitor": "false", "core.hooksPath": os.devnull}
# Git sets these for its hooks, from which trtbot may be run. They would point at another tree.
_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


class GitError(TrtbotError):
    """Git failed. ``reason`` is what it said, if anything."""

    def __init__(self, command: str, reason: str, status: int = 0, output: str = "") -> None:
        super().__init__(f"git {command} failed: {reason or 'it gave no reason'}")
        self.reason, self.status, self.output = reason, status, output


@dataclass(frozen=True)
class Git:
    """Git in one repository. Settings travel in the environment, which other users cannot read."""

    folder: Path
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    env: Mapping[str, str] = field(default_factory=dict)

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        env = {name: value for name, value in os.environ.items() if name not in _LOCATORS}
        env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **self.env}
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for index, (key, value) in enumerate({**_NO_PROGRAMS, **self.settings}.items(), first):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
            env["GIT_CONFIG_COUNT"] = str(index + 1)
        pipe = subprocess.PIPE
        line = ["git", "-C", str(self.folder), *arguments]
        try:
            return subprocess.Popen(line, env=env, stdin=pipe, stdout=pipe, stderr=pipe)
        except FileNotFoundError:
            raise TrtbotError("git is not installed; install it and try again") from None

    def output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        with self.start(*arguments) as process:
            output, error = process.communicate(stdin)
        if process.returncode:
            reason = error.decode(errors="replace").strip()[-2000:]
            raise GitError(arguments[0], reason, process.returncode, os.fsdecode(output))
        return output

    def run(self, *arguments: str, stdin: str = "") -> str:
        return os.fsdecode(self.output(*arguments, stdin=os.fsencode(stdin))).removesuffix("\n")

    def ask(self, *arguments: str) -> str | None:
        """Returns the command's output, or None if it fails."""
        try:
            return self.run(*arguments)
        except GitError:
            return None

    def entries(self, command: str, *arguments: str) -> list[str]:
        """Returns the lines of a listing, whatever characters its file names have."""
        return self.run(command, "-z", *arguments).split("\0")[:-1]

    def config(self, *arguments: str) -> dict[str, str]:
        """Returns the settings that ``git config`` lists with these arguments."""
        listed = self.ask("config", "-z", *arguments) or ""
        return dict(entry.partition("\n")[::2] for entry in listed.split("\0") if entry)

    def init_for(self, commit: str, *options: str) -> None:
        """Makes an empty repository that can hold this commit, whose name may be a SHA-256."""
        algorithm = "sha1" if len(commit) == 40 else "sha256"
        self.run("init", "--quiet", "--template=", f"--object-format={algorithm}", *options)

    def path(self, name: str) -> Path:
        """Returns where the repository keeps a file or folder of its own, such as ``objects``."""
        return (self.folder / self.run("rev-parse", "--git-path", name)).resolve()

    def commit(self, rev: str) -> str | None:
        return self.ask("rev-parse", "--verify", "-q", "--end-of-options", f"{rev}^{{commit}}")


def is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git" / "HEAD") or (folder / ".git").is_file()
