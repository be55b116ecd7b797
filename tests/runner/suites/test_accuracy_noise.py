"""Models that are random by design, and errors that an overflow hid."""

import pytest

from tests.support.repository import BATCH, assert_quiet, by_id, model, normal, only_failure

RANDOM = "m/accuracy/fp32/outputs/random"


def sampler(draw="RandomNormalLike(mean)", last="Identity(z)", seed=0):
    text = f"""g (float[batch, 16] x) => (float[batch, 32] y) {{
        mean = MatMul(x, w) [draw] noise = {draw} z = Add(mean, noise) big = Mul(z, gain)
        [last] y = {last}
    }}"""
    return model(text, w=normal(16, 32, seed=seed), gain=900.0, half=0.5, training=True)


def changed(repo, base, head):
    repo.holding(base, dims=BATCH, precisions=["fp32", "fp16"]).commit()
    return repo.write("m.onnx", head).check("main", suites=["accuracy"])


@pytest.mark.parametrize(
    "draw",
    ["RandomNormalLike(mean)", "RandomUniform<shape=[32], low=-1.0>()", "Bernoulli(half)"],
)
def test_noise_on_both_sides_is_intended_and_fp16_is_still_estimated(repo, draw):
    report = changed(repo, sampler(draw), sampler(draw, seed=1))
    assert_quiet(report)
    assert by_id(report, RANDOM).change == "unchanged"
    assert 0 < by_id(report, "m/accuracy/fp16/estimate").metrics["max_abs_error"] < 0.01


def test_an_overflow_behind_the_noise_is_found(repo):
    failure = only_failure(changed(repo, sampler(), sampler(last="Mul(big, big)")))
    assert failure.message.startswith("Node last (Mul) overflows FP16")


@pytest.mark.parametrize(
    ("base", "head"),
    [(sampler("Tanh(mean)"), sampler()), (sampler(), sampler(last="Dropout(z, half, training)"))],
    ids=["first", "further"],
)
def test_noise_that_only_head_has_is_a_regression(repo, base, head):
    failure = only_failure(changed(repo, base, head))
    assert (failure.id, failure.change) == (RANDOM, "regressed")


def test_curing_an_overflow_may_uncover_a_smaller_error(repo):
    text = """g (float[batch, 256] x) => (float[batch, 256] y) {
        a = Add(x, k) c = Sub(a, k) b = Mul(c, gain) %s
    }"""
    overflows, cured = (
        model(text % end, k=100.0, gain=900.0)
        for end in ("s = Mul(b, b) y = Sqrt(s)", "y = Abs(b)")
    )
    assert only_failure(changed(repo, overflows, cured)).change == "unchanged"
    assert only_failure(changed(repo, cured, overflows)).change == "regressed"


@pytest.mark.parametrize(
    ("draw", "status"),
    [("RandomNormalLike(mean)", "warned"), ("Dropout(mean, half, training)", "failed")],
)
def test_a_new_model_may_be_meant_to_be_random_but_not_by_dropout(repo, draw, status):
    repo.write("README.md", "words").commit().holding(sampler(draw), dims=BATCH)
    assert by_id(repo.check("main", suites=["accuracy"]), RANDOM).status == status
