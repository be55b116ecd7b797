"""Silent changes of number: float64, narrowed integers, and counting in floats."""

import io

import numpy as np
import pytest

from tests.support.repository import BATCH, assert_quiet, by_id, model, normal, only_failure

LONG = {"batch": [1, 1, 2], "seq": [8, 64, 2060]}
JETSON = {"targets": {"xavier": {"tensorrt": "8.5"}}}


def checked(repo, content, top=None, backend=None, dims=BATCH, **settings):
    return repo.holding(content, top, dims=dims, **settings).check(
        suites=["accuracy"], backend=backend
    )


def in_float64(body, origin):
    text = f"g (float[batch, 8] x) => (float[batch, 8] y) <double origin = {{{origin}}}> {{{body}}}"
    return model(text, yes=True)


SHIFT = "d = Cast<to=11>(x) a = Add(d, origin) [back] b = Sub(a, origin) {} = Cast<to=1>(b)"
BRANCH = """[pick] y = If(yes) <then_branch = t () => (float[?, 8] p) {{{}}},
    else_branch = e () => (float[?, 8] q) {{q = Identity(x)}}>"""


@pytest.mark.parametrize(
    ("body", "node"),
    [
        (SHIFT.format("y"), "back"),
        ("d = Cast<to=11>(x) a = Mul(d, origin) [wave] b = Sin(a) y = Cast<to=1>(b)", "wave"),
        (BRANCH.format(SHIFT.format("p")), "pick"),
    ],
    ids=["cancels", "phase", "in a branch"],
)
def test_float64_fails_only_where_fp32_is_not_enough(repo, body, node):
    failure = only_failure(checked(repo, in_float64(body, 5e7)))
    assert (failure.id, failure.nodes[0].name) == ("m/accuracy/fp32/outputs/float64", node)
    small = checked(repo, in_float64(body, 3.0))
    assert_quiet(small)
    assert by_id(small, failure.id).status == "passed"


@pytest.mark.parametrize("step", ["Identity", "Floor"])
def test_ids_that_pass_through_float64_are_no_tie(repo, step):
    body = f"d = Cast<to=11>(user) e = {step}(d) i = Cast<to=7>(e) row = Mod(i, n)"
    failure = only_failure(checked(repo, lookup(body, n=1000), inputs=up_to(2**40)))
    assert failure.detail == ["outputs", "float64"]
    assert_quiet(checked(repo, lookup(body, n=1000), inputs=up_to(2**20)))


def test_a_small_difference_of_large_integers_is_lost_in_floats(repo):
    text = "g (int64[batch, 8] t) => (float[batch, 8] y) {[bad] f = Cast<to=1>(t) y = Sub(f, now)}"
    times = {"t": {"range": [1_700_000_000, 1_700_001_000]}}
    assert only_failure(checked(repo, model(text, now=1.7e9), inputs=times)).nodes[0].name == "bad"


def test_float64_is_no_fault_on_a_backend_that_has_it(repo):
    assert_quiet(checked(repo, in_float64(SHIFT.format("y"), 5e7), backend="ort-cpu"))


def lookup(body, **constants):
    text = f"g (int64[batch, 8] user) => (float[batch, 8, 4] y) {{ {body} y = Gather(table, row) }}"
    return model(text, table=normal(1000, 4), **constants)


def up_to(largest):
    return {"user": {"range": [0, largest]}}


ROWS = np.int32(1000)
NARROWED = {
    "cast": (lookup("[bad] s = Cast<to=6>(user) row = Mod(s, rows)", rows=ROWS), 2**40, 2**31 - 1),
    "product": (
        lookup(
            "s = Cast<to=6>(user) [bad] p = Mul(s, k) row = Mod(p, rows)", k=ROWS + 9, rows=ROWS
        ),
        2**24,
        2**20,
    ),
    "byte": (lookup("[bad] s = Cast<to=2>(user) row = Cast<to=7>(s)"), 999, 255),
    "negative index": (lookup("[bad] s = Cast<to=3>(user) row = Cast<to=7>(s)"), 255, 127),
    "float": (
        lookup("[bad] f = Cast<to=1>(user) m = Mod<fmod=1>(f, n) row = Cast<to=7>(m)", n=1000.0),
        2**30,
        2**24,
    ),
    "timestamp": (
        model(
            "g (int64[batch, 8] user) => (float[batch, 8] y) "
            "{[bad] f = Cast<to=1>(user) y = Mod<fmod=1>(f, day)}",
            day=86400.0,
        ),
        1_700_000_000,
        2**20,
    ),
    "output": (
        model(
            "g (int64[batch, 8] user) => (int32[batch, 8] y) "
            "{[bad] s = Cast<to=6>(user) y = Identity(s)}"
        ),
        2**40,
        2**20,
    ),
    "in a branch": (
        lookup(
            "row = If(yes) <then_branch = t () => (int32[?, 8] p) "
            "{[bad] s = Cast<to=6>(user) p = Mod(s, rows)}, "
            "else_branch = e () => (int32[?, 8] q) {m = Mod(user, n) q = Cast<to=6>(m)}>",
            yes=True,
            rows=ROWS,
            n=1000,
        ),
        2**40,
        2**20,
    ),
}


@pytest.mark.parametrize(("content", "large", "small"), NARROWED.values(), ids=NARROWED)
def test_a_type_must_hold_the_stated_range(repo, content, large, small):
    failure = only_failure(checked(repo, content, inputs=up_to(large)))
    assert (failure.id, failure.nodes[0].name) == ("m/accuracy/fp32/outputs/integers", "bad")
    report = checked(repo, content, inputs=up_to(small))
    assert_quiet(report)
    assert failure.id not in [result.id for result in report.results]


def test_samples_show_the_range_too(repo):
    np.savez(file := io.BytesIO(), user=np.arange(32).reshape(4, 8) + 2**33)
    repo.write("real.npz", file.getvalue())
    failure = only_failure(checked(repo, NARROWED["cast"][0], samples="real.npz"))
    assert f"reaches {2**33 + 31:,}" in failure.message


def test_a_large_integer_whose_last_digits_do_not_matter_is_quiet(repo):
    text = "g (int64[batch, 8] user) => (float[batch, 8] y) {f = Cast<to=1>(user) y = Sqrt(f)}"
    report = checked(repo, model(text), inputs=up_to(2**40))
    assert_quiet(report)
    assert by_id(report, "m/accuracy/fp32/outputs/integers").status == "passed"


@pytest.mark.parametrize(
    ("content", "largest"),
    [
        (lookup("[bad] row = Mod(user, n)", n=1000), 2**40),
        (lookup("[bad] p = Mul(user, k) row = Mod(p, n)", k=1_000_003, n=1000), 2**20),
        (lookup("[bad] p = Add(user, k) row = Mod(p, n)", k=2**35, n=1000), 9),
    ],
    ids=["input", "product", "constant"],
)
def test_tensorrt_8_has_no_int64(repo, content, largest):
    assert_quiet(checked(repo, content, inputs=up_to(largest)))
    failure = only_failure(checked(repo, content, JETSON, inputs=up_to(largest)))
    assert "TensorRT 8.5 runs int64 as int32" in failure.message
    assert failure.nodes[0].name == "bad"


def test_the_end_of_a_slice_may_be_clamped_on_tensorrt_8(repo):
    content = lookup("row = Slice(user, start, end, axis)", start=[0], end=[2**63 - 1], axis=[1])
    assert_quiet(checked(repo, content, JETSON))


@pytest.mark.parametrize(
    "ending",
    [
        "y = Cast<to=7>(c)",
        "h = Mul(c, half) y = Cast<to=7>(h)",
        "h = Add(c, half) r = Floor(h) y = Cast<to=7>(r)",
    ],
    ids=["truncated", "halved", "rounded"],
)
def test_a_few_positions_miscounted_in_fp16_are_no_tie(repo, ending):
    body = f"f = Cast<to=1>(mask) c = CumSum(f, one) {ending}"
    content = model(
        f"g (int64[batch, seq] mask) => (int64[batch, seq] y) {{{body}}}", one=1, half=0.5
    )
    failure = only_failure(checked(repo, content, dims=LONG, precisions="fp16"))
    assert failure.id == "m/accuracy/fp16/estimate"
    assert "in FP32 (keep_fp32) it matches" in failure.message
    assert_quiet(checked(repo, content, dims=LONG | {"seq": [8, 64, 1000]}, precisions="fp16"))


def test_ids_that_collide_in_fp16_are_no_tie_for_argmax(repo):
    text = """g (int64[batch, 64] user) => (int64[batch] y) {
        f = Cast<to=1>(user) y = ArgMax<axis=1, keepdims=0>(f)
    }"""
    ids = {"user": {"range": [49400, 49407]}}
    assert only_failure(checked(repo, model(text), inputs=ids, precisions="fp16"))


def test_a_value_may_cross_only_the_edge_of_its_own_bin(repo):
    text = """g (float[batch, 512] x) => (int64[batch, 512] y) {
        s = Mul(x, bins) f = Floor(s) y = Cast<to=7>(f)
    }"""
    assert_quiet(checked(repo, model(text, bins=1000.0), precisions="fp16"))
    assert only_failure(checked(repo, model(text, bins=20000.0), precisions="fp16"))
