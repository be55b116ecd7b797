"""The shell commands with which a reader repeats a check on their own machine."""

import shlex

from trt_ci.config.schema import DEFAULT_TARGET
from trt_ci.report import Report


def reproducing(report: Report) -> list[str]:
    """Returns the commands that check what the report's run checked."""
    mixed = any(model.environment for model in report.models)
    check = ["trtbot", "check", "--backend", "auto" if mixed else report.environment.backend]
    if not report.head:
        return []
    steps = (
        # A clone has neither a fork's commits nor those that base gained since the last fetch.
        ["git", "fetch", "origin", *filter(None, [report.head, _base(report)])],
        ["git", "checkout", report.head, "--no-overwrite-ignore"],
        [*check, *_options(report)],
    )
    return list(map(shlex.join, steps))


def fixing(report: Report) -> str:
    """Returns the command that applies the report's suggestions."""
    return shlex.join(["trtbot", "check", *_options(report), "--fix"])


def _base(report: Report) -> str | None:
    return report.base_tip or report.base


def _options(report: Report) -> list[str]:
    target, base = report.target, _base(report)
    options = ["--target", target] if target and target != DEFAULT_TARGET else []
    return options + (["--base", base, "--merge"] if base else [])
