"""What changed in the engine's layers."""

import json

import numpy as np
import pytest

from tests.support.repository import BATCH, by_id, having, model, normal
from trt_runner.backends import engine_layers

SEQUENCES = BATCH | {"seq": [1, 16, 32]}
PAIR = "{n}_q = QuantizeLinear({x}, scale, zero) {n}_in = DequantizeLinear({n}_q, scale, zero) "


def convolutions(seed=0, quantized=True, **pairs):
    """Three INT8 Convs. A keyword replaces the Q/DQ before one."""
    body, x, weights = "", "x", {"scale": 0.02, "zero": np.int8(0)}
    for place, n in enumerate("abc"):
        weights[f"{n}_k"] = normal(16, 16, 3, 3, seed=seed + place)
        if quantized:
            body += pairs.get(n, PAIR).format(n=n, x=x) + " " + PAIR.format(n=f"{n}_w", x=f"{n}_k")
        operands = f"{n}_in, {n}_w_in" if quantized else f"{x}, {n}_k"
        body += f"[conv_{n}] {n}_c = Conv<pads = [1, 1, 1, 1]>({operands}) {n} = Relu({n}_c) "
        x = n
    return model(
        f"g (float[batch, 16, 8, 8] x) => (float[batch, 16, 8, 8] c) {{{body}}}", **weights
    )


def attention(softmax="p = Softmax(s)", outputs=""):
    text = f"""g (float[batch, 2, seq, 64] q, float[batch, 2, 64, seq] k,
        float[batch, 2, seq, 64] v) => (float[batch, 2, seq, 64] y{outputs}) {{
        [scores] a = MatMul(q, k) s = Mul(a, scale) {softmax} y = MatMul(p, v) }}"""
    return model(text, scale=0.125)


def pull(repo, base, head, suites=("cost",), **settings):
    repo.holding(base, **settings or {"dims": BATCH}).commit().write("m.onnx", head)
    return repo.check("main", suites=list(suites))


def warnings(report):
    assert not having(report, "error")
    return [result for result in having(report, "warned") if result.suite == "cost"]


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        ("b_in = Identity({x})", "removed b_in (DequantizeLinear) with QuantizeLinear"),
        (
            "b_q = QuantizeLinear({x}, scale, zero) d = DequantizeLinear(b_q, scale, zero) "
            "[late] b_in = Tanh(d)",
            "added late (Tanh)",
        ),
    ],
)
def test_a_layer_that_leaves_int8_is_named_with_its_cause(repo, pair, cause):
    report = pull(repo, convolutions(), convolutions(b=pair))
    [warning] = warnings(report)
    assert warning.id == "m/cost/int8/layers/precision/int8"
    assert warning.message.startswith("conv_b (Conv) now runs in FP32, and in INT8 on base")
    assert cause in warning.message and "build log" in warning.message
    assert not any(result.layers for result in report.results)


def test_a_file_that_loses_all_its_pairs_is_compared_with_the_int8_engine(repo):
    [warning] = warnings(pull(repo, convolutions(), convolutions(quantized=False)))
    assert warning.summary == "conv_a and 2 more left INT8 for FP32"


def test_a_layer_that_leaves_fp16(repo):
    def halves(second, dtype):
        text = f"""g (float16[batch, 64] x) => (float16[batch, 64] y) {{
            a = MatMul(x, u) b = Tanh(a) {second} e = Tanh(d) y = MatMul(e, u) }}"""
        return model(text, u=normal(64, 64).astype("e"), w=normal(64, 64, seed=1).astype(dtype))

    in_fp32 = """c = Cast<to = 1>(b) s = Sin(c) [wide] m = MatMul(s, w)
        t = Cos(m) d = Cast<to = 10>(t)"""
    base = halves("s = Sin(b) [wide] m = MatMul(s, w) d = Cos(m)", np.float16)
    [warning] = warnings(pull(repo, base, halves(in_fp32, np.float32)))
    assert warning.summary == "wide left FP16 for FP32"


WRITTEN_OUT = """last = Constant<value_ints = [-1]>() m = ReduceMax(s, last) d = Sub(s, m)
    e = Exp(d) z = ReduceSum(e, last) p = Div(e, z)"""


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (attention(WRITTEN_OUT), "Softmax → ReduceMax"),
        (attention(outputs=", float[batch, 2, seq, seq] p"), "added the output p"),
    ],
)
def test_attention_that_is_no_longer_fused(repo, head, cause):
    settings = {"dims": SEQUENCES, "precisions": ["fp16"]}
    [warning] = warnings(pull(repo, attention(), head, ["accuracy", "cost"], **settings))
    assert warning.id == "m/cost/fp16/layers/attention"
    assert "starting at scores (MatMul)" in warning.message and cause in warning.message


def test_a_node_that_the_config_keeps_in_fp32_is_no_loss(repo):
    settings = {"dims": SEQUENCES, "precisions": ["fp16"]}
    repo.holding(attention(), **settings).commit().configure(keep_fp32=["scores"], **settings)
    report = repo.check("main", suites=["accuracy", "cost"])
    assert not warnings(report) and by_id(report, "m/cost/fp16/layers").status == "passed"


def chain(depth, also=False):
    """Convs that are each fused with their Relu, unless ``also`` something else reads them."""
    body = "".join(
        f"c{i} = Conv<pads = [1, 1, 1, 1]>(r{i}, k{i}) r{i + 1} = Relu(c{i}) " for i in range(depth)
    )
    outputs = "".join(f", float[batch, 16, 8, 8] c{i}" for i in range(depth if also else 0))
    text = f"g (float[batch, 16, 8, 8] r0) => (float[batch, 16, 8, 8] y{outputs})"
    weights = {f"k{i}": normal(16, 16, 3, 3, seed=i) for i in range(depth)}
    return model(f"{text} {{ {body} y = Identity(r{depth}) }}", **weights)


def test_more_layers_warn_only_beyond_what_added_nodes_explain(repo):
    report = pull(repo, chain(6), chain(12))
    assert not warnings(report) and by_id(report, "m/cost/fp32/layers").status == "passed"
    [warning] = warnings(repo.write("m.onnx", chain(6, also=True)).check("main", suites=["cost"]))
    assert warning.id == "m/cost/fp32/layers/count" and "added the output c" in warning.message


def test_layers_in_a_branch_and_of_further_profiles_are_read(repo):
    def branching(pair):
        text = f"""g (float[batch, 64] x, bool c) => (float[batch, 64] y) {{ y = If(c) <
            then_branch = t () => (float[batch, 64] p) {{ {pair} {PAIR.format(n="w", x="k")}
                [inner] p = MatMul(a_in, w_in) }},
            else_branch = e () => (float[batch, 64] q) {{ q = Relu(x) }}> }}"""
        return model(text, k=normal(64, 64), scale=0.02, zero=np.int8(0))

    base, head = branching(PAIR.format(n="a", x="x")), branching("a_in = Neg(x)")
    report = pull(repo, base, head, profiles={"few": BATCH, "many": {"batch": [8, 16, 32]}})
    assert [warning.summary for warning in warnings(report)] == ["inner left INT8 for FP32"]


def test_retraining_gives_no_result(repo):
    report = pull(repo, convolutions(), convolutions(seed=9))
    assert not [result.id for result in report.results if "layers" in result.detail]


def test_a_log_that_cannot_be_read_is_unknown():
    line = (
        "Name: mha_in_myl0_1, LayerType: gemm, Inputs: [ { Name: x, Datatype: Half, Format: F }], "
        "Constants: [], Outputs: [], TacticName: t, StreamId: 0, "
        "Metadata: [ONNX Layer: a[0]]\x1f[ONNX Layer: b]"
    )
    copy = (
        "Name: [ShapeHostToDeviceCopy 0], LayerType: ShapeHostToDevice, Inputs: [], Outputs: [], "
        "ParameterType: ShapeH2D, TacticValue: 0x0, StreamId: 0, Metadata: "
    )
    [layer] = engine_layers.from_log(f"Layers:\n{copy}\n{line}\n\nI/O Tensors:\nx")
    assert (layer.kind, layer.precision, layer.nodes) == ("heavy", "fp16", ["a[0]", "b"])
    for text in ("", f"Layers:\n{line}", f"Layers:\n{line}\nA new form\nI/O Tensors:"):
        assert engine_layers.from_log(text) == []


def test_the_inspector_is_read_only_if_it_has_details():
    entry = {
        "Name": "conv + relu",
        "LayerType": "CaskConvolution",
        "Inputs": [{"Format/Datatype": "Thirty-two wide channel vectorized row major Int8 format"}],
        "Metadata": "[ONNX Layer: conv]\x1e[ONNX Layer: relu]",
    }
    [layer] = engine_layers.from_inspector(json.dumps({"Layers": [entry]}))
    assert (layer.kind, layer.precision, layer.nodes) == ("heavy", "int8", ["conv", "relu"])
    for text in ("", "{}", json.dumps({"Layers": ["conv + relu"]})):
        assert engine_layers.from_inspector(text) == []


@pytest.mark.gpu
def test_the_engine_inspector_shows_a_layer_that_leaves_int8(repo):
    pytest.importorskip("tensorrt")
    target = {"targets": {"t": {"backend": "tensorrt", "gpu": True}}}
    repo.holding(convolutions(), target, dims=BATCH).commit()
    repo.write("m.onnx", convolutions(b="b_in = Identity({x})"))
    [warning] = warnings(repo.check("main", suites=["cost"]))
    assert "conv_b" in warning.summary and "engine inspector" in warning.message
