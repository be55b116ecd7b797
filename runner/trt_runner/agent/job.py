"""The program that does one job: it fetches the commits, checks them and writes the verdict.

It is a process of its own so that a cancellation can kill it wherever it is. The repository's code
runs only in its children, whose sandbox holds neither the verdict's file nor the git token.
"""

import os
import sys
from pathlib import Path

from trt_ci.errors import TrtbotError
from trt_ci.messages import Assignment
from trt_ci.results import Record, Report
from trt_runner.agent.workspace import holding
from trt_runner.git.mirror import Mirror
from trt_runner.request import CheckRequest
from trt_runner.sandbox import Isolation

VERDICT_FILE = "verdict.json"


class Orders(Record):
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


def prepare(orders: Orders, folder: Path) -> CheckRequest:
    job = orders.assignment
    _log(f"Fetching {job.head_sha}")
    with holding(orders.mirror):
        os.utime(orders.mirror)  # The least recently used is pruned first.
        head, base = Mirror(orders.mirror, job, _log).trees(folder)
    return CheckRequest(
        head=head,
        base=base,
        target_name=job.target_name,
        target=job.target,
        selection=job.selection,
        cache_dir=orders.cache_dir,
        trust_head=not job.from_fork,
        isolation=orders.isolation,
        hide_rtx_timings=not orders.rtx_timings,
    )


def main() -> None:
    # Here, since the runner imports this module too. The job is not yet known, so no one waits.
    from trt_runner.check import run_check

    with os.fdopen(int(sys.argv[1]), "rb") as pipe:
        orders = Orders.model_validate_json(pipe.read())
    folder = Path.cwd()
    try:
        verdict = Verdict(report=run_check(prepare(orders, folder), _log, _log))
    except (TrtbotError, OSError) as error:
        verdict = Verdict(error=str(error).encode(errors="replace").decode())
    (folder / VERDICT_FILE).write_bytes(verdict.model_dump_json().encode())
    os._exit(0)  # The keeper ends whatever is left, sooner than the interpreter would.


if __name__ == "__main__":
    main()
