"""What the default tolerance takes for rounding, and what it does not."""

import numpy as np
import pytest

from trt_ci.config.schema import ToleranceConfig
from trt_runner.execution.comparison.agreement import measure
from trt_runner.execution.comparison.tolerance import Tolerance

FP16 = Tolerance("fp16")
EXPECTED = np.random.default_rng(0).normal(size=(4, 300, 64)).astype(np.float32)
ALLOWED = FP16.of(EXPECTED)


def long_tailed():
    """Errors as multiples of the tolerance, falling off as a deep network's do."""
    ranks = np.random.default_rng(1).permutation(EXPECTED.size) + 1
    return (2.5 / ranks**0.7).reshape(EXPECTED.shape)


def judged(ratios, tolerance=FP16):
    return measure("y", (EXPECTED + ratios * ALLOWED).astype(np.float32), EXPECTED, tolerance)


def test_the_tail_of_rounding_error_is_no_mismatch_unless_the_config_gives_a_tolerance():
    found = judged(long_tailed())
    assert (found.problem, found.beyond) == ("", 3)
    assert judged(long_tailed(), Tolerance("fp16", ToleranceConfig(rtol=0.01))).problem


@pytest.mark.parametrize(
    ("where", "times"),
    [
        (np.s_[1, 7, 3:5], 20),
        (np.s_[2, 5, :], 1.5),
        (np.s_[0, ::2, 9], 1.5),
        (np.s_[:, ::10, ::20], 1.5),
    ],
    ids=["two badly wrong values", "one row", "one channel", "many slightly wrong values"],
)
def test_wrong_values_do_not_hide_in_the_tail(where, times):
    ratios = long_tailed()
    ratios[where] = times
    assert "beyond the tolerance" in judged(ratios).problem


def test_a_lone_error_among_exact_values_is_no_tail():
    ratios = np.full(EXPECTED.shape, 0.01)
    ratios[0, 0, 0] = 2
    assert judged(ratios).problem


def test_an_outputs_own_tolerance_is_laid_over_that_for_all():
    given = ToleranceConfig(rtol=0, atol=0.1, outputs={"box*": {"atol": 2}})
    actual, expected = np.float32([101, 50]), np.float32([100, 50])
    assert not measure("boxes", actual, expected, Tolerance("fp16", given)).problem
    assert measure("boxes", actual + 1.5, expected, Tolerance("fp16", given)).problem
    assert measure("scores", actual, expected, Tolerance("fp16", given)).problem
    only_boxes = Tolerance("fp16", ToleranceConfig(outputs={"boxes": {"rtol": 0, "atol": 0.1}}))
    assert measure("boxes", actual, expected, only_boxes).problem
    assert not measure("scores", actual, expected, only_boxes).problem


@pytest.mark.parametrize(
    ("levels", "maker", "agrees"),
    [(200, "Round", True), (200, "ArgMax", False), (2, "Round", False)],
)
def test_one_step_of_a_byte_is_rounding_only_in_a_measurement(levels, maker, agrees):
    expected = (np.arange(400) % levels).astype(np.uint8)
    tolerance = Tolerance("fp16", producers={"y": frozenset([maker])})
    assert (not measure("y", expected + 1, expected, tolerance).problem) == agrees


@pytest.mark.parametrize(("row", "agrees"), [(0, True), (4, False)])
def test_scores_beside_boxes_are_judged_on_their_own_scale(row, agrees):
    expected = np.random.default_rng(0).random((2, 6, 500)).astype(np.float32)
    expected[:, :4] *= 640
    actual = expected.copy()
    actual[:, row] += 0.4
    tolerance = Tolerance("fp16", producers={"y": frozenset(["Mul", "Sigmoid"])})
    assert (not measure("y", actual, expected, tolerance).problem) == agrees
