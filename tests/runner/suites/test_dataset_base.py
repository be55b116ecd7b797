"""A score against base's, where something else changed too."""

import numpy as np
import pytest

from tests.support.repository import BATCH, by_id, model, normal

X, W = normal(200, 16, std=1).astype(np.float32), normal(16, 10)
LABELS = (X @ W).argmax(1)
SCORED = {"dims": BATCH, "dataset": {"path": "d.npz"}}


def test_a_renamed_input_does_not_hide_a_drop(repo):
    def holding(name, weights):
        np.savez(repo.root / "d.npz", **{name: X, "offset": 0 * X, "labels": LABELS})
        text = f"""g (float[batch, 16] {name}, float[batch, 16] offset) => (float[batch, 10] y) {{
            a = Add({name}, offset) y = MatMul(a, w)}}"""
        return repo.holding(model(text, w=weights), **SCORED)

    holding("x", W).commit()
    report = holding("pixels", W[:, ::-1]).check("main", suites=["accuracy"], backend="ort-cpu")
    assert by_id(report, "m/accuracy/fp32/dataset").failure.kind == "score-below-base"


@pytest.mark.parametrize("backend", ["ort-cpu", "tensorrt-rtx"])
def test_a_loss_in_fp16_that_grew_is_seen_on_a_cpu_and_cannot_be_accepted(repo, backend):
    def holding(offset):
        text = """g (float[batch, 16] x) => (float[batch, 10] y) {
            c = MatMul(x, w) d = Add(c, offset) y = Sub(d, offset)}"""
        loose = {"precisions": ["fp16"], "tolerance": {"fp16": {"atol": 1000}}}
        return repo.holding(model(text, w=W, offset=offset), **SCORED, **loose)

    np.savez(repo.root / "d.npz", x=X, labels=LABELS)
    holding(1500.0).commit()
    report = holding(60_000.0).check("main", suites=["accuracy"], backend=backend, accept=True)
    result = by_id(report, "m/accuracy/fp16/dataset")
    assert result.blocks and result.metrics["score"] < 0.3


def test_a_score_that_base_had_is_not_lost_unseen(repo):
    def holding(nodes, width=16):
        np.savez(repo.root / "d.npz", x=X[:, :width], labels=LABELS)
        text = f"g (float[batch, {width}] x) => (float[batch, 10] y) {{ {nodes} }}"
        repo.holding(model(text, domains=', "own": 1', w=W[:width]), **SCORED)

    holding("y = MatMul(x, w)")
    repo.commit()
    for change in (("h = MatMul(x, w) y = own.Plugin(h)",), ("y = MatMul(x, w)", 8)):
        holding(*change)
        report = repo.check("main", suites=["accuracy"], backend="ort-cpu")
        result = by_id(report, "m/accuracy/fp32/dataset")
        assert result.blocks and result.acceptable, result.message


def test_samples_that_are_taken_out_of_the_dataset_must_be_accepted(repo):
    text = "g (float[batch, 16] x) => (float[batch, 10] y) {y = MatMul(x, w)}"
    np.savez(repo.root / "d.npz", x=X, labels=LABELS)
    repo.holding(model(text, w=W), **SCORED).commit()
    np.savez(repo.root / "d.npz", x=X[:150], labels=LABELS[:150])

    result = by_id(repo.check("main", suites=["accuracy"]), "m/accuracy/fp32/dataset")
    assert result.blocks and result.acceptable and "150 samples" in result.message
