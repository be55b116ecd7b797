import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.repository import (
    BATCH,
    assert_quiet,
    by_id,
    having,
    healthy,
    model,
    normal,
    only_failure,
)
from trt_ci.config.schema import Dim, Input, Model
from trt_runner.execution.inputs.generate import Generator
from trt_runner.models.facts import TensorSpec
from trt_runner.models.onnx.domains import domain_of
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.models.profiles import ShapeProfile

TEXT = """g (int64[b, s] ids, int64[b, s] kinds, int64[b, s] keep, int64[b, s] shifted)
    => (float[b, s, 4] y) {
    narrow = Cast<to=6>(ids) words = Gather(vocabulary, narrow)
    types = Gather(two, kinds)
    moved = Add(shifted, three) places = Gather(vocabulary, moved)
    m = Cast<to=1>(keep) hidden = Sub(one, m)
    y = Sum(words, types, places)
}"""


def archive(**arrays):
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


@pytest.fixture(scope="module")
def feed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("working")
    working = WorkingGraph(
        model(TEXT, vocabulary=normal(100, 4), two=normal(2, 4), three=3, one=1.0), folder, folder
    )
    specs = [
        TensorSpec(name=value.name, dtype="int64", dims=["b", "s"])
        for value in working.model.graph.input
    ]
    profile = ShapeProfile(
        "", specs, {spec.name: ["b", "s"] for spec in specs}, {"b": Dim(min=1, opt=1, max=9)}, {}
    )
    domains = {spec.name: domain_of(spec, working) for spec in specs}

    def make(b, s, seed, **inputs):
        return Generator(Model(path="m", inputs=inputs), domains, {}).feed(
            profile, {"b": b, "s": s}, seed
        )

    return make


@given(st.integers(1, 9), st.integers(2, 40), st.integers(0, 1000))
def test_generated_inputs_are_seeded_valid_and_never_degenerate(feed, b, s, seed):
    made = feed(b, s, seed)
    ends = {name: (values.min(), values.max()) for name, values in made.items()}
    assert ends == {"ids": (0, 99), "kinds": (0, 1), "keep": (0, 1), "shifted": (0, 96)}
    assert made["keep"][:, 0].all()
    assert all(np.array_equal(made[name], again) for name, again in feed(b, s, seed).items())


@given(st.integers(1, 8), st.integers(16, 40), st.integers(0, 1000))
def test_a_batch_starts_with_the_samples_of_a_smaller_one(feed, b, s, seed):
    small, large = feed(b, s, seed), feed(9, s, seed)
    assert all(np.array_equal(values, large[name][:b]) for name, values in small.items())
    assert not large["keep"][0].all() and large["keep"][1].all()
    assert feed(b, s, seed, ids=Input(range=(5, 500)))["ids"].max() == 500


def test_a_range_beyond_the_table_fails_at_the_lookup(repo):
    lookup = model(
        "g (int64[batch] ids) => (float[batch, 4] y) {[embed] y = Gather(table, ids)}",
        table=normal(100, 4),
    )
    assert_quiet(repo.holding(lookup, dims=BATCH).check())
    failure = only_failure(repo.configure(dims=BATCH, inputs={"ids": {"range": [0, 100]}}).check())
    assert "embed (Gather)" in failure.message
    assert "idx=100" in failure.message


def test_a_model_that_wants_positive_inputs_does_not_fail_unless_the_config_allows_others(repo):
    logarithm = model("g (float[batch, 8] x) => (float[batch, 8] y) {[log] h = Log(x) y = Neg(h)}")
    report = repo.holding(logarithm, dims=BATCH).check()
    assert report.exit_status == 0
    assert "log (Log) gives NaN" in by_id(report, "m/accuracy/fp32/outputs/range").message
    failure = only_failure(repo.configure(dims=BATCH, inputs={"x": {"range": [-1, 1]}}).check())
    assert "holds NaN on the CPU at batch=4, first in node log (Log)" in failure.message


def test_a_nan_at_one_size_only_is_a_failure_of_shapes(repo):
    text = """g (float[batch, 4] x) => (float[1, 4] y) {
        mean = ReduceMean(x, axis) d = Sub(x, mean) q = Mul(d, d) s = ReduceSum(q, axis)
        n = Shape<end=1>(x) f = Cast<to=1>(n) less = Sub(f, one) [unbiased] y = Div(s, less)
    }"""
    failure = only_failure(repo.holding(model(text, axis=[0], one=1.0), dims=BATCH).check())
    assert failure.message.startswith(
        "Fails at batch=1 in node unbiased (Div). It fails where batch is below 2: 1 of 8 sizes."
    )


def test_a_constant_output_is_warned_of(repo):
    dead = model(
        "g (float[batch, 4] x) => (float[batch, 4] y) {h = Sub(x, big) y = Relu(h)}", big=9.0
    )
    [warning] = having(repo.holding(dead, dims=BATCH).check(), "warned")
    assert "output y is constant" in warning.message


@pytest.mark.parametrize("training", [True, False])
def test_dropout_is_random_only_in_training_mode(repo, training):
    text = "g (float[4, 64] x) => (float[4, 64] y) {[drop] y = Dropout(x, ratio, mode)}"
    report = repo.holding(model(text, ratio=0.5, mode=training)).check(suites=["accuracy"])
    assert [r.nodes[0].name for r in having(report, "failed")] == ["drop"] * training


def test_real_inputs_are_used_in_batches_that_fit_the_profile(repo):
    repo.holding(healthy(), dims=BATCH, samples="real.npz", precisions=["fp16"])
    report = repo.write("real.npz", archive(x=normal(21, 16))).check()
    assert_quiet(report)
    assert "on real.npz" in by_id(report, "m/accuracy/fp16/estimate").message
    overflowing = repo.write("real.npz", archive(x=normal(21, 16, std=1e6))).check()
    assert "The input x" in only_failure(overflowing).message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs", "is no .npz"),
        (archive(x=np.array([{}])), "is no .npz of plain arrays"),
        (archive(a=normal(2, 16), b=normal(2, 16)), "Name each array after its input"),
        (archive(x=normal(2, 5)), "does not fit float32[batch, 16]"),
    ],
    ids=["junk", "pickle", "names", "shape"],
)
def test_a_bad_archive_is_an_error_with_its_cause(repo, content, cause):
    report = (
        repo.holding(healthy(), dims=BATCH, samples="real.npz")
        .write("real.npz", content)
        .check(suites=["accuracy"])
    )
    assert report.exit_status == 3
    assert cause in having(report, "error")[0].message


def test_an_infinity_fails_unless_it_is_a_mask(repo):
    text = "g (float[batch, 8] x) => (float[batch, 8] y) {{r = Relu(x) {}}}"
    logged = model(text.format("[log] y = Log(r)"))
    failure = only_failure(repo.holding(logged, dims=BATCH).check(suites=["accuracy"]))
    assert "infinity on the CPU at batch=4, first in node log (Log)" in failure.message
    masked = model(text.format("on = Cast<to=9>(r) y = Where(on, x, lowest)"), lowest=-np.inf)
    assert_quiet(repo.write("m.onnx", masked).check(suites=["accuracy"]))


def test_a_lone_index_is_not_always_the_same(repo):
    lookup = model(
        "g (int64[1] id) => (float[1, 4] y) {y = Gather(table, id)}", table=normal(99, 4)
    )
    assert_quiet(repo.holding(lookup).check(suites=["accuracy"]))


@pytest.mark.parametrize(
    ("name", "dtype", "use", "is_mask"),
    [
        ("masked_image", "float", "Mul(x, f)", False),
        ("masked_image", "float", "Sub(one, f)", False),
        ("mask_logits", "float", "Mul(x, f)", False),
        ("mask", "float", "Add(x, f)", False),
        ("mask", "float", "Mul(x, f)", True),
        ("mask_a", "float", "Sub(one, f)", True),
        ("attentionMask", "int64", "Add(x, f)", True),
    ],
)
def test_a_name_makes_a_mask_only_with_a_type_or_a_use(tmp_path, name, dtype, use, is_mask):
    text = f"g (float[4] x, {dtype}[4] {name}) => (float[4] y) {{f = Cast<to=1>({name}) y = {use}}}"
    working = WorkingGraph(model(text, one=1.0), tmp_path, tmp_path)
    assert domain_of(TensorSpec(name=name, dtype=dtype, dims=[4]), working).is_mask == is_mask


def test_each_guess_about_inputs_is_reported_and_is_no_warning(repo):
    text = """g (int64[batch, 6] ids, bool[batch, 6] keep, int64[batch] lengths,
        float[batch, 6] x, float[batch, 6] given) => (float[batch, 6] y) {
        e = Gather(table, ids) n = Cast<to=1>(lengths) m = ReduceMax(n) s = Sum(e, m, given)
        y = Where(keep, s, x)
    }"""
    repo.holding(model(text, table=normal(50)), dims=BATCH, inputs={"given": {"range": [0, 2]}})
    report = repo.check(suites=["accuracy"])
    assert_quiet(report)
    assert (
        "ids: indices from 0 to 49, to fit what it indexes; keep: a padding mask, by its type; "
        "lengths: a length from 1 to 6, by its name and type; x: from -1 to 1. "
    ) in by_id(report, "m/accuracy/fp32/outputs").message


@pytest.mark.parametrize(
    ("positions", "frames"),
    [
        ("n = Shape<start = 2>(half) end = Squeeze(n) steps = Range(zero, end, one)", "t"),
        ("steps = Identity(counting)", "48"),
        ("end = ReduceMax<keepdims = 0>(rows) steps = Range(zero, end, one)", "t"),
    ],
    ids=["strided", "folded", "up to the longest"],
)
def test_a_length_and_its_axis_are_known_by_their_use(repo, positions, frames):
    text = f"""g (float[batch, 20, {frames}] mel, int64[batch] n_valid, float[batch, words] other)
        => (float[batch, 20] y) {{ half = MaxPool<kernel_shape = [2], strides = [2]>(mel)
        halved = Div(n_valid, two) rows = Unsqueeze(halved, axes) {positions}
        real = Greater(rows, steps) kept = Where(real, half, nothing)
        y = ReduceSum<keepdims = 0>(kept, last) }}"""
    numbers = {"zero": 0, "one": 1, "two": 2, "axes": [1, 2], "last": [2], "nothing": 0.0}
    made = model(text, counting=np.arange(24), **numbers)
    dims = BATCH | {"words": [1, 5, 9]} | ({"t": [8, 48, 64]} if frames == "t" else {})
    report = repo.holding(made, dims=dims).check(suites=["accuracy"], backend="ort-cpu")
    guessed = by_id(report, "m/accuracy/fp32/outputs").message
    assert "n_valid: a length from 1 to 48, by its type and use" in guessed
