"""The results of the coverage suite. ``worker.causes`` words why a node is rejected."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from trt_ci.results import Failure, Result
from trt_ci.wording import count, file_size, listing
from trt_runner.backends.error_texts import MAX_RANK, Cause, worded_reason
from trt_runner.backends.kinds import Kind
from trt_runner.backends.task import Task
from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import Origin
from trt_runner.suites.step import Step

if TYPE_CHECKING:
    from trt_runner.backends.worker.backend import Placement


def builds(step: Step, task: Task, metrics: Mapping[str, float]) -> Result:
    nodes, operators = task.facts.node_count, len(task.facts.operators)
    sentences = [
        f"{task.kind.title} supports {nodes}/{nodes} nodes and {operators}/{operators} operators."
    ]
    if size := metrics.get("plan_bytes"):
        sentences.append(f"The plan has {file_size(size)}.")
    summary = f"{nodes}/{nodes} nodes"
    return step.passed(task.kind.built, " ".join(sentences), summary=summary, metrics=metrics)


def builds_converted(step: Step, task: Task, precision: str) -> Result:
    nodes, deployed = task.facts.node_count, precision.upper()
    return step.passed(
        task.kind.built,
        f"{task.kind.title} supports {nodes}/{nodes} nodes in {deployed}. It rejects the model in "
        "FP32, which `precisions` does not list.",
        summary=f"{nodes}/{nodes} nodes in {deployed}; FP32 is not deployed",
    )


def unsupported_nodes(
    step: Step, task: Task, cause: Cause, origins: Sequence[Origin], *, more_may_follow: bool
) -> Result:
    sentences = [
        f"{task.kind.title} rejects {which_nodes(task, origins)}: {cause.reason}.",
        cause.fix,
    ]
    if cause.rtx_only:
        sentences.append(
            "This holds only for RTX: standard TensorRT supports it. If you deploy to that, give "
            'the target its version, such as `tensorrt: "10.16"`.'
        )
    if more_may_follow:
        sentences.append("More unsupported nodes may lie behind this one.")
    return step.failed(
        task.kind.built,
        " ".join(sentences),
        cause.name,
        summary=cause.brief + place_of(origins),
        failure=Failure(kind=cause.kind),
        nodes=[origin.node for origin in origins],
        rtx_only=cause.rtx_only,
    )


def parsed_only_on_a_gpu(step: Step, task: Task, cause: Cause, origins: Sequence[Origin]) -> Result:
    return step.result(
        "not_run",
        None,
        f"Not run: without a GPU, {task.kind.title} cannot parse {which_nodes(task, origins)}, "
        f"because {cause.reason}. Standard TensorRT supports it, and so does RTX from 1.5. Add a "
        "GPU target to check it.",
        cause.name,
        summary=f"coverage of {cause.brief}",
        needs_gpu=True,
        rtx_only=True,
        nodes=[origin.node for origin in origins],
    )


def place_of(origins: Sequence[Origin]) -> str:
    """Returns the end of a summary: the node's name, or how many there are."""
    return f" at {origins[0].node.name}" if len(origins) == 1 else f", {len(origins)} nodes"


def which_nodes(task: Task, origins: Sequence[Origin]) -> str:
    """Names the nodes. Of many, one of each operator comes first."""
    if len(origins) == 1:
        return f"node {origins[0]}"
    first_of_kind = {origin.node.operator: origin for origin in reversed(origins)}.values()
    shown = sorted(origins, key=lambda origin: not any(origin is first for first in first_of_kind))
    total = count(task.facts.node_count, "node")
    return f"{len(origins)} of {total}, {listing(shown, 3 if len(origins) > 8 else 8)}"


def unsupported_type(step: Step, kind: Kind, dtype: str, names: Sequence[str]) -> Result:
    return step.failed(
        kind.built,
        f"{kind.title} cannot bind {listing(names)}: the type {dtype} is not supported. Use "
        "float32, float16, int32, int64, uint8 or bool, and convert outside the model.",
        f"{dtype}-interface",
        summary=f"{dtype} is unsupported",
        failure=Failure(kind="interface-type", subject=dtype, extent=len(names)),
    )


def input_rank_too_high(step: Step, kind: Kind, inputs: Sequence[TensorSpec]) -> Result:
    ranks = listing([f"{spec.name} has {len(spec.dims or [])}" for spec in inputs])
    return step.failed(
        kind.built,
        f"{kind.title} cannot bind an input of more than {MAX_RANK} dimensions, even one that no "
        f"node reads: {ranks}. Remove it, or merge its axes.",
        "refused",
        summary=f"an input has more than {MAX_RANK} dimensions",
    )


def rejected_as_a_whole(step: Step, kind: Kind, error: str, origin: Origin | None) -> Result:
    reason = worded_reason(error) or "it fails one of the library's own checks"
    if origin:
        message = (
            f"{kind.title} rejects the model at node {origin}: {reason}. Change that node, or the "
            "types and shapes that the model declares around it."
        )
    else:
        message = (
            f"{kind.title} rejects the model: {reason}. trtbot could not trace this to a node. "
            "Check the declared types and shapes of its outputs, or try a simpler export."
        )
    return step.failed(
        kind.built,
        message,
        "refused",
        summary=f"rejected at {origin.node.name}" if origin else "rejected",
        nodes=[origin.node] if origin else [],
    )


def data_dependent(step: Step, origins: Sequence[Origin]) -> Result:
    operators = listing(list(dict.fromkeys(origin.node.operator for origin in origins)))
    return step.warned(
        "static",
        f"A data-dependent shape makes the GPU wait for the host: {listing(origins, 3)}. TensorRT "
        "10.0 to 10.7 is known to be slow with these, and no later fix is confirmed. Use a "
        "fixed-size TopK or mask, move them out of the engine (exclude_ops for ort-tensorrt), or "
        "try the target's keep_gpu_memory.",
        "data-dependent",
        summary=f"data-dependent shape: {operators}",
        nodes=[origin.node for origin in origins],
    )


def fallback(step: Step, placement: Placement, *, allowed: bool, part: str = "partition") -> Result:
    outside = len(placement.outside)
    total = placement.inside + outside
    share = placement.inside / total if total else 1.0
    summary = f"{placement.inside}/{total} nodes in {count(placement.partitions, part)}"
    message = f"TensorRT takes {summary} ({share:.1%})."
    if outside:
        operators = Counter(node.operator for node in placement.outside).most_common()
        message += f" These fall back: {listing([f'{n} {op}' for op, n in operators])}."
    metrics = {"share": share, "nodes_outside": outside, "partitions": placement.partitions}
    result = step.passed("built", message, summary=summary, metrics=metrics)
    if allowed or not outside:
        return result
    names = listing([node.name or node.operator for node in placement.outside], 4)
    return result.but(
        status="failed",
        message=f"{message} The target forbids that. Rewrite {names}, or set allow_fallback.",
        failure=Failure(kind="fallback", extent=outside),
        nodes=list(placement.outside),
    )


def more_fallback(result: Result, before: Result) -> Result:
    """Fails a grown fallback. New nodes come first, so that the annotation is on one of them."""
    grown = Counter(n.operator for n in result.nodes) - Counter(n.operator for n in before.nodes)
    lines = {tuple(frame.line for frame in node.frames) for node in before.nodes}
    nodes = sorted(
        result.nodes,
        key=lambda n: (n.operator not in grown, tuple(frame.line for frame in n.frames) in lines),
    )
    return result.with_remark(
        f"That is more fallback than on base ({before.summary}). Rewrite the new nodes with "
        "operators that TensorRT supports or, if intended, accept it.",
        status="failed",
        nodes=nodes,
        failure=Failure(kind="more-fallback"),
        acceptable=True,
    )
