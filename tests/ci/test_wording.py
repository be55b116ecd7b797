"""Each kind of number has one format."""

from math import inf, nan

import pytest

from trt_ci.wording import agreement, cosine, figure, growth, quantity, score


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (quantity(6_223_000), "6.22 M"),
        (figure(919_876.5), "920,000"),
        (figure(999.7), "1,000"),
        (figure(1.7649), "1.76"),
        (figure(-0.0), "0"),
        (figure(2.384e-7), "2.38e-07"),
        (figure(inf), "inf"),
        (score(0.6556, is_share=True), "65.6%"),
        (score(0.031249, is_share=False), "0.03125"),
        (growth(1_000_000, 999_999), "0%"),
        (growth(100, 105.1), "+5.1%"),
        (growth(1, 4), "+300%"),
        (growth(0, 4), "from none"),
        (cosine(0.9999996), "0.999999"),
        (cosine(1 - 1e-15), "1"),
        (cosine(0.98996), "0.9899"),
        (cosine(nan), "nan"),
        (agreement(0.6578), "65.7%"),
        (agreement(0.99999), "99.9%"),
        (agreement(0.29), "29.0%"),
    ],
)
def test_a_number_reads_as_expected(shown, expected):
    assert shown == expected
