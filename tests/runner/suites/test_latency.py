"""Verdicts on given timings, and the suite's plumbing. benchmarks/latency.py proves the rates."""

import random

import numpy as np
import pytest

from tests.support.gpu import without_gpu
from tests.support.repository import BATCH, Repository, by_id, healthy, model, normal, only_failure
from trt_ci.config.schema import Model, Target
from trt_ci.report import Environment
from trt_runner.backends.task import Task
from trt_runner.suites.latency.messages import Timing, timed
from trt_runner.suites.latency.statistics import compare, describe, median_interval
from trt_runner.suites.latency.worker import interleave
from trt_runner.suites.step import Step

ON_CPU = {"backend": "ort-cpu", "suites": ["latency"]}


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


def times(median, noise=0.05, seed=0, size=40):
    rng = random.Random(seed)
    return [median * rng.lognormvariate(0, noise) for _ in range(size)]


def result_for(*head_medians, hidden=False, budget=None):
    environment = Environment(backend="tensorrt-rtx", version="1", gpu="a GPU")
    task = Task.model_construct(
        model=Model(path="m", budget={"latency": budget}),
        target=Target(),
        environment=environment,
        hide_timings=hidden,
    )
    sizes = {"plan_bytes": 2000, "memory_bytes": 3000}
    head, base = Timing(times(head_medians[-1], 0), sizes), Timing(times(7.77, 0), sizes)
    step = Step(model="m", suite="latency", precision="fp16", repeated=len(head_medians) > 1)
    return timed(step, task, {}, head, base)


def test_the_interval_of_a_median_is_the_textbooks():
    assert median_interval(range(1, 101), 0.95) == (40, 61)
    assert median_interval(range(1, 21), 0.99) == (4, 17)
    assert describe(range(1, 101))["p95_ms"] == 95


@pytest.mark.parametrize(
    ("base", "head", "slower"),
    [
        (times(1), times(1.25, seed=1), True),
        (times(1), times(1, seed=1), False),
        (times(1), times(0.5, seed=1), False),
        (times(1, 0), times(1.05, 0), False),
        (times(0.01, 0), times(0.02, 0), False),
        (times(1, 0), [0.5, 0.5] * 8 + [1.5, 1.5] * 12, False),
        (times(1), times(1, seed=1)[:-4] + [100] * 4, False),
    ],
    ids=["slower", "same", "faster", "too small", "too brief", "within the noise", "outliers"],
)
def test_a_slowdown_exceeds_both_the_noise_and_the_least_size(base, head, slower):
    assert compare(base, head).slower is slower


def test_sides_take_turns_after_a_warm_up_that_is_not_counted():
    calls = []

    def timer(name):
        return lambda: calls.append(name) or float(len(calls))

    base, head = interleave([timer("b"), timer("h")])
    assert "".join(calls) == "bhhb" * (len(calls) // 4)
    assert min(base) > 8 and len(base) == len(head) >= 40


def test_noise_earns_more_rounds():
    def rounds(noise):
        rng = random.Random(0)
        timers = [lambda: 1.0, lambda: 1.1 + 0.1 * noise * rng.gauss(0, 1) + 0.5 * (not noise)]
        return len(interleave(timers)[0])

    assert rounds(noise=1) > rounds(noise=0)


def test_a_regression_must_repeat():
    assert result_for(9.99, 9.99).status == "failed"
    once = result_for(9.99, 7.77)
    assert once.status == "passed" and "did not repeat" in once.message


@pytest.mark.parametrize(
    ("median", "budget", "fails"),
    [(8.3, None, False), (8.3, "+5%", True), (9.99, "+50%", False), (7.77, "7 ms", True)],
)
def test_the_budget_sets_the_threshold(median, budget, fails):
    result = result_for(median, median, budget=budget)
    assert (result.status == "failed", result.acceptable) == (fails, fails)


def test_hidden_timings_leave_the_verdict_and_the_sizes():
    assert "9.99" in result_for(9.99, 9.99).message
    result = result_for(9.99, 9.99, hidden=True)

    assert result.status == "failed" and set(result.metrics) == {"plan_bytes", "memory_bytes"}
    for leak in ("9.99", "7.77", "%", "_ms", " ms"):
        assert leak not in result.model_dump_json()


@pytest.mark.slow
def test_much_more_work_is_a_regression_that_points_to_a_data_dependent_node(repo):
    repo.holding(healthy(), dims=BATCH).commit()
    text = """g (float[batch, 16] x) => (float[batch, 32] y) {
        h = MatMul(x, w) wide = MatMul(h, up) deep = MatMul(wide, square)
        [select] found = NonZero(deep) size = Size(found) n = Cast<to=1>(size) y = Add(h, n)}"""
    weights = {"w": normal(16, 32), "up": normal(32, 2048), "square": normal(2048, 2048)}
    report = repo.write("m.onnx", model(text, **weights)).check("main", **ON_CPU)

    result = by_id(report, "m/latency/fp32")
    assert (result.change, result.evidence, report.exit_status) == ("regressed", "cpu", 1)
    assert "select (NonZero)" in result.message and result.shape == {"batch": 4}
    assert result.metrics["ci_low_ms"] <= result.metrics["median_ms"] <= result.metrics["p95_ms"]
    assert result.base.metrics["median_ms"] > 0
    assert repo.steps.count("head: m/latency/fp32") == 2


def test_both_sides_run_at_a_size_that_both_allow(repo):
    repo.holding(healthy(), dims=BATCH).commit().configure(dims={"batch": [1, 16, 32]})

    result = by_id(repo.check("main", **ON_CPU), "m/latency/fp32")
    assert result.shape == {"batch": 4} and result.base


@pytest.mark.parametrize(("axis", "dims"), [("2", {}), ("n", {"n": [1, 2, 3]})])
def test_a_static_or_renamed_axis_of_base_decides_the_size_too(repo, axis, dims):
    text = "g (float[{0}, 16] x) => (float[{0}, 32] y) {{y = MatMul(x, w)}}"
    repo.holding(model(text.format(axis), w=normal(16, 32)), dims=dims).commit()
    repo.holding(model(text.format("batch"), w=normal(16, 32)), dims=BATCH)

    result = by_id(repo.check("main", **ON_CPU), "m/latency/fp32")
    assert result.shape == {"batch": 2} and result.base


def test_head_is_timed_alone_if_base_does_not_run(repo):
    text = "g (float[batch, 16] x) => (float[batch, 32] y) {y = Reshape(x, odd)}"
    repo.holding(model(text, odd=np.array([-1, 7])), dims=BATCH).commit()

    result = by_id(repo.write("m.onnx", healthy()).check("main", **ON_CPU), "m/latency/fp32")
    assert result.status == "passed" and "Base cannot be run" in result.message

    repo.configure(dims=BATCH, budget={"latency": "+5%"})
    assert "could not be checked" in only_failure(repo.check("main", **ON_CPU)).message


def test_an_unchanged_model_and_a_skipped_check_are_not_timed(repo):
    report = repo.holding(healthy(), dims=BATCH).commit().check("main", **ON_CPU)
    assert by_id(report, "m/latency/fp32").summary == "model unchanged" and not report.newsworthy
    assert "head: m/latency/fp32" not in repo.steps

    rule = {"match": "m/latency", "action": "skip", "reason": "shared machine"}
    report = repo.configure({"rules": [rule]}, dims=BATCH).check(**ON_CPU)
    assert by_id(report, "m/latency/fp32").rule and "head: m/latency/fp32" not in repo.steps


def test_the_cpu_is_timed_only_on_request(repo):
    report = repo.holding(healthy(), dims=BATCH).check(backend="ort-cpu")
    assert report.results and "latency" not in {result.suite for result in report.results}


@without_gpu
def test_with_no_gpu_latency_is_not_run(repo):
    report = repo.holding(healthy()).check(backend="tensorrt-rtx", suites=["latency"])

    result = by_id(report, "m/latency")
    assert (result.status, result.evidence, result.needs_gpu) == ("not_run", None, True)
