"""One pull request with many programs, in the sandbox. Importing the libraries takes longest."""

import io
import json
from contextlib import closing

import numpy as np
import pytest

from tests.support.gpu import without_gpu
from tests.support.repository import BATCH, Repository, by_id, healthy
from trt_runner.check.request import CheckRequest
from trt_runner.check.run import run_check
from trt_runner.isolation.sandbox import Isolation, run_shell
from trt_runner.isolation.tracing import Trace
from trt_runner.workspace.git.local import checkout_base, working_tree

BASE = {"same": "base/dense", "relu": "base/dense", "gamma": "base/gamma"}
HEAD = {"same": "head/dense", "relu": "head/relu", "gamma": "head/gamma"} | {
    name: f"head/{name}"
    for name in ("broken", "overflow", "tokens", "derived", "cached", "flattened", "growing")
}
SETTINGS = {
    "overflow": {"precisions": ["fp16"]},
    "growing": {"precisions": ["fp16"]},
    "cached": {"precisions": ["fp32", "fp16"], "dims": {"x:0": [0, 2, 4]}},
    "flattened": {"dims": {"x:0": [1, 2, 4]}},
    "tokens": {
        "reference": "net.py:tokens",
        "precisions": ["fp32", "fp16"],
        "dataset": {"path": "eval.npz", "metric": "top1", "output": "logits"},
    },
}


def holding(repo, exported, programs):
    models = {"onnx": {"path": "m.onnx", "dims": BATCH}}
    for name, source in programs.items():
        repo.write(f"{name}.pt2", (exported / f"{source}.pt2").read_bytes())
        models[name] = {"path": f"{name}.pt2", "probes": 3, **SETTINGS.get(name, {})}
    rule = {"match": "*/cost/model", "action": "skip", "when": {"backend": "tensorrt-rtx"}}
    config = {"models": models, "rules": [rule | {"reason": "Only for the ONNX model."}]}
    return repo.write("trtbot.yml", json.dumps(config)).commit()


@pytest.fixture(scope="module")
def report(exported, tmp_path_factory, torch_env):
    folder, data = tmp_path_factory.mktemp("pull"), io.BytesIO()
    ids = np.random.default_rng(0).integers(0, 48, (8, 6))
    np.savez(data, ids=ids, mask=np.ones_like(ids), labels=ids[:, 0] % 3)
    repo = Repository(folder).write("net.py", (exported / "net.py").read_text())
    holding(repo.write("m.onnx", healthy()).write("eval.npz", data.getvalue()), exported, BASE)
    holding(repo, exported, HEAD)
    request = CheckRequest(
        head=working_tree(repo.root),
        base=checkout_base(repo.root, "HEAD~", folder / "base", ""),
        isolation=Isolation(sandbox=True),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VIRTUAL_ENV", str(torch_env))
        return run_check(request, lambda _: None, print)


@pytest.mark.no_forks
def test_pytorch_starts_in_the_sandbox_and_under_the_tracer(tmp_path, monkeypatch, torch_env):
    monkeypatch.setenv("VIRTUAL_ENV", str(torch_env))
    script = """python -c 'import torch; torch.save(torch.eye(64).mm(torch.eye(64)), "w")'"""
    with closing(Trace(tmp_path)) as trace:
        finished = run_shell(script, tmp_path, Isolation(sandbox=True), time_limit=300, trace=trace)
    assert finished.problem is None, finished.output
    assert trace.complete and ("writes", "w") in trace.uses


def troubles(report, model, *statuses):
    statuses = statuses or ("failed", "error", "warned")
    return [r for r in report.results if r.model == model and r.status in statuses]


def line_of(result, exported):
    assert result.location.path == "net.py"
    return (exported / "net.py").read_text().splitlines()[result.location.line - 1]


def test_all_is_checked_and_each_format_has_its_own_backend(report):
    assert [(r.id, r.message) for r in report.results if r.status == "error"] == []
    backends = {m.name: (m.environment or report.environment).backend for m in report.models}
    assert backends.pop("onnx").startswith("tensorrt")
    assert set(backends.values()) == {"torch-tensorrt"}
    assert by_id(report, "onnx/coverage/fp32").status == "passed"
    assert any("Torch-TensorRT 2.14" in note.message for note in report.notes)


@without_gpu
def test_a_rule_sees_the_backend_of_its_results_model(report):
    assert by_id(report, "onnx/cost/model").status == "skipped"
    assert by_id(report, "relu/cost/model").status == "passed"


def test_a_second_export_of_the_same_code_is_no_change(report, exported):
    assert (exported / "base/dense.pt2").read_bytes() != (exported / "head/dense.pt2").read_bytes()
    assert not next(model for model in report.models if model.name == "same").changed
    assert not troubles(report, "same")


def test_an_operator_that_converts_passes_and_shows_as_drift(report):
    [drift] = troubles(report, "relu")
    assert (drift.suite, drift.status) == ("drift", "warned")
    assert "aten.relu.default" in drift.message
    assert by_id(report, "relu/coverage/fp32/fallback").metrics["partitions"] == 1
    assert by_id(report, "relu/cost/fp32/engine").metrics["plan_bytes"] > 0


def test_more_fallback_is_a_regression_at_the_new_line(report, exported):
    [failure] = troubles(report, "gamma", "failed")
    assert (failure.id, failure.change) == ("gamma/coverage/fp32/fallback", "regressed")
    assert (failure.base.metrics["partitions"], failure.metrics["partitions"]) == (2, 3)
    assert "the new fallback" in line_of(failure, exported)
    known = by_id(report, "gamma/coverage/fp32/fallback/aten.lgamma.default")
    assert (known.status, known.change) == ("warned", "unchanged")
    assert "torch.lgamma" in line_of(known, exported)


def test_a_converters_exception_names_its_node(report, exported):
    [failure] = troubles(report, "broken", "failed")
    assert failure.suite == "coverage" and "reshape" in failure.nodes[0].operator
    assert "no converter survives" in line_of(failure, exported)
    assert by_id(report, "broken/shapes/fp32").status == "passed"


@without_gpu
def test_an_fp16_overflow_is_found_at_its_line(report, exported):
    [failure] = troubles(report, "overflow", "failed")
    assert failure.estimate and "beyond FP16" in line_of(failure, exported)


def test_a_state_that_outgrows_fp16_is_found_on_a_later_call(report):
    [failure] = troubles(report, "growing", "failed")
    assert failure.suite == "accuracy" and "call=8" in failure.message


@without_gpu
def test_a_model_of_tokens_goes_through_the_same_suites_as_onnx(report):
    assert not troubles(report, "tokens")
    passed = {r.id.removeprefix("tokens/") for r in troubles(report, "tokens", "passed")}
    assert passed >= {"shapes/fp32", "parity/outputs", "parity/dataset", "accuracy/fp32/dataset"}
    assert passed >= {"accuracy/fp16/build", "accuracy/fp16/estimate", "cost/model"}
    assert "ids:0 1–4, ids:1 1–12" in by_id(report, "tokens/shapes/fp32").message
    assert "indices from 0 to 47" in by_id(report, "tokens/accuracy/fp32/outputs").message


def test_a_derived_axis_and_one_with_no_max_build_and_run(report):
    assert [result.id for result in troubles(report, "derived")] == ["derived/shapes/fp32/guessed"]
    assert by_id(report, "derived/shapes/fp32/profile").status == "passed"


def test_a_cache_in_a_buffer_builds_and_so_does_fp16_with_a_fallback_at_the_output(report):
    ids = [result.id for result in troubles(report, "cached")]
    assert ids == ["cached/coverage/fp32/fallback/aten.erfc.default"]
    assert by_id(report, "cached/accuracy/fp16/build").status == "passed"
    assert "x:0 0–4" in by_id(report, "cached/shapes/fp32/profile").message


@without_gpu
def test_an_inner_engine_that_lacks_sizes_of_the_profile_fails(report, exported):
    [failure] = troubles(report, "flattened", "failed")
    assert failure.id == "flattened/shapes/fp32/profile" and "at min (x:0=1)" in failure.message
    assert "is 16, and the engine that reads it takes 32 to" in failure.message
    assert "the second engine" in line_of(failure, exported)


def test_the_nodes_of_a_branch_fall_back_with_it(report):
    nodes = by_id(report, "flattened/coverage/fp32/fallback/higher_order.cond").nodes
    assert [node.name for node in nodes] == ["cond", "cond/sin", "cond/cos", "cond/cos"]


@without_gpu
def test_with_no_gpu_nothing_claims_to_have_executed(report):
    assert not report.executed and by_id(report, "tokens/accuracy/fp16/engine").needs_gpu
    assert "compute capability 8.9" in by_id(report, "tokens/coverage/fp32").message


@pytest.mark.gpu
def test_on_a_gpu_each_precision_is_run_compared_and_timed(report):
    checks = ["shapes/fp32", *(f"accuracy/{p}/engine" for p in ("fp32", "fp16")), "latency/fp16"]
    for result in (by_id(report, f"tokens/{check}") for check in checks):
        assert (result.status, result.evidence) == ("passed", "executed"), result.message
    assert by_id(report, "overflow/accuracy/fp16/engine").status == "failed"
    assert by_id(report, "gamma/latency/fp32").base
