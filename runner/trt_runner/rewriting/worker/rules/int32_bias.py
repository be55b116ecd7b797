"""DequantizeLinear of an INT32 bias, which ONNX Runtime's quantizer writes by default."""

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require


def condition(site: Site) -> bool:
    return site.dtype(site.inputs(1)[0]) == ir.DataType.INT32


def replacement(site: Site) -> Outputs:
    given = site.inputs(3)
    values, scale = site.constant(given[0]), site.constant(given[1])
    zero = np.zeros((), np.int32) if given[2] is None else site.constant(given[2])
    require(not site.attribute("block_size"), "it has a scale for each block")
    along = [1] * values.ndim
    if scale.size > 1:
        along[site.attribute("axis", 1)] = -1
    floats = (values - zero.reshape(along)).astype(np.float32)
    floats = floats * scale.astype(np.float32).reshape(along)
    dtype = ir.DataType(kind).numpy() if (kind := site.attribute("output_dtype")) else scale.dtype
    return [site.op.value(floats.astype(dtype))]


RULE = Rule(
    id="int32-bias",
    title="Store a dequantized INT32 bias as a float constant",
    operators=["DequantizeLinear"],
    domains=["", MICROSOFT],
    condition=condition,
    replacement=replacement,
)
