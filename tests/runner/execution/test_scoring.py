import numpy as np
import pytest
from pydantic import ValidationError

from trt_ci.config.dataset import Dataset
from trt_runner.execution.scoring.classification import TopK
from trt_runner.execution.scoring.metric import Regression, UnscorableError

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(8, 6))
CLASSES = LOGITS.argmax(1)
PIXELS = RNG.normal(size=(2, 3, 4, 5))
CUBE = RNG.normal(size=(2, 4, 4, 4))
TOKENS = RNG.normal(size=(2, 7, 3))
ONE = np.float32([[-2], [0.2], [3], [-0.1]])
FIRST_TOKENS = np.arange(7) < 4


def score(*batches, dynamic=(), **settings):
    dataset = Dataset(path="eval.npz", **settings)
    metric = TopK(dataset, dataset.top_k, dynamic) if dataset.top_k else Regression(dataset)
    for output, labels in zip(batches[::2], batches[1::2], strict=True):
        metric.add(np.asarray(output), np.asarray(labels))
    return metric.score(0).value


PERFECT = {
    "classes": (LOGITS, CLASSES, {}),
    "a column of floats": (LOGITS, CLASSES[:, None].astype("f"), {}),
    "a pooled map": (LOGITS[..., None, None], CLASSES, {}),
    "one-hot": (LOGITS, np.eye(6)[CLASSES], {}),
    "one-hot of a pooled map": (LOGITS[..., None, None], np.eye(6)[CLASSES], {}),
    "one-hot of a pooled map, channels last": (LOGITS[:, None, None], np.eye(6)[CLASSES], {}),
    "one-hot on both sides": (np.eye(6, dtype=int)[CLASSES], np.eye(6)[CLASSES], {}),
    "smoothed": (LOGITS, 0.9 * np.eye(6)[CLASSES] + 0.1 / 6, {}),
    "quantized logits": (np.int8(LOGITS * 40), CLASSES, {}),
    "quantized and one-hot": (np.int8(LOGITS * 40), np.eye(6)[CLASSES], {}),
    "chosen classes": (CLASSES, CLASSES, {}),
    "ranked classes": (np.argsort(-LOGITS)[:, :3], CLASSES, {}),
    "pixels": (PIXELS, PIXELS.argmax(1), {}),
    "pixels with a channel": (PIXELS, PIXELS.argmax(1)[:, None], {}),
    "pixels, channels last": (PIXELS, PIXELS.argmax(3), {}),
    "one-hot pixels": (PIXELS, PIXELS.max(1, keepdims=True) == PIXELS, {}),
    "a mask of classes": (np.uint8(PIXELS.argmax(1)), PIXELS.argmax(1), {}),
    "void pixels": (
        PIXELS,
        np.where(PIXELS[:, 0] > 0, 255, PIXELS.argmax(1)),
        {"ignore_label": 255},
    ),
    "a given axis": (CUBE, CUBE.argmax(3), {"class_axis": -1}),
    "the only static axis": (CUBE, CUBE.argmax(1), {"dynamic": (-1, -2)}),
    "a position in a sequence": (LOGITS, CLASSES, {"dynamic": (-1,)}),
    "padded tokens": (TOKENS, np.where(FIRST_TOKENS, TOKENS.argmax(2), -100), {}),
    "padded one-hot tokens": (TOKENS, np.eye(3)[TOKENS.argmax(2)] * FIRST_TOKENS[:, None], {}),
    "one logit": (ONE, [0, 1, 1, 0], {}),
    "one probability": (1 / (1 + np.exp(-ONE[:, 0])), [False, True, True, False], {}),
    "one logit a pixel": (PIXELS[:, :1], PIXELS[:, 0] > 0, {}),
    "one logit a token": (TOKENS[..., :1], TOKENS[..., 0] > 0, {}),
}


@pytest.mark.parametrize("case", PERFECT)
def test_a_perfect_model_scores_one_and_its_opposite_does_not(case):
    output, labels, settings = PERFECT[case]
    assert score(output, labels, **settings) == 1
    assert score(1 - output, labels, **settings) < 0.7


REFUSED = {
    "counted from one": (LOGITS, np.full(8, 6), {}, "classes are 0 to 5"),
    "unknown padding": (LOGITS, np.full(8, -1), {}, "ignore_label: -1"),
    "signs": (ONE, [-1, 1, 1, -1], {}, "classes are 0 to 1"),
    "classes for one logit": (ONE, [0, 1, 2, 0], {}, "there is a label 2"),
    "target values": (ONE, ONE, {}, "is no class"),
    "several labels": (LOGITS, LOGITS > 0, {}, "not one-hot"),
    "no label in a row": (LOGITS, np.eye(8, 6), {}, "not one-hot"),
    "an ambiguous axis": (CUBE, CUBE.argmax(1), {}, "axis 1 or 2 or 3"),
    "another resolution": (PIXELS, np.zeros((2, 8, 10)), {}, "without its class axis"),
    "a label for all tokens": (TOKENS, [0, 1], {}, "without its class axis"),
    "only padding": (LOGITS, np.full(8, -100), {}, "every label is padding"),
    "too large a k": (LOGITS[:, :5], np.zeros(8), {"metric": "top5"}, "any model scores 100%"),
    "votes": (np.int64(LOGITS > 0), CLASSES, {}, "no ranking"),
    "one quantized logit": (np.int8(ONE * 40), [0, 1, 1, 0], {}, "no known threshold"),
    "too few ranks": (CLASSES, CLASSES, {"metric": "top5"}, "ranks only 1"),
    "another layout": (PIXELS, np.moveaxis(PIXELS, 1, 3), {"metric": "mae"}, "one shape"),
    "the cosine of a number": (ONE, ONE, {"metric": "cosine"}, "only its sign"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_has_no_sure_score_is_refused(case):
    output, labels, settings, cause = REFUSED[case]
    with pytest.raises(UnscorableError, match=cause):
        score(output, labels, **settings)


def test_one_hot_labels_are_not_scored_value_by_value():
    wrong = np.eye(6, dtype=int)[(CLASSES + 1) % 6]
    for output in (wrong, wrong[:, None, None] - 0.5, wrong[..., None] - 0.5):
        assert score(output, np.eye(6)[CLASSES]) == 0


def test_nan_and_a_constant_earn_nothing():
    assert score(np.full((4, 3), np.nan), [0, 0, 1, 2]) == 0
    assert score(np.full((2, 1), np.nan), [0, 1]) == 0
    assert score(np.zeros((4, 3)), [0, 1, 1, 2]) == 0.25


def test_a_batch_of_small_logits_is_not_taken_for_probabilities():
    assert score([[0.2], [0.3]], [1, 1], [[-4.0]], [0]) == 1


def test_mae_weighs_each_value_alike_and_leaves_out_gaps():
    assert (
        score([[1.0, 1, 1]], [[0, 0, 0]], [[5.0, 9]], [[0, -1]], metric="mae", ignore_label=-1) == 2
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"metric": "../metrics.py:f1"}, "leaves the repository"),
        ({"metric": "metrics.py"}, "must be FILE:FUNCTION"),
        ({"metric": "top1", "lower_is_better": True}, "a higher top1 is better"),
    ],
)
def test_a_metric_that_makes_no_sense_is_a_config_error(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        Dataset(path="eval.npz", **settings)
