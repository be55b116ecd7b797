"""Runs a repository's shell commands: exports, formatters and build steps."""

import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trt_ci.errors import TrtbotError
from trt_runner.isolation.sandbox.bubblewrap import environment_parts
from trt_runner.isolation.sandbox.child import Child
from trt_runner.isolation.sandbox.masking import presentable
from trt_runner.isolation.sandbox.terms import Command, Isolation
from trt_runner.isolation.tracing import Trace

_QUOTED_LINES, _QUOTED_CHARACTERS = 8, 1500
_FULL_DISK_BYTES = 2**20
_TIMED_OUT = 124
"""The status of the program ``timeout``."""
_STOPPING_SIGNALS = {
    getattr(signal, f"SIG{name}")
    for name in ("HUP", "INT", "ABRT", "BUS", "KILL", "SEGV", "TERM", "XCPU", "XFSZ")
}
_NO_SPACE = re.compile(
    "No space left on device|Disk quota exceeded|file write failed", re.IGNORECASE
)
_CUT_SHORT = re.compile(
    r"File too large|\bMemoryError|bad_alloc|out of memory|can(no|')t allocate memory"
    # As make, a shell and Python report the death of a child.
    r"|\] Error 1(3[479]|43)\b|\bKilled$|Segmentation fault"
    r"|Signals\.SIG|exit status 1(3[479]|43)\b",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Finished:
    status: int
    output: str
    problem: str | None
    """None on success. Else words that follow the command's name: "exited with status 2"."""
    over_limit: bool = False
    """It was ended for its time, memory, processes or output."""
    disk_was_full: bool = False

    @property
    def stopped(self) -> bool:
        """Whether a signal or a time limit ended it."""
        # A shell reports a signal that ended its child as 128 plus its number.
        stopped = self.status < 0 or self.status - 128 in _STOPPING_SIGNALS
        return stopped or self.status == _TIMED_OUT

    @property
    def cut_short(self) -> bool:
        """Whether it failed for lack of time, memory or disk, which says nothing of its code."""
        killed = self.problem and (self.stopped or _CUT_SHORT.search(self.output))
        return bool(killed) or self.out_of_space

    @property
    def out_of_space(self) -> bool:
        """Whether it failed on a full disk."""
        return bool(self.problem and (self.disk_was_full or _NO_SPACE.search(self.output)))

    @property
    def tail(self) -> str:
        return "\n".join(self.output.strip().splitlines()[-_QUOTED_LINES:])[-_QUOTED_CHARACTERS:]

    def explained(self, what: str) -> str:
        """Returns why the command, which ``what`` names, failed."""
        tail = self.tail
        return f"{what} {self.problem}." + (f" Fix it; its output ends:\n{tail}" if tail else "")


def active_environment(isolation: Isolation) -> Path | None:
    """Returns the Python environment that is activated. The sandbox shows none of conda."""
    conda = None if isolation.sandbox else os.environ.get("CONDA_PREFIX")
    active = os.environ.get("VIRTUAL_ENV") or conda
    return Path(active) if active and os.path.lexists(f"{active}/bin/python") else None


def search_path(isolation: Isolation) -> str:
    """Returns a PATH on which ``python`` is the active environment's, or else ours."""
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    if active := active_environment(isolation):
        folders.insert(0, str(active / "bin"))
    return os.pathsep.join(folders)


def _describe(status: int) -> str | None:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}" if status else None


def run_shell(
    script: str,
    cwd: Path,
    isolation: Isolation,
    *,
    time_limit: float,
    env: Mapping[str, str] | None = None,
    readable: Sequence[Path] = (),
    writable: Sequence[Path] = (),
    gpu: bool = False,
    trace: Trace | None = None,
    on_start: Callable[[Child], None] = lambda child: None,
) -> Finished:
    """Runs a script that may write to ``cwd``. Nothing that it starts survives it."""
    env = {"PATH": search_path(isolation), **(env or {})}
    if active := active_environment(isolation):
        readable = [*readable, *environment_parts(active)]
    shell = ["/bin/sh", "-c", script]
    argv, fds = (trace.command(shell), trace.pass_fds) if trace else (shell, [])
    child = Child(Command(argv, cwd, env, readable, [cwd, *writable], gpu), isolation, fds)
    try:
        on_start(child)
        status = child.wait(time_limit)
    finally:
        child.kill()
    if child.exceeded:
        problem: str | None = f"exceeded {child.exceeded}"
    elif status is None:
        problem = f"exceeded the time limit of {time_limit:g} s"
    else:
        problem = _describe(status)
    output = presentable(child.take_output(), cwd, isolation)
    over_limit = bool(child.exceeded) or status is None
    full = cwd.exists() and shutil.disk_usage(cwd).free < _FULL_DISK_BYTES
    return Finished(
        -signal.SIGKILL if status is None else status, output, problem, over_limit, full
    )


def sandbox_problem() -> str | None:
    """Returns why bubblewrap cannot be used here, with the fix, or None if it can."""
    if sys.platform != "linux":
        return "the sandbox needs Linux; use a Linux machine for code that you do not trust"
    try:
        with tempfile.TemporaryDirectory() as folder:
            trial = run_shell(":", Path(folder), Isolation(sandbox=True), time_limit=30)
    except TrtbotError as error:
        return str(error)
    if trial.problem is None:
        return None
    return (
        f"bubblewrap cannot start a sandbox ({trial.output.strip() or trial.problem}). Allow "
        "unprivileged user namespaces; in Docker, pass --security-opt with each of "
        "seccomp=unconfined, apparmor=unconfined and systempaths=unconfined"
    )
