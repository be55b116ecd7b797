"""A decoder that rejects an empty cache, beside a base that has none."""

import pytest

from tests.support.decoders import decoder
from tests.support.repository import by_id

NEEDS_A_PAST = (
    "kept = Shape(old_k0)",
    "to = Constant<value_ints = [0, 0, 0, -1]>() same = Reshape(old_k0, to) kept = Shape(same)",
)


@pytest.mark.parametrize(
    ("options", "status"),
    [({"positions": True}, "passed"), ({"positions": True, "seed": 5}, "warned"), ({}, "not_run")],
    ids=["the same", "other weights", "the cache's length gives the positions"],
)
def test_it_is_compared_behind_a_cache_that_its_mask_hides(repo, options, status):
    repo.holding(decoder(mask=True)).commit()
    repo.holding(decoder("concat", mask=True, edit=NEEDS_A_PAST, **options))
    drift = by_id(repo.check("main", suites=["drift"], backend="ort-cpu"), "m/drift")
    assert drift.status == status
    assert ("fills the cache in 3 calls" in drift.message) == (status == "passed")
