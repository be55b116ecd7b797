"""A language model's dataset whose labels are its input."""

import numpy as np
import pytest

from tests.support.repository import BATCH, by_id, model

IDS = (np.arange(21)[:, None] + np.arange(12)) % 50
PADDED = np.where(np.arange(12) < 9, IDS, -100)


def counting(step, last="logits = Identity(scores)", declared="float[batch, 12, 50]"):
    """It predicts the token that is ``step`` above each of its input's."""
    text = f"g (int64[batch, 12] ids) => ({declared} logits) {{ scores = Gather(t, ids) {last} }}"
    return model(text, t=np.roll(np.eye(50), step, 1))


@pytest.fixture
def scored(repo):
    def scored(head, labels, base=None):
        np.savez(repo.root / "d.npz", ids=IDS, labels=labels)
        repo.holding(base or head, dims=BATCH, dataset={"path": "d.npz"}).commit()
        repo.write("m.onnx", head)
        report = repo.check(base and "main", suites=["accuracy"], backend="ort-cpu")
        return by_id(report, "m/accuracy/fp32/dataset")

    return scored


@pytest.mark.parametrize(
    ("net", "labels", "said"),
    [
        (counting(1), IDS, "on the next token. It counts 231 labels"),
        (counting(1), PADDED, "on the next token. It counts 168 labels"),
        (
            counting(1, "logits = ArgMax<axis = 2, keepdims = 0>(scores)", "int64[batch, 12]"),
            IDS,
            "on the next token",
        ),
        (counting(0), IDS, "which the model gives back. It counts 252 labels"),
        (counting(1), (IDS + 1) % 50, "100.0%. It counts 252 labels"),
    ],
    ids=["unshifted", "padded", "chosen tokens", "an autoencoder", "shifted already"],
)
def test_a_perfect_model_has_a_perfect_score(scored, net, labels, said):
    result = scored(net, labels)
    assert (result.status, result.metrics["score"]) == ("passed", 1) and said in result.message


@pytest.mark.parametrize(
    ("base", "head", "kind"),
    [(1, 7, "score-below-base"), (0, 7, "score-below-base"), (1, 0, "score-not-compared")],
    ids=["a language model", "an autoencoder", "one becomes the other"],
)
def test_a_ruined_model_fails(scored, base, head, kind):
    assert scored(counting(head), IDS, counting(base)).failure.kind == kind
