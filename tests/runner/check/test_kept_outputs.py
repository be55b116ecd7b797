"""Base's outputs, from the check that it had as head."""

import numpy as np
import pytest

from tests.support.repository import BATCH, by_id, healthy, model, normal
from trt_runner.check import kept_outputs
from trt_runner.check.request import CheckRequest
from trt_runner.check.run import run_check
from trt_runner.isolation.workers.process import Worker
from trt_runner.workspace.cache import default_cache_dir
from trt_runner.workspace.git.local import working_tree


@pytest.fixture
def drift(repo, monkeypatch):
    """Drift's result, and how many times it ran a whole model."""
    call, receive, runs = Worker.call, Worker._receive, []

    def calling(self, function, *arguments, **options):
        self.in_drift = function.endswith("perform_on_pair")
        return call(self, function, *arguments, **options)

    def receiving(self, deadline):
        message = receive(self, deadline)
        runs.append(self.in_drift and message.get("doing") == "running the reference")
        return message

    monkeypatch.setattr(Worker, "call", calling)
    monkeypatch.setattr(Worker, "_receive", receiving)

    def drift(head, dims=BATCH, **options):
        runs.clear()
        report = repo.holding(head, dims=dims).check("main", **options)
        return by_id(report, "m/drift"), sum(runs)

    return drift


@pytest.fixture
def checked(repo):
    repo.holding(healthy(), dims=BATCH).commit().check()


def test_base_does_not_run_again_and_the_result_is_the_same(checked, drift):
    kept, runs = drift(healthy(1))
    anew, more_runs = drift(healthy(1), no_cache=True, suites=["drift"])
    assert kept.status == "warned" and kept == anew
    assert (runs, more_runs) == (0, 6)


def test_a_refactoring_is_identical_bit_for_bit(checked, drift):
    head = healthy()
    head.graph.node[1].output[0] = "t"
    head.graph.node.add(op_type="Identity", input=["t"], output=["y"])
    result, runs = drift(head)
    assert (result.status, runs) == ("passed", 0) and "bit for bit" in result.message


def test_base_runs_on_inputs_that_it_has_not_seen(checked, drift):
    text = "g (float[batch, 16] image) => (float[batch, 32] y) {h = MatMul(image, w) y = Tanh(h)}"
    result, runs = drift(model(text, w=normal(16, 32, seed=1)))
    assert result.status == "warned" and runs >= 3


def test_outputs_from_another_cpu_are_not_used(checked, drift, monkeypatch):
    monkeypatch.setattr(kept_outputs, "_cpu", lambda: ["another"])
    assert drift(healthy(1))[1] == 3


def test_outputs_of_an_earlier_base_are_not_used(repo, checked, drift):
    repo.holding(healthy(1), dims=BATCH).commit()
    result, _ = drift(healthy(), suites=["drift"])
    assert result.status == "warned" and result.metrics["cosine"] < 0.5


def test_an_untrusted_head_leaves_none(repo, drift):
    repo.holding(healthy(), dims=BATCH).commit()
    head = working_tree(repo.root)
    request = CheckRequest(head=head, cache_dir=default_cache_dir(), trust_head=False)
    run_check(request, print, print)
    assert drift(healthy(1), suites=["drift"])[1] == 6


def test_random_nodes_are_still_seeded_alike(repo, drift):
    text = "g (float[batch, 8] x) => (float[batch, 8] y) { r = RandomNormalLike(x) %s }"
    repo.holding(model(text % "y = Add(x, r)"), dims=BATCH).commit().check()
    result, _ = drift(model(text % "n = Neg(r) y = Sub(x, n)"))
    assert result.status == "passed" and np.isclose(result.metrics["cosine"], 1)


def test_the_engine_workers_outputs_are_kept_too(repo, drift):
    repo.holding(healthy(), dims=BATCH).commit().check(backend="ort-cpu")
    assert drift(healthy(1), backend="ort-cpu", suites=["drift"])[1] == 3


def test_outputs_are_pruned_and_results_stay(repo, checked, monkeypatch):
    results = default_cache_dir() / "results"
    before, [outputs] = set(results.iterdir()), results.glob("outputs-*")
    monkeypatch.setenv("TRTBOT_CACHE_GB", "0")
    repo.check()
    assert set(results.iterdir()) == before - {outputs}


def test_a_random_base_gives_the_same_figures_with_and_without_a_cache(repo, drift):
    """A seeded node's draws depend on how many runs came before."""
    text = "g (float[batch, 8] x) => (float[batch, 8] logits) { %s }"
    noisy = "r = RandomNormalLike<seed = 1.0>(x) logits = Add(x, r)"
    repo.holding(model(text % noisy), dims=BATCH).commit().check()
    head = model(text % "logits = Identity(x)")
    cached, anew = drift(head)[0], drift(head, no_cache=True, suites=["drift"])[0]
    assert cached.status == "warned" and cached == anew
