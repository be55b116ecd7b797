"""One job's process, which fetches, checks and writes the verdict, and the runner's handle on it.

It is a process of its own so that a cancellation can kill it wherever it is. The repository's code
runs only in its children, whose sandbox holds neither the verdict's file nor the git token.
"""

import contextlib
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from trt_ci.errors import TrtbotError, UsageError
from trt_ci.protocol.messages import Assignment
from trt_ci.report import Report
from trt_ci.results import Record
from trt_runner.agent.folders import RunnerFolders, holding
from trt_runner.check.projects import former_project, require_all_checked
from trt_runner.check.request import CheckRequest
from trt_runner.isolation.modules import module_command
from trt_runner.isolation.sandbox import Child, Command, Isolation
from trt_runner.workspace.git.mirror import Mirror

VERDICT_FILE = "verdict.json"
JUDGED_FILE = "judged.json"
"""The report from before the search for repairs, if there is such a search."""


class JobSpec(Record):
    assignment: Assignment
    mirror: Path
    cache_dir: Path
    isolation: Isolation
    rtx_timings: bool


class Verdict(Record):
    report: Report | None = None
    error: str | None = None
    invalid_config: bool = False


class JobProcess:
    """Starts at once, in a fresh folder, and waits for the spec of one job."""

    def __init__(
        self, folders: RunnerFolders, env: dict[str, str], withheld: Sequence[str] = ()
    ) -> None:
        """It inherits none of the ``withheld`` variables."""
        self.withheld = withheld
        with contextlib.ExitStack() as stack:
            self._folder = stack.enter_context(folders.job_folder())
            (self._folder / "tmp").mkdir()
            env = env | {"TMPDIR": str(self._folder / "tmp")}
            theirs, ours = os.pipe()
            self._spec = stack.enter_context(os.fdopen(ours, "wb"))
            argv = module_command(__name__, str(theirs))
            if unset := [f"--unset={name}" for name in withheld if name not in env]:
                argv = ["/usr/bin/env", *unset, *argv]
            try:
                self._child = Child(Command(argv, self._folder, env), Isolation(), [theirs])
            finally:
                os.close(theirs)
            stack.callback(self._child.kill)
            self._cleanup = stack.pop_all()
        self._log = ""

    def begin(self, spec: JobSpec) -> None:
        with contextlib.suppress(BrokenPipeError), self._spec:  # The verdict reports a death.
            self._spec.write(spec.model_dump_json().encode())

    def ended(self, within: float = 0) -> bool:
        return self._child.wait(within) is not None

    def kill(self) -> None:
        self._child.kill()

    def log(self) -> str:
        self._log += self._child.take_output()
        return self._log

    def judged(self) -> Report | None:
        """Returns the report that the process wrote before it began to search for repairs."""
        with contextlib.suppress(OSError, ValidationError):
            return Report.model_validate_json((self._folder / JUDGED_FILE).read_bytes())
        return None

    def verdict(self) -> Verdict:
        status = self._child.poll()
        if status == 0:
            try:
                written = (self._folder / VERDICT_FILE).read_bytes()
                return Verdict.model_validate_json(written)
            except (OSError, ValidationError) as error:
                return Verdict(error=f"The check's report cannot be read: {error}")
        last_words = self.log().strip().rpartition("\n")[2][:500]
        how = f"by signal {-status}" if status and status < 0 else f"with status {status}"
        return Verdict(
            error=f"The check ended {how} before it had a result. Its last line: {last_words}"
        )

    def close(self) -> None:
        """Kills the process, and removes its folder."""
        self._cleanup.close()


def _log(line: str) -> None:
    sys.stdout.buffer.write(line.rstrip("\n").encode(errors="replace") + b"\n")
    sys.stdout.flush()


def prepare(spec: JobSpec, folder: Path) -> tuple[CheckRequest, Mirror]:
    job = spec.assignment
    isolation = spec.isolation.for_a_fork() if job.from_fork else spec.isolation
    _log(f"Fetching {job.head_sha}")
    hold = partial(holding, spec.mirror)
    mirror = Mirror(spec.mirror, job, _log, isolation.submodule_token, hold)
    head, base = mirror.trees(folder)
    if not job.selection.models:
        require_all_checked(head)
    request = CheckRequest(
        head=head,
        base=base and former_project(base, head, ""),
        target_name=job.target_name,
        target=job.target,
        selection=job.selection,
        cache_dir=spec.cache_dir,
        trust_head=not job.from_fork,
        isolation=isolation,
        hide_rtx_timings=not spec.rtx_timings,
    )
    return request, mirror


def main() -> None:
    # Here, since the runner imports this module too. The job is not yet known, so no one waits.
    from trt_runner.check.run import run_check

    with os.fdopen(int(sys.argv[1]), "rb") as pipe:
        spec = JobSpec.model_validate_json(pipe.read())
    folder = Path.cwd()
    try:
        request, mirror = prepare(spec, folder)

        def hand_over(report: Report) -> None:
            (folder / JUDGED_FILE).write_bytes(mirror.for_head(report).model_dump_json().encode())

        verdict = Verdict(report=mirror.for_head(run_check(request, _log, _log, hand_over)))
    except (TrtbotError, OSError) as error:
        text = str(error).encode(errors="replace").decode()
        verdict = Verdict(error=text, invalid_config=isinstance(error, UsageError))
    (folder / VERDICT_FILE).write_bytes(verdict.model_dump_json().encode())
    os._exit(0)  # The supervisor ends whatever is left, sooner than the interpreter would.


if __name__ == "__main__":
    main()
