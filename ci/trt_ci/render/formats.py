"""The formats of ``--format``. Each loads its libraries only when it is asked for."""

import sys

from trt_ci.errors import UsageError
from trt_ci.report import Report
from trt_ci.vocabulary import FORMATS


def render(report: Report, format: str, *, log: str = "") -> str:
    """Returns the whole report, ending in a newline. Only ``html`` shows the log."""
    match format:
        case "text":
            from trt_ci.render.terminal import render_text

            return render_text(report)
        case "markdown":
            from trt_ci.render.comment import TargetView, render_markdown

            return render_markdown(TargetView("", report), limit=sys.maxsize)
        case "json":
            # The same string to a JSON reader, but no command to the runner of GitHub Actions.
            return report.model_dump_json(indent=2).replace("##[", "#\\u0023[") + "\n"
        case "junit":
            from trt_ci.render.junit import render_junit

            return render_junit(report)
        case "html":
            from trt_ci.render.page import render_page

            return render_page(report, title="trtbot check", log=log)
    raise UsageError(f"{format!r} is no format; choose from {', '.join(FORMATS)}.")
