"""The results of comparing the layers of base's engine and head's."""

from collections.abc import Sequence
from dataclasses import dataclass

from trt_ci.results import Failure, Node, Result
from trt_ci.vocabulary import QUANTIZED, Precision
from trt_ci.wording import count, listing
from trt_runner.backends.task import Task
from trt_runner.suites.step import Step


@dataclass(frozen=True)
class Cause:
    """The change of the graph that lies nearest to what got worse in the engine."""

    text: str
    node: Node


def unknown(step: Step, side: str) -> Result:
    message = f"TensorRT did not tell the layers of {side}'s engine, so they were not compared."
    return step.result("skipped", None, message, summary="layers unknown")


def no_worse(step: Step, task: Task, before: int, after: int) -> Result:
    message = (
        f"The {_engine(step)} has {count(after, 'layer')}, and base's has {before:,}. No loss of "
        f"precision or fusion was found. {_source(task)}"
    )
    return step.result("passed", task.kind.built, message, summary=count(after, "layer"))


def left_precision(
    step: Step,
    task: Task,
    nodes: Sequence[Node],
    move: tuple[Precision, Precision],
    cause: Cause | None,
) -> Result:
    old, new = (precision.upper() for precision in move)
    names = listing([f"{node.name} ({node.operator})" for node in nodes], 3)
    verb = "runs" if len(nodes) == 1 else "run"
    advice = (
        f"For {old}, a QuantizeLinear and DequantizeLinear must come right before each operand."
        if move[0] in QUANTIZED
        else f"For {old}, its operands must be {old}."
    )
    text = f"{names} now {verb} in {new}, and in {old} on base, which is likely slower."
    more = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
    summary = f"{nodes[0].name}{more} left {old} for {new}"
    return _warning(step, task, ("precision", *move), text, summary, nodes, cause, advice)


def unfused(
    step: Step, task: Task, nodes: Sequence[Node], total: int, cause: Cause | None
) -> Result:
    """``nodes`` has one node of each attention that is no longer fused, of base's ``total``."""
    share = f" in {len(nodes)} of {count(total, 'layer')}" if total > 1 else ""
    summary = f"attention no longer fused{share}, at {nodes[0].name}"
    text = (
        f"Attention is no longer fused{share}, starting at {nodes[0].name} ({nodes[0].operator}). "
        "That is likely slower, and takes more memory on long sequences."
    )
    advice = (
        "TensorRT fuses MatMul, a Softmax over the last axis and MatMul, in FP16 or BF16, if "
        "nothing else reads what lies between them."
    )
    return _warning(step, task, ("attention",), text, summary, nodes, cause, advice)


def more_layers(
    step: Step, task: Task, before: int, after: int, explained: int, cause: Cause
) -> Result:
    added = f"explain only {explained:,} of them" if explained else "do not explain that"
    text = (
        f"The {_engine(step)} has {count(after, 'layer')}, and base's has {before:,}. Added nodes "
        f"{added}, so TensorRT fuses less, which is likely slower."
    )
    summary = f"{before:,} → {after:,} layers, at {cause.node.name}"
    return _warning(step, task, ("count",), text, summary, [], cause, "Measure the latency.")


def _warning(
    step: Step,
    task: Task,
    detail: Sequence[str],
    text: str,
    summary: str,
    nodes: Sequence[Node],
    cause: Cause | None,
    advice: str,
) -> Result:
    why = f"The nearest change: {cause.text}." if cause else "No node near it changed."
    blamed = [cause.node] if cause else []
    return step.result(
        "warned",
        task.kind.built,
        " ".join([text, why, advice, _source(task)]),
        *detail[:2],
        summary=summary,
        failure=Failure(kind=f"layers-{detail[0]}", subject=" ".join(detail[1:])),
        nodes=[*blamed, *(node for node in nodes[:8] if node not in blamed)],
    )


def _engine(step: Step) -> str:
    return f"{(step.precision or '').upper()} engine"


def _source(task: Task) -> str:
    if task.environment.gpu and not task.environment.is_rtx:
        return "This is from the engine inspector."
    return "This is from TensorRT-RTX's build log, before it compiles for a GPU."
