"""What kinds of ATen operators do, as far as the checks need to know."""

import functools
import re

from trt_runner.models.dataflow import FlowNode
from trt_runner.models.graph import Choice
from trt_runner.models.pt2.program import Operation, Program

_MOVES = frozenset(
    """alias cat chunk clone contiguous detach expand expand_as flatten flip gather index
    index_select movedim narrow pad permute repeat reshape roll select slice split split_with_sizes
    squeeze stack t to to_copy transpose type_as unbind unflatten unsafe_view unsqueeze view
    """.split()  # noqa: SIM905
)
"""They only rearrange or cast the values of their first operand."""
_COMPARES = {"eq": "Equal", "ne": "NotEqual", "gt": "Greater", "lt": "Less"}
_COMPARES |= {"ge": "GreaterOrEqual", "le": "LessOrEqual"}
_AS_IN_ONNX = {
    r"conv_transpose.*": "ConvTranspose",
    r"conv(\dd|olution)": "Conv",
    r"linear|matmul|b?mm|addmm|baddbmm": "MatMul",
    r"scaled_dot_product.*": "Attention",
    r"nonzero|masked_select|unique.*": "NonZero",
    r"grid_sampler.*": "GridSample",
    r"upsample.*": "Resize",
    r"to|to_copy|type_as": "Cast",
    r"(fake_)?(de)?quantize.*": "QuantizeLinear",
    r"where|masked_fill": "Where",
    r"r?sub": "Sub",
    r"clamp(_min|_max)?": "Clip",
    r"arange": "Range",
    r"(con)?cat|concatenate": "Concat",
    r"index_put|index_copy|\w*scatter": "ScatterND",
    **{name.lower(): name for name in ("ArgMax", "ArgMin", "CumSum", "GRU", "LSTM", "TopK")},
    **_COMPARES,
}
_ONNX_ORDER = {"rsub": ("other", "self"), "masked_fill": ("mask", "value", "self")}
_RANDOM = ("rand", "bernoulli", "multinomial", "normal", "uniform", "exponential", "poisson")
_SELECTS = ("argmax", "argmin", "argsort", "max", "min", "sort", "topk")
_COPIES = ("cat", "clone", "gather", "index", "index_select", "pad", "repeat", "stack")
_VIEWS = _MOVES.difference(_COPIES) | {"as_strided", "diagonal", "reshape_as", "view_as"}


def flow_node(operation: Operation) -> FlowNode:
    """Returns it as a node, among whose operands a literal goes by ``TAG/PARAMETER``."""
    kind, tag = operation.kind, operation.tag
    keys = _ONNX_ORDER.get(kind, operation.arguments)
    return FlowNode(
        tag,
        _onnx_name(kind),
        [name for key in keys for name in operation.operands.get(key, [f"{tag}/{key}"])],
        operation.reads,
        operation.outputs,
        next(iter(operation.operands.values()), []) if kind in _MOVES else None,
        reads_only_shape=kind.startswith(("sym_", "new_")) or kind.endswith("_like"),
        random=[tag] if any(map(_is_random, operation.with_inner())) else [],
    )


@functools.cache
def _onnx_name(kind: str) -> str:
    """Returns ONNX's name for an operator, or one in its style."""
    named = (name for pattern, name in _AS_IN_ONNX.items() if re.fullmatch(pattern, kind))
    return next(named, kind.title().replace("_", ""))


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
    if kind in _COMPARES:
        return Choice(tag, "compare", [*operands, f"{tag}other"], output)
    if kind in ("round", "floor", "ceil", "sign", "trunc") and len(given) == 1:
        return Choice(tag, kind, operands, output)  # type: ignore[arg-type]
    axis = given.get("dim", -1 if kind in ("argsort", "sort", "topk") else None)
    if kind in _SELECTS and first.sizes and type(axis) is int:
        return Choice(
            tag, "select", operands, output, axis % len(first.sizes), given.get("sorted", True)
        )
    return None


def written_by(program: Program) -> list[str]:
    """Returns the names, in the module, of the stored tensors that a call may change."""
    behind = dict(program.stored)
    written = [target for target, _ in program.write_backs()]
    for operation in program.operations.values():
        stored = [behind[name] for name in _destinations(operation) if name in behind]
        written += stored
        source = next(iter(operation.reads), "")
        if source in behind and (operation.kind in _VIEWS or behind[source] in stored):
            behind |= dict.fromkeys(operation.outputs, behind[source])
    return list(dict.fromkeys(written))


def _destinations(operation: Operation) -> list[str]:
    """Returns the operands that it may write. The file does not say which a custom one does."""
    namespace, name, *_ = (*operation.node.operator.split("."), "")
    if namespace != "aten":
        return [] if operation.outputs and not name.endswith("_") else operation.reads
    in_place = name.startswith("__i") if name.endswith("__") else name.endswith("_")
    operands = operation.operands
    return next(iter(operands.values()), []) if in_place else operands.get("out", [])
