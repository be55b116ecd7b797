"""Each version rule fires on its form and not on a neighbour, as the real RTX parser sees them."""

import re

import numpy as np
import onnx
import pytest

from tests.support.repository import model
from trt_ci.config.schema import Target
from trt_runner.backends.releases import KNOWN, Release
from trt_runner.backends.worker.tensorrt import TensorRT
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.suites.coverage.versions.plugins import PLUGINS
from trt_runner.suites.coverage.versions.table import RULES, rules_for
from trt_runner.suites.coverage.worker.matching import matching
from trt_runner.suites.coverage.worker.parser_view import ParserView

INPUTS = dict(
    entry.split(":")
    for entry in """
    x:float[2,4,4] d:float[n,4,4] m:float[4,4] v:float[4] v2:float[2] lone:float[1,4,4]
    img:float[1,2,4,4] vol:float[1,2,4,4,4] r6:float[1,2,2,2,2,2] grid:float[1,4,4,2]
    g5:float[1,4,4,4,3] h:float16[2,4,4] hm:float16[4,4] himg:float16[1,2,4,4] h0:float16[1,4,4]
    bimg:bfloat16[1,2,4,4] b2:bfloat16[2] i:int32[2,4,4] l:int64[2,4,4] u:uint8[2,4,4] k:int64
    ax:int64[1] lens:int64[n] l2:int64[2] at:int64[1,1] c:bool rois:float[n,4] loose:float[n,r]
    few:float[1,2,2500] many:float[1,2,2501] some:float[1,2,n] q4:int4[4,4] odd4:int4[4,3] z4:int4
    qn:int8[n,4] sn:float[n,1]
    """.split()  # noqa: SIM905
)
WEIGHTS = {
    "zero": [0], "one": [1], "two": 2, "all": [0, 1, 2], "pads": [1, 1], "p6": [0, 0, 1, 0, 0, 1],
    "f": 1.0, "hf": np.float16(1), "z": np.int8(0), "zu": np.uint8(0), "yes": True, "no": False,
    "w2": np.ones(2), "w4": np.ones(4), "s4": np.ones(4), "blocks": np.ones((2, 4)),
    "kernel": np.ones((2, 2, 1, 1)), "q8": np.ones((4, 4), np.int8), "rw": np.ones((1, 4, 4)),
    "gw": np.ones((1, 12, 4)), "hgw": np.ones((1, 12, 4), np.float16),
}  # fmt: skip

# The id, the last release that it is sure to hold for, the opset; its form; a neighbour.
# `one_` is an Identity of `one`, and so on.
FORMS = """
Slice-computed-axes 10.2 18; y = Slice(x, zero, one, one_); y = Slice(x, zero, one_, one)
Slice-dynamic-axes 10.2 18; y = Slice(x, zero, one, ax); y = Slice(x, zero, ax, one)
Slice-empty-axes 10.8 18; y = Slice(v, zero, one, "", one); y = Slice(v, zero, one)
Pad-computed-axes 10.3 18; y = Pad(x, pads, "", one_); y = Pad(x, pads_, "", one)
Pad-dynamic-axes 10.3 18; y = Pad(x, pads, "", ax); y = Pad(x, p6, "", "")
Pad-axes 8.6 18; y = Pad(x, pads, "", one); y = Pad(x, p6, "", "")
Pad-wrap 8.6 19; y = Pad<mode="wrap">(x, p6); y = Pad<mode="edge">(x, p6)
Squeeze-computed-axes 10.6 18; y = Squeeze(img, zero_); y = Squeeze(img, zero)
Squeeze-dynamic-axes 10.6 18; y = Squeeze(img, ax); y = Squeeze(img)
Squeeze-dynamic-shape 11.1 12; y = Squeeze(d_); y = Squeeze(img) w = Squeeze<axes=[0]>(d)
Unsqueeze-computed-axes 10.6 18; y = Unsqueeze(x, one_); y = Unsqueeze(x, one)
Unsqueeze-dynamic-axes 10.6 18; y = Unsqueeze(x, ax); y = Unsqueeze(x, one_)
CumSum-computed-axes 10.7 18; y = CumSum(x, two_); a = Constant<value=int64 {1}>() y = CumSum(x, a)
CumSum-dynamic-axes 10.7 18; y = CumSum(x, k); y = CumSum(x, two)
Reduce-computed-axes 10.15 18; y = ReduceMean(x, one_); y = ReduceMean(x, one)
ReduceSum-computed-axes 8.6 13; y = ReduceSum(x, one_); y = ReduceSum(x, one)
Reduce-axes-input 8.6 18; y = ReduceMax(x, one); y = ReduceMax(x, all) w = ReduceSum(x, one)
Reduce-noop 8.6 18; y = ReduceSum<noop_with_empty_axes=1>(x)
    ; y = ReduceSum<noop_with_empty_axes=1>(x, one)
ReduceLogSumExp-axes-input 10.13 18; y = ReduceLogSumExp(x, one); y = ReduceLogSumExp(v, zero)
Resize-axes 8.6 18; y = Resize<axes=[2,3]>(img, "", w2); y = Resize<axes=[0,1,2,3]>(img, "", s4)
MaxPool-empty-output 10.5 18; y, "" = MaxPool<kernel_shape=[1]>(x); y = MaxPool<kernel_shape=[1]>(x)
normalization-empty-outputs 10.5 18; y, "" = LayerNormalization(x, w4)
    ; y = LayerNormalization(x, w4)
LayerNormalization-empty-bias 8.6 18; y = LayerNormalization(x, w4, "")
    ; y = LayerNormalization(x, w4)
ConvTranspose-empty-bias 10.9 18; y = ConvTranspose(img, kernel, ""); y = ConvTranspose(img, kernel)
Conv-kernel-shape 10.3 18; y = Conv(img, kernel_)
    ; y = Conv<kernel_shape=[1,1]>(img, kernel_) w = Conv(img, kernel, w2)
InstanceNormalization-computed-weights 8.6 18; y = InstanceNormalization(img, w2, w2_)
    ; y = InstanceNormalization(img, w2, w2)
InstanceNormalization-rank 8.6 18; y = InstanceNormalization(r6, w2, w2)
    ; y = InstanceNormalization(vol, w2, w2)
InstanceNormalization-bf16 10.6 22; y = InstanceNormalization(bimg, b2, b2)
    ; y = InstanceNormalization(img, v2, v2)
group-norm-21 10.8 21; y = GroupNormalization<num_groups=2>(x, w4, w4)
    ; y = GroupNormalization<num_groups=4>(x, w4, w4)
integer-exponent 10.7 18; y = Pow(x, two); y = Pow(x, f)
integer-base 10.11 18; y = Pow(i, i); y = Pow(x, two)
integer-activation 8.6 18; y = Sign(l); y = Sign(x)
integer-top-k 8.5 18; y = ArgMax(l); y = ArgMax(x)
TopK-computed-k 8.5 18; y, w = TopK(x, one_); y, w = TopK(x, one)
OneHot-dynamic-depth 8.5 18; y = OneHot(l, k, w2); y = OneHot(l, two_, w2)
ReverseSequence-dynamic-batch 8.5 18; y = ReverseSequence<batch_axis=0, time_axis=1>(d, lens)
    ; y = ReverseSequence<batch_axis=0, time_axis=1>(d, l2)
Trilu-rank 8.5 18; y = Trilu<upper=0>(img); y = Trilu<upper=0>(x)
Trilu-default-upper 11.1 18; y = Trilu(m); y = Trilu<upper=1>(m)
Cast-from-uint8 8.5 18; y = Cast<to=6>(u); y = Cast<to=1>(u) w = Cast<to=6>(zu)
Cast-to-uint8 8.5 18; y = Cast<to=2>(i); y = Cast<to=2>(x)
random-like-constant 10.10 18; y = RandomNormalLike(w4); y = RandomNormalLike(w4_)
einsum-form 10.11 18; y = Einsum<equation="bii->bi">(x); y = Einsum<equation="...ij->...ji">(x)
einsum-form 10.11 18; y = Einsum<equation="bij,bjk->bik">(x, lone)
    ; y = Einsum<equation="bij,bjk->bik">(x, d)
einsum-form 10.11 18; y = Einsum<equation="...ij,...jk">(x, lone)
    ; y = Einsum<equation="...ij,...jk">(x, x)
Einsum-ellipsis 8.6 18; y = Einsum<equation="...ij->...ji">(x); y = Einsum<equation="bij->bji">(x)
Einsum-three-inputs 8.6 18; y = Einsum<equation="i,i,i->i">(v, v, v)
    ; y = Einsum<equation="i,i->i">(v, v)
ScatterND-reduction-attribute 10.8 18; y = ScatterND<reduction="none">(x, at, lone)
    ; y = ScatterND(x, at, lone)
ScatterND-reduction 8.6 18; y = ScatterND<reduction="add">(x, at, lone)
    ; y = ScatterND<reduction="none">(x, at, lone)
scatter-reduction 8.6 18; y = ScatterElements<reduction="add">(x, l, x)
    ; y = ScatterElements<reduction="none">(x, l, x)
scatter-reduction-indices 11.1 18; y = ScatterElements<reduction="add">(x, i, x)
    ; y = ScatterElements(x, i, x)
GridSample-mode 11.1 20; y = GridSample<mode="linear">(img, grid); y = GridSample(img, grid)
GridSample-mode 11.1 20; y = GridSample<mode="cubic">(img, grid)
    ; y = GridSample<mode="nearest">(img, grid)
grid-sample-5d 11.1 20; y = GridSample(vol, g5); y = GridSample(img, grid)
quantize-no-zero-point 8.6 18; y = DequantizeLinear(q8, f); y = DequantizeLinear(q8, f, z)
quantize-half-scale 8.6 19; y = DequantizeLinear(q8, hf, z); y = DequantizeLinear(q8, f, z)
quantize-blocks 8.6 21; y = DequantizeLinear<axis=0, block_size=2>(q8, blocks)
    ; y = DequantizeLinear<axis=0, block_size=0>(q8, w4)
quantize-dynamic-scale 10.6 21; y = DequantizeLinear<axis=1, block_size=4>(qn, sn)
    ; y = DequantizeLinear(q8, v)
quantize-odd-int4 10.5 21; y = DequantizeLinear(odd4, f, z4); y = DequantizeLinear(q4, f, z4)
quantize-uint8 11.1 18; q = QuantizeLinear(x, f, zu) y = DequantizeLinear(q, f, zu)
    ; q = QuantizeLinear(x, f, z) y = DequantizeLinear(q, f, z)
dequantize-output-type 10.9 23; y = DequantizeLinear<output_dtype=10>(q8, f)
    ; y = DequantizeLinear<output_dtype=0>(q8, f)
dequantize-output-type-zero-point 10.10 23; y = DequantizeLinear<output_dtype=10>(q8, f, z)
    ; y = DequantizeLinear<output_dtype=10>(q8, f)
NonZero-uint8 10.10 18; y = NonZero(u); y = NonZero(i)
DeformConv-3d 10.10 19; y = DeformConv(vol, vol, vol); y = DeformConv(img, kernel, img)
DeformConv-bf16 10.10 22; y = DeformConv(bimg, bimg, bimg); y = DeformConv(himg, himg, himg)
DeformConv-pads 10.10 19; y = DeformConv<pads=[0,0,2,2]>(img, kernel, img)
    ; y = DeformConv<pads=[0,2,0,2]>(img, kernel, img)
DeformConv-empty-input 10.10 19; y = DeformConv(img, kernel, img, "", img)
    ; y = DeformConv(img, kernel, img, w2, img)
RoiAlign-rois 11.1 18; y = RoiAlign(img, loose, lens); y = RoiAlign(img, rois, lens)
RoiAlign-bf16 10.3 22; y = RoiAlign(bimg, rois, lens); y = RoiAlign(himg, rois, lens)
RoiAlign-sampling-ratio 11.1 18; y = RoiAlign(img, rois, lens)
    ; y = RoiAlign<sampling_ratio=0>(img, rois, lens)
NonMaxSuppression-candidates 11.1 18; y = NonMaxSuppression(x, many); y = NonMaxSuppression(x, few)
NonMaxSuppression-candidates 11.1 18; y = NonMaxSuppression(x, some); y = NonMaxSuppression(x, d)
mixed-batch-norm 10.6 18; y = BatchNormalization(himg, w2, w2, w2, w2)
    ; y = BatchNormalization(img, w2, w2, w2, w2)
Pow-mixed-floats 10.10 18; y = Pow(h, f); y = Pow(h, hf) w = Pow(h, two)
Gemm-half-factors 10.10 18; y = Gemm<beta=0.5>(hm, hm, hm)
    ; y = Gemm<alpha=1.0, beta=0.0>(hm, hm) w = Gemm<alpha=0.5>(m, m)
Mean-half 11.1 18; y = Mean(h, h); y = Mean(x, x)
recurrent-layout 11.1 18; y = RNN<hidden_size=4, layout=1>(x, rw, rw)
    ; y = RNN<hidden_size=4, layout=0>(x, rw, rw)
GRU-half 10.3 18; y = GRU<hidden_size=4>(h, hgw, hgw, "", "", h0)
    ; y = GRU<hidden_size=4>(x, gw, gw, "", "", lone)
Shape-range 8.6 18; y = Shape<end=-1>(x); y = Shape<start=0, end=1>(v) w = Shape<start=0>(x)
Constant-integers 8.6 18; y = Constant<value_ints=[0]>(); y = Constant<value_floats=[1.0]>()
Constant-integers 8.6 18; y = Constant<value_int=1>(); y = Constant<value_int=0>()
Split-uneven 8.6 18; y, p, q = Split<axis=-1, num_outputs=3>(few); y, p = Split<num_outputs=2>(x)
LpPool-ceil-mode 8.6 18; y = LpPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(img)
    ; y = LpPool<kernel_shape=[3,3], ceil_mode=0>(img)
bf16 8.6 18; y = Cast<to=16>(x); y = Cast<to=10>(x)
fp8 8.6 19; q = trt.TRT_FP8QuantizeLinear(x, f) y = trt.TRT_FP8DequantizeLinear(q, f); y = Abs(x)
int4 8.6 21; y = DequantizeLinear(q4, f); y = DequantizeLinear(q8, f)
fp4 10.7 23; q = QuantizeLinear<output_dtype=23>(x, f) y = DequantizeLinear(q, f); y = Abs(x)
e8m0 10.11 24; y = Cast<to=24>(x); y = Cast<to=10>(x)
mxfp8 10.11 18; y = trt.TRT_MXFP8DequantizeLinear(x, x); y = DequantizeLinear(q8, f)
"""
CASES = [
    (*head.split(), form, neighbour)
    for head, form, neighbour in (
        row.split(";") for row in FORMS.strip().replace("\n    ", " ").splitlines()
    )
]
# For these, the sources alone speak: the form above is no whole node, or RTX rejects it too.
NOT_FOR_RTX = re.compile(
    r"NonZero|DeformConv|RoiAlign|NonMax|scatter-|ScatterND-reduction$|e8m0|mxfp8"
    r"|(Squeeze|Unsqueeze)-dynamic-axes"
)
FIRST_WITH = {
    "8.5": "NonZero NonMaxSuppression RoiAlign",
    "8.6": "LayerNormalization GroupNormalization IsInf",
    "10.0": "Gelu Mish Hardmax CastLike",
    "10.1": "DeformConv",
    "10.4": "BlackmanWindow HammingWindow HannWindow",
    "10.5": "STFT",
    "10.14": "Attention",
    "10.15": """RMSNormalization RotaryEmbedding TensorScatter TRT_BlockQuantize TRT_BlockDequantize
        TRT_DynamicQuantize TRT_QuantizedAttention""",
    "10.16": "DistCollective",
    "11.0": "Swish TRT_Attention TRT_MoE TRT_KVCacheUpdate",
    "99.0": """CausalConvWithState LinearAttention SimplifiedLayerNormalization MatMulNBits
        SkipSimplifiedLayerNormalization MultiHeadAttention GroupQueryAttention""",
}
OPERATORS = {name: first for first, names in FIRST_WITH.items() for name in names.split()}


@pytest.fixture(scope="module")
def rtx():
    pytest.importorskip("tensorrt_rtx")
    return TensorRT("tensorrt-rtx", Target(), [])


def small(nodes, opset=18, functions=""):
    """A model with the output y, and with those of INPUTS and WEIGHTS that it names."""
    words = dict.fromkeys(re.findall(r"\b\w+\b(?!\s*=)", re.sub(r'"[^"]*"', "", nodes)))
    copies = "".join(f"{word} = Identity({word[:-1]}) " for word in words if word.endswith("_"))
    names = dict.fromkeys(word.rstrip("_") for word in words)
    inputs = ", ".join(f"{INPUTS[name]} {name}" for name in names if name in INPUTS)
    text = f"g ({inputs}) => (y) {{{copies}{nodes}}} {functions}"
    weights = {name: WEIGHTS[name] for name in names if name in WEIGHTS}
    made = model(text, int(opset), domains=', "trt": 1, "own": 1', **weights)
    made = onnx.shape_inference.infer_shapes(made)
    declared = made.graph.output[0].type.tensor_type
    declared.elem_type = declared.elem_type or onnx.TensorProto.FLOAT
    return made


def fired(net, version, folder):
    working = WorkingGraph(net, folder, None)
    view = ParserView(working, largest={"n": 2501 if "some" in str(net.graph.input) else 2})
    rules = rules_for(node.op_type for node in working.nodes.values())
    return {r.id for r in rules if r.verdict(Release.of(version)) and matching(r, view)}


def test_every_rule_has_a_case():
    assert {case[0] for case in CASES} | OPERATORS.keys() | {"local-function"} == RULES.keys()
    assert all(bool(rule.does) == (rule.effect != "rejected") for rule in RULES.values())


@pytest.mark.parametrize(("id", "last", "opset", "form", "neighbour"), CASES)
def test_a_rule_holds_for_its_form_up_to_its_last_release(
    tmp_path, rtx, id, last, opset, form, neighbour
):
    assert id in fired(small(form, opset), last, tmp_path)
    assert id not in fired(small(neighbour, opset), last, tmp_path)
    rule = RULES[id]
    assert max(known for known in KNOWN if rule.verdict(known) == rule.effect) == Release.of(last)
    if not NOT_FOR_RTX.match(id):
        onnx.save(small(form, opset), tmp_path / "m.onnx")
        assert not rtx.parse(tmp_path / "m.onnx")


@pytest.mark.parametrize(("name", "first"), OPERATORS.items())
def test_an_operator_is_missing_before_its_first_release_in_any_domain(tmp_path, name, first):
    net = small(f"y = own.{name}(x)")
    for release in KNOWN:
        assert (name in fired(net, str(release), tmp_path)) == (release < Release.of(first))


@pytest.mark.parametrize(
    ("node", "version", "expected"),
    [
        ("trt.EfficientNMS_TRT", "8.5", None),
        ('trt.EfficientNMS_TRT<plugin_version="1", plugin_namespace="">', "11.1", None),
        ('trt.EfficientNMS_TRT<plugin_version="7">', "10.3", "EfficientNMS_TRT-version"),
        ("trt.EfficientNMS_TRT<plugin_version=1>", "10.3", "EfficientNMS_TRT-version"),
        ('EfficientNMS_TRT<plugin_namespace="n">', "10.9", "EfficientNMS_TRT-namespace"),
        ('EfficientNMS_TRT<plugin_namespace="n">', "10.10", None),
        ('trt.EfficientNMS_TRT<plugin_namespace="n">', "10.10", "EfficientNMS_TRT-domain"),
        ('trt.Reorg_TRT<plugin_version="2">', "8.6", "Reorg_TRT-version-2"),
        ('trt.Reorg_TRT<plugin_version="2">', "10.0", None),
        ("trt.CropAndResizeDynamic", "11.0", "CropAndResizeDynamic-version-1"),
        ('trt.CropAndResizeDynamic<plugin_version="2">', "11.0", None),
        ('trt.NMS_TRT<plugin_version="7">', "11.0", "NMS_TRT"),
        ("trt.ModulatedDeformConv2d", "8.5", "ModulatedDeformConv2d"),
    ],
)
def test_a_plugin_is_found_by_name_version_and_namespace(tmp_path, node, version, expected):
    assert fired(small(f"y = {node}(x)"), version, tmp_path) == ({expected} - {None})


@pytest.mark.parametrize("name", PLUGINS)
def test_no_plugin_has_a_version_nine(tmp_path, name):
    having = PLUGINS[name][0].partition("-")[0]
    assert not fired(small(f"y = trt.{name}(x)"), having, tmp_path)
    ninth = small(f'y = trt.{name}<plugin_version="9">(x)')
    assert fired(ninth, having, tmp_path) == {f"{name}-version"}


BRANCHES = """y = If(%s) <then_branch = t () => (float[4, 4] a) {a = Trilu(m)},
    else_branch = e () => (float[4, 4] b) {b = Abs(m)}>"""
LOOP = """y = Loop(two, yes, m) <body = b (int64 step, bool go, float[4, 4] p) =>
    (bool on, float[4, 4] q) {on = Identity(go) t = Trilu(p) q = Abs(t)}>"""


@pytest.mark.parametrize(
    ("nodes", "fires"),
    [
        (BRANCHES % "c", True),
        (BRANCHES % "yes", True),
        (BRANCHES % "no", False),
        (LOOP, True),
        ("unread = Trilu(m) y = Abs(m)", False),
    ],
)
def test_a_misreading_counts_wherever_it_reaches_an_output(tmp_path, nodes, fires):
    assert ("Trilu-default-upper" in fired(small(nodes), "10.3", tmp_path)) == fires


@pytest.mark.parametrize("opset", [18, 19])
def test_rules_see_into_a_local_function_and_through_its_arguments(tmp_path, opset):
    function = f"""<domain: "own", opset_import: ["": {opset}]> Reduced <side: int = 1> (p, axes)
        => (q) {{t = Trilu<upper: int = @side>(p) q = ReduceSum(t, axes)}}"""

    def found(axes, version):
        return fired(small(f"y = own.Reduced(x, {axes})", 18, function), version, tmp_path)

    assert found("one", "10.3") == set()
    assert found("one_", "10.3") == {"Reduce-computed-axes"}
    assert found("one", "8.6") == {"local-function"}


def test_rtx_shares_the_faults_that_the_rules_say_it_does(tmp_path, rtx):
    def layers(nodes, kind, cast):
        network = rtx.trt.Builder(rtx.logger).create_network(1)
        parser = rtx.trt.OnnxParser(network, rtx.logger)
        assert parser.parse(small(nodes).SerializeToString())
        for layer in (layer for layer in network if layer.type.name == kind):
            layer.__class__ = getattr(rtx.trt, cast)
            yield layer

    def operations(nodes):
        return [layer.op for layer in layers(nodes, "ELEMENTWISE", "IElementWiseLayer")]

    lower = operations("y = Trilu<upper=0>(m)")
    assert operations("y = Trilu(m)") == lower != operations("y = Trilu<upper=1>(m)")
    factors = layers("y = Mean(h, h)", "CONSTANT", "IConstantLayer")
    assert [layer.weights.item() for layer in factors] == [0]
    unsigned = "q = QuantizeLinear(x, f, zu) y = DequantizeLinear(q, f, zu)"
    quantized = layers(unsigned, "QUANTIZE", "IQuantizeLayer")
    assert [layer.get_output(0).dtype.name for layer in quantized] == ["INT8"]
    for layout in (0, 1):
        onnx.save(small(f"y = RNN<hidden_size=4, layout={layout}>(x, rw, rw)"), tmp_path / "m.onnx")
        assert rtx.tensor_shapes(tmp_path / "m.onnx")["y"] == (2, 1, 4, 4)
