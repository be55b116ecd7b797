"""LSTMs that TensorRT rejects, with their gates written out."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.integers import IN_FLOAT, floats
from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.rules.dynamic_quantization import RULE as DYNAMIC
from trt_runner.rewriting.worker.rules.dynamic_quantization import quantized_product
from trt_runner.rewriting.worker.site import Site, require

_USUAL = ["sigmoid", "tanh", "tanh"]
_BACKWARD = {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}


def _require_plain(site: Site) -> None:
    *_, lengths, _, _, peepholes = site.inputs(8)
    extras = lengths, peepholes, *map(site.attribute, ("clip", "input_forget", "layout"))
    activations = [name.lower() for name in site.attribute("activations", [])]
    require(not any(extras) and activations in ([], _USUAL, _USUAL * 2), "it is no plain LSTM")


def _gated(site: Site, sums: Any, c: Any) -> list[Any]:
    """Returns the next hidden state and cell state."""
    op = site.op
    i, o, f, g = op.Split(sums, split=[site.attribute("hidden_size")] * 4, axis=-1, _outputs=4)
    c = op.Add(op.Mul(c, op.Sigmoid(f)), op.Mul(op.Sigmoid(i), op.Tanh(g)))
    return [op.Mul(op.Sigmoid(o), op.Tanh(c)), c]


def cell(site: Site) -> Outputs:
    """PyTorch writes an LSTMCell as an LSTM of one step, whose state RTX cannot give in an If."""
    op, (x, w, r, b, _, h, c) = site.op, site.inputs(7)
    _require_plain(site)
    sums = op.MatMul(x, op.Transpose(w, perm=[0, 2, 1]))
    if h is not None:
        sums = op.Add(sums, op.MatMul(h, op.Transpose(r, perm=[0, 2, 1])))
    if b is not None:
        sums = op.Add(sums, op.ReduceSum(op.Reshape(b, [0, 2, -1]), axes=[1]))
    h, c = _gated(site, sums, 0.0 if c is None else c)
    return [op.Unsqueeze(h, axes=[0]), h, c]


def _step(recurrence: list[Any], bias: Any, site: Site, h: Any, c: Any, x: Any) -> list[Any]:
    sums = site.op.Add(site.op.Add(x, quantized_product(site, h, *recurrence)), bias)
    h, c = _gated(site, sums, c)
    return [h, c, h]


def _weights(site: Site, direction: int, weights: Any, scale: Any, zero: Any) -> list[Any]:
    """Returns one direction's integers, less their zero point, and their scale."""
    own = site.op.Gather(floats(site, weights), direction)
    offset, factor = (np.float32(site.constant(each)[direction]) for each in (zero, scale))
    return [site.op.Sub(own, offset), factor]


def quantized(site: Site) -> Outputs:
    """ONNX Runtime's DynamicQuantizeLSTM becomes a Scan that quantizes its state in each step."""
    op, width = site.op, site.attribute("hidden_size")
    x, w, r, b, _, h, c, _, w_scale, w_zero, r_scale, r_zero = site.inputs(12)
    backward = _BACKWARD[site.attribute("direction", "forward")]
    _require_plain(site)
    zeros = op.Expand(0.0, op.Concat(op.size(x, 1), [width], axis=0))
    results = []
    for index, reverse in enumerate(backward):
        bias = 0.0 if b is None else site.constant(b)[index].reshape(2, -1).sum(0)
        step = partial(_step, _weights(site, index, r, r_scale, r_zero), bias)
        body = site.subgraph([ir.Value(type=ir.TensorType(ir.DataType.FLOAT))] * 3, step)
        states = (zeros if each is None else op.Gather(each, index) for each in (h, c))
        steps = quantized_product(site, x, *_weights(site, index, w, w_scale, w_zero))
        order = {"scan_input_directions": [reverse], "scan_output_directions": [reverse]}
        results.append(op.Scan(*states, steps, body=body, num_scan_inputs=1, _outputs=3, **order))
    last_h, last_c, y = (
        op.Concat(*(op.Unsqueeze(each, axes=[axis]) for each in parts), axis=axis)
        for axis, parts in zip((0, 0, 1), zip(*results, strict=True), strict=True)
    )
    return [y, last_h, last_c]


QUANTIZED = Rule(
    id=DYNAMIC.id,
    title=DYNAMIC.title,
    operators=["DynamicQuantizeLSTM"],
    domains=[MICROSOFT],
    replacement=quantized,
    caveat=IN_FLOAT,
)
CELL = Rule(
    id="lstm-cell",
    title="Write an LSTM of one step as MatMul and gates",
    operators=["LSTM"],
    condition=lambda site: site.shape(site.inputs(1)[0])[0] == 1,
    replacement=cell,
)
