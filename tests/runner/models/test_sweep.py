"""Each shape rule against ONNX Runtime, at every size of a small grid."""

import itertools
import math
import re

import numpy as np
import onnxruntime
import pytest
import tensorrt_rtx as trt
from hypothesis import given
from hypothesis import strategies as st

from tests.support.repository import model, normal
from trt_ci.config.schema import Dim
from trt_runner.backends.worker.backend import RunError
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.models import sweep
from trt_runner.models.onnx.graph import OnnxGraph
from trt_runner.models.sweep import plan_of
from trt_runner.models.vectors import UNKNOWN, any_of

CONSTANTS = {
    **{name: [n] for n, name in enumerate(["zero", "one", "two", "three", "four", "five"])},
    **{f"s{n}": n for n in range(6)},
    "last": [-1],
    "back3": [-3],
    "most": [2**63 - 1],
    "least": [-(2**63)],
    "half": 0.5,
    "table": normal(6, 2),
    "row": normal(4),
    "pair": normal(2),
    "kernel": normal(2, 2, 3),
    "square": normal(1, 1, 2, 3),
    "gates": normal(1, 8, 2),
    "scale": 0.1,
}
SIZES = "a = Shape<end = 1>(x) b = Shape<start = 2>(x) n = Squeeze(b, zero) m = Squeeze(a, zero)"
IMAGE = "i = ReduceMax(x, one) p = Transpose<perm = [1, 0, 2]>(i) image = Unsqueeze(p, zero)"


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


# Each makes y from x, which is [a, 2, b], and the tensors of SIZES and IMAGE.
NODES = [
    "y = Add(x, row)",
    "t = Transpose(x) y = Mul(x, t)",
    "t = Transpose(x) c = Less(x, half) y = Where(c, t, row)",
    "y = PRelu(x, row)",
    f"{ints('s', 0, -1, 4)} y = Reshape(x, s)",
    f"{ints('s', 3, -1)} y = Reshape(x, s)",
    f"{ints('s', 2, 2, 4)} y = Reshape(x, s)",
    "h = Div(b, two) s = Concat<axis = 0>(a, four, h) y = Reshape(x, s)",
    "e = Slice(x, one, most, two) k = Sub(b, one) s = Concat<axis = 0>(a, k, two) "
    "y = Reshape(e, s)",
    "e = Slice(x, one, most, two) k = Sub(b, one) s = Concat<axis = 0>(last, two, k) "
    "y = Reshape<allowzero = 1>(e, s)",
    f"e = Slice(x, one, most, zero) {ints('s', 0, -1)} y = Reshape(e, s)",
    "y = Flatten<axis = -1>(x)",
    "y = Squeeze(x, zero)",
    f"{ints('s', -1, 1)} y = Unsqueeze(x, s)",
    "s = Concat<axis = 0>(b, one, a) y = Expand(x, s)",
    "s = Concat<axis = 0>(b, one, two) y = Tile(x, s)",
    "t = Transpose(x) y = Concat<axis = 1>(x, t)",
    "y = Concat<axis = -1>(x, x, x)",
    "u, v, y = Split<axis = 2, num_outputs = 3>(x)",
    f"{ints('s', 2, 3)} u, y = Split<axis = -1>(x, s)",
    "r = Sub(b, three) s = Concat<axis = 0>(three, r) u, y = Split<axis = 2>(x, s)",
    "y = Slice(x, back3, last, two)",
    "y = Slice(x, last, least, two, back3)",
    "y = Slice(x, four, one, two, last)",
    "y = Slice(x, a, most, two, two)",
    'r = Mod(b, four) g = Sub(two, r) s = Concat<axis = 0>(zero, g) y = Pad(x, s, "", two)',
    f'{ints("s", 0, 0, 3, 0, 0, 2)} y = Pad<mode = "reflect">(x, s)',
    f'{ints("s", 1, 0, 3, 0, 0, 2)} y = Pad<mode = "edge">(x, s)',
    "y = Gather<axis = 2>(x, s3)",
    "y = Gather<axis = 2>(x, back3)",
    "r = Range(s0, n, s1) y = Gather(table, r)",
    "e = Add(m, n) r = Range(m, e, s1) u = Unsqueeze(r, zero) y = Gather(table, u)",
    "r = Range(n, s0, s2) y = Gather(table, r)",
    "r = Range(s0, n, s2) t = Mul(r, s2) c = Min(t, s5) y = Gather(table, c)",
    "r = Range(s0, n, s1) d = Sub(r, m) t = Abs(d) y = Gather(table, t)",
    "r = Range(s0, n, s1) t = Mod(r, m) y = Gather(table, t)",
    "o = ConstantOfShape<value = int64[1] {1}>(b) c = CumSum(o, s0) y = Gather(table, c)",
    "r = Range(s0, n, s1) c = Clip(r, s0, m) y = Gather(table, c)",
    "r = Range(s0, n, s1) u = Unsqueeze(r, one) y = GatherND(x, u)",
    "r = Range(s0, n, s1) u = Unsqueeze(r, one) t = Transpose(x) y = ScatterND(x, u, t)",
    "t = Transpose(x) s = Shape(t) z = ConstantOfShape<value = int64[1] {2}>(s) "
    "y = GatherElements<axis = 2>(x, z)",
    "r = Range(s0, m, s1) y = OneHot<axis = 0>(r, n, pair)",
    "v, y = TopK(x, three)",
    "v, y = TopK<axis = 0>(x, b)",
    "y = MatMul(x, table)",
    "t = Transpose(x) y = MatMul(x, t)",
    "y = MatMul(x, row)",
    "f = Flatten(x) y = Gemm<transB = 1>(f, f, row)",
    't = Transpose(x) y = Einsum<equation = "...ij,jik->...k">(x, t)',
    'y = Einsum<equation = "abc,cd">(x, table)',
    "y = Conv<strides = [2], dilations = [2], pads = [0, 1]>(x, kernel)",
    'y = Conv<strides = [3], auto_pad = "SAME_UPPER">(x, kernel)',
    "t = Transpose<perm = [1, 0, 2]>(x) y = Conv(t, kernel)",
    "y = Conv<strides = [2, 1]>(image, square)",
    "y = ConvTranspose<strides = [2], pads = [2, 3], output_padding = [1]>(x, kernel)",
    "y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)",
    "y = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1]>(x)",
    "y = GlobalAveragePool(x)",
    's = Constant<value_floats = [1.0, 1.0, 0.7]>() y = Resize(x, "", s)',
    't = Mul(a, three) y = Resize<axes = [2]>(x, "", "", t)',
    "f = Cast<to = 1>(b) h = Mul(f, half) c = Ceil(h) k = Cast<to = 7>(c) y = ConstantOfShape(k)",
    "d = Sub(a, b) q = Div(d, two) y = ConstantOfShape(q)",
    "s = Shape(x) e = Equal(s, two) w = Where(e, five, s) t = ReduceProd(w) y = ConstantOfShape(t)",
    "y = SpaceToDepth<blocksize = 2>(image)",
    "t = Transpose<perm = [0, 3, 2, 1]>(image) y = DepthToSpace<blocksize = 2>(t)",
    "t = Transpose<perm = [1, 0, 2]>(x) y = BatchNormalization(t, row, row, row, row)",
    "y = LayerNormalization(x, row)",
    "y = QuantizeLinear<axis = 2>(x, row)",
    "y = ReduceSum<keepdims = 0>(x, last)",
    "y = ArgMax<axis = 2>(x)",
    "t = Transpose<perm = [2, 0, 1]>(x) h = Unsqueeze(table, zero) "
    'y = LSTM<hidden_size = 2>(t, gates, gates, "", "", h)',
    "t = Transpose<perm = [0, 2, 1]>(i) y = STFT(t, s2, row)",
    "t = Transpose<perm = [2, 0, 1]>(x) g = Unsqueeze(t, one) u = Unsqueeze(x, one) "
    "y = GridSample(u, g)",
    "c = Greater(b, three) y = If(c) <then_branch = p () => (float[] u) {u = Add(x, row)}, "
    "else_branch = q () => (float[] v) {v = Concat<axis = 2>(x, x)}>",
]
EDGES = 'allowzero|num_outputs|"reflect"'
DIMS = {"a": Dim(min=1, opt=2, max=7), "b": Dim(min=1, opt=2, max=9)}


def swept(tmp_path, nodes, dims=DIMS):
    net = model(f"g (float[a, 2, b] x) => (y) {{ {SIZES} {IMAGE} {nodes} }}", 19, **CONSTANTS)
    (file := tmp_path / "m.onnx").write_bytes(net.SerializeToString())
    [grid], graph = plan_of(dims).grids, OnnxGraph.read(file, tmp_path)
    return file, grid, graph.sweep({"x": (grid.vectors["a"], 2, grid.vectors["b"])}, {}, {}), graph


@pytest.mark.parametrize("nodes", NODES)
def test_a_rule_agrees_with_onnx_runtime_at_every_size(tmp_path, nodes):
    if onnxruntime.__version__.startswith("1.23.") and re.search(EDGES, nodes):
        pytest.skip("ONNX Runtime 1.23 treats this edge otherwise than its later releases")
    file, grid, found, _ = swept(tmp_path, nodes)
    fails = any_of(s.where for s in found.suspects if s.kind in ("misfit", "index"))
    session, real, predicted = cpu_session(file), {}, {}
    for a, b in itertools.product(*grid.sizes.values()):
        try:
            real[a, b] = session.run({"x": np.ones((a, 2, b), "f")})["y"].shape
        except RunError:
            real[a, b] = None
        sizes = {"a": a, "b": b}
        shape = tuple(grid.at(size, sizes) for size in found.shapes["y"])
        predicted[a, b] = None if grid.at(fails, sizes) else shape
    assert not found.undecided
    assert any(real.values())
    assert predicted == real


@pytest.mark.parametrize("size", [4, 5])
def test_tensorrt_keeps_the_window_that_the_rule_suspects(tmp_path, size):
    pool = "y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)"
    _, grid, found, _ = swept(tmp_path, pool)
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    net = model(f"g (float[1, 2, {size}] x) => (float[1, 2, n] y) {{ {pool} }}")
    assert parser.parse(net.SerializeToString())
    sizes, [suspect] = {"a": 1, "b": size}, found.suspects
    on_cpu, longer = grid.at(found.shapes["y"][2], sizes), grid.at(suspect.where, sizes)
    assert (network.get_output(0).shape[2], longer) == (on_cpu + longer, size == 5)


def test_a_shape_that_data_decides_leaves_the_rest_known(tmp_path):
    nodes = """[find] f = NonZero(x) t = Transpose(f) v = GatherND(x, t) w = ScatterND(x, t, v)
        [add] y = Add(w, row)"""
    _, grid, found, graph = swept(tmp_path, nodes)
    assert graph.origins[found.undecided[0]].node.name == "find"
    assert found.shapes["t"] == (UNKNOWN, 3)
    [suspect] = found.suspects
    assert graph.origins[suspect.tag].node.name == "add"
    assert grid.first(suspect.where) == {"a": 1, "b": 2}


def test_a_million_combinations_are_swept_whole(tmp_path):
    dims = {"a": Dim(min=1, opt=2, max=1000), "b": Dim(min=1, opt=2, max=2000)}
    nodes = """t = Mul(a, b) e = Equal(t, prime) k = Cast<to = 7>(e) r = Add(k, five)
        y = Gather(table, r)"""
    _, grid, found, _ = swept(tmp_path, f"{ints('prime', 997 * 1999)} {nodes}", dims)
    assert grid.first(found.suspects[0].where) == {"a": 997, "b": 1999}


@given(st.lists(st.tuples(st.integers(1, 40), st.sampled_from([1, 8])), min_size=1, max_size=4))
def test_a_plan_counts_the_shapes_that_its_grids_hold(counts):
    dims = {f"d{i}": Dim(min=s, opt=s, max=n * s, multiple_of=s) for i, (n, s) in enumerate(counts)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweep, "MOST_SHAPES", 400)
        plan = plan_of(dims)
    each = [list(itertools.product(*grid.sizes.values())) for grid in plan.grids]
    held = set().union(*each)
    assert (plan.covered, plan.total) == (len(held), math.prod(n for n, _ in counts))
    assert max(map(len, each)) <= 400
    for place, (count, step) in enumerate(counts):
        assert {shape[place] for shape in held} == set(range(step, count * step + 1, step))
