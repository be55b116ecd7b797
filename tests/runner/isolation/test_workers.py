"""Native code that crashes or hangs costs one check, not the run."""

import subprocess

import pytest

from tests.support.programs import require
from tests.support.repository import BATCH, assert_quiet, by_id, having, healthy, model

pytestmark = pytest.mark.slow

PLUGIN = """
#include <cstdlib>
__attribute__((constructor)) static void start() {
    if (std::getenv("PLUGIN_CRASHES")) *static_cast<volatile int *>(nullptr) = 1;
}
"""
ENDLESS = """g (float[2] x) => (float[2] y) {
    y = Loop("", yes, x) <body = b (int64 i, bool go, float[2] h) => (bool on, float[2] next) {
        on = Identity(go) next = Neg(h)
    }>
}"""


@pytest.fixture
def plugin(repo):
    repo.write("plugin.cpp", PLUGIN)
    subprocess.run(
        [require("g++"), "-shared", "-fPIC", "-o", "plugin.so", "plugin.cpp"],
        cwd=repo.root,
        check=True,
    )
    return "plugin.so"


def test_a_crash_becomes_that_checks_result_and_is_never_reused(repo, plugin):
    assert_quiet(
        repo.holding(healthy(), {"targets": {"t": {"plugins": plugin}}}, dims=BATCH).check()
    )
    target = {"plugins": plugin, "env": {"PLUGIN_CRASHES": 1}}
    repo.configure({"targets": {"t": target}}, dims=BATCH)
    for _ in range(2):
        report = repo.check()
        [crash] = having(report, "error")
        assert "crashed (Segmentation fault) while starting the backend" in crash.message
        assert crash.id == "m/coverage/fp32"
        assert not crash.reused
        assert by_id(report, "m/shapes/fp32").status == "passed"
        assert report.exit_status == 3


def test_a_plugin_that_does_not_load_is_an_error(repo):
    report = repo.holding(healthy(), {"targets": {"t": {"plugins": "gone.so"}}}, dims=BATCH).check()
    assert "A plugin library does not load" in by_id(report, "m/coverage/fp32").message
    assert report.exit_status == 3


def test_a_hang_is_stopped_once_and_the_other_checks_go_on(repo, monkeypatch):
    # For this one step alone, so that a slow machine stops no other.
    monkeypatch.setattr(
        "trt_runner.check.planning._time_limit",
        lambda step, task: 2 if step.id == "endless/shapes/fp32" else 600,
    )
    report = (
        repo.write("endless.onnx", model(ENDLESS, yes=True))
        .write("fine.onnx", healthy())
        .commit()
        .check()
    )
    [hang] = having(report, "error")
    assert (hang.model, hang.suite) == ("endless", "shapes")
    assert "time limit of 2 s while running the reference" in hang.message
    assert by_id(report, "endless/accuracy/fp32/outputs").status == "not_run"
    assert by_id(report, "fine/shapes/fp32").status == "passed"
