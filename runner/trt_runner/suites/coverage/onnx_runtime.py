"""Which option of ONNX Runtime's quantizer or optimizer made the nodes that TensorRT rejects."""

from collections.abc import Collection

from trt_ci.wording import listing
from trt_runner.models.facts import ModelFacts

_SYMMETRIC_INT8 = (
    "activation_type=QuantType.QInt8, weight_type=QuantType.QInt8, "
    'extra_options={"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False}'
)
_QUANTIZER_OPTIONS = {
    "int32-bias": '`"QuantizeBias": False` in `extra_options`',
    "zero-point": '`"ActivationSymmetric"` and `"WeightSymmetric"` in `extra_options`, with '
    "`QuantType.QInt8` for both types",
    "uint8": "`activation_type` and `weight_type` to `QuantType.QInt8`",
}
_FUSIONS = {
    operator: option
    for option, operators in (
        ("enable_attention", "Attention MultiHeadAttention"),
        ("enable_bias_add", "BiasAdd"),
        ("enable_bias_gelu", "BiasGelu"),
        ("enable_bias_splitgelu", "BiasSplitGelu"),
        ("enable_embed_layer_norm", "EmbedLayerNormalization"),
        ("enable_gelu", "Gelu FastGelu QuickGelu"),
        ("enable_gemm_fast_gelu", "GemmFastGelu"),
        ("enable_group_norm", "GroupNorm"),
        ("enable_layer_norm", "SimplifiedLayerNormalization"),
        ("enable_nhwc_conv", "NhwcConv"),
        ("enable_rotary_embeddings", "RotaryEmbedding"),
        ("enable_skip_group_norm", "SkipGroupNorm"),
        ("enable_skip_layer_norm", "SkipLayerNormalization SkipSimplifiedLayerNormalization"),
    )
    for operator in operators.split()
}
"""The attribute of ``FusionOptions`` with which the transformer optimizer makes each operator."""
_SESSION_FUSIONS = (
    *("FusedConv", "FusedGemm", "FusedMatMul", "BiasSoftmax", "ReorderInput", "ReorderOutput"),
    *("NhwcFusedConv", "NhwcMaxPool"),
)
"""What only a session's own optimizer makes."""


def is_from_quantizer(facts: ModelFacts) -> bool:
    return _producer(facts) == "onnx.quantize"


def option_to_change(facts: ModelFacts, cause: str, operators: Collection[str]) -> str:
    """Returns how to make the file without the rejected operators, or "" if no option did it."""
    if is_from_quantizer(facts) and (advice := _for_quantizer(facts, cause)):
        return advice
    if "MatMulNBits" in operators:
        return (
            "ONNX Runtime's MatMulNBitsQuantizer made this: pass it `quant_format=QuantFormat.QDQ` "
            "and `is_symmetric=True`."
        )
    fusions = sorted({_FUSIONS[name] for name in operators if name in _FUSIONS})
    by_session = any(name in _SESSION_FUSIONS for name in operators)
    if _producer(facts) == "onnxruntime.transformers" and (fusions or by_session):
        # Above level 1 a session's optimizer runs first, and makes most of the same operators.
        changes = [f"set `{option} = False` in its `FusionOptions`" for option in fusions]
        changes.append("keep `opt_level` at 1 or below")
        return (
            f"ONNX Runtime's transformer optimizer made this: {listing(changes)}. TensorRT does "
            "its own fusions, so best give it the file from before that step."
        )
    # A session writes every domain that it knows into the file that it saves.
    if "com.microsoft.nchwc" in facts.opsets and (fusions or by_session):
        return (
            "ONNX Runtime fused this when it saved `optimized_model_filepath`: set "
            "`graph_optimization_level` to `ORT_ENABLE_BASIC`, or give TensorRT the file from "
            "before that step."
        )
    return ""


def _for_quantizer(facts: ModelFacts, cause: str) -> str:
    # The parser may show one fault at a time, so each advice ends in the whole of a good call.
    call = f"`quantize_static(…, quant_format=QuantFormat.QDQ, {_SYMMETRIC_INT8})`"
    if option := _QUANTIZER_OPTIONS.get(cause):
        return f"In ONNX Runtime's quantizer, set {option}. TensorRT takes what {call} writes."
    if cause != "integer-operators":
        return ""
    if any(name.startswith("DynamicQuantize") for name in facts.operators):
        return f"ONNX Runtime's `quantize_dynamic` made these. Calibrate with {call} instead."
    return f"ONNX Runtime's quantizer made these for `quant_format=QOperator`. Use {call}."


def _producer(facts: ModelFacts) -> str:
    return facts.metadata.get("producer", "").partition(" ")[0]
