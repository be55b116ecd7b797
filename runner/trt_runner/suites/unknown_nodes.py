"""Says, in any suite's result, which part of a model with unknown nodes it is about."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trt_ci.results import Result
from trt_ci.wording import listing
from trt_runner.suites.step import Step

if TYPE_CHECKING:
    from trt_runner.execution.parts import Parts

_AFTER = "after-unknown"


def before(result: Result, parts: Parts) -> Result:
    remark = f"This covers the model up to {parts.named}, which the CPU cannot run."
    return result.with_remark(remark)


def after(step: Step, result: Result, parts: Parts, *, certain: bool) -> Result:
    """Marks a result that rests on placeholders. Unless it is ``certain``, a failure warns."""
    remark = f"Placeholder tensors took the place of the outputs of {parts.named}."
    if result.failure and not certain:
        remark += " The cause may be their invented values or shapes, so confirm it on a GPU."
        result = result.but(status="warned", candidate_fixes=[])
    place = step.result("skipped", None, "", _AFTER, *result.detail[bool(step.name) :])
    return result.with_remark(remark, id=place.id, detail=place.detail)


def rest_not_run(step: Step, parts: Parts, reason: str) -> Result:
    return step.not_run(f"what follows {parts.named}, because {reason}", _AFTER)


def left_out(step: Step, parts: Parts) -> Result:
    lost = f", and the values of {listing(parts.lost_outputs, 4)}" if parts.lost_outputs else ""
    reason = f"{parts.named}, for which ONNX Runtime has no kernel on the CPU{lost}"
    operators = list(dict.fromkeys(origin.node.operator for origin in parts.unknown))
    return step.not_run(reason, "unknown").but(summary=f"{listing(operators, 2)} left out")


def same_before(step: Step, parts: Parts) -> Result:
    return step.not_run(
        f"the comparison of {listing(parts.lost_outputs, 4)}, because the CPU cannot run "
        f"{parts.named}. Up to there, no value differs from base's"
    )
