"""The model's diff and its scores, in the comment, the check run and the terminal."""

import pytest

from tests.support.markdown import Page
from tests.support.reports import HEAD, HEALTHY, RTX, passed_on_base, report, result
from trt_ci.acceptance import accept_all
from trt_ci.render.check_run import render_check
from trt_ci.render.comment import TargetView, render_comment
from trt_ci.render.terminal import render_text
from trt_ci.report import ModelSummary
from trt_ci.results import GraphChange, Location, Node

GRAPH = result("encoder/contract/changes", change="new", message="Also changed: opset 18 → 21.")
COST = result("encoder/cost/changes", change="new", message="Cost: up.", metrics={"flops": 4})
SAME = result("encoder/drift", change="new", role="difference", message="Outputs identical.")
MOVED = SAME.but(status="warned", message="Outputs differ at @octocat <b>.", summary="cosine 0.1")


def comment(checked):
    return render_comment([TargetView("default", checked)], head_sha=HEAD, base_ref="main")


def scored(precision, score, **fields):
    metrics = {"score": score, "reference_score": 0.97}
    more = {"evidence": "cpu", "summary": f"top-1 {score:.1%}", "metrics": metrics} | fields
    return result(f"encoder/accuracy/{precision}/dataset", **more)


@pytest.mark.parametrize(
    "render", [comment, render_text, lambda checked: render_check(checked, url=None).summary]
)
def test_the_diff_reads_outputs_graph_cost_and_is_absent_when_nothing_changed(render):
    text = render(report(*HEALTHY, GRAPH, SAME, COST)).partition("<details>")[0]
    places = [text.index(each.message) for each in (SAME, GRAPH, COST)]

    assert text.index("What changed") < places[0] < places[1] < places[2]
    assert "What changed" not in render(report(*HEALTHY))


def test_a_healthy_model_takes_three_lines_however_much_changed():
    stem = Node(name="stem", operator="Conv", source=Location(path="net.py", line=9))
    nodes = [GraphChange(text=f"layer {n} (Gemm): alpha 1 → 2") for n in range(11)]
    first = GraphChange(text="stem (Conv): strides 2 → 1", node=stem)
    graph = SAME.but(id="encoder/drift/graph", graph_changes=[first, *nodes])
    others = [result(f"encoder/{suite}/changes", change="new") for suite in ("coverage", "parity")]
    page = Page(comment(report(*HEALTHY, GRAPH, MOVED, COST, graph, *others)))
    lines = page.unfolded.partition("What changed in encoder")[2].partition("Not run")[0]

    outputs, structure, rest = lines.strip().split("\n")
    assert structure.startswith("graph: stem (Conv): strides 2 → 1, from net.py:9; layer 0")
    assert structure.endswith(" more") and "cosine" in outputs and COST.message in rest
    assert nodes[-1].text in page.text


def test_models_that_changed_alike_share_a_line():
    same = [SAME.but(id=f"{name}/drift", model=name) for name in "abc"]
    assert "- `a`, `b` and `c`: Outputs identical.\n" in comment(report(*same))


def test_a_pass_with_other_outputs_says_so_in_its_title_and_keeps_names_as_text():
    markdown = comment(report(*HEALTHY, MOVED))

    assert markdown.startswith("### ✅ TensorRT: no regression, but 1 change to review (built")
    assert "⚠️ outputs: cosine 0.1" in Page(markdown).unfolded
    assert Page(markdown).text.count(MOVED.message) == 1 and "`@octocat`" in markdown


def test_an_accepted_change_stays_in_the_diff_and_needs_no_more_review():
    failing = report(*HEALTHY, MOVED.but(status="failed", change="regressed", acceptable=True))
    text = Page(comment(accept_all(failing, "ada"))).unfolded

    assert "cosine 0.1 · accepted by ada" in text and "to review" not in text


def test_scores_read_native_onnx_then_each_precision():
    native = result(
        "encoder/parity/dataset", summary="top-1 97.1%", metrics={"native_score": 0.971}
    )
    before = passed_on_base("top-1 96.0%", score=0.96, reference_score=0.98)
    on_gpu = scored("fp16", 0.96, evidence="executed", base=before)
    rows = Page(comment(report(on_gpu, native, environment=RTX.but(gpu="L4")))).rows

    assert rows[:3] == [
        ["encoder", "Native", "ONNX on the CPU", "TensorRT FP16"],
        ["Base", "", "top-1 98.0%", "top-1 96.0%"],
        ["This PR", "top-1 97.1%", "top-1 97.0%", "top-1 96.0%"],
    ]


def test_with_no_gpu_no_score_is_called_tensorrts_and_an_unchanged_model_has_no_table():
    checked = report(scored("fp32", 0.97), scored("int8", 0.95, estimate=True))
    assert Page(comment(checked)).rows[0] == ["encoder", "ONNX on the CPU", "INT8, CPU estimate"]
    assert "INT8, CPU estimate" in render_text(checked)

    same = ModelSummary(name="encoder", path="m.onnx", changed=False)
    assert "ONNX on the CPU" not in comment(checked.but(models=[same]))
