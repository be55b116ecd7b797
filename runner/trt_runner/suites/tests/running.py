"""Runs one command of ``tests`` on one side, and reads what it wrote."""

import contextlib
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from trt_ci.config.schema import OwnTests
from trt_ci.wording import listing
from trt_runner.isolation.paths import inside
from trt_runner.isolation.sandbox import Finished
from trt_runner.isolation.sandbox.masking import presentable
from trt_runner.suites.tests.junit import Case, Name, Reader, UnreadableError
from trt_runner.workspace.git.copies import restored_afterwards
from trt_runner.workspace.git.listing import matches, walk
from trt_runner.workspace.side import Problem, Side
from trt_runner.workspace.watch import stamp

# pytest says that it gave up. CTest and GoogleTest do not, so their options must tell.
_GAVE_UP = re.compile(r"(?:!|Interrupted:) stopping after \d+ failures")
_FAILS_FAST = re.compile(r"--stop-on-failure\b|(?i:gtest_fail_fast)\b(?!=[0fF])")


@dataclass(frozen=True)
class Run:
    finished: Finished
    cases: dict[Name, Case] = field(default_factory=dict)
    trouble: str = ""
    """A sentence on why these may not be all of the tests. Such a run is never a pass."""
    all_skipped: bool = False
    reused: bool = False
    fails_fast: bool = False
    """The tests after a failure were left out."""

    @property
    def failing(self) -> set[Name]:
        return {name for name, case in self.cases.items() if case.fails}


def run_tests(side: Side, tests: OwnTests, *, gpu: bool) -> Run:
    """Runs the command in the side as it was prepared, and leaves nothing in it."""
    assert side.shell
    if isinstance(side.shell, Problem):
        finished, command = side.shell.finished, side.shell.command
        what = "Installing" if side.shell.stage == "python" else "The prepare command"
        return Run(finished, trouble=f"No test ran. {what} `{command}` {finished.problem}.")
    root = side.root
    reader = Reader(partial(presentable, cwd=root, isolation=side.shell.pool.isolation))
    with restored_afterwards(side.tree):
        _remove_old_reports(root, tests)
        old = {name: stamp(root / name) for each in tests.junit for name in _files(root, each)}
        finished = side.shell.run(tests.run, gpu=gpu)
        unread = _read_new_reports(reader, root, tests, old)
    outcomes = {case.outcome for case in reader.cases.values()}
    run = partial(Run, finished, reader.cases)
    if finished.stopped or finished.over_limit:
        advice = " TRTBOT_TIME_LIMIT sets it." if "time limit" in str(finished.problem) else ""
        return run(f"The command did not finish: it {finished.problem}.{advice}")
    if unread:
        return run(f"The command {finished.problem or 'exited with status 0'}. {unread}")
    if reader.interrupted:
        return run("The tests were interrupted before their end.")
    if finished.problem and not outcomes & {"failed", "error"}:
        return run(f"The command {finished.problem}, though its report shows no failure.")
    if not outcomes:
        return run("The command's report holds no test.")
    if outcomes & {"passed", "failed"}:
        return run(
            fails_fast=bool(_GAVE_UP.search(finished.output) or _FAILS_FAST.search(tests.run))
        )
    if "error" in outcomes:
        return run("No test ran, since none got past its collection or set-up.")
    return run("No test ran, since each is skipped or expected to fail.", all_skipped=True)


def _remove_old_reports(root: Path, tests: OwnTests) -> None:
    """Removes the reports named in full, which ``make`` would find up to date.

    What only a glob matches stays, since it may be the tests' data.
    """
    for name in tests.junit:
        if inside(root, (root / name).parent):
            with contextlib.suppress(OSError):
                (root / name).unlink()


def _files(root: Path, pattern: str) -> list[str]:
    files = []
    with contextlib.suppress(OSError):
        for name in matches(root, pattern):
            if inside(root, root / name) and (root / name).is_dir():
                files += [f"{name}/{n}" for n in walk(root / name)[0] if n.endswith(".xml")]
            else:
                files.append(name)
    return files


def _read_new_reports(
    reader: Reader, root: Path, tests: OwnTests, old: dict[str, tuple[int, ...]]
) -> str:
    """Reads the reports that the run wrote, and returns why one could not be read, or nothing."""
    written: dict[str, None] = {}
    missing = []
    for pattern in tests.junit:
        new = [name for name in _files(root, pattern) if stamp(root / name) != old.get(name)]
        written |= dict.fromkeys(new)
        missing += [] if new else [pattern]
    for name in written:
        if not (inside(root, root / name) and (root / name).is_file()):
            return f"Its report {name!a} is not a file inside the repository."
        try:
            with (root / name).open("rb") as file:
                reader.read(file.read(reader.room + 1))
        except OSError as error:
            return f"Its report {name!a} cannot be read: {error.strerror}."
        except UnreadableError as error:
            return f"Its report {name!a} cannot be read: {error}."
    return (
        f"It did not write the report {listing(missing)}, which `junit` names." if missing else ""
    )
