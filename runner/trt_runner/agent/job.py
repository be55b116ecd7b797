"""The program that does one job: it fetches the commits, checks them and writes the verdict.

It is a process of its own so that a cancellation can kill it wherever it is. The repository's code
runs only in its children, whose sandbox holds neither the verdict's file nor the git token.
"""

import os
import sys
from functools import partial
from pathlib import Path

from trt_ci.errors import TrtbotError
from trt_ci.protocol.messages import Assignment
from trt_ci.results import Record, Report
from trt_runner.agent.folders import holding
from trt_runner.check.projects import former_project, require_all_checked
from trt_runner.check.request import CheckRequest
from trt_runner.isolation.sandbox import Isolation
from trt_runner.workspace.git.mirror import Mirror

VERDICT_FILE = "verdict.json"


class JobSpec(Record):
    assignment: Assignment
    mirror: Path
    cache_dir: Path
    isolation: Isolation
    rtx_timings: bool


class Verdict(Record):
    report: Report | None = None
    error: str | None = None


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
        verdict = Verdict(report=mirror.for_head(run_check(request, _log, _log)))
    except (TrtbotError, OSError) as error:
        verdict = Verdict(error=str(error).encode(errors="replace").decode())
    (folder / VERDICT_FILE).write_bytes(verdict.model_dump_json().encode())
    os._exit(0)  # The supervisor ends whatever is left, sooner than the interpreter would.


if __name__ == "__main__":
    main()
