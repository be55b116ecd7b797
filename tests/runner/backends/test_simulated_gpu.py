"""Our control flow on a GPU, over a simulated device. None of it says what TensorRT would do."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.forks.redirection import HARMLESS_PATH
from tests.support.programs import SCRIPTS, TRTBOT
from tests.support.repository import BATCH, assert_quiet, by_id, having, healthy, model
from trt_ci.report import Report

pytestmark = pytest.mark.slow

pytest.importorskip("tensorrt_rtx")
DEVICE = Path(__file__).parents[2] / "support/simulated_gpu"
RTX = {"targets": {"t": {"backend": "tensorrt-rtx"}}}
SIGMOID = "g (float[batch, 4] x) => (float[batch, 4] y) {t = Tanh(x) [gate] y = Sigmoid(t)}"


def simulating(**faults):
    path = {"PYTHONPATH": str(DEVICE), HARMLESS_PATH: "1"}
    return os.environ | path | {"SIMULATED_GPU": json.dumps(faults)}


def check(repo, *suites, **faults):
    chosen = [word for suite in suites for word in ("--suite", suite)]
    done = repo.command("--format", "json", *chosen, env=simulating(**faults))
    assert done.stdout, done.stderr
    return Report.model_validate_json(done.stdout)


def test_a_model_executes_at_each_profile_and_precision_and_is_timed(repo):
    profiles = {"small": BATCH, "large": {"batch": [8, 16, 32]}}
    repo.holding(healthy(), RTX, profiles=profiles, precisions=["fp32", "fp16"], probes=3)

    report = check(repo, "shapes", "accuracy", "latency")
    assert_quiet(report)
    executed = {result.suite for result in report.results if result.evidence == "executed"}
    assert executed == {"shapes", "accuracy", "latency"}
    # The device's clock charges 1 ms a node, and 100 ms for a call of the Python allocator.
    assert "median 2 ms" in by_id(report, "m/latency/fp32").message


def test_a_shape_input_and_an_input_that_is_also_an_output(repo):
    text = """g (float[1, 4] x, int64[2] size) => (float[rows, 4] y, float[1, 4] x) {
        y = Expand(x, size)}"""
    inputs = {"size": {"values": [[1, 4], [3, 4], [9, 4]]}}

    report = check(repo.holding(model(text), RTX, inputs=inputs, probes=3), "shapes")
    assert_quiet(report)
    assert report.executed


def test_one_failed_trial_is_not_remembered(repo):
    repo.holding(healthy(), RTX, dims=BATCH)

    assert check(repo, "coverage", unloadable="*").environment.gpu is None
    assert check(repo, "coverage").environment.gpu == "simulated GPU"


def test_an_engine_that_does_not_load_is_a_failure_at_its_node(repo):
    report = check(repo.holding(model(SIGMOID), RTX, dims=BATCH), unloadable="Sigmoid")

    [failure] = having(report, "failed")
    assert not having(report, "error") and [node.name for node in failure.nodes] == ["gate"]
    assert "does not load" in failure.message and "no kernel image" in failure.message


@pytest.mark.parametrize(
    ("suite", "faults"), [("shapes", {"memory": 600}), ("coverage", {"starved": "Tanh"})]
)
def test_running_out_of_memory_is_not_blamed_on_the_model(repo, suite, faults):
    """At the largest batch the input takes 512 bytes, and the output 1,024."""
    report = check(repo.holding(healthy(), RTX, dims=BATCH), suite, **faults)

    [error] = having(report, "error")
    assert "Ran out of memory" in error.message and not having(report, "failed")


def test_a_sticky_error_reaches_no_other_shape_or_model(repo):
    large = {"path": "m.onnx", "dims": BATCH}
    small = {"path": "m.onnx", "dims": {"batch": [1, 2, 4]}}
    repo.holding(healthy(), {**RTX, "models": {"large": large, "small": small}})

    report = check(repo, "shapes", illegal_at=8)
    [trouble] = having(report, "error") + having(report, "failed")
    assert trouble.model == "large" and "illegal memory access" in trouble.message
    assert "x [8, 16]" in trouble.message
    assert {r.model for r in having(report, "passed") if r.evidence == "executed"} == {"small"}


def test_doctor_exercises_a_backend_and_writes_what_is_broken(tmp_path):
    # With no bubblewrap on the path, since a sandbox would hide the simulation.
    env, file = simulating(unloadable="Expand") | {"PATH": str(SCRIPTS)}, tmp_path / "gpu.json"
    done = subprocess.run([TRTBOT, "doctor", "--report", file], env=env, capture_output=True)

    rtx = [f for f in json.loads(file.read_text())["findings"] if f["topic"] == "tensorrt-rtx"]
    [broken] = [finding["text"] for finding in rtx if finding["state"] == "broken"]
    assert done.returncode == 3 and broken.startswith("a shape input: The engine builds, but")
    assert sum("matches the CPU" in finding["text"] for finding in rtx) == 4


def test_a_shape_input_that_only_tensorrt_knows_gets_its_range(repo):
    text = "g (int64 n) => (float[k] y) {y = HannWindow(n)}"
    report = check(repo.holding(model(text), RTX, inputs={"n": {"range": [2, 20]}}), "shapes")
    assert_quiet(report)
    assert report.executed
