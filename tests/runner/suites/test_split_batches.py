"""A costly batch runs one sample at a time, and no failure is lost by it."""

import numpy as np
import onnx
import pytest

from tests.support.repository import assert_quiet, by_id, model, normal, only_failure
from trt_ci.config.schema import Dim
from trt_runner.backends.worker.ort import Session
from trt_runner.execution.batch import Batch
from trt_runner.execution.reference import OnCpu
from trt_runner.execution.splitting import Splitter
from trt_runner.models.facts import TensorSpec
from trt_runner.models.onnx.graph import OnnxGraph
from trt_runner.models.profiles import ShapeProfile

pytest.importorskip("tensorrt_rtx")
SAMPLES = "samples = Shape<end = 1>(x) gain = Gather(gains, samples)"


def checked(repo, nodes, *suites, backend=None, **weights):
    text = f"g (float[batch, 256, 256] x) => (float[batch, 256, 512] y) {{ {nodes} }}"
    made = model(text, w=normal(256, 512), **weights)
    repo.holding(made, dims={"batch": [1, 4, 8]}, precisions=["fp32", "fp16"])
    return repo.check(suites=suites, backend=backend)


def split_sizes(report):
    return {r.shape["batch"] for r in report.results if r.shape and "at a time" in r.message}


def test_the_report_says_which_shapes_ran_one_sample_at_a_time(repo):
    report = checked(repo, "y = MatMul(x, w)", "shapes")
    assert_quiet(report)
    assert split_sizes(report) == {3, 4}
    assert "At 2 of them it ran one sample at a time" in by_id(report, "m/shapes/fp32").message


@pytest.mark.parametrize(
    ("batch", "most"), [([1, 1, 16], 4), ({"min": 3, "opt": 3, "max": 12, "multiple_of": 3}, 6)]
)
def test_a_few_samples_stand_for_the_largest_batch(repo, batch, most):
    text = "g (float[batch, 256, 256] x) => (float[batch, 256, 512] y) { y = MatMul(x, w) }"
    repo.holding(model(text, w=normal(256, 512)), dims={"batch": batch}, precisions=["fp16"])
    assert max(r.shape.get("batch", 0) for r in repo.check(suites=["accuracy"]).results) == most


def test_a_backend_that_executes_gets_whole_batches_and_agrees(repo):
    report = checked(repo, "y = MatMul(x, w)", "shapes", backend="ort-cpu")
    assert_quiet(report)
    assert not split_sizes(report)


def test_a_sample_that_is_in_several_batches_runs_once(tmp_path, monkeypatch):
    text = "g (float[batch, 256, 256] x) => (float[batch, 256, 512] y) { y = MatMul(x, w) }"
    onnx.save(model(text, w=normal(256, 512)), file := tmp_path / "m.onnx")
    graph, x = OnnxGraph.read(file, tmp_path), normal(8, 256, 256).astype(np.float32)
    spec = TensorSpec(name="x", dtype="float32", dims=["batch", 256, 256])
    profile = ShapeProfile("", [spec], {"x": spec.dims}, {"batch": Dim(min=1, opt=4, max=8)}, {})
    reference = OnCpu("the reference", graph.original, graph, Splitter(graph, profile, 0))
    run, sizes = Session.run, []
    monkeypatch.setattr(Session, "run", lambda s, f, _: sizes.append(len(f["x"])) or run(s, f))

    outputs = [reference.run(Batch({"x": x[:size]}, {}))["y"] for size in (4, 1, 8, 3)]
    whole = reference.run(Batch({"x": x}, {}), again=True)["y"]

    assert sizes == [1] * 8 + [8]
    assert all(np.allclose(each, whole[: len(each)], atol=1e-5) for each in outputs)


def test_the_estimate_has_the_figures_of_whole_batches(repo):
    def errors(nodes):
        report = checked(repo, nodes, "accuracy", once=[1, 1, 1])
        return {r.shape["batch"]: r.metrics["cosine"] for r in report.results if r.shape}

    split, whole = errors("y = MatMul(x, w)"), errors("t = Tile(x, once) y = MatMul(t, w)")
    assert whole.pop(8)
    assert split == pytest.approx(whole, abs=1e-12) and len(set(split.values())) == 2


def test_a_failure_between_the_corners_is_found(repo):
    nodes = "h = MatMul(x, w) [pairs] p = Reshape(h, rows) s = Shape(h) y = Reshape(p, s)"
    failure = only_failure(checked(repo, nodes, "shapes", rows=[-1, 256, 1024]))
    assert [node.name for node in failure.nodes] == ["pairs"] and "batch is odd" in failure.message


def test_a_nan_at_one_size_is_found(repo):
    gains = np.where(np.arange(9) == 5, np.nan, 1.0)
    nodes = f"h = MatMul(x, w) {SAMPLES} y = Mul(h, gain)"
    assert only_failure(checked(repo, nodes, "shapes", gains=gains)).shape == {"batch": 5}


@pytest.mark.parametrize("size", [4, 8])
def test_an_overflow_at_opt_or_max_alone_is_found(repo, size):
    gains = np.where(np.arange(9) == size, 6e4, 1.0)
    nodes = f"h = MatMul(x, w) {SAMPLES} [up] large = Mul(h, gain) y = Div(large, gain)"
    failure = only_failure(checked(repo, nodes, "accuracy", gains=gains))
    assert failure.id == "m/accuracy/fp16/estimate" and failure.shape == {"batch": size}


def test_samples_that_mix_are_found(repo):
    report = checked(repo, "h = MatMul(x, w) [mixer] y = Softmax<axis = 0>(h)", "shapes")
    assert [node.name for node in by_id(report, "m/shapes/fp32/batches").nodes] == ["mixer"]
    assert not split_sizes(report)


@pytest.mark.parametrize(("last", "samples"), [("Identity", 4), ("Softmax<axis = 0>", 8)])
def test_the_longest_inputs_run_with_fewer_samples_only_where_none_mix(repo, last, samples):
    text = f"""g (float[batch, seq, 256] x) => (float[batch, seq, 512] y) {{
        h = MatMul(x, w) y = {last}(h) }}"""
    dims = {"batch": [1, 4, 8], "seq": [1, 16, 512]}
    report = repo.holding(model(text, w=normal(256, 512)), dims=dims).check(suites=["shapes"])
    longest = [r.shape["batch"] for r in report.results if r.shape.get("seq") == 512]
    assert max(longest) == samples
