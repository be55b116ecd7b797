"""What kinds of ATen operators do, as far as the checks need to know."""

from trt_runner.models.dataflow import FlowNode
from trt_runner.models.graph import Choice
from trt_runner.models.pt2.program import Operation, Program

MOVES = frozenset(
    """alias cat chunk clone contiguous detach expand expand_as flatten flip gather index
    index_select movedim narrow pad permute repeat reshape roll select slice split split_with_sizes
    squeeze stack t to to_copy transpose type_as unbind unflatten unsafe_view unsqueeze view
    """.split()  # noqa: SIM905
)
"""They only rearrange or cast the values of their first operand."""
COMPARES = ("eq", "ge", "gt", "le", "lt", "ne")
_AS_IN_ONNX = {
    **{name.lower(): name for name in ("ArgMax", "ArgMin", "Div", "Log", "Reciprocal", "TopK")},
    "log_softmax": "LogSoftmax",
    "sigmoid": "Sigmoid",
    "softmax": "Softmax",
}
_RANDOM = ("rand", "bernoulli", "multinomial", "normal", "uniform", "exponential", "poisson")
_SELECTS = ("argmax", "argmin", "argsort", "max", "min", "sort", "topk")


def flow_node(operation: Operation) -> FlowNode:
    kind = operation.kind
    return FlowNode(
        operation.tag,
        _AS_IN_ONNX.get(kind, operation.node.operator),
        operation.reads,
        operation.outputs,
        next(iter(operation.operands.values()), []) if kind in MOVES else None,
        reads_only_shape=kind.startswith(("sym_", "new_")) or kind.endswith("_like"),
        random=[operation.tag] if any(map(_is_random, operation.with_inner())) else [],
    )


def _is_random(operation: Operation) -> bool:
    given = operation.arguments
    if "dropout" in operation.kind:
        return bool(given.get("train") and given.get("p"))
    return operation.kind.startswith(_RANDOM) or bool(given.get("dropout_p"))


def choice_of(operation: Operation, program: Program) -> Choice | None:
    kind, tag, given = operation.kind, operation.tag, operation.arguments
    first = program.tensors.get(next(iter(operation.reads), ""))
    if not (first and "float" in first.dtype and operation.outputs):
        return None
    operands, output = operation.reads[:1], operation.outputs[-1]
    if kind in COMPARES:
        return Choice(tag, "compare", [*operands, f"{tag}other"], output)
    if kind in ("round", "floor", "ceil", "sign", "trunc") and len(given) == 1:
        return Choice(tag, kind, operands, output)  # type: ignore[arg-type]
    axis = given.get("dim", -1 if kind in ("argsort", "sort", "topk") else None)
    if kind in _SELECTS and first.sizes and type(axis) is int:
        return Choice(
            tag, "select", operands, output, axis % len(first.sizes), given.get("sorted", True)
        )
    return None
