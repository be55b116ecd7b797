"""The rules for ONNX Runtime's integer operators, on files from its own quantizers."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

from tests.support.repository import model, normal
from tests.support.rewriting import SHAPES, answers, feed


def image_model():
    text = """g (float[batch, 3, 6, 6] x) => (float[batch, 5] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w, b) s = Sigmoid(c) m = Mul(c, s) a = Add(m, c)
        l = LeakyRelu<alpha = 0.1>(a) j = Concat<axis = 1>(l, m)
        p = MaxPool<kernel_shape = [2, 2]>(j) g = GlobalAveragePool(p) f = Flatten(g)
        h = MatMul(f, u) y = Gemm<transB = 1>(h, v, d) }"""
    shapes = {"w": (4, 3, 3, 3), "b": (4,), "u": (8, 6), "v": (5, 6), "d": (5,)}
    return model(text, **{name: normal(*shape) for name, shape in shapes.items()})


def test_dynamic_quantization_of_convolutions(rewriter, tmp_path):
    quantize_dynamic(image_model(), tmp_path / "q.onnx", weight_type=QuantType.QUInt8)
    rewriter.applies(onnx.load(tmp_path / "q.onnx"), "dynamic-quantization", tolerance=0)


def test_dynamic_quantization_of_a_table_and_of_weights_that_saturate_some_cpus(rewriter, tmp_path):
    text = """g (int64[batch, seq] ids) => (float[batch, seq, 8] y) {
        e = Gather(table, ids) y = MatMul(e, w) }"""
    net = model(text, table=1 + normal(9, 64) / 9, w=np.sign(normal(64, 8)))
    quantize_dynamic(net, tmp_path / "q.onnx", per_channel=True)
    outcome = rewriter(net := onnx.load(tmp_path / "q.onnx"))
    assert outcome.file, outcome.left
    assert "then run in FP32" in outcome.applied[-1].caveat
    assert "kept from saturating" in outcome.basis[-1]
    given = {"ids": np.arange(8).reshape(2, 4)}
    expected = ReferenceEvaluator(onnx.version_converter.convert_version(net, 19)).run(None, given)
    np.testing.assert_allclose(answers(onnx.load(rewriter.out), given), expected, rtol=1e-6)


@pytest.mark.parametrize("zero", [0, 100])
def test_a_uint8_pair_with_a_scale_for_each_channel(rewriter, zero):
    text = """g (float[batch, 3, seq] x) => (float[batch, 3, seq] y) {
        q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""
    net = model(text, s=[0.01, 0.02, 0.04], z=np.uint8([zero, 0, 2 * zero]))
    rewriter.applies(net, "asymmetric-quantization", tolerance=0)


def test_a_shared_zero_point_keeps_its_axis_which_only_saturation_shows(rewriter):
    text = """g (float[batch, 3, 3] x) => (float[batch, 3, 3] y) {
        z = Identity(shared) q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""
    net = model(text, s=[0.1] * 3, shared=np.uint8([100, 128, 150]))
    large = {"x": np.full((1, 3, 3), 50, "f")}
    rewriter.applies(net, "asymmetric-quantization", given=lambda _: large, tolerance=0)


def test_sums_that_are_an_output_stay_exact(rewriter):
    text = "g (uint8[batch, 1024] x) => (int32[batch, 2] y) { y = MatMulInteger(x, w) }"
    rewriter.refuses(model(text, w=np.full((1024, 2), 3, np.uint8)), "would round the large ones")


def test_a_cast_that_wraps_still_reads_integers(rewriter):
    """ONNX does not define a negative float's Cast to UINT8, though ONNX Runtime wraps it too."""
    text = """g (float[batch, 4] x, uint8[batch, 4] p) => (uint8[batch, 4] y, float[4, batch] f) {
        q = QuantizeLinear(x, s, z) y = Cast<to = 2>(q) t = Transpose(p) f = Cast<to = 1>(t) }"""
    net = model(text, s=0.02, z=np.int8(5))
    out = rewriter.applies(net, "asymmetric-quantization", "uint8-layout")
    makers = {node.output[0]: node for node in out.graph.node}
    assert makers[makers["y"].input[0]].op_type == "Cast"


def test_an_input_of_zeros_has_no_scale_of_zero(rewriter):
    text = """g (float[batch, 4] x) => (float[batch, 4] y, float s) {
        q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, z) y = Cast<to = 1>(i) }"""
    net = model(text, w=np.eye(4, dtype=np.uint8))
    rewriter.applies(net, "dynamic-quantization", given=lambda _: {"x": np.zeros((2, 4), "f")})


@pytest.mark.parametrize(
    ("activations", "more"), [(QuantType.QUInt8, ["uint8-layout"]), (QuantType.QInt8, [])]
)
def test_each_qoperator_keeps_its_rounding(rewriter, tmp_path, activations, more):
    net = image_model()
    batches = iter([feed(net, SHAPES[1])])
    quantize_static(
        net,
        tmp_path / "q.onnx",
        SimpleNamespace(get_next=lambda: next(batches, None)),
        QuantFormat.QOperator,
        per_channel=True,
        reduce_range=True,
        activation_type=activations,
    )
    rules = "qoperator", "asymmetric-quantization", *more
    rewriter.applies(onnx.load(tmp_path / "q.onnx"), *rules, tolerance=0)


def test_dynamic_quantization_of_an_lstm_in_both_directions(rewriter, tmp_path):
    text = """g (float[seq, 1, 4] x, float[2, 1, 3] h)
        => (float[seq, 2, 1, 3] y, float[2, 1, 3] c) {
        y, "", c = LSTM<hidden_size = 3, direction = "bidirectional">(x, w, r, b, "", h) }"""
    net = model(text, w=normal(2, 12, 4), r=normal(2, 12, 3), b=normal(2, 24))
    quantize_dynamic(net, tmp_path / "q.onnx", per_channel=True, reduce_range=True)
    rewriter.applies(onnx.load(tmp_path / "q.onnx"), "dynamic-quantization")


def test_the_fused_products_of_dynamic_quantization(rewriter):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        h = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b) q, s, z = DynamicQuantizeLinear(h)
        y = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, b) }"""
    weights = {"w": np.int8(normal(4, 4) * 50), "ws": 0.02, "wz": np.int8(2), "b": normal(4)}
    net = model(text, domains=', "com.microsoft": 1', **weights)
    rewriter.applies(net, "dynamic-quantization")


def test_quantization_of_opset_10_under_the_domains_long_name(rewriter):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""
    net = model(text, 10, s=0.02, z=np.uint8(100))
    net.opset_import[0].domain = "ai.onnx"
    rewriter.applies(net, "asymmetric-quantization", "newer-opset", tolerance=0)


def test_onnx_runtimes_own_pair_of_16_bits(rewriter):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        q = com.microsoft.QuantizeLinear(x, s, z) y = com.microsoft.DequantizeLinear(q, s, z) }"""
    net = model(text, domains=', "com.microsoft": 1', s=1e-4, z=np.uint16(20_000))
    rewriter.applies(net, "asymmetric-quantization", tolerance=0)


@pytest.mark.parametrize("zero", [0, -128])
def test_a_quantized_scalar(rewriter, zero):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        d = DequantizeLinear(k, s, z) y = Mul(x, d) }"""
    net = model(text, k=np.int8(127), s=0.01, z=np.int8(zero))
    rewriter.applies(net, "asymmetric-quantization", tolerance=0)
