"""The results about float64 that runs as FP32, and integers that their type cannot hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trt_ci.results import Failure, Result
from trt_ci.vocabulary import Status
from trt_runner.backends.task import Task
from trt_runner.models.graph import Origin
from trt_runner.models.profiles import Sizes, label
from trt_runner.suites.step import Step

if TYPE_CHECKING:
    from trt_runner.execution.comparison.agreement import Difference
    from trt_runner.models.onnx.narrowing import Suspect

_AS_FP32 = "TensorRT computes float64 in FP32. Run that way on the CPU"


def _at(sizes: Sizes) -> str:
    return f" at {label(sizes)}" if sizes else ""


def _described(wrong: Sequence[Difference]) -> str:
    return "; ".join(each.describe() for each in wrong[:5])


def float64_is_harmless(step: Step, metrics: Mapping[str, float]) -> Result:
    message, summary = f"{_AS_FP32}, the outputs match.", "FP32 is enough"
    return step.result("passed", "cpu", message, "float64", summary=summary, metrics=metrics)


def float64_fails_to_run(step: Step, sizes: Sizes, cause: str) -> Result:
    message = f"{_AS_FP32}, the model fails{_at(sizes)}: {cause}."
    failure, summary = Failure(kind="float64"), "needs float64"
    return step.result("failed", "cpu", message, "float64", summary=summary, failure=failure)


def needs_float64(
    step: Step,
    status: Status,
    wrong: Sequence[Difference],
    sizes: Sizes,
    origin: Origin | None,
    errors: dict[str, float],
) -> Result:
    where = f" The loss shows first at node {origin}." if origin else ""
    return step.result(
        status,
        "cpu",
        f"{_AS_FP32}{_at(sizes)}, {_described(wrong)}.{where} Do that arithmetic outside the "
        "model, or keep its values small, such as by subtracting an origin first.",
        "float64",
        summary=f"{origin.node.name} needs float64" if origin else "needs float64",
        failure=Failure(kind="float64", extent=len(wrong), errors=errors),
        nodes=[origin.node] if origin else [],
        shape=sizes,
    )


@dataclass(frozen=True)
class Loss:
    """A run in which a type's limits changed what the model gives."""

    suspect: Suspect
    origin: Origin
    value: float | None
    """One that the tensor cannot hold. Inside a subgraph, none can be seen."""
    sizes: Sizes
    wrong: Sequence[Difference]
    cause: str
    """Why the model fails, if it does."""


def integers_are_kept(step: Step) -> Result:
    message = "With wider types for its large integers, the model gives the same outputs."
    return step.result("passed", "cpu", message, "integers", summary="no integer is lost")


def integers_lost(step: Step, task: Task, loss: Loss, errors: dict[str, float]) -> Result:
    dtype, (low, high) = loss.suspect.dtype, loss.suspect.holds
    limit, advice = f"{dtype} holds only", "Keep it in int64"
    if dtype == "float32":
        limit = "float32 has every integer only from"
    elif dtype == "int64":
        limit = f"TensorRT {task.target.tensorrt} runs int64 as int32, which holds only"
        advice = "Reduce the values before they enter the model, or deploy on TensorRT 10"
    value = "larger values" if loss.value is None else f"{loss.value:,.0f}"
    effect = f"the model fails ({loss.cause})" if loss.cause else _described(loss.wrong)
    return step.result(
        "failed",
        "cpu",
        f"Node {loss.origin} reaches {value}{_at(loss.sizes)}, and {limit} {low:,} to {high:,}. So "
        f"{effect or 'an output has wrong values'}. {advice}. If the inputs are never so large, "
        "give their real `range` under `inputs`.",
        "integers",
        summary=f"{loss.origin.node.name} exceeds {'int32' if dtype == 'int64' else dtype}",
        failure=Failure(kind="integers", errors=errors),
        nodes=[loss.origin.node],
        shape=loss.sizes,
    )
