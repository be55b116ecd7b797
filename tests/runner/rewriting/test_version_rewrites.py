"""The rules for forms that only some releases of standard TensorRT reject or misread."""

import numpy as np
import pytest

from tests.support.repository import model, normal
from tests.support.rewriting import tokens
from trt_runner.rewriting.worker import obstacles, opsets
from trt_runner.rewriting.worker.rules import RULES
from trt_runner.suites.coverage.versions.table import RULES as VERSION_RULES

WEIGHTS = {"gain": normal(16) + 1, "shift": normal(16, seed=1), "one": [1], "two": 2, "zero": [0]}


def test_each_rule_answers_an_obstacle_that_exists():
    named = {kind for rule in RULES for kind in rule.fixes} | opsets.NEEDED.keys()
    assert named - VERSION_RULES.keys() == {
        obstacles.REJECTED,
        obstacles.FIXED_BATCH,
        obstacles.PROFILE,
    }


def sampled(mode, then="y = Identity(s)"):
    text = f"""g (float[batch, 2, 5, 5] x, float[batch, 3, 3, 2] grid)
        => (float[batch, 2, 3, 3] y) {{
        s = GridSample<mode = "{mode}">(x, grid) {then} }}"""
    return model(text, 20)


def test_grid_sample_keeps_its_opset_in_linear_mode_and_loses_it_in_cubic(rewriter):
    rewriter.applies(sampled("linear"))
    rewriter.applies(sampled("linear"), "GridSample-mode", tensorrt="10.3")
    out = rewriter.applies(
        sampled("cubic", "y = Gelu(s)"), "older-opset", "activation", tensorrt="10.3"
    )
    assert out.opset_import[0].version == 19
    assert out.graph.node[0].attribute[0].s == b"bicubic"


def test_a_transformer_block_of_opset_20_for_tensorrt_8_5(rewriter):
    nodes = """n = LayerNormalization<axis = -1>(x, gain, shift) g = Gelu<approximate = "tanh">(n)
        m = Mish(g) e = Gelu(m) top = ReduceMax(e, one) d = Sub(e, top)
        k = CastLike(two, d) p = Pow(d, two)
        q = Div(p, k) a, b = Split<axis = 2, num_outputs = 2>(q) c = Concat<axis = 2>(b, a)
        lead = Shape<end = 2>(x) rest = Constant<value_ints = [16]>()
        s = Concat<axis = 0>(lead, rest)
        y = Reshape(c, s)"""
    net = tokens(nodes, 20, **WEIGHTS)
    rules = ("normalization", "activation", "older-opset", "cast-like", "float-exponent")
    rewriter.applies(net, *rules, "shape-range", "Constant-integers", tensorrt="8.5")
    rewriter.applies(net, "float-exponent", tensorrt="10.3")
    rewriter.applies(net, tensorrt="10.16")


@pytest.mark.parametrize(
    ("tensorrt", "opset", "nodes", "rules"),
    [
        (
            "10.3",
            18,
            "a = Add(one, zero) u = Unsqueeze(x, a) y = Squeeze(u, a)",
            "constant-operand",
        ),
        ("10.3", 23, "y = RMSNormalization(x, gain)", "normalization"),
        ("10.3", 18, "y = SimplifiedLayerNormalization<axis = 2>(x, gain)", "normalization"),
        (
            "10.3",
            18,
            "t = Sin(x) y = com.microsoft.SkipSimplifiedLayerNormalization(x, t, gain, shift)",
            "skip-normalization",
        ),
        (
            "10.3",
            21,
            """t = Transpose<perm = [0, 2, 1]>(x)
            n = GroupNormalization<num_groups = 2>(t, gain, shift)
            y = Transpose<perm = [0, 2, 1]>(n)""",
            "group-normalization",
        ),
        (
            "10.3",
            18,
            'y, "" = MaxPool<kernel_shape = [3], pads = [1, 1]>(x)',
            "MaxPool-empty-output",
        ),
        ("10.3", 18, 'y = Slice(x, zero, far, "", one)', "Slice-empty-axes"),
        (
            "10.3",
            18,
            'u = Gather(x, zero) t = Sin(u) y = ScatterND<reduction = "none">(x, at, t)',
            "ScatterND-reduction-attribute",
        ),
        (None, 18, "y = Trilu(x)", "Trilu-default-upper"),
        (
            "8.5",
            17,
            "e = Mul(x, huge) i = IsInf<detect_negative = 0>(e) y = Where(i, gain, x)",
            "is-inf",
        ),
        (
            "8.6",
            18,
            "a, b, c = Split<axis = 2, num_outputs = 3>(x) y = Concat<axis = 2>(c, b, a)",
            "uneven-split",
        ),
    ],
)
def test_one_form(rewriter, tensorrt, opset, nodes, rules):
    net = tokens(nodes, opset, far=[99], at=[[0]], huge=np.float32(3e38), **WEIGHTS)
    rewriter.applies(net, rules, tensorrt=tensorrt)


def test_a_form_with_no_rule_is_left_with_its_source(rewriter):
    rewriter.refuses(tokens("y = Hardmax(x)"), "TensorRT 8.6 does not support Hardmax", "8.6")


def test_a_node_in_a_local_function_is_reached_by_inlining(rewriter):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) { [block] y = local.Block(x) }
        <domain: "local", opset_import: ["": 20]> Block (a) => (b) { b = Gelu(a) }"""
    net = model(text, 20, domains=', "local": 1')
    assert rewriter.applies(net, tensorrt="10.3").functions
    assert not rewriter.applies(net, "local-functions", "activation", tensorrt="8.6").functions


def test_grouped_attention_with_rotary_positions_of_opset_23(rewriter):
    nodes = """n = Shape<end = 2>(x) places = Expand(two, n)
        q = RotaryEmbedding<num_heads = 4>(x, cos, sin, places) k = Slice(x, zero, half, last)
        y = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>(q, k, k)"""
    tables = {"cos": normal(9, 2), "sin": normal(9, 2, seed=1)}
    net = tokens(nodes, 23, half=[8], last=[2], **WEIGHTS | tables)
    rewriter.applies(net, "function-body", tensorrt="10.13")


def test_only_the_blamed_one_of_two_nodes_with_one_name_changes(rewriter):
    branch = "() => (float[batch, seq, 16] r) { r = Trilu%s(x) }"
    lower, upper = branch % "<upper = 0>", branch % ""
    nodes = f"y = If(c) <then_branch = a {lower}, else_branch = b {upper}>"
    out = rewriter.applies(tokens(nodes, inputs="bool c"), "Trilu-default-upper")
    assert [each.g.node[0].attribute[0].i for each in out.graph.node[0].attribute] == [0, 1]
