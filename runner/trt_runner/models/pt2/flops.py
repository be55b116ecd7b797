"""Counts the work of a program's convolutions and matrix products, from its stored sizes."""

import math
import re
from collections.abc import Mapping

from trt_runner.models.flops import Flops, einsum_multiply_adds
from trt_runner.models.pt2.program import Operation, Program
from trt_runner.models.pt2.symbols import value_of

_LEFT_FACTOR = {
    **dict.fromkeys(("bmm", "dot", "matmul", "mm", "mv"), "self"),
    "addmm": "mat1",
    "addmv": "mat",
    "baddbmm": "batch1",
    "linear": "input",
}
_HEAVY = re.compile(
    r"conv(\dd|olution|_)|attention|einsum|tensordot|linear$|mm$|matmul|lstm|gru|rnn|transformer"
)


def count_flops(program: Program, symbols: Mapping[str, int]) -> Flops:
    by_node, uncounted = {}, set()
    for operation in program.operations.values():
        if not any(_is_heavy(each, program) for each in operation.with_inner()):
            continue
        try:
            by_node[operation.tag] = 2 * _multiply_adds(operation, program, symbols)
        except LookupError:
            uncounted.add(operation.node.operator)
    return Flops(by_node, uncounted)


def _is_heavy(operation: Operation, program: Program) -> bool:
    named = bool(_HEAVY.search(operation.kind)) and "upsample" not in operation.kind
    return named or operation.kind in _LEFT_FACTOR or program.is_custom(operation)


def _multiply_adds(operation: Operation, program: Program, symbols: Mapping[str, int]) -> int:
    """Counts a node's multiply-adds. Raises ``LookupError`` for an unknown operator or size."""

    def shape_of(name: str) -> list[int]:
        sizes = [value_of(size, symbols) for size in program.tensors[name].sizes]
        if None in sizes:
            raise LookupError(name)
        return [size or 0 for size in sizes]

    def shape(key: str) -> list[int]:
        return shape_of(operation.operands[key][0])

    kind, made = operation.kind, math.prod(shape_of(operation.outputs[0]))
    if kind in _LEFT_FACTOR:
        return made * shape(_LEFT_FACTOR[kind])[-1]
    if kind.startswith("conv"):
        transposed = "transpose" in kind or operation.arguments.get("transposed")
        return (math.prod(shape("input")) if transposed else made) * math.prod(shape("weight")[1:])
    if kind.startswith("scaled_dot_product"):
        return (math.prod(shape("query")) + made) * shape("key")[-2]
    if kind in ("gru", "lstm", "rnn_relu", "rnn_tanh"):
        weights = map(shape_of, operation.operands["params"])
        return math.prod(shape("input")[:-1]) * sum(math.prod(w) for w in weights if len(w) == 2)
    if kind == "einsum" and len(factors := operation.operands["tensors"]) <= 2:
        equation = operation.arguments["equation"]
        return einsum_multiply_adds(equation, [*map(shape_of, factors)]) if len(factors) == 2 else 0
    raise LookupError(kind)
