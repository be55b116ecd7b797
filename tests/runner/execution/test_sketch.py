import numpy as np
import pytest

from tests.support.repository import normal
from trt_runner.execution.comparison.sketch import are_near


@pytest.mark.parametrize("place", [0, -1, slice(None)])
def test_a_change_is_seen_wherever_it_lies_and_rounding_is_not(place):
    old = np.float32(normal(100_000))
    changed, rounded = old.copy(), old.copy()
    changed[place] += 0.01
    rounded[place] = np.nextafter(old[place], np.float32(1))
    assert not are_near(changed, old, 1e-6) and are_near(rounded, old, 1e-6)


@pytest.mark.parametrize("hidden", [-1e9, -3e38, -np.inf, np.nan])
def test_masks_that_hide_with_other_values_are_near(hidden):
    old, new = (np.triu(np.full((100, 100), value, np.float32), 1) for value in (-1e5, hidden))
    assert are_near(new, old, 1e-6) and are_near(old, new, 1e-6)
    assert not are_near(new.T, old, 1e-6)
