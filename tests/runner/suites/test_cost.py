"""A model's size and work, and the budget for them."""

import numpy as np
import pytest

from tests.support.repository import BATCH, by_id, having, healthy, model, normal, only_failure
from trt_runner.models.onnx import flops
from trt_runner.models.onnx.working_graph import WorkingGraph

ON_CPU = {"suites": ["cost"], "backend": "ort-cpu"}


def stem(stride=2, act="Relu"):
    text = f"""g (float[batch, 3, 32, 32] x) => (float[batch, 8, h, w] y) {{
        c = Conv<strides = [{stride}, {stride}]>(x, k) y = {act}(c) }}"""
    return model(text, k=normal(8, 3, 3, 3))


def dense(width):
    text = f"g (float[batch, 256] x) => (float[batch, {width}] y) {{ y = MatMul(x, w) }}"
    return model(text, w=normal(256, width))


@pytest.mark.parametrize(
    ("node", "shapes", "multiply_adds"),
    [
        ("Conv<group = 2>", [(2, 4, 9, 9), (6, 2, 3, 3)], 2 * 6 * 7 * 7 * 2 * 9),
        ("ConvTranspose<strides = [2, 2]>", [(1, 4, 5, 5), (4, 3, 2, 2)], 4 * 25 * 3 * 4),
        ("MatMul", [(7, 1, 2, 3), (5, 3, 4)], 7 * 5 * 2 * 3 * 4),
        ("Gemm<transA = 1, transB = 1>", [(3, 2), (5, 3)], 2 * 3 * 5),
        ('Einsum<equation = "...qd,...kd->...qk">', [(2, 3, 5, 7), (2, 3, 11, 7)], 6 * 5 * 7 * 11),
        ('Einsum<equation = "ij,jk,kl->il">', [(2, 3), (3, 5), (5, 7)], 2 * 3 * 5 + 2 * 5 * 7),
        ("LSTM<hidden_size = 4>", [(5, 2, 3), (1, 16, 3), (1, 16, 4)], 5 * 2 * 16 * (3 + 4)),
        ("Attention", [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 6)], 2 * 4 * 5 * 7 * (8 + 6)),
    ],
)
def test_flops_are_twice_the_multiply_adds(tmp_path, node, shapes, multiply_adds):
    inputs = dict(zip("abc", shapes, strict=False))
    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in inputs.items())
    made = model(f"g ({declared}) => (float[] y) {{ y = {node}({', '.join(inputs)}) }}", 23)
    [count] = flops.inferred(WorkingGraph(made, tmp_path, None), inputs).by_node.values()
    assert count == 2 * multiply_adds


@pytest.mark.parametrize(
    "making",
    [
        "{ s = Shape(a) h = Div(s, halves) w = Mul(h, twice) t = Reshape(a, w)",
        "<float[2, 6] t> { t = vendor.Plugin(a)",
    ],
)
def test_flops_need_no_run_after_a_computed_shape_or_a_declared_one(tmp_path, making):
    text = f"g (float[4, 3] a, float[6, 5] b) => (float[] y) {making} y = MatMul(t, b) }}"
    made = model(text, halves=np.array([2, 1]), twice=np.array([1, 2]))
    working = WorkingGraph(made, tmp_path, None)

    [count] = flops.inferred(working, {"a": (4, 3), "b": (6, 5)}).by_node.values()
    assert count == 2 * 2 * 6 * 5


def test_each_turn_of_a_loop_is_counted(repo):
    text = """g (float[batch, 16] x) => (float[batch, 16] y) { y = Loop(turns, "", x) <
        body = b (int64 i, bool c, float[batch, 16] s) => (bool d, float[batch, 16] t) {
            d = Identity(c) t = MatMul(s, w) }> }"""
    report = repo.holding(model(text, turns=np.int64(5), w=normal(16, 16)), dims=BATCH).check(
        **ON_CPU
    )

    metrics = by_id(report, "m/cost/model").metrics
    assert (metrics["flops"], metrics["parameters"]) == (5 * 2 * 4 * 16 * 16, 256)


def test_work_grows_fourfold(repo):
    repo.holding(stem(), dims=BATCH, budget={"flops": "+50%"}).commit()
    report = repo.write("m.onnx", stem(stride=1)).check("main", **ON_CPU)

    result = only_failure(report)
    assert result.blocks and result.acceptable and "(+300%)" in result.message
    assert result.metrics["flops"] == 4 * result.base.metrics["flops"]
    assert "FLOPs at batch=4" in by_id(report, "m/cost/changes").message

    report = repo.write("m.onnx", stem(act="Tanh")).check("main", **ON_CPU)
    assert by_id(report, "m/cost/model/flops").status == "passed"
    assert not any(result.role == "difference" for result in report.results)


def test_a_smaller_opt_shape_hides_no_work(repo):
    repo.holding(stem(), dims=BATCH).commit()
    repo.holding(stem(stride=1), dims={"batch": [1, 1, 8]}, budget={"flops": "+50%"})
    assert "(+300%)" in only_failure(repo.check("main", **ON_CPU)).message


def test_engines_are_held_to_ceilings_and_to_base_at_each_precision(repo):
    budget = {"plan_size": "+20%", "engine_memory": "700 kB", "file_size": "2 MB"}
    repo.holding(dense(256), dims=BATCH, precisions=["fp32", "fp16"], budget=budget).commit()
    report = repo.write("m.onnx", dense(1024)).check("main", suites=["cost"])

    assert {result.id for result in having(report, "failed") if result.blocks} == {
        "m/cost/fp32/engine/plan_size",
        "m/cost/fp16/engine/plan_size",
        "m/cost/fp32/engine/engine_memory",
        "m/cost/fp16/engine/engine_memory",
    }
    assert by_id(report, "m/cost/model/file_size").status == "passed"


def test_a_budget_that_cannot_be_evaluated_is_no_pass(repo):
    text = "g (float[batch, 8] x) => (float[batch, 8] y) { y = acme.Plugin(x) }"
    budget = {"flops": "1 G", "plan_size": "1 GB", "parameters": "+1%"}
    repo.holding(model(text, domains=', "acme": 1'), dims=BATCH, budget=budget)
    report = repo.check(suites=["cost"])

    assert by_id(report, "m/cost/model/flops").status == "warned"
    assert by_id(report, "m/cost/fp32/engine/plan_size").status == "error"
    assert by_id(report, "m/cost/model/parameters").status == "not_run"


def test_what_an_acceptance_is_bound_to_follows_the_settings_and_base_but_no_readme(repo):
    def bound_to(*, accept=False):
        report = repo.check("main", suites=["cost"], backend="ort-cpu", accept=accept)
        assert report.exit_status == (0 if accept else 1)
        return report.models[0].content

    over = {"dims": BATCH, "budget": {"parameters": 1}}
    repo.holding(healthy(), dims=BATCH).commit().holding(healthy(1), **over)
    first = bound_to()
    repo.write("README.md", "More")
    assert bound_to(accept=True) == first
    repo.holding(healthy(1), **over | {"dims": {"batch": [1, 8, 8]}})
    assert bound_to() != first
    repo.holding(healthy(2), dims=BATCH).commit().holding(healthy(1), **over)
    assert bound_to() != first
