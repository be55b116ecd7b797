"""A model that is deployed only at a lower precision is not failed by its FP32 build."""

import pytest
from onnx import TensorProto

from tests.support.repository import BATCH, assert_quiet, by_id, having, model, normal, only_failure
from trt_runner.models.onnx.conversion import at_precision
from trt_runner.models.onnx.working_graph import WorkingGraph

HEADS = "float[batch, 4, 32, 64]"


def attending(rest="y = Relu(a)", **weights):
    """TensorRT has a fused attention kernel in FP16 and BF16, and none in FP32."""
    text = f"""g ({HEADS} x) => ({HEADS} y) {{
        k = MatMul(x, w) [attend] a = Attention(x, k, x) {rest}
    }}"""
    return model(text, opset=23, w=normal(64, 64, std=0.1), **weights)


@pytest.mark.parametrize("precisions", [["fp16"], ["bf16", "fp16"]])
def test_an_operator_that_fp32_lacks_passes_under_the_same_ids(repo, precisions):
    report = repo.holding(attending(), dims=BATCH, precisions=precisions).check()

    assert_quiet(report)
    coverage = by_id(report, "m/coverage/fp32")
    assert f"nodes in {precisions[0].upper()}. It rejects the model in FP32" in coverage.message
    for built in ("m/contract/types", "m/shapes/fp32/profile", "m/accuracy/fp16/build"):
        assert (by_id(report, built).status, by_id(report, built).evidence) == ("passed", "built")


@pytest.mark.parametrize(
    "settings", [{"precisions": ["fp32", "fp16"]}, {"precisions": "fp16", "keep_fp32": "attend"}]
)
def test_it_fails_where_it_is_deployed_in_fp32(repo, settings):
    failure = only_failure(repo.holding(attending(), dims=BATCH, **settings).check())
    assert [node.name for node in failure.nodes] == ["attend"]


def test_beside_a_node_that_no_precision_builds_only_that_one_fails(repo):
    content = attending(
        "s = Slice(a, zero, two, last) t = Slice(s, zero, two, rows) [det] d = Det(t) "
        "u = Unsqueeze(d, both) y = Add(a, u)",
        zero=[0],
        two=[2],
        last=[3],
        rows=[2],
        both=[2, 3],
    )
    repo.holding(content, dims=BATCH, precisions="fp16")

    failure = only_failure(repo.check(suites=["coverage", "accuracy"]))
    assert failure.id.startswith("m/coverage/fp32/")
    assert [node.name for node in failure.nodes] == ["det"]
    rule = {"match": "m/coverage/fp32", "action": "xfail", "reason": "A plugin follows."}
    repo.configure({"rules": [rule]}, dims=BATCH, precisions="fp16")
    assert not having(repo.check(suites=["coverage"]), "failed")


def test_a_profile_that_contradicts_the_model_is_still_found(repo):
    content = attending("[fold] y = Reshape(a, fixed)", fixed=[2, 4, 32, 64])
    report = repo.holding(content, dims=BATCH, precisions="fp16").check()

    assert {failure.suite for failure in having(report, "failed")} == {"shapes"}
    assert not any("trtbot_" in result.message for result in report.results)


def test_a_mean_stays_in_fp32_since_the_parser_misreads_any_other(tmp_path):
    text = "g (float[2, 8] a, float[2, 8] b) => (float[2, 8] y) { m = Mean(a, b) y = Tanh(m) }"
    working = WorkingGraph(model(text), tmp_path / "m.onnx", tmp_path)
    half = at_precision(working, "fp16", set())
    read = {node.op_type: half.types[node.input[0]] for node in half.model.graph.node}
    assert (read["Mean"], read["Tanh"]) == (TensorProto.FLOAT, TensorProto.FLOAT16)
