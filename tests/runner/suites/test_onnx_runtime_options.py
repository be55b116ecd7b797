"""The option that a failure names makes ONNX Runtime's own tools write a file that builds."""

import re

import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

from tests.support import onnx_runtime_tools as tools
from tests.support.repository import having, model, normal
from trt_runner.suites.coverage.onnx_runtime import _FUSIONS

FEEDS = [{"x": normal(1, 8, 8, 8).astype("f")}]
BLOCK = """g (float[1, 4, 8] x) => (float[1, 4, 8] y) {
    m = MatMul(x, w) a = Add(m, b) d = Div(a, root) e = Erf(d) f = Add(e, one) g = Mul(a, f)
    h = Mul(g, half) n = MatMul(h, w) k = Add(n, x) y = LayerNormalization(k, b, b)}"""


def convolution():
    text = "g (float[1, 8, 8, 8] x) => (float[1, 8, 6, 6] y) {[c] a = Conv(x, w, b) y = Relu(a)}"
    return model(text, w=normal(8, 8, 3, 3), b=normal(8))


def block():
    return model(BLOCK, 17, w=normal(8, 8), b=normal(8), root=1.4142135, one=1.0, half=0.5)


def advice(repo, content):
    report = repo.holding(content).check(suites=["coverage"])
    assert not having(report, "error")
    return [result.message for result in having(report, "failed")]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, 'set `"QuantizeBias": False`'),
        ({"extra_options": {"QuantizeBias": False}}, 'set `"ActivationSymmetric"`'),
        ({"weight_type": QuantType.QUInt8, "activation_type": QuantType.QUInt8}, "QInt8"),
        ({"quant_format": QuantFormat.QOperator}, "`quant_format=QOperator`"),
        (None, "`quantize_dynamic` made these"),
    ],
)
def test_the_call_that_a_quantized_file_is_given_writes_one_that_builds(
    repo, tmp_path, options, named
):
    if options is None:
        messages = advice(repo, tools.quantize_dynamic(tmp_path, convolution()))
    else:
        messages = advice(repo, tools.quantize_static(tmp_path, convolution(), FEEDS, **options))
    assert any(named in message for message in messages)
    [call] = set(re.findall(r"`quantize_static\(…, (.*?)\)`", " ".join(messages)))
    given = eval(f"dict({call})", {"QuantFormat": QuantFormat, "QuantType": QuantType})
    assert not advice(repo, tools.quantize_static(tmp_path, convolution(), FEEDS, **given))


def test_four_bit_weights_are_given_the_format_that_builds(repo):
    def packed(**options):
        text = "g (float[1, 128] x) => (float[1, 64] y) {[dense] y = MatMul(x, w)}"
        quantizer = MatMulNBitsQuantizer(model(text, 21, w=normal(128, 64)), **options)
        quantizer.process()
        return quantizer.model.model

    [message] = advice(repo, packed())
    assert "`quant_format=QuantFormat.QDQ` and `is_symmetric=True`" in message
    assert not advice(repo, packed(quant_format=QuantFormat.QDQ, is_symmetric=True))


def test_the_fusions_that_are_named_are_those_to_turn_off(repo, tmp_path):
    def optimized(*turned_off):
        options = FusionOptions("bert")
        vars(options).update(dict.fromkeys(turned_off, False))
        made = optimize_model(block(), optimization_options=options, opt_level=0)
        made.save_model_to_file(str(tmp_path / "fused.onnx"))
        return onnx.load(tmp_path / "fused.onnx")

    named = re.findall(r"`(enable_\w+) = False`", " ".join(advice(repo, optimized())))
    assert sorted(named) == ["enable_bias_gelu", "enable_skip_layer_norm"]
    assert not advice(repo, optimized(*named))


def test_every_fusion_option_is_one_of_onnx_runtimes():
    assert set(_FUSIONS.values()) <= vars(FusionOptions("unet")).keys()


@pytest.mark.parametrize("level", ["ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
def test_a_file_that_a_session_saved_is_given_the_level_to_save_at(repo, tmp_path, level):
    messages = advice(repo, tools.saved_by_session(tmp_path, convolution(), level))
    [named] = {re.search(r"`graph_optimization_level` to `(\w+)`", each)[1] for each in messages}
    assert not advice(repo, tools.saved_by_session(tmp_path, convolution(), named))


def test_a_custom_operator_of_the_same_name_is_not_blamed_on_onnx_runtime(repo):
    text = "g (float[1, 8] x) => (float[1, 8] y) {y = ours.BiasGelu(x, b)}"
    [message] = advice(repo, model(text, domains=', "ours": 1', b=normal(8)))
    assert "ONNX Runtime" not in message
