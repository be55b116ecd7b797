"""Gives out a check's verdict before its search for repairs begins."""

import os
import select
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from trt_ci.render.escape import clip, visible
from trt_ci.report import Report
from trt_ci.summary.summary import summarize

VERDICT_FILE, PIPE_FILE = "verdict.json", "resume"
_MOST_FAILURES, _LINE_LENGTH = 10, 160
_LONGEST_PAUSE_SECONDS = 900


@dataclass
class VerdictFirst:
    """Takes the judged report from a check that is about to search."""

    folder: Path | None
    """Where a caller that publishes the verdict expects it."""
    report: Report | None = None

    def __call__(self, report: Report) -> None:
        self.report = report
        _show(report)
        if self.folder:
            _hand_over(report, self.folder)


def _show(report: Report) -> None:
    """Writes the verdict and its failures to standard error. The whole report follows later."""
    summary = summarize(report)
    failures = [f"  {r.id}: {r.brief}" for r in report.results if r.blocks][:_MOST_FAILURES]
    ending = " Ctrl-C ends it, and shows the report." if sys.stderr.isatty() else ""
    lines = [f"{summary.product}: {summary.title}", *failures]
    lines.append(f"A search for a repair is under way.{ending}")
    sys.stderr.write("".join(f"{visible(clip(line, _LINE_LENGTH))}\n" for line in lines))
    sys.stderr.flush()


def _hand_over(report: Report, folder: Path) -> None:
    """Leaves the report in a folder, and waits until the caller has published it.

    The caller then writes a byte to the named pipe there. Once it closes that, the check ends.
    """
    os.mkfifo(folder / PIPE_FILE)
    pipe = os.open(folder / PIPE_FILE, os.O_RDONLY | os.O_NONBLOCK)
    draft = folder / f"{VERDICT_FILE}.partial"
    draft.write_text(report.model_dump_json(), encoding="utf-8")
    draft.replace(folder / VERDICT_FILE)
    if not (select.select([pipe], [], [], _LONGEST_PAUSE_SECONDS)[0] and os.read(pipe, 1)):
        sys.exit(report.exit_status)

    def end_with_the_caller() -> None:
        select.select([pipe], [], [])
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_the_caller, daemon=True).start()
