"""Lets a check go on whose verdict is published, and leaves the report that has its repairs."""

import os
import select
from contextlib import suppress
from pathlib import Path

from action.run_check import REPORT_FILE, Output
from trt_runner.commands.verdict_first import PIPE_FILE


def main() -> None:
    output = Output(Path(os.environ["FOLDER"]))
    # The pipe has no reader if the check has died meanwhile. Its verdict then stays as it is.
    with suppress(OSError):
        pipe = os.open(output.own / PIPE_FILE, os.O_WRONLY | os.O_NONBLOCK)
        # Closing it ends the check, so none outlives this step, however that ends.
        with os.fdopen(pipe, "wb", buffering=0) as resume:
            resume.write(b".")
            ended = select.poll()
            ended.register(resume, select.POLLERR)
            output.follow_log(lambda: bool(ended.poll(0)))
    output.keep_report(REPORT_FILE)
    output.tidy()
