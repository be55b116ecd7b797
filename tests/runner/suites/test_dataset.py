import numpy as np
import pytest

from tests.support.repository import (
    BATCH,
    assert_quiet,
    by_id,
    having,
    healthy,
    model,
    normal,
    only_failure,
)

SCORES = np.float32([[3, 2, 1], [1, 3, 2], [2, 1, 3], [3, 1, 2], [1, 2, 3]] * 3)
LABELS = np.int64([0, 1, 2, 2, 0] * 3)


def scaling(*factors, batch="batch"):
    return model(
        f"g (float[{batch}, 3] x) => (float[{batch}, 3] y) {{y = MatMul(x, w)}}",
        w=np.diag(factors).astype(float),
    )


def scored(repo, content, labels=LABELS, x=SCORES, precisions="fp32", **dataset):
    np.savez(repo.root / "eval.npz", x=x, y=labels)
    dataset = {"path": "eval.npz", "labels": "y", **dataset}
    return repo.holding(content, dims=BATCH, dataset=dataset, precisions=precisions)


@pytest.mark.parametrize(
    ("dataset", "labels", "score"),
    [
        ({"metric": "top1"}, LABELS, 0.6),
        ({"metric": "top1"}, np.eye(3)[LABELS], 0.6),
        ({"metric": "topk", "k": 2}, LABELS, 0.8),
        ({"metric": "mae"}, SCORES + 0.5, 0.5),
        ({"metric": "cosine"}, SCORES * -2, -1),
    ],
)
def test_each_metric_over_a_last_batch_that_is_not_full(repo, dataset, labels, score):
    report = scored(repo, scaling(1, 1, 1, batch=4), labels, **dataset).check(suites=["accuracy"])
    assert by_id(report, "m/accuracy/fp32/dataset").metrics["score"] == pytest.approx(score)


def test_a_score_is_compared_with_the_expected_one(repo):
    failure = only_failure(scored(repo, scaling(1, 1, 1), expected=0.9, tolerance=0.05).check())
    assert "scores top-1 60.0%" in failure.message
    assert "expects 0.9 ± 0.05" in failure.message


def test_a_score_is_compared_with_bases(repo):
    scored(repo, scaling(1, 1, 1), max_drop=0.1).commit()
    failure = only_failure(repo.write("m.onnx", scaling(1, 0, 1)).check("main"))
    assert (failure.change, failure.base.summary) == ("regressed", "top-1 60.0%")
    assert "top-1 60.0% on base became top-1 40.0%" in failure.message
    assert failure.acceptable


@pytest.mark.parametrize("first", [False, True], ids=["refreshed", "first"])
def test_base_is_scored_on_heads_dataset(repo, first):
    scored(repo, scaling(1, 1, 1))
    (repo.configure(dims=BATCH) if first else repo).commit()
    right = SCORES.argmax(1)
    report = scored(repo, scaling(1, 0, 1), right).check("main", suites=["accuracy"])
    failure = only_failure(report)
    assert (failure.change, failure.base.summary) == ("regressed", "top-1 100.0%")
    assert [r.id for r in report.results if "dataset" in r.id] == ["m/accuracy/fp32/dataset"]


def test_harder_data_is_no_regression(repo):
    scored(repo, scaling(1, 1, 1), SCORES.argmax(1)).commit()
    assert_quiet(scored(repo, scaling(2, 2, 2)).check("main", suites=["accuracy"]))


def test_a_base_that_cannot_take_heads_dataset_is_warned_of(repo):
    repo.holding(healthy(), dims=BATCH).commit()
    [warning] = having(scored(repo, scaling(1, 1, 1)).check("main", suites=["accuracy"]), "warned")
    assert "not compared" in warning.message
    assert "does not fit float32[batch, 16]" in warning.message


def test_a_miss_of_the_expected_score_is_excused_only_at_bases_size(repo):
    settings = {"expected": 0.7, "max_drop": 1}
    scored(repo, scaling(1, 1, 1), **settings).commit()
    for factors, change in [((2, 2, 2), "unchanged"), ((1, 0, 1), "regressed")]:
        report = repo.write("m.onnx", scaling(*factors)).check("main", suites=["accuracy"])
        assert only_failure(report).change == change


@pytest.mark.parametrize("backend", ["tensorrt-rtx", "ort-cpu"])
def test_a_precision_that_costs_more_than_max_drop_fails(repo, backend):
    report = scored(repo, scaling(1, 1, 1), x=SCORES + 5000, precisions="int8").check(
        backend=backend
    )
    failure = only_failure(report)
    assert failure.id == "m/accuracy/int8/dataset"
    assert failure.metrics == {
        "score": pytest.approx(0.4),
        "reference_score": pytest.approx(0.6),
        "samples": len(SCORES),
    }
    assert failure.estimate == (backend == "tensorrt-rtx")


@pytest.mark.parametrize("labels", [LABELS[:-1], np.append(LABELS, 0)])
def test_labels_that_do_not_fit_the_inputs_are_an_error(repo, labels):
    [error] = having(scored(repo, scaling(1, 1, 1), labels).check(suites=["accuracy"]), "error")
    assert "label" in error.message


def save(repo, path, **arrays):
    (repo.root / path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(repo.root / path, **arrays)


def dataset_result(repo, content, dims=BATCH, **dataset):
    repo.holding(content, dims=dims, dataset={"path": "eval.npz", **dataset})
    return by_id(repo.check(suites=["accuracy"]), "m/accuracy/fp32/dataset")


def test_segmentation_is_scored_by_pixel(repo):
    images, filters = normal(6, 3, 4, 4), normal(5, 3, 1, 1)
    masks = np.einsum("nchw,kc->nkhw", images, filters[:, :, 0, 0]).argmax(1)
    masks[0] = (masks[0] + 1) % 5
    save(repo, "eval.npz", x=images, labels=masks)
    text = "g (float[batch, 3, 4, 4] x) => (float[batch, 5, 4, 4] y) {y = Conv(x, w)}"
    assert dataset_result(repo, model(text, w=filters)).metrics["score"] == pytest.approx(5 / 6)


def test_a_folder_of_sentences_is_scored_by_token_without_padding(repo):
    table = normal(50, 5)
    right = table.argmax(-1)
    # The second has as many tokens as there are classes, and the third has no batch axis.
    save(
        repo,
        "eval/a.npz",
        ids=[[1, 2, 0], [3, 0, 0]],
        labels=[[*right[1:3], -100], [right[3], -100, -100]],
    )
    save(repo, "eval/more/b.npz", ids=[[4, 5, 6, 7, 8]], labels=[right[4:9]])
    save(repo, "eval/c.npz", ids=[9, 10], labels=(right[9:11] + 1) % 5)
    repo.write("eval/README.md", "Sentences").write("eval/._a.npz", "A resource fork")
    text = "g (int64[batch, seq] ids) => (float[batch, seq, 5] y) {y = Gather(t, ids)}"
    result = dataset_result(repo, model(text, t=table), BATCH | {"seq": [1, 4, 8]}, path="eval/")
    assert result.message.endswith(
        "top-1 80.0% in FP32 on 4 samples of eval. It counts 10 labels, without 3 that are padding."
    )


def test_an_output_with_its_batch_on_the_second_axis_is_read_so(repo):
    text = "g (float[batch, 3] x) => (float[3, batch] y) {h = Mul(x, x) y = Transpose(h)}"
    save(repo, "eval.npz", x=SCORES[[1, 2, 3]], labels=[1, 2, 0])
    assert dataset_result(repo, model(text)).metrics["score"] == 1


def test_a_score_that_would_be_wrong_is_an_error_with_its_cause(repo):
    save(repo, "eval.npz", x=SCORES, labels=LABELS + 1)
    result = dataset_result(repo, scaling(1, 1, 1))
    assert result.status == "error"
    assert "there is a label 3, and the output's classes are 0 to 2" in result.message


ERROR_RATE = """
import numpy as np
def error_rate(outputs, labels):
    print("scoring")
    chosen = np.concatenate([batch["y"] for batch in outputs]).argmax(1)
    return (np.array(list("abc"))[chosen] != np.concatenate(labels)).mean()
"""


def test_an_own_metric_gets_no_padding_rows_and_may_fall_as_it_improves(repo):
    settings = {"metric": "tools/metrics.py:error_rate", "lower_is_better": True}
    repo.write("tools/metrics.py", ERROR_RATE)
    scored(repo, scaling(1, 1, 1, batch=4), np.array(list("abc"))[LABELS], **settings).commit()
    report = repo.write("m.onnx", scaling(1, 0, 1, batch=4)).check("main", suites=["accuracy"])
    assert "error_rate 0.4 on base became error_rate 0.6" in only_failure(report).message
    assert not list(repo.root.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return {'f1': 1}", "it returns {'f1': 1}, which is not one number"),
        ("return float('nan')", "is nan, which is no score"),
    ],
)
def test_an_own_metric_that_gives_no_number_is_an_error(repo, body, cause):
    repo.write("metrics.py", f"def f1(outputs, labels): {body}")
    save(repo, "eval.npz", x=SCORES, labels=LABELS)
    result = dataset_result(repo, scaling(1, 1, 1), metric="metrics.py:f1")
    assert result.status == "error"
    assert cause in result.message
