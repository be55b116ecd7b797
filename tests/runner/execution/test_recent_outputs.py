import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

from trt_runner.execution import recent_outputs
from trt_runner.execution.recent_outputs import RecentOutputs, digest_of_feed


def runs_for(feeds, megabytes):
    recent, runs = RecentOutputs(), []

    def run(index):
        runs.append(index)
        return {"y": np.broadcast_to(np.uint8(index), megabytes * 10**6)}

    for index, feed in enumerate(feeds):
        recent.of({"x": feed}, lambda index=index: run(index))
    return runs


def test_only_equal_values_of_one_type_and_shape_share_a_run():
    zeros = np.zeros(4, np.float32)
    texts = [np.array([text], object) for text in ("a", "b", "a")]
    feeds = [zeros, zeros + 1, zeros.reshape(2, 2), zeros.view(np.int32), zeros + 1, zeros, *texts]
    assert runs_for(feeds, 1) == [0, 1, 2, 3, 6, 7]


def test_the_first_outputs_stay_and_the_least_recent_go():
    assert runs_for(map(np.array, [0, 1, 2, 1, 3, 1, 2, 0]), 30) == [0, 1, 2, 4, 6]
    assert runs_for(map(np.array, [0, 1, 1, 0]), 100) == [0, 1, 2]


def test_small_plain_outputs_are_kept_as_they_were():
    small = {"a/b": np.float16([[np.nan, 1]]), "flag": np.array(True), "none": np.zeros((0, 3))}
    others = [np.array(["text"], object), np.zeros(40_000), [np.zeros(1)], np.ones(2, bfloat16)]
    earlier, later = RecentOutputs(), RecentOutputs()
    for index, outputs in enumerate([*({"y": other} for other in others), small]):
        earlier.of({"x": np.array(index)}, lambda outputs=outputs: outputs)
    kept = earlier.to_keep()
    later.add(kept.model_validate_json(kept.model_dump_json()))

    assert len(kept.by_feed) == 1
    found = later.of({"x": np.array(4)}, dict)
    for name, values in small.items():
        np.testing.assert_array_equal(found[name], values, strict=True)


@pytest.mark.parametrize(
    ("megabytes", "costly_from", "kept"), [(3, 0, 2), (5, 0, 1), (9, 0, 0), (3, math.inf, 0)]
)
def test_a_costly_first_batchs_samples_are_kept_if_they_fit(
    megabytes, costly_from, kept, monkeypatch
):
    monkeypatch.setattr(recent_outputs, "_COSTLY_SECONDS", costly_from)
    recent = RecentOutputs()

    def sample(index):
        return recent.of({"x": np.array(index)}, lambda: {"y": np.zeros(megabytes * 10**6, bool)})

    recent.of({"x": np.arange(2)}, lambda: {"y": np.stack([sample(0)["y"], sample(1)["y"]])})
    sample(2)
    assert [*recent.to_keep().by_feed] == [digest_of_feed({"x": np.array(n)}) for n in range(kept)]
