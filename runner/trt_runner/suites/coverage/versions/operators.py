"""The rules for operators and types that some releases lack altogether."""

from trt_runner.backends.releases import span
from trt_runner.suites.coverage.versions.rule import Form, Rule, Uses
from trt_runner.suites.coverage.versions.sources import CHANGELOG, importers, utils

_IMPORTERS = importers("8.5 to 10.10") + ", and onnxOpCheckers.cpp at 11.0"
_TYPES = utils("8.5 to 10.10")
_NOT_IN_RTX = ("NonZero", "NonMaxSuppression", "RoiAlign", "DeformConv")
_REWRITE = "Rewrite it with other operators."
_UNFUSED = "Export without ONNX Runtime's optimizer, which fuses this operator."
_WINDOW = "Store the window as a constant."
_STANDARD_QDQ = "Quantize with QuantizeLinear and DequantizeLinear."


def _older(opset: int) -> str:
    return f"Export with opset {opset} or lower, which spells it out in simpler operators."


def _operator(
    name: str, releases: str, instead: str = _REWRITE, source: str = _IMPORTERS, unsure: str = ""
) -> Rule:
    return Rule(
        id=name,
        operators=[name],
        title=name,
        releases=span(releases),
        unsure=span(unsure),
        instead=instead,
        source=source,
        rtx="lacks" if name in _NOT_IN_RTX else None,
    )


def _type(
    id: str, name: str, title: str, releases: str, instead: str, source: str = _TYPES
) -> Rule:
    return Rule(
        id=id,
        operators=[],
        when=[Uses(name)],
        title=title,
        releases=span(releases),
        instead=instead,
        source=source,
    )


OPERATORS = (
    _operator("NonZero", ""),
    _operator("NonMaxSuppression", ""),
    _operator("RoiAlign", ""),
    _operator("LayerNormalization", "8.5", _older(16)),
    _operator("GroupNormalization", "8.5", _older(17)),
    _operator("IsInf", "8.5", "Compare its absolute value with the largest float."),
    _operator("Gelu", "8.5-8.6", _older(19)),
    _operator("Mish", "8.5-8.6", _older(17)),
    _operator("Hardmax", "8.5-8.6", "Write it as ArgMax and OneHot."),
    _operator("CastLike", "8.5-8.6", "Write it as a Cast to that type."),
    _operator("DeformConv", "8.5-10.0", "Rewrite it with GridSample."),
    _operator("BlackmanWindow", "8.5-10.3", _WINDOW),
    _operator("HammingWindow", "8.5-10.3", _WINDOW),
    _operator("HannWindow", "8.5-10.3", _WINDOW),
    _operator("STFT", "8.5-10.4", "Compute it with a Conv, or before the model."),
    _operator("Attention", "8.5-10.13", _older(22), CHANGELOG),
    _operator("RMSNormalization", "8.5-10.14", _older(22), CHANGELOG),
    _operator("RotaryEmbedding", "8.5-10.14", _older(22), CHANGELOG),
    _operator("TensorScatter", "8.5-10.14", "Update the cache with ScatterND.", CHANGELOG),
    _operator("TRT_BlockQuantize", "8.5-10.10", _STANDARD_QDQ, unsure="10.11-10.14"),
    _operator("TRT_BlockDequantize", "8.5-10.10", _STANDARD_QDQ, unsure="10.11-10.14"),
    _operator("TRT_DynamicQuantize", "8.5-10.10", _STANDARD_QDQ, unsure="10.11-10.14"),
    _operator("TRT_QuantizedAttention", "8.5-10.13", _STANDARD_QDQ, CHANGELOG, unsure="10.14"),
    _operator("DistCollective", "8.5-10.15", "Export the model for one GPU.", CHANGELOG),
    _operator("Swish", "8.5-10.16", "Write it as x * Sigmoid(x).", CHANGELOG),
    _operator("TRT_Attention", "8.5-10.16", source=CHANGELOG),
    _operator("TRT_MoE", "8.5-10.16", source=CHANGELOG),
    _operator("TRT_KVCacheUpdate", "8.5-10.16", source=CHANGELOG),
    _operator("CausalConvWithState", "8.5-"),
    _operator("LinearAttention", "8.5-"),
    _operator("SimplifiedLayerNormalization", "8.5-", _UNFUSED),
    _operator("SkipSimplifiedLayerNormalization", "8.5-", _UNFUSED),
    _operator("MultiHeadAttention", "8.5-", _UNFUSED),
    _operator("GroupQueryAttention", "8.5-", _UNFUSED),
    _operator("MatMulNBits", "8.5-", "Quantize the weights to INT4 with DequantizeLinear."),
    _type("bf16", "BFLOAT16", "BF16", "8.5-8.6", "Use FP16 or FP32."),
    _type("fp8", "FLOAT8E4M3FN", "FP8", "8.5-8.6", "Quantize to INT8."),
    _type("int4", "INT4", "INT4", "8.5-8.6", "Quantize to INT8."),
    _type("fp4", "FLOAT4E2M1", "FP4 (FLOAT4E2M1)", "8.5-10.7", "Quantize to INT4, INT8 or FP8."),
    _type("e8m0", "FLOAT8E8M0", "E8M0 scales", "8.5-10.11", "Use float scales.", CHANGELOG),
    Rule(
        id="mxfp8",
        operators=[
            "TRT_MXFP8DynamicQuantize",
            "TRT_MXFP8QuantizeLinear",
            "TRT_MXFP8DequantizeLinear",
        ],
        title="MXFP8",
        releases=span("8.5-10.11"),
        instead="Quantize to FP8 with float scales.",
        source=CHANGELOG,
    ),
    Rule(
        id="local-function",
        operators=[],
        when=[Form("in-function")],
        title="local functions",
        releases=span("8.5-8.6"),
        instead="Inline them with onnx.inliner.inline_local_functions.",
        source="onnx-tensorrt's docs/Changelog.md at 10.10",
    ),
)
