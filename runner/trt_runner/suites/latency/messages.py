"""The results of the latency suite."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trt_ci.config.gates import Limit, allowed_slowdown
from trt_ci.results import BaseOutcome, Failure, Node, Result
from trt_ci.wording import duration, file_size, growth, listing
from trt_runner.backends.task import Task
from trt_runner.models.profiles import Sizes, label
from trt_runner.suites.latency.statistics import compare, describe
from trt_runner.suites.step import Step


@dataclass(frozen=True)
class Timing:
    milliseconds: list[float]
    metrics: Mapping[str, float]
    """Of the build."""


def without_base(result: Result, limit: Limit | None) -> Result:
    """Returns a result that has no timing of base, and so cannot meet a budget that needs one."""
    if limit and result.status == "not_run":
        message = f"The budget `latency: {limit}` could not be checked. {result.message}"
        return result.but(status="error", message=message, summary="latency not measured")
    if result.evidence is None:
        return result
    remark = "Base cannot be run at this shape, or with these plugins and variables, to compare."
    if not (limit and limit.relative):
        return result.with_remark(remark)
    return result.with_remark(
        f"{remark} So the budget `latency: {limit}` could not be checked. Accept this if it is "
        "intended.",
        status="failed",
        summary=f"{result.summary}, not compared",
        failure=result.failure or Failure(kind="not-compared"),
        acceptable=True,
    )


def no_base(step: Step, limit: Limit) -> Result:
    reason = f"the budget `latency: {limit}` is against base, and there is no model on base"
    return step.not_run(reason, "budget")


def not_timed_on_cpu(step: Step, limit: Limit) -> Result:
    reason = f"the budget `latency: {limit}` is checked on the CPU only with `--suite latency`"
    return step.not_run(reason, "budget")


def timed(
    step: Step,
    task: Task,
    sizes: Sizes,
    head: Timing,
    base: Timing | None,
    suspects: Sequence[Node] = (),
) -> Result:
    """Judges head's timing. Hidden timings leave out every time, and every ratio of two.

    ``suspects`` are head's nodes with data-dependent shapes, of operators that base has fewer of.
    """
    kind, hidden = task.kind, task.hide_timings
    limit, times = task.model.budget and task.model.budget.latency, head.milliseconds
    allowed = allowed_slowdown(task.model.budget)
    found = compare(base.milliseconds, times, allowed.amount) if base else None
    regressed = bool(found and found.slower)
    over = bool(limit and not limit.relative and not limit.allows(describe(times)["median_ms"]))
    metrics = _metrics(head, hidden)
    where = f"{kind.title} in {str(step.precision).upper()}"
    where += f" at {label(sizes)}" if sizes else ""
    if hidden:
        sentences = [f"Timed on {where}; this runner does not disclose the timings."]
        summary = "slower" if regressed else "no slower" if found else "timed"
        summary = "over budget" if over else summary
    else:
        sentences = [
            f"{where}: median {duration(metrics['median_ms'])} (95% interval "
            f"{duration(metrics['ci_low_ms'])} to {duration(metrics['ci_high_ms'])}), "
            f"p95 {duration(metrics['p95_ms'])}."
        ]
        summary = duration(metrics["median_ms"]) + (f" ({growth(1, found.ratio)})" if found else "")
    if found and not hidden:
        sentences.append(
            f"That is {growth(1, found.ratio)} against base "
            f"(99% interval {growth(1, found.low)} to {growth(1, found.high)})."
        )
    if "plan_bytes" in metrics:
        plan, memory = file_size(metrics["plan_bytes"]), file_size(metrics["memory_bytes"])
        sentences.append(f"The plan has {plan}, and needs {memory} of memory.")
    if over or (regressed and allowed is limit):
        sentences += [f"It was over the budget of {limit} in both of two runs.", _advice(suspects)]
    elif regressed:
        sentences += ["It was slower than base in both of two runs.", _advice(suspects)]
    elif step.repeated:
        sentences.append("A first run was too slow, but that did not repeat.")
    result = step.result(
        "failed" if regressed or over else "passed",
        kind.ran,
        " ".join(sentences),
        summary=summary,
        failure=Failure(kind="slower") if regressed or over else None,
        acceptable=regressed or over,
        nodes=suspects if regressed else [],
        shape=sizes,
        metrics=metrics,
    )
    if base is None:
        return result
    before = _metrics(base, hidden)
    brief = "timed" if hidden else duration(before["median_ms"])
    return result.but(base=BaseOutcome(status="passed", summary=brief, metrics=before))


def _metrics(timing: Timing, hidden: bool) -> dict[str, float]:
    return dict(timing.metrics) | ({} if hidden else describe(timing.milliseconds))


def _advice(suspects: Sequence[Node]) -> str:
    if not suspects:
        return "Look for the work that the change adds, or accept it if it is intended."
    nodes = listing([f"{node.name} ({node.operator})" for node in suspects], 3)
    return (
        f"The likely cause came with it: {nodes}, whose data-dependent shapes make a GPU wait for "
        "the host. Use a fixed-size TopK or mask, move them out of the engine, or try the "
        "target's keep_gpu_memory."
    )
