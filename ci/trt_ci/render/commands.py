"""The shell commands with which a reader repeats a check on their own machine."""

import shlex

from trt_ci.config.schema import DEFAULT_TARGET
from trt_ci.results import Report


def reproducing(report: Report) -> list[str]:
    """Returns the commands that check what the report's run checked."""
    mixed = any(model.environment for model in report.models)
    check = ["trtbot", "check", "--backend", "auto" if mixed else report.environment.backend]
    check += _target_option(report)
    check += ["--base", report.base] if report.base else []
    steps = (["git", "checkout", report.head], check) if report.head else ()
    return list(map(shlex.join, steps))


def fixing(report: Report) -> str:
    """Returns the command that applies the report's suggestions."""
    return shlex.join(["trtbot", "check", *_target_option(report), "--fix"])


def _target_option(report: Report) -> list[str]:
    return ["--target", report.target] if report.target and report.target != DEFAULT_TARGET else []
