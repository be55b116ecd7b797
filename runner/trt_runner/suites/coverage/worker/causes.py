"""Why a backend rejects an ONNX node, in plain words and with a fix."""

import re
from dataclasses import replace

from onnx import NodeProto

from trt_runner.backends.error_texts import (
    NO_IMPLEMENTATION,
    RANK,
    REQUANTIZE,
    Cause,
    known_cause,
    worded_reason,
)
from trt_runner.models.onnx.walk import attribute
from trt_runner.models.onnx.working_graph import is_standard
from trt_runner.suites.coverage.versions.plugins import PLUGINS, plugin_rule

_PLUGIN = "Rewrite it with supported operators, move it out of the model, or load a plugin for it."
_RTX_LACKS = {
    "NonZero": "Use Where or a fixed-size TopK in place of boolean indexing.",
    "NonMaxSuppression": "Run it after the engine.",
    "DeformConv": "Rewrite it with GridSample.",
}
_ORT_QUANTIZED = re.compile(
    r"^QLinear|Integer$|^DynamicQuantize|^QGemm$|^QAttention$|^MatMulIntegerToFloat$"
)
LOOP_STATE_ERROR = re.compile(r"IRecurrenceLayer|\[Recurrence\].*(same|equal|match)")
SEQUENCE = Cause(
    "",
    "ONNX sequence",
    "ONNX sequences are not supported",
    "They usually come from a Python list that is filled in a loop or indexed by a tensor. Write "
    "into a tensor of fixed size, unroll the loop, or make the items a scan output of the Loop.",
    shared="sequence",
)
_TRAINING_MODE = Cause(
    "",
    "BatchNormalization in training mode",
    "it is in training mode, and so uses each batch's own statistics",
    "Call model.eval() before the export, and keep track_running_stats on. Do not just clear "
    "training_mode in the file: the stored statistics then give other numbers than today.",
    shared="training-mode",
)
SCALE = Cause(
    "",
    "scale is not positive",
    "each quantization scale must be positive",
    "A zero scale usually comes from a dead channel or from a tensor that calibration saw only as "
    "zeros. Calibrate on more varied data, or clamp the scales to a small minimum such as 1e-7.",
    shared="scale",
)
LOOP_STATE = Cause(
    "",
    "Loop state changes shape",
    "a Loop's state must keep its shape in every iteration",
    "This usually comes from torch.cat onto tokens or a cache in a loop. Allocate the full length "
    "and write into it by index, or export one step and loop outside the engine.",
    shared="loop-state",
)
_NO_TRIP_LIMIT = Cause(
    "",
    "Loop has no trip limit",
    "it stacks an output of each iteration, and has no trip limit to give that a size",
    "This usually comes from a while loop. Write it as a for loop of fixed length.",
    shared="trip-limit",
)


def is_sequence_operator(node: NodeProto) -> bool:
    return "Sequence" in node.op_type and node.op_type != "ReverseSequence" and is_standard(node)


def _export_habit(node: NodeProto, text: str) -> Cause | None:
    """Returns a cause that the node's own error does not make plain, named for the operator."""
    if is_sequence_operator(node) and known_cause(text) is NO_IMPLEMENTATION:
        return replace(SEQUENCE, name=node.op_type)
    if node.op_type == "BatchNormalization" and re.search("training_mode|than 1 outputs", text):
        cause = _TRAINING_MODE
    elif "Scale coefficients must" in text:
        cause = SCALE
    elif "MAX_DIMS" in text:
        cause = replace(RANK, shared=RANK.name)
    elif LOOP_STATE_ERROR.search(text):
        cause = LOOP_STATE
    elif "no trip limit was set" in text:
        cause = _NO_TRIP_LIMIT
    else:
        return None
    return replace(cause, name=f"{node.op_type}-refused")


def cause_of(node: NodeProto, text: str, *, rtx: bool, gpu: bool) -> Cause:
    """Returns why a node is rejected, from the backend's error with the author's names in it."""
    kind = node.op_type
    if rtx and kind in _RTX_LACKS and re.search("(?i)plugin|no runners", text):
        return Cause(
            kind, f"{kind} is unsupported", f"it has no {kind}", _RTX_LACKS[kind], rtx_only=True
        )
    if rtx and kind == "ScatterElements" and "reduction" in text:
        return Cause(
            "scatter-reduction",
            "scatter with a reduction",
            "it has no ScatterElements with a reduction",
            "Use a one-hot MatMul.",
            rtx_only=True,
        )
    if rtx and kind == "RoiAlign" and "plugin" in text and not gpu:
        return Cause(
            kind, kind, "its plugin starts only on a GPU", "", rtx_only=True, needs_gpu=True
        )
    if habit := _export_habit(node, text):
        return habit
    if _ORT_QUANTIZED.search(kind):
        return Cause(
            "integer-operators",
            "dynamic or QOperator quantization",
            "these are the integer operators of dynamic or QOperator quantization, and only Q/DQ "
            "is supported",
            REQUANTIZE,
        )
    if kind == "DequantizeLinear" and re.search("(?i)int32", text):
        return Cause(
            "int32-bias", "bias quantized to int32", "a bias is quantized to int32", REQUANTIZE
        )
    if "Node input was not registered" in text:
        return Cause(
            "loop-condition",
            "reads a Loop's missing condition",
            "it reads a value that the parser never made, such as the condition of a Loop with "
            "none",
            "Give the Loop a constant true as its condition.",
        )
    if kind == "Resize" and attribute(node, "antialias", 0):
        return Cause(
            "antialias",
            "antialiased Resize",
            "Resize with antialias is not supported",
            "Export with antialias off, or resize before the model.",
        )
    if (known := known_cause(text)) and known.name:
        return known
    if rtx and kind in PLUGINS:
        until = f" before {removed}" if (removed := plugin_rule(kind).removed) else ""
        return Cause(
            kind,
            f"{kind} needs a plugin",
            f"it lacks the plugin {kind}, which ships with standard TensorRT{until}",
            "To deploy to RTX, export without it.",
            rtx_only=True,
        )
    if not is_standard(node):
        return Cause(
            kind,
            f"{kind} needs a plugin",
            f"{kind} is no standard ONNX operator, and no plugin of that name is loaded",
            "List its library under the target's `plugins`, or export without fused or custom "
            "operators.",
        )
    if known is NO_IMPLEMENTATION:
        return Cause(
            kind, f"{kind} is unsupported", f"the operator {kind} is not supported", _PLUGIN
        )
    return Cause(
        f"{kind}-refused",
        f"{kind} is rejected",
        worded_reason(text) or "it fails one of the library's own checks, which gives no reason",
        "Change the node's attributes or operands, or rewrite it.",
        recognized=False,
    )
