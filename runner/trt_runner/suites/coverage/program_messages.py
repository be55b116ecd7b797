"""The results of the coverage suite for a program that Torch-TensorRT compiles."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trt_ci.results import Failure, Node, Result
from trt_ci.vocabulary import Precision
from trt_ci.wording import count, file_size, listing
from trt_runner.backends.task import Task
from trt_runner.suites.coverage import messages
from trt_runner.suites.step import Step

if TYPE_CHECKING:
    from trt_runner.backends.worker.backend import Build, Placement


_NOT_IN_RTX = "only available in non TensorRT-RTX"
_OUTPUT_IS_NO_TENSOR = re.compile(r"'(NoneType|int|float|bool)' object has no attribute 'target'")


def builds(step: Step, task: Task, build: Build, precision: Precision) -> Result:
    assert build.placement
    placement, environment = build.placement, task.environment
    outside = {node.operator for node in placement.outside}
    operators = (
        f"{len(placement.converted.keys() - outside)}/{len({*placement.converted, *outside})}"
    )
    nodes = f"{placement.inside}/{placement.inside + len(placement.outside)}"
    engines = count(placement.partitions, "engine")
    library = "TensorRT-RTX" if environment.is_rtx else "TensorRT"
    sentences = [
        f"Torch-TensorRT {environment.version} converts {nodes} nodes and {operators} operators of "
        f"the lowered graph. {library} {environment.tensorrt} built {engines}, of "
        f"{file_size(build.metrics['plan_bytes'])} in all."
    ]
    if precision != task.facts.precision:
        sentences.append(
            f"That is in {precision.upper()}. FP32, which `precisions` does not list, is rejected."
        )
    if not environment.gpu:
        sentences.append(
            "With no GPU, trtbot answered its questions about the device with compute capability "
            "8.9, and no engine was loaded."
        )
    summary = f"{nodes} nodes, {engines} built"
    return step.passed("built", " ".join(sentences), summary=summary, metrics=build.metrics)


def converter_fails(step: Step, task: Task, nodes: Sequence[Node], reason: str) -> Result:
    operator = nodes[0].operator
    result = step.failed(
        "built",
        f"Torch-TensorRT fails at {_named(nodes)} ({operator}): {reason}. Rewrite it, or leave it "
        f"to PyTorch with the target's `exclude_ops: [{operator}]`. More such nodes may lie "
        "behind it in the same engine.",
        operator,
        summary=f"converting {operator} fails",
        failure=Failure(kind="converter", subject=operator),
        nodes=list(nodes),
    )
    if _NOT_IN_RTX not in reason:
        return result
    if task.target.tensorrt:
        remark = "Its converter needs standard TensorRT, which the target deploys to."
        return result.with_remark(remark, status="warned", rtx_only=True)
    remark = "If you deploy to standard TensorRT, give the target its `tensorrt` version."
    return result.with_remark(remark, rtx_only=True)


def does_not_compile(step: Step, reason: str, parts: int, *, all_fall_back: bool) -> Result:
    advice = (
        "trtbot could not trace this to a node. Check its types and the ranges of its dynamic "
        "axes, or try a simpler export."
    )
    if all_fall_back:
        advice = "Rewrite the operators that fall back, or take some out of `exclude_ops`."
    elif _OUTPUT_IS_NO_TENSOR.search(reason):
        advice = "`forward` returns None or a constant number. Make it return only tensors."
    return step.failed(
        "built",
        f"Torch-TensorRT rejects the program: {reason}. {advice}",
        "refused",
        summary="rejected",
        failure=Failure(kind="rejected", subject=reason.partition(":")[0][:60], extent=parts),
    )


def fallback(step: Step, placement: Placement, *, allowed: bool, built: bool) -> Result:
    result = messages.fallback(step, placement, allowed=allowed, part="engine")
    return result.but(nodes=list(placement.outside), evidence="built" if built else "static")


def falls_back(step: Step, nodes: Sequence[Node], *, elsewhere: bool) -> Result:
    """Warns of an operator that falls back. ``elsewhere``, other nodes of it do convert."""
    operator = nodes[0].operator
    why = "does not convert it" if elsewhere else "has no converter for it, or none"
    return step.warned(
        "static",
        f"{operator} falls back to PyTorch at {_named(nodes)}, since Torch-TensorRT "
        f"{why} with these types, arguments and dynamic axes. Rewrite it with other "
        "operators or, if that is intended, list it under the target's `exclude_ops`.",
        operator,
        summary=f"{operator} falls back",
        failure=Failure(kind="falls-back", subject=operator, extent=len(nodes)),
        nodes=list(nodes),
    )


def _named(nodes: Sequence[Node]) -> str:
    names = listing([node.name for node in nodes], 4)
    return f"node {names}" if len(nodes) == 1 else f"{len(nodes)} nodes, {names}"
