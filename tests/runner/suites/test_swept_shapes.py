"""What the shapes suite finds between the sizes that it runs."""

import numpy as np
import pytest

from tests.support.decoders import decoder
from tests.support.repository import (
    BATCH,
    assert_quiet,
    by_id,
    having,
    model,
    normal,
    only_failure,
)
from trt_ci.config.schema import Dim
from trt_runner.models.sweep import plan_of
from trt_runner.models.vectors import equal, negated
from trt_runner.suites.shapes.worker.conditions import condition_of

SEQ = {"batch": [1, 2, 4], "seq": [16, 128, 512]}
INDEXES = {"zero": [0], "one": [1], "two": [2]}


def shapes(repo, net, base=None, **settings):
    if base:
        repo.holding(base, **settings).commit()
    return repo.holding(net, **settings).check(base and "main", suites=["shapes"])


def windows(size, signature="batch, seq, 4"):
    """Pads the tokens to whole windows, and by one too many where they fit exactly."""
    text = f"""g (float[{signature}] x) => (float[batch, count, {size}, 4] y) {{
        t = Reshape(x, flat) n = Shape<start = 1, end = 2>(t) r = Mod(n, size) gap = Sub(size, r)
        pads = Concat<axis = 0>(zero, gap) p = Pad(t, pads, "", one)
        up = Add(n, most) count = Div(up, size) to = Concat<axis = 0>(zero, count, size, four)
        [partition] y = Reshape(p, to) }}"""
    return model(text, flat=[0, -1, 4], size=[size], most=[size - 1], four=[4], **INDEXES)


@pytest.mark.parametrize(
    ("fails", "words", "limits"),
    [
        (lambda h, w: equal(h % 13, 0), "h is a multiple of 13", []),
        (lambda h, w: equal(h % 10, 3), "h is 3 more than a multiple of 10", []),
        (lambda h, w: equal(h % 2, 0), "h is even", []),
        (lambda h, w: (h < 5) | (h > 50), "h is below 5 or above 50", ["h"]),
        (
            lambda h, w: (h % 8 > 0) | (h > 40),
            "h is below 8, above 40 or not a multiple of 8",
            ["h"],
        ),
        (lambda h, w: equal(h, 7) | equal(h, 9), "h is 7 or 9", []),
        (lambda h, w: (h > 20) & (h < 30), "h is from 21 to 29", []),
        (
            lambda h, w: (h % 4 > 0) | (w > 9),
            "h is not a multiple of 4, or w is above 9",
            ["h", "w"],
        ),
        (lambda h, w: (h > 60) & equal(w % 2, 1), "h is above 60 and w is odd", []),
        (lambda h, w: h + w > 100, "h + w is above 100", []),
        (lambda h, w: equal(h * w % 49, 0), "h × w is a multiple of 49", []),
        (lambda h, w: negated(equal(h, w)), "h differs from w", []),
        (lambda h, w: equal((h * h + w) % 17, 3), "h and w have certain sizes together", []),
    ],
)
def test_the_rule_is_put_into_words(fails, words, limits):
    dims = dict.fromkeys("hw", Dim(min=1, opt=8, max=64))
    [grid] = plan_of(dims).grids
    found = condition_of(grid, dims, fails(*grid.vectors.values()))
    assert (found.words, list(found.limits)) == (words, limits)


def test_a_failure_between_all_probes_is_found_with_its_rule(repo):
    message = only_failure(shapes(repo, windows(13), dims=SEQ)).message
    assert "partition (Reshape). It fails where seq is a multiple of 13: 38 of 497 sizes" in message


def test_a_failure_that_needs_two_axes_is_found(repo):
    dims = {"batch": 1, "h": [16, 32, 48], "w": [16, 32, 48]}
    message = only_failure(shapes(repo, windows(49, "batch, h, w, 4"), dims=dims)).message
    assert "h is a multiple of 7 and w is a multiple of 7: 16 of 1,089 combinations" in message


@pytest.mark.parametrize(
    ("size", "change"), [(30, "unchanged"), (60, "unchanged"), (31, "regressed")]
)
def test_base_excuses_only_the_sizes_at_which_it_fails_too(repo, size, change):
    head = windows(size)
    head.doc_string = "Exported again."
    assert only_failure(shapes(repo, head, windows(30), dims=SEQ)).change == change


def test_a_pass_says_what_it_covers_and_runs_few_shapes(repo):
    net = model("g (float[batch, seq] x) => (float[batch, seq] y) { y = Relu(x) }")
    report = shapes(repo, net, dims=SEQ)
    assert "fit at all 1,988 shapes" in by_id(report, "m/shapes/fp32").message
    assert len([result for result in report.results if result.role == "probe"]) < 8


def test_a_profile_beyond_the_bound_says_so_and_still_covers_each_size(repo):
    text = """g (float[a] x, float[b] u, float[c] v) => (float[a] y, float[b] u, float[c] v) {
        n = Shape(x) e = Equal(n, bad) i = Cast<to = 7>(e)
        [pick] g = Gather(gain, i) y = Mul(x, g)}"""
    dims = dict.fromkeys("abc", (1, 8, 3000))
    passed = shapes(repo, model(text, bad=[5000], gain=[2.0]), dims=dims)
    assert "of the 27,000,000,000 shapes" in by_id(passed, "m/shapes/fp32").message
    failed = shapes(repo, model(text, bad=[2777], gain=[2.0]), dims=dims)
    assert "It fails where a is 2777: 1 of 3,000 sizes" in only_failure(failed).message


def test_where_data_decides_a_shape_all_probes_are_used_and_it_says_so(repo):
    net = model("g (float[batch, seq] x) => (int64[2, n] y) { [find] y = NonZero(x) }")
    passed = by_id(shapes(repo, net, dims=SEQ, probes=40), "m/shapes/fp32")
    assert "at 40 shapes, sampled" in passed.message and "find (NonZero)" in passed.message


CHUNK = """g (float[1, 4, seq] x) => (float[4] y) {{
    n = Shape<start = 2>(x) last = Sub(n, {}) whole = Div(last, chunk) start = Mul(whole, chunk)
    t = Slice(x, start, n, two) [unbatch] s = Squeeze({}) [pool] {} }}"""


def test_a_bare_squeeze_fails_only_where_the_rank_matters(repo):
    def check(then):
        net = model(CHUNK.format("one", "t", then), chunk=[50], rows=[4, -1], **INDEXES)
        return shapes(repo, net, dims={"seq": SEQ["seq"]})

    message = only_failure(check("y = ReduceMax<keepdims = 0>(s, one)")).message
    assert "seq is 1 more than a multiple of 50" in message and "unbatch (Squeeze)" in message
    assert "Name the axes to drop" in message
    assert_quiet(check("r = Reshape(s, rows) y = ReduceMax<keepdims = 0>(r, one)"))


def test_the_mean_of_an_empty_tensor_is_reported(repo):
    text = CHUNK.format("zero", "t, zero", "y = ReduceMean<keepdims = 0>(s, one)")
    report = shapes(repo, model(text, chunk=[50], **INDEXES), dims={"seq": SEQ["seq"]})
    [found] = having(report, "warned") + having(report, "failed")
    assert "pool (ReduceMean). It fails where seq is a multiple of 50" in found.message


def test_a_division_by_a_size_that_is_sometimes_zero_is_found(repo):
    text = """g (float[batch, seq] x) => (float[batch, seq] y) {
        n = Shape<start = 1>(x) r = Mod(n, chunk) f = Cast<to = 1>(r) [share] y = Div(x, f) }"""
    message = only_failure(shapes(repo, model(text, chunk=[77]), dims=SEQ)).message
    assert "share (Div). It fails where seq is a multiple of 77" in message


def test_a_window_that_only_tensorrt_keeps_fails_on_tensorrt_alone(repo):
    text = """g (float[batch, 4, seq] x) => (float[batch, 4, n] y) { [shrink]
        y = AveragePool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x) }"""
    message = only_failure(shapes(repo, model(text), dims=SEQ)).message
    assert "shrink (AveragePool). It fails where seq is odd" in message
    assert_quiet(repo.check(suites=["shapes"], backend="ort-cpu"))


@pytest.mark.parametrize(
    ("given", "positions", "status"),
    [
        ("", "e = Add(p, n) at = Range(p, e, step)", "failed"),
        (", int64[1, seq] position_ids", "at = Identity(position_ids)", "warned"),
    ],
)
def test_positions_that_count_on_from_a_cache_must_fit_their_table(repo, given, positions, status):
    text = f"""g (float[1, seq, 4] x, float[1, past, 4] kept{given}) => (float[1, all, 4] y) {{
        a = Shape(kept) p = Gather(a, step) b = Shape(x) n = Gather(b, step) {positions}
        [place] g = Gather(table, at) h = Add(x, g) y = Concat<axis = 1>(kept, h) }}"""
    net = model(text, table=normal(32, 4), step=1)
    [found] = having(shapes(repo, net, dims={"seq": [1, 8, 16], "past": [0, 4, 24]}), status)
    assert "place (Gather). It fails where seq + past is above 32" in found.message
    assert_quiet(shapes(repo, net, dims={"seq": [1, 8, 16], "past": [0, 4, 16]}))


def test_positions_counted_over_a_mask_must_fit_their_table(repo):
    text = """g (int64[1, seq] attention_mask) => (float[1, seq, 4] y) {
        c = CumSum(attention_mask, step) [place] y = Gather(table, c) }"""
    report = shapes(repo, model(text, table=normal(512, 4), step=1), dims={"seq": SEQ["seq"]})
    assert "It fails where seq is above 511: 1 of 497 sizes" in only_failure(report).message


def test_an_index_that_a_choice_keeps_inside_its_table_is_no_failure(repo):
    text = """g (float[seq] x) => (float[seq, 4] y) { s = Shape(x) n = Squeeze(s)
        r = Range(first, n, step) near = Less(r, far) at = Where(near, r, far)
        y = Gather(table, at) }"""
    net = model(text, table=normal(32, 4), first=0, step=1, far=31)
    report = shapes(repo, net, dims={"seq": SEQ["seq"]})
    assert_quiet(report)
    assert "fit at all 497 shapes" in by_id(report, "m/shapes/fp32").message


@pytest.mark.parametrize("declared", ["batch, 3, side, side", "batch, 3, 64, 64"])
def test_a_reused_name_or_a_traced_size_in_an_output_is_no_fault(repo, declared):
    text = f'g (float[batch, 3, side, side] x) => (float[{declared}] y) {{ y = Resize(x, "", s) }}'
    net = model(text, s=[1.0, 1.0, 2.0, 2.0])
    assert_quiet(shapes(repo, net, dims={**BATCH, "side": [16, 32, 64]}))


def test_with_no_config_only_a_guessed_size_that_base_runs_is_a_regression(repo):
    def limited(rows, samples):
        text = """g (float[batch, seq] x) => (float[batch, seq] y) { s = Shape(x)
            b = Gather(s, zero) u = Gather(biases, b) n = Gather(s, one)
            v = GatherElements(table, n) h = Add(x, u) y = Add(h, v) }"""
        return model(text, biases=np.ones(samples + 1), table=np.ones(rows + 1), **INDEXES)

    repo.write("m.onnx", limited(100, 8)).commit()
    report = repo.write("m.onnx", limited(110, 1)).check("main", suites=["shapes"])
    [regression] = [result for result in report.results if result.blocks]
    assert "batch is above 1" in regression.message and "Base runs" in regression.message
    [known] = having(report, "warned")
    assert "seq is above 96" in known.message


def test_a_suspect_that_is_harmless_takes_no_blame_for_another_failure(repo):
    text = """g (float[seq] x) => (float[seq, 4] y, float[n, 2] z) {
        s = Shape(x) n = Squeeze(s) r = Range(first, n, step) near = Less(r, far)
        at = Where(near, r, far) y = Gather(table, at) [pairs] z = Reshape(x, halves) }"""
    net = model(text, table=normal(32, 4), first=0, step=1, far=31, halves=[-1, 2])
    message = only_failure(shapes(repo, net, dims={"seq": [16, 33, 99]})).message
    assert "pairs (Reshape). It fails where seq is odd: 42 of 84 sizes" in message


IMAGES = {"batch": 1, "h": [16, 32, 48], "w": [16, 32, 48]}


@pytest.mark.parametrize(
    ("sizes", "signature", "dims", "change"),
    [
        ((49, 121), "batch, h, w, 4", IMAGES, "regressed"),
        ((7, 49), "batch, h, w, 4", IMAGES, "unchanged"),
        ((3, 5), "batch, seq, 4", {"batch": 1, "seq": [16, 128, 8192]}, "regressed"),
        ((3, 6), "batch, seq, 4", {"batch": 1, "seq": [16, 128, 8192]}, "unchanged"),
    ],
)
def test_fewer_failing_shapes_must_be_among_those_of_base(repo, sizes, signature, dims, change):
    base, head = (windows(size, signature) for size in sizes)
    assert only_failure(shapes(repo, head, base, dims=dims)).change == change


def test_a_failure_over_two_axes_does_not_excuse_one_over_a_single_axis(repo):
    base, head = windows(49, "batch, h, w, 4"), windows(49 * 13, "batch, h, w, 4")
    # Head repeats one column 49 times, so that only the height matters.
    column = model(
        "g () => () { c = ReduceMean(x, two) wide = Tile(c, times) }", times=[1, 1, 49, 1]
    ).graph
    head.graph.node[0].input[0] = "wide"
    head.graph.node.extend(column.node)
    head.graph.initializer.extend(column.initializer)
    failure = only_failure(shapes(repo, head, base, dims=IMAGES))
    assert failure.change == "regressed" and "Base runs at this shape" in failure.message


def test_beyond_the_bound_a_rule_comes_from_all_sizes_of_its_dimension(repo):
    text = """g (float[a] x, float[b] u) => (float[a] y, float[b] v) { y = Relu(x)
        s = Shape(u) n = Squeeze(s) r = Range(first, n, step) v = Gather(table, r) }"""
    net = model(text, table=normal(3001), first=0, step=1)
    failure = only_failure(shapes(repo, net, dims=dict.fromkeys("ab", (1, 8, 4096))))
    assert "It fails where b is above 3001: 1,095 of 4,096 sizes." in failure.message


def test_positions_counted_over_the_tokens_that_are_no_padding_must_fit_their_table(repo):
    text = """g (int64[1, seq] ids) => (float[1, seq, 4] y) { real = Greater(ids, pad)
        n = Cast<to = 7>(real) c = CumSum(n, step) p = Gather(places, c)
        e = Gather(words, ids) y = Add(e, p) }"""
    net = model(text, places=normal(512, 4), words=normal(20, 4), step=1, pad=0)
    message = only_failure(shapes(repo, net, dims={"seq": SEQ["seq"]})).message
    assert "It fails where seq is above 511: 1 of 497 sizes" in message


def test_with_no_config_a_size_between_the_guesses_counts_only_if_base_runs_it(repo):
    def upsampled(how, doc=""):
        text = f"""g (float[n, h, w, 1] x) => (float[n, 2, h, w] y) {{
            t = Transpose<perm = [0, 3, 1, 2]>(x) s = Shape(t)
            d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(t) u = Resize(d, "", {how})
            [skip] y = Concat<axis = 1>(t, u) }} """
        made = model(text, twice=[1.0, 1.0, 2.0, 2.0])
        made.doc_string = doc
        return made

    repo.write("m.onnx", upsampled('"", s')).commit().write("m.onnx", upsampled("twice"))
    failure = only_failure(repo.check("main", suites=["shapes"]))
    assert failure.blocks and "skip (Concat). It fails where h is odd, or w is" in failure.message
    assert_quiet(repo.check(suites=["shapes"]))
    repo.commit().write("m.onnx", upsampled("twice", "Exported again."))
    assert_quiet(repo.check("main", suites=["shapes"]))


def test_with_no_config_a_decoders_mask_covers_the_past_and_the_new_tokens(repo):
    repo.write("m.onnx", decoder("concat", mask=True)).commit()
    assert_quiet(repo.check(suites=["shapes"]))
