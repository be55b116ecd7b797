"""Defaults and omissions that some releases misread, each respelled with the same meaning."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require
from trt_runner.suites.coverage.versions.table import RULES as VERSION_RULES


def _rule(fixes: str, title: str, replacement: Callable[[Site], Outputs], **more: Any) -> Rule:
    operators = VERSION_RULES[fixes].operators
    return Rule(
        id=fixes, title=title, operators=operators, replacement=replacement, fixes=[fixes], **more
    )


def _with(**attributes: Any) -> Callable[[Site], Outputs]:
    return lambda site: site.op.copy(site.node, **attributes)


def _with_kernel_shape(site: Site) -> Outputs:
    weights = site.inputs(2)[1]
    kernel = [site.static_size(weights, axis) for axis in range(2, site.rank(weights))]
    return site.op.copy(site.node, kernel_shape=kernel)


def _with_axes(site: Site) -> Outputs:
    x, starts, ends, _, steps = site.inputs(5)
    axes = list(range(site.static_size(starts, 0)))
    return site.op.copy(site.node, [x, starts, ends, axes, steps])


def _with_zero_point(site: Site) -> Outputs:
    x, scale = site.inputs(2)
    quantized = site.node.outputs[0] if site.node.op_type == "QuantizeLinear" else x
    require(site.dtype(quantized) == ir.DataType.INT8, "it is not INT8")
    return site.op.copy(site.node, [x, scale, np.zeros(site.constant(scale).shape, np.int8)])


def _as_tensor(site: Site) -> Outputs:
    return [site.op.value(site.constant(site.node.outputs[0]))]


RULES = (
    _rule(
        "GridSample-mode",
        "Leave GridSample's linear mode to the default",
        _with(mode=None),
        condition=lambda site: site.attribute("mode") == "linear",
    ),
    _rule("ScatterND-reduction-attribute", 'Remove reduction="none"', _with(reduction=None)),
    _rule("Trilu-default-upper", "Spell out Trilu's upper=1", _with(upper=1)),
    _rule("RoiAlign-sampling-ratio", "Spell out sampling_ratio=0", _with(sampling_ratio=0)),
    _rule("MaxPool-empty-output", "Remove an unnamed output", _with()),
    _rule("normalization-empty-outputs", "Remove unnamed outputs", _with()),
    _rule("LayerNormalization-empty-bias", "Remove an unnamed bias", _with()),
    _rule("ConvTranspose-empty-bias", "Remove an unnamed bias", _with()),
    _rule("Conv-kernel-shape", "Spell out a Conv's kernel_shape", _with_kernel_shape),
    Rule(
        id="Slice-empty-axes",
        title="Spell out a Slice's axes",
        operators=["Slice"],
        condition=lambda site: site.node.inputs[1:] and site.inputs(4)[3] is None,
        replacement=_with_axes,
        fixes=["Slice-empty-axes", REJECTED],
        only_where_blamed=True,
    ),
    _rule("quantize-no-zero-point", "Spell out a zero point of 0", _with_zero_point),
    _rule("Constant-integers", "Store a Constant's integers as a tensor", _as_tensor),
)
