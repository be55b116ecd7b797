import csv
import json
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest

from tests.support.gpu import without_gpu
from tests.support.repository import invoke
from trt_runner.backends.error_texts import brief_cause
from trt_runner.execution.comparison.agreement import onnx_test_difference

# Makes the real ONNX Runtime crash on one case and hang on another.
SABOTAGE = """
import os, signal, sys, time
if "trt_runner.isolation.workers.worker" in sys.orig_argv:
    import onnxruntime
    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, *arguments, **options):
            if b"test_sinh_example" in model.read_bytes():
                os.kill(os.getpid(), signal.SIGSEGV)
            if b"test_sin_example" in model.read_bytes():
                time.sleep(600)
            super().__init__(model, *arguments, **options)
    onnxruntime.InferenceSession = Session
"""


def conformance(backend, match, *arguments):
    return invoke("conformance", "--backend", backend, "--match", match, *arguments)


def report_of(backend, match, *arguments):
    done = conformance(backend, match, "--format", "json", *arguments)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    return {r["id"].removeprefix("conformance/"): r for r in report["results"]}, report


def rows_of(path):
    with path.open(newline="") as file:
        return {row[0]: row[1:] for row in csv.reader(file)}


@pytest.mark.slow
@without_gpu
def test_with_no_gpu_a_pass_is_a_build_and_a_refusal_is_no_error():
    results, report = report_of("tensorrt-rtx", "test_[ad][be][st]*")

    assert (results["test_abs"]["status"], results["test_abs"]["evidence"]) == ("passed", "built")
    assert "not executed" in results["test_abs"]["message"]
    assert results["test_det_2d"]["status"] == "failed"
    assert results["test_det_2d"]["nodes"][0]["operator"] == "Det"
    [(cause, names)] = report["conformance"]["causes"].items()
    assert cause.startswith("no implementation") and names == ["test_det_2d", "test_det_nd"]
    operators = report["conformance"]["operators"]
    assert (operators["passed"], operators["loaded"]) == (1, 2) and operators["total"] > 200


@pytest.mark.slow
def test_cases_that_need_constant_operands_are_counted_apart():
    results, report = report_of("tensorrt-rtx", "test_reduce_mean_*keepdims_example")

    assert results["test_reduce_mean_keepdims_example"]["constant_operands"] is True
    tally = report["conformance"]["cases"]["node"]
    assert tally == {"cases": len(results), "passed": 0, "passed_with_constants": len(results)}
    assert report["conformance"]["operators"]["only_with_constants"] == 1


@pytest.mark.slow
def test_a_shape_input_gets_a_profile_and_passes_original():
    results, _ = report_of("tensorrt-rtx", "test_reshape_one_dim")

    [result] = results.values()
    assert (result["status"], result["constant_operands"]) == ("passed", False)


@pytest.mark.slow
def test_coverage_names_attributes_values_and_types():
    results, report = report_of("ort-cpu", "test_leakyrelu*")

    assert {r["evidence"] for r in results.values()} == {"cpu"}
    covered = report["conformance"]["coverage"]["LeakyRelu"]
    assert covered["attributes"] == {"alpha": 1} and covered["types"] == ["float"]
    assert (covered["passed"], covered["cases"]) == (3, 3)


@pytest.mark.slow
def test_sequences_strings_and_types_that_numpy_lacks_reach_the_backend():
    results, _ = report_of("ort-cpu", "test_[cs][aet][qrs]*")
    for name in (
        "sequence_model1",
        "string_concat",
        "cast_BFLOAT16_to_FLOAT",
        "cast_INT4_to_FLOAT",
    ):
        assert results[f"test_{name}"]["status"] == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "words"),
    [("text", "Operators (passed/loaded/total): 1/1/"), ("markdown", "| Abs ")],
)
def test_tables(form, words):
    assert words in conformance("ort-cpu", "test_abs", "--format", form).stdout


@pytest.mark.slow
def test_junit():
    root = ElementTree.fromstring(conformance("ort-cpu", "test_abs", "--format", "junit").stdout)
    assert [case.get("name") for case in root.iter("testcase")] == ["conformance/test_abs"]


@pytest.mark.slow
def test_a_crash_or_a_hang_costs_one_case(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("TRTBOT_TIME_LIMIT", "5")
    results, _ = report_of("ort-cpu", "test_sin*")

    assert "Segmentation fault" in results["test_sinh_example"]["message"]
    assert "hung" in results["test_sin_example"]["message"]
    assert results["test_sin"]["status"] == results["test_sinh"]["status"] == "passed"


@pytest.mark.slow
def test_csv_files_keep_other_backends_and_hold_no_formula(tmp_path):
    (tmp_path / "nodes.csv").write_text("Op,other\nAbs,=1+1\nOld,Passed!\nSummary,2/2 passed\n")
    report_of("ort-cpu", "test_squeezenet", "--csv", tmp_path)
    assert rows_of(tmp_path / "models.csv") == {
        "Model": ["ort-cpu"],
        "squeezenet_old": ["8/8 nodes covered: Passed!"],
        "Summary": ["1/1 model tests passed"],
    }
    for match in ("test_neg", "test_[ad][be][st]*"):
        report_of("tensorrt-rtx", match, "--csv", tmp_path)

    nodes = rows_of(tmp_path / "nodes.csv")
    assert nodes["Op"] == ["other", "ort-cpu", "tensorrt-rtx"]
    assert nodes["Abs"] == ["'=1+1", "Skipped!", "Passed!"]
    assert nodes["Det"] == ["Skipped!", "Skipped!", "Failed!"]
    assert nodes["Neg"][2] == "Skipped!"
    assert nodes["Old"] == ["Passed!", "Skipped!", "Skipped!"]
    assert list(nodes)[-1] == "Summary" and nodes["Summary"][0] == "2/2 passed"
    assert nodes["Summary"][2] == f"1/{len(nodes) - 3} node tests passed"
    assert list(rows_of(tmp_path / "metadata.csv")) == ["Latest Update"]


@pytest.mark.slow
def test_a_foreign_csv_file_is_left_alone(tmp_path):
    (tmp_path / "nodes.csv").write_text("name,price\n")
    done = conformance("ort-cpu", "test_abs", "--csv", tmp_path)

    assert done.returncode == 2 and "first column is not Op" in done.stderr
    assert (tmp_path / "nodes.csv").read_text() == "name,price\n"


@pytest.mark.slow
def test_a_pattern_that_matches_nothing_is_bad_usage():
    done = conformance("ort-cpu", "abs")
    assert (done.returncode, done.stdout) == (2, "") and "matches 'abs'" in done.stderr


ONE = np.ones(2, np.float32)


@pytest.mark.parametrize(
    ("actual", "expected", "kind"),
    [
        (ONE * 1.0005, ONE, None),
        (ONE * np.nan, ONE * np.nan, None),
        ((ONE * 1.01).astype(ml_dtypes.bfloat16), ONE.astype(ml_dtypes.bfloat16), None),
        (None, None, None),
        (ONE * 1.01, ONE, "wrong values"),
        (ONE * np.nan, ONE, "wrong values"),
        (np.array(["a"], object), np.array(["b"], object), "wrong values"),
        ([ONE, ONE], [ONE, ONE * 2], "wrong values"),
        (ONE[:1], ONE, "wrong shape"),
        ([], [ONE], "wrong shape"),
        (ONE, ONE.astype(np.float64), "wrong type"),
        (None, ONE, "wrong type"),
    ],
)
def test_outputs_are_compared_by_type_shape_and_value(actual, expected, kind):
    assert (onnx_test_difference(actual, expected, 1e-3, 1e-7) or [None])[0] == kind


def test_a_cause_holds_neither_a_condition_nor_a_name():
    assert brief_cause('(p == 1) && "Only L1 is supported."') == "Only L1 is supported"
    assert brief_cause("node_of_Y: Key and Value differ. More.") == "Key and Value differ"
