"""What a job's outcome means for its check run, and for the jobs that need it."""

from typing import Literal

from trt_bot.store.tables import Job, State
from trt_ci.config.schema import Target
from trt_ci.report import Report

Conclusion = Literal["success", "failure", "cancelled", "timed_out", "action_required"]

# GitHub lets `neutral` and `skipped` satisfy a required check, so neither is ever used.
_WITHOUT_REPORT: dict[State, Conclusion] = {
    State.FAILED: "failure",
    State.TIMED_OUT: "timed_out",
    State.CANCELLED: "cancelled",
    State.HELD: "cancelled",
    State.UNAPPROVED: "action_required",
    State.NOT_NEEDED: "success",
}


def missing_execution(target: Target, report: Report) -> str | None:
    """Returns why a passing report does not satisfy ``gpu: true``, or None if it does."""
    unchanged = {model.name for model in report.models if not model.changed}
    to_execute = any(model.changed for model in report.models) or any(
        # A rule or a serving config changes a model's results, and leaves nothing to execute.
        result.change not in ("unchanged", "removed") and result.model not in unchanged
        for result in report.results
        if not result.asks_less
    )
    if not target.gpu or report.outcome != "passed" or not to_execute:
        return None
    if report.executed and report.environment.gpu:
        return None
    return (
        "This target has gpu: true, but nothing was executed on a GPU. "
        "Run trtbot doctor on the runner that took the job."
    )


def conclusion(job: Job) -> Conclusion:
    if (report := job.report) is None:
        return _WITHOUT_REPORT[job.state]
    return "success" if report.outcome == "passed" and not job.problem else "failure"


def has_failed(job: Job) -> bool:
    return job.over and conclusion(job) != "success"


def lets_dependents_run(job: Job) -> bool:
    """Whether the job passed, or failed only in ways that say nothing of standard TensorRT."""
    if (report := job.report) is None:
        return job.state == State.NOT_NEEDED
    return not job.problem and all(
        result.status != "error" and (result.rtx_only or not result.blocks)
        for result in report.results
    )


def found_no_change(job: Job) -> bool:
    report = job.report
    return job.state == State.NOT_NEEDED or (report is not None and not report.touches_models)
