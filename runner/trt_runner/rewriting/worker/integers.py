"""Small integers held in FP32, which is exact, for the rules that remove integer operators.

A rewritten node casts its result back to the old type. The next rewritten node reads the floats
from before that Cast, so the Cast remains only where an output or another kind of node needs it.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.site import Site, require

IN_FLOAT = (
    "Those layers then run in FP32 with the same rounding. For INT8's speed, quantize again to "
    "symmetric Q/DQ instead."
)
_MARK = "integers"


def widened(value: ir.Value) -> ir.Value | None:
    """Returns the floats that an earlier rewrite has cast back to this value."""
    node = value.producer()
    return node.inputs[0] if node and is_narrowing(node) else None


def is_narrowing(node: ir.Node) -> bool:
    return bool(node.meta.get(_MARK))


def floats(site: Site, value: ir.Value) -> Any:
    if (found := widened(value)) is not None:
        return found
    # TensorRT's parser widens a scalar constant, and then rejects its DequantizeLinear.
    if site.known.rank(value) == 0 and (stored := site.known.stored(value)) is not None:
        return site.op.value(stored.astype(np.float32))
    # TensorRT lets no other node read an INT8 constant.
    if site.known.dtype(value) == ir.DataType.INT8:
        return site.op.DequantizeLinear(value, np.float32(1), np.int8(0))
    return site.op.Cast(value, to=ir.DataType.FLOAT)


def narrowed(site: Site, value: ir.Value, dtype: ir.DataType) -> Any:
    made = site.op.Cast(value, to=dtype)
    made.producer().meta[_MARK] = True
    return made


def per_channel(site: Site, value: Any, trailing: int) -> Any:
    """Returns a scale or zero point as floats, whose channels have so many axes behind them."""
    if (fixed := site.known.constant(value)) is None:
        require(not trailing or site.rank(value) == 0, f"{value.name} is no constant")
        return floats(site, value)
    return fixed.astype(np.float32).reshape([-1, *[1] * trailing] if fixed.size > 1 else [])


def centered(site: Site, value: ir.Value, zero: Any, trailing: int = 0) -> Any:
    """Returns integers less their zero point."""
    stored = np.zeros(()) if zero is None else site.known.stored(zero)
    if stored is not None and not stored.any():
        return floats(site, value)
    return site.op.Sub(floats(site, value), per_channel(site, zero, trailing))


def rounded(site: Site, steps: Any, zero: Any, dtype: ir.DataType) -> Any:
    """Returns the integers for a number of steps from the zero point, saturated as ONNX does."""
    site.require_opset(11)
    shifted = site.op.Add(site.op.Round(steps), zero)
    return narrowed(
        site, site.op.Clip(shifted, np.float32(dtype.min), np.float32(dtype.max)), dtype
    )
