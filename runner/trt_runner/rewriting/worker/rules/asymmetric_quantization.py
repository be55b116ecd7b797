"""Q/DQ with a zero point or on another type than INT8, or beside integer operators."""

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.integers import IN_FLOAT, centered, per_channel, rounded, widened
from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require

_INT8 = ir.DataType.INT8
_TYPES = (_INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16)


def condition(site: Site) -> bool:
    (x, _, zero), [y] = site.inputs(3), site.node.outputs
    if site.node.op_type == "QuantizeLinear":
        dtype = site.dtype(zero or y)
        is_alone = not all(reader.op_type == "DequantizeLinear" for reader in y.consumers())
    else:
        dtype, is_alone = site.dtype(zero or x), widened(x) is not None
        site.matched += [x.producer()] if is_alone else []
        is_alone |= site.known.is_stored(x) and site.rank(x) == 0
    is_symmetric = dtype == _INT8 and (zero is None or not site.constant(zero).any())
    return dtype in _TYPES and (is_alone or not is_symmetric)


def replacement(site: Site) -> Outputs:
    op, (x, scale, zero), [y] = site.op, site.inputs(3), site.node.outputs
    require(not site.attribute("block_size"), "it has a scale for each block")
    require(site.dtype(scale) == ir.DataType.FLOAT, "its scale is not FP32")
    by_channel = site.constant(scale).size > 1
    trailing = (-1 - site.attribute("axis", 1)) % site.rank(x) if by_channel else 0
    scale = per_channel(site, scale, trailing)
    if site.node.op_type == "DequantizeLinear":
        return [op.Mul(centered(site, x, zero, trailing), scale)]
    offset = np.float32(0) if zero is None else per_channel(site, zero, trailing)
    return [rounded(site, op.Div(x, scale), offset, site.dtype(zero or y))]


RULE = Rule(
    id="asymmetric-quantization",
    title="Write asymmetric quantization in floats",
    operators=["QuantizeLinear", "DequantizeLinear"],
    domains=["", MICROSOFT],
    condition=condition,
    replacement=replacement,
    fixes=[REJECTED, "quantize-uint8"],
    caveat=IN_FLOAT,
)
