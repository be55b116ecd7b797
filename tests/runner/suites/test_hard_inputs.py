"""Inputs that real callers send: what head no longer takes is reported, and nothing else."""

import numpy as np
import pytest

from tests.support.padded_models import (
    CACHE,
    CAUSAL,
    KEYS,
    MEAN,
    SEQ,
    attention,
    by_token,
    cached_decoder,
    changed,
    clips,
    encoder,
)
from tests.support.repository import assert_quiet, by_id, having, model, normal, only_failure

BATCH = {"batch": [1, 2, 4]}
FP16 = {"precisions": ["fp16"]}
NO_GUARD = MEAN.replace("Max(count, least)", "Identity(count)")


def troubles(report):
    found = [r for status in ("failed", "error", "warned") for r in having(report, status)]
    return {r.id.split("/", 2)[2]: (r.status, *(n.name for n in r.nodes)) for r in found}


def decoder(low):
    return encoder(f"{attention(CAUSAL)} y = Identity(h)", "batch, seq, 8", low=low)


def two_layers(low):
    second = "t2 = Transpose<perm = [0, 2, 1]>(h) s2 = MatMul(h, t2) z2 = Where(seen, s2, low)"
    nodes = f"{attention(CAUSAL)} {second} p2 = Softmax(z2) y = MatMul(p2, h)"
    return encoder(nodes, "batch, seq, 8", low=low)


def levelled(epsilon, gain=1.0):
    text = """g (float[batch, 64] audio) => (float[batch, 64] y) { s = Mul(audio, audio)
        m = ReduceMean(s, axes) v = Add(m, epsilon) r = Sqrt(v) [level] n = Div(audio, r)
        y = Mul(n, gain) }"""
    return model(text, axes=[1], epsilon=epsilon, gain=gain)


def normalized(epsilon):
    text = f"""g (float[batch, 64] audio) => (float[batch, 64] y) {{
        [level] y = LayerNormalization<epsilon = {epsilon}>(audio, gain) }}"""
    return model(text, gain=np.ones(64))


def energy(before, after, root="Sqrt(m)", gain=0.01):
    text = f"""g (float[batch, 3, 16, 16] image) => (float[batch, 8, 1, 1] y) {{ a = {before}
        c = Conv(a, w) [square] s = Mul(c, c) m = GlobalAveragePool(s) r = {root} y = {after} }}"""
    return model(text, w=normal(8, 3, 3, 3, std=1), white=255.0, dim=1 / 255, gain=gain)


SCALED_FIRST = energy("Div(image, white)", "Identity(r)")
SCALED_LAST = energy("Identity(image)", "Mul(r, dim)")


def test_left_padding_blocks_for_a_decoder_and_a_hidden_sample_only_warns(repo):
    assert troubles(changed(repo, two_layers(-1e4), two_layers(-np.inf), "accuracy")) == {
        "fp32/hard-inputs/left-padding/mask": ("failed", "attend"),
        "fp32/hard-inputs/masked-row/mask": ("warned", "attend"),
    }


def test_a_prompt_that_is_padded_on_the_left_blocks_for_a_decoder_with_a_cache(repo):
    masking = "past = Shape<start = 1, end = 2>(cache) offset = Squeeze(past) " + CAUSAL
    masking = masking.replace("(real)", "(real, offset)")
    out = "h = MatMul(p, present) m = ReduceMean(h, one) y = Sub(h, m)"
    base, head = (cached_decoder(masking, low=low, out=out) for low in (-1e4, -np.inf))
    found = troubles(changed(repo, base, head, "accuracy", CACHE))
    assert found["fp32/hard-inputs/left-padding/mask"] == ("failed", "attend")


def test_nan_in_the_rows_of_padded_places_is_not_held_against_left_padding(repo):
    report = changed(repo, decoder(-1e4), decoder(-np.inf), "accuracy")
    assert list(troubles(report)) == ["fp32/hard-inputs/masked-row/mask"]


@pytest.mark.parametrize(
    ("base", "head", "dims", "marker"),
    [
        (*(encoder(f"{attention(KEYS)} {mean}") for mean in (MEAN, NO_GUARD)), "seq", "mask"),
        (
            clips(),
            clips(
                "f = Cast<to=1>(l) [average] d = Div(kept, f) y = ReduceSum<keepdims=0>(d, last)"
            ),
            "frames",
            "valid",
        ),
        (by_token(1, MEAN), by_token(1, NO_GUARD), "seq", "ids"),
    ],
    ids=["mask", "length", "padding token"],
)
def test_a_count_of_zero_is_reported(repo, base, head, dims, marker):
    report = changed(repo, base, head, "accuracy", BATCH | {dims: [2, 16, 32]})
    assert troubles(report) == {f"fp32/hard-inputs/masked-row/{marker}": ("warned", "average")}


@pytest.mark.parametrize("make", [levelled, normalized])
@pytest.mark.parametrize(
    ("limits", "status"), [(None, "warned"), ([-1, 1], "failed"), ([0.5, 1], None)]
)
def test_zeros_block_only_inside_a_stated_range(repo, make, limits, status):
    inputs = {"audio": {"range": limits}} if limits else {}
    report = changed(repo, make(0.001), make(0.0), "accuracy", BATCH, inputs=inputs)
    assert troubles(report) == ({"fp32/hard-inputs/zeros": (status, "level")} if status else {})


def test_an_epsilon_that_fp16_cannot_hold_shows_in_the_estimate(repo):
    report = changed(repo, levelled(1e-4), levelled(1e-12), "accuracy", BATCH, **FP16)
    assert troubles(report)["fp16/hard-inputs-estimate/zeros"] == ("warned", "level")
    assert by_id(report, "m/accuracy/fp16/hard-inputs-engine/zeros").evidence


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (SCALED_LAST, "failed"),
        (
            energy(
                "Identity(image)", "Div(q, white)", "Sqrt(m) g = GlobalMaxPool(c) q = Div(g, r)"
            ),
            "failed",
        ),
        (energy("Identity(image)", "Mul(r, gain)"), "warned"),
    ],
    ids=["infinite", "finite but wrong", "the graph does not tell"],
)
def test_pixels_that_overflow_fp16_block_if_the_graph_tells_their_range(repo, head, status):
    report = changed(repo, SCALED_FIRST, head, "accuracy", BATCH, **FP16)
    assert troubles(report)["fp16/hard-inputs-estimate/pixels"] == (status, "square")


@pytest.mark.parametrize(
    ("base", "head", "settings"),
    [
        (levelled(0.0), levelled(0.0, 0.5), {"inputs": {"audio": {"range": [-1, 1]}}}),
        (SCALED_FIRST, SCALED_LAST, {"inputs": {"image": {"range": [0, 1]}}}),
        (SCALED_LAST, energy("Identity(image)", "Div(r, white)"), {}),
    ],
    ids=["zeros on both sides", "a stated range", "pixels on both sides"],
)
def test_what_base_has_too_or_no_caller_sends_is_quiet(repo, base, head, settings):
    assert_quiet(changed(repo, base, head, "accuracy", BATCH, **FP16, **settings))


def test_a_model_for_normalized_images_may_cross_the_limit_for_pixels_by_a_little(repo):
    base, head = (energy("Mul(image, gain)", "Identity(r)", gain=gain) for gain in (0.08, 0.16))
    report = changed(repo, base, head, "accuracy", BATCH, **FP16)
    result = by_id(report, "m/accuracy/fp16/hard-inputs-estimate/pixels")
    assert (result.base.status, result.status) == ("passed", "skipped")


def test_without_a_base_only_an_input_that_callers_must_send_warns(repo):
    def found(made):
        repo.holding(made, dims=BATCH, **FP16)
        return troubles(repo.check(suites=["accuracy"], backend="ort-cpu"))

    assert found(SCALED_LAST)["fp16/hard-inputs-estimate/pixels"] == ("warned", "square")
    assert found(energy("Identity(image)", "Identity(r)")) == found(levelled(0.0)) == {}


def test_zeros_are_not_run_where_the_graph_shows_that_they_are_harmless(repo):
    report = repo.holding(normalized(0.001), dims=BATCH).check(
        suites=["accuracy"], backend="ort-cpu"
    )
    assert by_id(report, "m/accuracy/fp32/hard-inputs/zeros").evidence == "static"


@pytest.mark.parametrize(("frames", "dims"), [("frames", {"frames": [8, 32, 64]}), ("40", {})])
def test_lengths_reach_the_end_of_the_axis_that_they_count(repo, frames, dims):
    base, head = (clips(upto=node, frames=frames) for node in ("Identity(l)", "Min(l, traced)"))
    report = changed(repo, base, head, "drift", BATCH | dims, drift="forbid")
    assert only_failure(report).suite == "drift"


def test_a_new_precision_need_not_take_a_fully_masked_row(repo):
    net = encoder("h = Tanh(e) " + MEAN.replace("least", "tiny"), tiny=1e-9)
    repo.holding(net, dims=SEQ).commit().holding(net, dims=SEQ, precisions=["fp32", "fp16"])
    report = repo.check("main", suites=["accuracy"], backend="ort-cpu")
    assert_quiet(report)
    assert by_id(report, "m/accuracy/fp16/hard-inputs-estimate/masked-row/mask").failure
