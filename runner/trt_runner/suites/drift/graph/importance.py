"""How much a node matters to TensorRT."""

from enum import IntEnum

from trt_runner.models.facts import DATA_DEPENDENT
from trt_runner.models.outline import OutlineNode
from trt_runner.suites.coverage.versions.table import RULES

HEAVY = frozenset(
    {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN"}
)
_SHAPED_BY_DATA = (*DATA_DEPENDENT, "Compress", "Unique")
_FLOATS = ("FP16", "BF16", "FP32", "float16", "bfloat16", "float32")
_LIMITED = {operator for rule in RULES.values() for operator in rule.operators}
_ABSENT = {operator for rule in RULES.values() if not rule.when for operator in rule.operators}
"""Some release has no importer for these."""


class Importance(IntEnum):
    """From the most important."""

    CUSTOM = 0
    CONTROL_FLOW = 1
    DATA_DEPENDENT = 2
    ABSENT_FROM_RELEASES = 3
    PRECISION = 4
    HEAVY = 5
    LIMITED = 6
    ARITHMETIC = 7
    LAYOUT = 8
    SHAPES = 9


def importance(node: OutlineNode) -> Importance:
    kind = node.kind
    if "QuantizeLinear" in kind or "Dequantize" in kind:
        return Importance.PRECISION
    casts = kind == "Cast" and any(value in _FLOATS for value in node.settings.values())
    tests = (
        (node.custom, Importance.CUSTOM),
        (node.has_subgraphs, Importance.CONTROL_FLOW),
        (kind in _SHAPED_BY_DATA, Importance.DATA_DEPENDENT),
        (kind in _ABSENT, Importance.ABSENT_FROM_RELEASES),
        (casts, Importance.PRECISION),
        (kind in HEAVY, Importance.HEAVY),
        (node.moves or node.reads_only_shape or kind == "Expand", Importance.LAYOUT),
        (kind in _LIMITED, Importance.LIMITED),
    )
    return next((level for holds, level in tests if holds), Importance.ARITHMETIC)
