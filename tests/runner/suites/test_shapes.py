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
from trt_ci.config.schema import Dim
from trt_runner.suites.shapes.suite import Shapes
from trt_runner.suites.shapes.worker.limits import find_limit

SLICED_TABLE = """g (float[batch, seq, 4] x) => (float[batch, seq, 4] y) {
    n = Shape<start=1, end=2>(x) p = Slice(table, zero, n, zero) [add_positions] y = Add(x, p)
}"""
RESIZED = """g (float[1, 1, 8, 8] x, int64[2] size) => (float[1, 1, h, w] y) {
    full = Concat<axis=0>(lead, size) y = Resize(x, "", "", full)
}"""


def shapes(repo, content, **settings):
    return repo.holding(content, **settings).check(suites=["coverage", "shapes"])


def positions(rows):
    return model(SLICED_TABLE, table=normal(rows, 4), zero=[0])


@given(st.data())
def test_the_limit_found_is_the_true_one(data):
    step = data.draw(st.sampled_from([1, 1, 2, 4, 8, 14, 32]))
    low, high = sorted(step * data.draw(st.integers(1, 60)) for _ in range(2))
    dim = Dim(
        min=data.draw(st.integers(1, low)), opt=low, max=data.draw(st.integers(high + 1, 3000))
    )

    def works(size):
        return low <= size <= high and size % step == 0

    bad = data.draw(
        st.sampled_from([size for size in range(dim.min, dim.max + 1) if not works(size)])
    )
    limit = find_limit("n", dim, low, bad, works)
    assert all(limit.allows(size) == works(size) for size in range(dim.min, dim.max + 1))


def test_an_engine_runs_at_corners_ends_and_odd_sizes_within_the_budget(repo):
    def tried(**settings):
        repo.holding(positions(64), dims={**BATCH, "seq": [2, 16, 64]}, **settings)
        assert_quiet(report := repo.check(suites=["shapes"], backend="ort-cpu"))
        return {(r.shape["batch"], r.shape["seq"]) for r in report.results if r.shape}

    corners, ends = {(1, 2), (4, 16), (8, 64)}, {(8, 2), (1, 64), (1, 16), (4, 2)}
    assert corners | ends | {(3, 3), (5, 2), (1, 17)} <= tried()
    assert len(tried(probes=5)) == 5


@pytest.mark.parametrize("opt", [8, 40])
def test_one_failure_is_one_result_though_builder_and_probes_all_see_it(repo, opt):
    report = shapes(repo, positions(37), dims={**BATCH, "seq": [1, opt, 64]})
    failure = only_failure(report)
    assert "add_positions (Add). It fails where seq is above 37: 27 of 64 sizes." in failure.message
    assert by_id(report, "m/coverage/fp32").status == "passed"


def test_the_builders_warning_fails_unless_a_probe_says_the_same(repo, monkeypatch):
    text = """g (float[batch, 1, 2] x) => (float[2, 2] y) {
        wide = Cast<to=11>(x) kernel = Cast<to=11>(w) c = Conv(wide, kernel) h = Cast<to=1>(c)
        [flatten] y = Reshape(h, shape)
    }"""
    report = repo.holding(
        model(text, shape=[2, 2], w=normal(1, 1, 1)), dims={"batch": [1, 2, 8]}
    ).check()
    assert only_failure(report).evidence == "cpu"
    monkeypatch.setattr(Shapes, "merge", lambda _, results: results)
    failure = by_id(repo.check(), "m/shapes/fp32/profile")
    assert (failure.status, failure.evidence) == ("failed", "built")
    assert "not self-consistent" in failure.message
    assert "flatten (Reshape)" in failure.message


def test_two_faults_are_two_results_and_only_the_new_one_is_a_regression(repo):
    text = """g (float[batch, seq, 4] x) => (float[batch, seq, 4] y) {
        n = Shape<start=1, end=2>(x) p = Slice(table, zero, n, zero) [add_positions] h = Add(x, p)
        b = Shape<end=1>(x) last = Sub(b, one)
        [pick_bias] bias = Gather(biases, last) y = Add(h, bias)
    }"""

    def limited(batches):
        return model(text, table=normal(32, 4), biases=normal(batches, 4), zero=[0], one=[1])

    repo.holding(limited(8), dims={**BATCH, "seq": [1, 16, 64]}).commit()
    report = repo.write("m.onnx", limited(6)).check("main")
    found = {r.nodes[0].name: (r.change, r.summary) for r in having(report, "failed")}
    assert found == {
        "add_positions": ("unchanged", "fails above seq 32 at add_positions"),
        "pick_bias": ("regressed", "fails above batch 6 at pick_bias"),
    }


def test_a_lower_limit_than_bases_is_a_regression(repo):
    repo.holding(positions(48), dims={**BATCH, "seq": [1, 16, 64]}).commit()
    assert only_failure(repo.write("m.onnx", positions(20)).check("main")).change == "regressed"


def test_a_size_too_small_for_a_kernel(repo):
    conv = model(
        "g (float[1, 1, side, side] x) => (float[1, 1, a, b] y) {[stem] y = Conv(x, w)}",
        w=normal(1, 1, 5, 5),
    )
    assert (
        "It fails where side is below 5: 3 of 15 sizes."
        in only_failure(shapes(repo, conv, dims={"side": [2, 8, 16]})).message
    )


def test_multiple_of_is_found_and_then_obeyed(repo):
    text = (
        "g (float[1, 1, h, 8] x) => (float[1, 64, a, 1] y) {[patches] y = "
        "SpaceToDepth<blocksize=8>(x)}"
    )
    failure = only_failure(shapes(repo, model(text), dims={"h": [16, 64, 128]}))
    assert "fails where h is not a multiple of 8: 98 of 113 sizes." in failure.message
    assert_quiet(
        shapes(repo, model(text), dims={"h": {"min": 16, "opt": 64, "max": 128, "multiple_of": 8}})
    )


def test_a_batch_folded_into_the_output_disagrees_with_its_declaration(repo):
    folded = model(
        "g (float[batch, 4] x) => (float[batch, 4] y) {[flatten] h = Reshape(x, s) y = Relu(h)}",
        s=[1, -1],
    )
    failure = only_failure(shapes(repo, folded, dims=BATCH))
    assert "flatten (Reshape)" in failure.message
    assert "the model declares float32[batch, 4]" in failure.message


def test_dimensions_that_must_be_equal_fail_when_they_differ(repo):
    added = model("g (float[a, 4] x, float[b, 4] z) => (float[a, 4] y) {[join] y = Add(x, z)}")
    failures = having(shapes(repo, added, dims={"a": [2, 4, 8], "b": [2, 4, 8]}), "failed")
    assert [failure.nodes[0].name for failure in failures] == ["join"]


def test_unnamed_axes_and_sums_of_dimensions(repo):
    text = """g (float[?, past] old, float[?, seq] new, float[?, total] mask) => (float[?, n] y) {
        all = Concat<axis=1>(old, new) y = Mul(all, mask)
    }"""
    joined = model(text)
    joined.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "past + seq"
    dims = {
        "past": [0, 8, 16],
        "seq": [1, 2, 4],
        **{f"{name}:0": [1, 2, 6] for name in ("old", "new", "mask")},
    }
    report = shapes(repo, joined, dims=dims)
    assert_quiet(report)
    assert by_id(report, "m/shapes/fp32/old:0=6,past=16,seq=4").status == "passed"


def test_a_shape_input_gets_its_values_into_the_profile_and_the_probes(repo):
    report = shapes(repo, model(RESIZED, lead=[1, 1]), inputs={"size": {"range": [8, 32]}})
    assert_quiet(report)
    assert by_id(report, "m/shapes/fp32/profile").evidence == "built"
    assert by_id(report, "m/shapes/fp32/size[0]=32,size[1]=32").status == "passed"
    assert "fit at all 625 shapes" in by_id(report, "m/shapes/fp32").message


def test_each_profile_is_probed(repo):
    profiles = {"short": {"seq": [1, 8, 16]}, "long": {"seq": [17, 24, 64]}}
    report = shapes(repo, positions(32), dims=BATCH, profiles=profiles)
    assert by_id(report, "m/shapes/fp32/short").status == "passed"
    assert only_failure(report).id.startswith("m/shapes/fp32/long/")


def test_with_no_config_a_failure_at_a_guessed_size_is_a_warning(repo):
    report = repo.write("models/encoder.onnx", positions(40)).commit().check()
    assert report.exit_status == 0
    [warning] = having(report, "warned")
    assert warning.model == "encoder"
    assert "trtbot guessed the sizes of seq" in warning.message


def test_a_dimension_that_the_model_lacks_is_pointed_out(repo):
    report = shapes(repo, healthy(), dims={"bacth": [1, 2, 4]})
    assert "dims.bacth" in by_id(report, "m/shapes/fp32/unused-config").message


def test_inputs_beyond_the_size_limit_are_refused_at_once(repo):
    report = repo.holding(healthy(), dims={"batch": [1, 4, 2_000_000_000]}).check(suites=["shapes"])
    assert "the limit is 2.0 GB" in by_id(report, "m/shapes/fp32").message


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("total", [1, 10, 20]),
        ("all", "past_sequence_length + seq"),
        ("past_sequence_length + 1", None),
    ],
)
def test_a_decoders_mask_follows_its_past_and_new_tokens(repo, name, sizes):
    decoder = model(
        """g (float[past_sequence_length] old, float[seq] new, float[n] weights) => (float[n] y) {
            all = Concat<axis=0>(old, new) y = Mul(all, weights)
        }"""
    )
    for value in (decoder.graph.input[2], decoder.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = name
    dims = {"past_sequence_length": [0, 8, 16], "seq": [1, 2, 4]} | ({name: sizes} if sizes else {})
    assert_quiet(shapes(repo, decoder, dims=dims))


def test_dimensions_that_go_together_get_no_false_limit(repo):
    square = model("g (float[h, w] x) => (float[h, w] y) {t = Transpose(x) [mirror] y = Add(x, t)}")
    report = shapes(repo, square, dims={"h": [2, 4, 8], "w": [2, 4, 8]})
    assert "such as `h: w`" in only_failure(report).message
    assert report.suggestions == []
    assert_quiet(shapes(repo, square, dims={"h": "w", "w": [2, 4, 8]}))


def test_a_baked_size_that_broadcasts_at_one_is_one_fault(repo):
    baked = model(
        "g (float[batch, 2] x) => (float[batch, 2] y) {[h0] y = Add(x, w)}", w=normal(4, 2)
    )
    assert (
        "h0 (Add). It fails where batch is not 4"
        in only_failure(shapes(repo, baked, dims=BATCH)).message
    )


def test_both_branches_of_a_flag_are_probed(repo):
    text = """g (bool cached, float[batch, 2] x) => (float[batch, 2] y) {
        y = If(cached) <
            then_branch = a () => (float[batch, 2] p) {p = Relu(x)},
            else_branch = b () => (float[batch, 2] q) {[baked] q = Reshape(x, shape)}>
    }"""
    failure = only_failure(shapes(repo, model(text, shape=[4, 2]), dims=BATCH))
    assert (failure.evidence, failure.nodes[0].name) == ("cpu", "baked")


def test_a_size_that_base_allows_is_no_guess_after_its_axis_is_renamed(repo):
    text = "g (float[{0}, 2] x) => (float[{0}, 2] y) {{y = Reshape(x, shape)}}"
    repo.holding(model(text.format("batch"), shape=[-1, 2]), dims=BATCH).commit()
    report = repo.write("m.onnx", model(text.format("s77"), shape=[2, 2])).check("main")
    blocking = [result.id for result in report.results if result.blocks]
    assert blocking == ["m/shapes/fp32/s77=1", "config/models/m/dims/batch"]


def test_an_input_that_is_also_an_output_gets_its_profile(repo):
    passed_on = model(
        "g (float[batch, 2] x) => (float[batch, 2] y, float[batch, 2] x) {y = Neg(x)}"
    )
    assert_quiet(shapes(repo, passed_on, dims=BATCH))


def test_a_batch_folded_behind_an_invented_name_is_warned_of_and_fails_against_base(repo):
    text = "g (float[batch, 4] x) => (float[{}, columns] y) {{y = Reshape(x, shape)}}"
    repo.holding(model(text.format("batch"), shape=[-1, 4]), dims=BATCH).commit()
    report = repo.write("m.onnx", model(text.format("Reshapey_dim_0"), shape=[1, -1])).check("main")
    assert by_id(report, "m/shapes/fp32/folded").status == "warned"
    assert only_failure(report).id == "m/contract/output/y/frozen"
