"""The rules for what ONNX Runtime's optimizer and quantizer write."""

import numpy as np
import pytest

from tests.support.repository import model, normal
from tests.support.rewriting import tokens

MICROSOFT = ', "com.microsoft": 1'
NORM = {"gain": normal(16) + 1, "shift": normal(16, seed=1), "bias": normal(16, seed=2)}
QKV = {"w": normal(16, 48), "b": normal(48, seed=1)}


@pytest.mark.parametrize("opset", [11, 13, 17, 20])
def test_fused_nodes_become_standard_ones_in_each_opset(rewriter, opset):
    net = tokens(
        """a = com.microsoft.BiasGelu(x, bias) f = com.microsoft.FastGelu(a)
        g = com.microsoft.FastGelu(f, shift) q = com.microsoft.QuickGelu<alpha = 1.3>(g)
        n, "", "", s = com.microsoft.SkipLayerNormalization<epsilon = 0.01>(x, q, gain, shift, bias)
        m = com.microsoft.SkipLayerNormalization(n, s, gain)
        y = com.microsoft.Attention<num_heads = 2>(m, w, b)""",
        opset,
        **NORM | QKV,
    )
    out = rewriter.applies(net, "fused-gelu", "skip-normalization", "attention")
    assert [(each.domain, each.version) for each in out.opset_import] == [("", opset)]


def test_a_fused_node_in_both_branches_of_an_if(rewriter):
    branch = "() => (float[batch, seq, 16] r) { h = Tanh(x) r = com.microsoft.%s(h, bias) }"
    nodes = (
        f"y = If(c) <then_branch = a {branch % 'BiasGelu'}, else_branch = b {branch % 'FastGelu'}>"
    )
    rewriter.applies(tokens(nodes, inputs="bool c", bias=NORM["bias"]), "fused-gelu")


def lengths(starts):
    def given(sizes):
        ends = np.maximum(1, sizes["seq"] - np.arange(sizes["batch"]))
        return {"mask": np.concatenate([ends, ends // 3] if starts else [ends]).astype("i4")}

    return given


@pytest.mark.parametrize(
    ("mask", "attributes", "given"),
    [
        ("int32[batch, seq] mask", "", None),
        ("int32[batch, seq] mask", ", unidirectional = 1, scale = 0.1", None),
        ("int32[batch, seq, seq] mask", ", mask_filter_value = -3.0", None),
        ("int32[batch] mask", "", lengths(starts=False)),
    ],
)
def test_attention_with_each_form_of_mask(rewriter, mask, attributes, given):
    nodes = f"y = com.microsoft.Attention<num_heads = 4{attributes}>(x, w, b, mask)"
    # A row that is masked throughout keeps only three digits of its scores.
    net = tokens(nodes, inputs=mask, **QKV)
    rewriter.applies(net, "attention", given=given, tolerance=2e-5 if given else 5e-3)


def test_attention_with_starts_a_bias_and_unequal_widths(rewriter):
    nodes = """zeros = Div(ends, three) mask = Concat<axis = 0>(ends, zeros)
        t = Transpose<perm = [0, 2, 1]>(x) p = MatMul(x, t)
        u = Unsqueeze(p, one) c = Concat<axis = 1>(u, u)
        y = com.microsoft.Attention<num_heads = 2, qkv_hidden_sizes = [8, 8, 16]>
            (x, w, b, mask, "", c)"""
    weights = {"w": normal(16, 32), "b": normal(32), "three": np.int32(3), "one": [1]}
    net = tokens(nodes, inputs="int32[batch] ends", **weights)
    ends = lengths(starts=False)
    rewriter.applies(net, "attention", given=lambda sizes: {"ends": ends(sizes)["mask"]})


def test_attention_with_a_cache(rewriter):
    text = """g (float[batch, seq, 16] x, float[2, batch, 2, past, 8] cache)
        => (float[batch, seq, 16] y, float[2, batch, 2, total, 8] present) {
        y, present = com.microsoft.Attention<num_heads = 2, unidirectional = 1>
            (x, w, b, "", cache)}"""
    rewriter.applies(model(text, domains=MICROSOFT, **QKV), "attention")


def test_multi_head_attention_is_written_out_only_for_standard_tensorrt(rewriter):
    nodes = """k = Tanh(x) v = Sin(x)
        y = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(x, k, v, b)"""
    rewriter.applies(tokens(nodes, b=QKV["b"]), "attention", tensorrt="10.3")


def test_embeddings_with_a_mask_that_attention_reads(rewriter):
    text = """g (int32[batch, seq] ids, int32[batch, seq] kind, int32[batch, seq] mask)
        => (float[batch, seq, 16] y, int32[batch] ends) {
        y, ends = com.microsoft.EmbedLayerNormalization
            (ids, kind, words, places, kinds, gain, shift, mask)}"""
    tables = {"words": normal(30, 16), "places": normal(512, 16, seed=1), "kinds": normal(2, 16)}
    net = model(text, domains=MICROSOFT, gain=NORM["gain"], shift=NORM["shift"], **tables)
    rewriter.applies(net, "embed-normalization")


def test_fused_matmuls_with_transposes_and_a_factor(rewriter):
    nodes = """s = com.microsoft.FusedMatMul<transB = 1, alpha = 0.25>(x, x) t = Sin(x)
        r = Transpose<perm = [1, 0, 2]>(t) p = Mul(s, s) q = Softmax(p)
        y = com.microsoft.FusedMatMul<transA = 1, transBatchB = 1>(q, r)"""
    rewriter.applies(tokens(nodes), "fused-matmul")


def test_a_conv_and_a_gemm_with_their_activations(rewriter):
    text = """g (float[batch, 3, 4, 4] x) => (float[batch, 5] y) {
        c = com.microsoft.FusedConv<activation = "Clip", activation_params = [0.0, 0.5]>(x, w)
        f = Flatten(c)
        y = com.microsoft.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1>
            (f, v)}"""
    net = model(text, domains=MICROSOFT, w=normal(2, 3, 3, 3), v=normal(5, 8))
    rewriter.applies(net, "fused-activation")


def quantized(zero):
    text = """g (float[batch, 16] x) => (float[batch, 8] y) {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear(w, s, wz)
        c = DequantizeLinear(b, bs) y = Gemm(d, v, c) }"""
    weights = {"w": (normal(16, 8) * 99).astype("i1"), "b": (normal(8) * 9000).astype("i4")}
    return model(text, s=0.025, z=np.int8(zero), wz=np.int8(0), bs=0.025**2, **weights)


def test_only_the_int32_bias_loses_its_dequantization(rewriter):
    out = rewriter.applies(quantized(0), "int32-bias")
    assert [node.op_type for node in out.graph.node].count("DequantizeLinear") == 2
    assert {"b", "bs"}.isdisjoint(tensor.name for tensor in out.graph.initializer)


def test_a_zero_point_goes_to_floats_with_the_way_to_avoid_it(rewriter):
    out = rewriter.applies(quantized(5), "asymmetric-quantization", "int32-bias")
    assert [node.op_type for node in out.graph.node].count("DequantizeLinear") == 1
    assert any("symmetric Q/DQ" in rule.caveat for rule in rewriter(quantized(5)).applied)
