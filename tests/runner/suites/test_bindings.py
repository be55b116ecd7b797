"""The names and shapes that TensorRT binds, and tensors that are too large for it."""

import numpy as np

from tests.support.repository import BATCH, assert_quiet, by_id, model, normal, only_failure
from trt_runner.models.onnx.sweep.propagation import at_one_shape
from trt_runner.models.onnx.working_graph import WorkingGraph


def rnn(limit):
    text = """g (float[batch, 8] x) => (float[batch, steps, 8] y) {
        [rnn_loop] n, last, states = Loop(limit, start, zero, x)
            <body = b (int64 i, bool go, int64 count, float[batch, 8] state)
            => (bool again, int64 more, float[batch, 8] next, float[batch, 8] emitted) {
            more = Add(count, one) mixed = Add(state, x) next = Tanh(mixed)
            again = Less(more, length) emitted = Identity(next)
        }>
        y = Transpose<perm=[1, 0, 2]>(states)
    }"""
    return model(text, limit=limit, start=True, zero=0, one=1, length=12)


def test_an_input_that_is_also_an_output_is_renamed(repo):
    text = """g (float[batch, 8] x, float[batch, 8] state)
        => (float[batch, 8] y, float[batch, 8] %s) {y = Add(x, state) carried = Identity(state)}"""
    assert_quiet(repo.holding(model(text % "carried"), dims=BATCH).check(suites=["contract"]))
    failure = only_failure(repo.write("m.onnx", model(text % "state")).check(suites=["contract"]))
    assert (failure.id, failure.evidence) == ("m/contract/types/state/renamed", "built")
    assert "renames the input to __state" in failure.message


def test_a_loop_that_stops_early_is_padded_to_its_trip_limit(repo):
    assert_quiet(repo.holding(rnn(12), dims=BATCH).check(suites=["shapes"]))
    failure = only_failure(repo.write("m.onnx", rnn(32)).check(suites=["shapes"]))
    assert "as [-1, 32, 8], but the CPU gives [1, 12, 8] at batch=1" in failure.message
    assert [node.name for node in failure.nodes] == ["rnn_loop"]


def test_with_no_cpu_run_the_bound_shape_is_compared_with_the_declared_one(repo):
    text = """g (float[batch, 16] x) => (float[batch, 8] y) {
        far = Add(x, beyond) rows = Cast<to=7>(far) y = GatherElements<axis=1>(x, rows)
    }"""
    failure = by_id(
        repo.holding(model(text, beyond=99.0), dims=BATCH).check(suites=["shapes"]),
        "m/shapes/fp32/bound/y",
    )
    assert "declared as float32[batch, 8], but TensorRT-RTX binds it as [-1, 16]" in failure.message


def test_a_convolution_beyond_the_documented_volume_is_named(repo):
    text = """g (float[batch, 1, 2048, 2048] tile) => (float[batch, 1, 2048, 2048] y) {
        [refine] wide = Conv(tile, widen) y = ReduceMax(wide, channels)
    }"""
    content, dims = model(text, widen=normal(64, 1, 1, 1), channels=[1]), {"batch": [1, 1, 16]}
    found = by_id(
        repo.holding(content, dims=dims).check(suites=["coverage"], backend="tensorrt-rtx"),
        "m/coverage/fp32/volume/convolution",
    )
    assert (found.status, found.evidence) == ("warned", "static")
    assert "At batch=16, node refine (Conv) makes a [16, 64, 2048, 2048] tensor" in found.message
    deployed = repo.configure({"targets": {"orin": {"tensorrt": "10.3"}}}, dims=dims)
    assert only_failure(deployed.check(suites=["coverage"])).id == found.id


def test_a_tensor_beyond_the_machines_memory_is_named_without_running(repo):
    text = """g (float[seq, 8] x) => (float[seq, 8] y) {
        t = Transpose(x) [scores] s = MatMul(x, t) y = MatMul(s, x)
    }"""
    repo.holding(model(text), dims={"seq": [1, 8, 10_000_000]})
    found = by_id(
        repo.check(suites=["coverage"], backend="ort-cpu"), "m/coverage/fp32/volume/memory"
    )
    assert "scores (MatMul) makes a [10000000, 10000000] tensor of 400000.0 GB" in found.message


def test_shapes_follow_computed_reshapes_shape_inputs_and_branches(tmp_path):
    text = """g (float[b, n, 8] x, int64[3] repeats, bool c) => (float[p, q, r] y) {
        size = Shape(x) halved = Div(size, divisors) wanted = Max(halved, lowest)
        target = Mul(wanted, factors) folded = Reshape(x, target)
        y = If(c) <then_branch = a () => (float[p, q, r] t) {t = Tile(folded, repeats)},
            else_branch = e () => (float[p, q, r] u) {u = Relu(folded)}>
        found = NonZero(x)
    }"""
    weights = {"divisors": [1, 2, 1], "lowest": np.int64(1), "factors": [1, 1, 2]}
    working = WorkingGraph(model(text, **weights), tmp_path, None)
    known = at_one_shape(
        working, {"x": (3, 10, 8), "repeats": (3,), "c": ()}, {"repeats": (2, 1, 1)}
    ).static_shapes
    assert (known["folded"], known["t"]) == ((3, 5, 16), (6, 5, 16))
    assert not known.keys() & {"y", "found"}


def test_nodes_that_are_nearly_alike_each_get_their_own_shape(tmp_path):
    text = """g (float[b, 6] x) => (float[p, q] again) {
        wide = Reshape(x, by_twelve) narrow = Reshape(x, by_two) again = Reshape(x, by_two)
        rows = Concat<axis = 0>(x, x) columns = Concat<axis = 1>(x, x)
        thrice = Concat<axis = 1>(x, x, x) of_wide = Concat<axis = 1>(wide, wide)
        rounded = Cast<to = 7>(x) same = Relu(x) whole = Relu(rounded)
    }"""
    working = WorkingGraph(model(text, by_twelve=[-1, 12], by_two=[-1, 2]), tmp_path, None)
    known = at_one_shape(working, {"x": (4, 6)}).static_shapes
    shapes = {"wide": (2, 12), "narrow": (12, 2), "again": (12, 2), "rows": (8, 6)}
    shapes |= {"columns": (4, 12), "thrice": (4, 18), "of_wide": (2, 24)}
    assert {name: known[name] for name in shapes} == shapes
    assert [working.bytes_of(name, known[name]) for name in ("same", "whole")] == [96, 192]
