import pytest

from tests.support.markdown import Page
from tests.support.reports import (
    HEAD,
    HEALTHY,
    NARROWING,
    REPAIR,
    RTX,
    TOO_LONG,
    UNSUPPORTED,
    URL,
    broken,
    case,
    passed_on_base,
    probe,
    report,
    result,
)
from trt_ci.render.comment import TargetView, render_comment
from trt_ci.report import Environment
from trt_ci.results import BaseOutcome


def comment(*targets, **options):
    views = [t if isinstance(t, TargetView) else TargetView("default", t, url=URL) for t in targets]
    return render_comment(views, head_sha=HEAD, base_ref="main", **options)


def headline(markdown):
    return markdown.split("\n")[0]


def test_the_verdict_the_next_step_and_the_fix_come_first_then_a_line_for_each_failure():
    markdown = comment(broken())
    assert markdown.split("\n\n")[:4] == [
        "### ❌ TensorRT: 2 regressions in `encoder`",
        "**Next:** fix the 2 failures. 1 of them has a verified fix.",
        "* 🔧 Verified fix for `encoder` in `trtbot.yml:6`: Narrow seq to 512",
        "- ❌ `encoder`: Det is unsupported, from model.py:57 · coverage, FP32 · builder · "
        "TensorRT-RTX only\n"
        "- ❌ `encoder`: fails above seq 512 at position_lookup · shapes, FP32 · CPU",
    ]


@pytest.mark.parametrize(
    "expected",
    [
        "top-1 96.6% → 96.5% (INT8, CPU estimate)",
        "A rule was added for encoder/accuracy/fp16.",
        "Attention overflows https://bugs.example/4",
        "Not run, no GPU available: engine accuracy, latency.",
        "3f2a1c9 against main at 91be004 · TensorRT-RTX 1.7.1.116, no GPU",
        "1 result reused",
        "/run-trt runs it again",
    ],
)
def test_this_is_seen_without_a_click(expected):
    assert expected in Page(comment(broken(), patches=[NARROWING])).unfolded


@pytest.mark.parametrize(
    "expected",
    [
        TOO_LONG.id,
        TOO_LONG.message,
        "It comes from model.py:57.",
        "standard TensorRT may accept it",
        "On base: seq 1–512",
        NARROWING.cost,
        "-      seq: [1, 128, 600]\n+      seq: [1, 128, 512]",
        "--merge --fix",
    ],
)
def test_this_is_one_click_away(expected):
    page = Page(comment(broken(), patches=[NARROWING]))
    assert expected in page.text and expected not in page.unfolded


def test_a_lone_repair_is_the_next_step_and_shows_each_of_its_edits():
    edits = [REPAIR, REPAIR.but(start_line=3, end_line=3, replacement="import math")]
    seen = Page(comment(report(UNSUPPORTED, suggestions=edits), patches=edits)).unfolded
    assert "Next: apply the verified repair." in seen
    assert seen.count(REPAIR.title) == seen.count(REPAIR.basis) == 1
    assert seen.index(f"+{REPAIR.replacement}") < seen.index("+import math") < seen.index("Det is")


def test_a_report_from_before_the_search_says_that_a_repair_may_follow():
    markdown = comment(report(UNSUPPORTED, searching=True))
    assert "**Next:** fix the failure. A search for a repair is under way.\n" in markdown


def test_many_failures_of_one_model_do_not_hide_another_models():
    many = [result(f"a/contract/{n}", "failed", "regressed", acceptable=True) for n in range(20)]
    seen = Page(comment(report(*many, TOO_LONG))).unfolded
    assert TOO_LONG.summary in seen and "… and 9 more" in seen
    assert "To accept the contract change in a as intended" in seen


def test_a_pass_with_a_new_warning_has_a_next_step():
    assert "**Next:** read the warning." in comment(
        report(result("m/cost/layers", "warned", "new"))
    )


def test_an_error_shows_its_cause_although_its_summary_has_none():
    lost = result("m/shapes", "error", summary="could not be checked", message="Out of memory.\nx")
    assert "❗ m: Out of memory. · shapes" in Page(comment(report(lost))).unfolded


def test_a_reproducer_comes_with_its_command_and_a_run_with_its_target():
    page = Page(comment(broken().but(target="l4")))
    assert "trtbot check Det.onnx" in page.text
    assert "--target l4" in page.text


def test_a_change_that_fixes_every_failure_is_offered_as_a_way_out():
    markdown = comment(report(TOO_LONG, suggestions=[NARROWING]))
    assert "fix the failure, or apply the verified fix." in markdown


def test_passes_are_folded_and_sizes_are_counted():
    page = Page(comment(report(*HEALTHY)))
    assert "7 other checks (passed: 5, not run: 2)" in page.unfolded
    assert "412/412 nodes" not in page.unfolded
    assert "412/412 nodes" in page.text
    assert "3 shapes work" in page.text
    assert "seq=37" not in page.text
    assert f"git checkout {HEAD} --no-overwrite-ignore\ntrtbot check --backend" in page.text
    assert "trtbot check --backend tensorrt-rtx --base 91be004" in page.text


@pytest.mark.parametrize(
    ("checked", "expected"),
    [
        (report(*HEALTHY), "✅ TensorRT: no regression (built, not executed)"),
        (
            report(probe(1, evidence="executed"), environment=RTX.but(gpu="NVIDIA L4")),
            "✅ TensorRT: no regression (executed on a GPU)",
        ),
        (
            report(
                *HEALTHY,
                probe(1, evidence="executed").but(id="tests/unit", model="", suite="tests"),
                environment=RTX.but(gpu="NVIDIA L4"),
            ),
            "✅ TensorRT: no regression (built, not executed)",
        ),
        (report(probe(1)), "✅ TensorRT: no regression (CPU only, no engine built)"),
        (report(*HEALTHY[-2:]), "✅ TensorRT: no regression (no check passed)"),
        (
            report(*HEALTHY, TOO_LONG.but(change="unchanged")),
            "✅ TensorRT: no regression, but 1 failure as on base (built, not executed)",
        ),
        (report(TOO_LONG.but(change=None), base=None), "❌ TensorRT: 1 failure in `encoder`"),
        (
            report(*HEALTHY, result("encoder/shapes/fp32", "error")),
            "❗ TensorRT: 1 check could not be done in `encoder`",
        ),
        (
            report(*(result(f"{model}/load", "failed", "regressed") for model in "abc")),
            "❌ TensorRT: 3 regressions in 3 models",
        ),
    ],
)
def test_the_headline_claims_only_what_happened(checked, expected):
    assert headline(comment(checked)) == f"### {expected}"


def test_a_cpu_figure_is_never_called_tensorrt():
    cpu = Environment(backend="ort-cpu", version="1.32.0")
    markdown = comment(report(probe(1, evidence="executed"), environment=cpu))
    assert headline(markdown) == "### ✅ ONNX Runtime: no regression (CPU only, no engine built)"
    assert "TensorRT" not in markdown
    assert "executed" not in markdown


def test_a_failure_that_base_has_too_is_shown_as_one():
    page = Page(comment(report(*HEALTHY, TOO_LONG.but(change="unchanged"))))
    assert f"{TOO_LONG.summary} · fails on base too" in page.unfolded


def test_repairs_warnings_removals_and_harmless_changes_are_seen():
    markdown = comment(
        report(
            result(
                "m/coverage/fp32", change="fixed", base=BaseOutcome(status="failed", summary="Det")
            ),
            result("m/contract/changes", change="new", message="The opset went from 13 to 17."),
            result("m/coverage/fp32/NonZero", "warned", "new", message="NonZero can be slow."),
            result("m/accuracy/fp32/constant", "warned", message="An old warning."),
            result("gone/load", "skipped", "removed", base=passed_on_base("opset 17")),
            result("m/shapes/fp32", "not_run", "new", message="The engine did not build."),
        )
    )
    page = Page(markdown)
    for expected in (
        "✅ m: fixed: Det · coverage, FP32",
        "The opset went from 13 to 17.",
        "NonZero can be slow.",
        "No longer checked: gone/load.",
        "m/shapes/fp32 did not run: The engine did not build.",
    ):
        assert expected in page.unfolded
    assert "An old warning." in page.text
    assert "An old warning." not in page.unfolded


def test_an_invalid_config_keeps_its_lines():
    message = "trtbot.yml:3: unknown key 'dim'\ntrtbot.yml:9: give three sizes"
    error = result("config", "error", None, model="", message=message)
    page = Page(comment(report(error)))
    assert "the config is invalid" in page.unfolded
    assert message in page.unfolded
    assert "br" in page.tags


def test_conformance_lists_operators_gained_and_lost():
    page = Page(
        comment(
            report(
                *(case(f"test_add_{n}", "Add") for n in range(2000)),
                case("test_det_2d", "Det", change="fixed"),
                case("test_det_nd", "Det", change="fixed"),
                case("test_resnet50", None, "failed", "regressed"),
                case("test_unique", "Unique", "failed"),
            )
        )
    )
    assert "1 regression in conformance" in page.unfolded
    assert "2,002 of 2,004 cases pass" in page.unfolded
    assert "Operators lost: test_resnet50 (1 case)." in page.unfolded
    assert "Operators gained: Det (2 cases)." in page.unfolded
    assert len(page.text) < 1000


def test_several_targets_lead_with_the_worst():
    passed = TargetView("quick", report(*HEALTHY), url=URL)
    waiting = TargetView("l4", pending=True)
    lost = TargetView("h100", problem="No runner took the job.")
    failed = TargetView("orin", broken())
    assert headline(comment(passed, waiting)) == "### ⏳ TensorRT: waiting for the result on `l4`"
    assert headline(comment(passed, waiting, lost)) == "### ❗ TensorRT: no result on `h100`"
    assert headline(comment(passed, passed)).endswith("on 2 targets (built, not executed)")
    markdown = comment(passed, waiting, lost, failed)
    assert headline(markdown) == "### ❌ TensorRT: 2 regressions in `encoder` on `orin`"
    for expected in ("quick: no regression (built, not executed)", lost.problem, TOO_LONG.summary):
        assert expected in Page(markdown).unfolded


def flooded(failures):
    """In characters of three bytes each, so that counting characters would not do."""
    return report(
        *(
            result(f"m/coverage/{n}", "failed", "regressed", message="語" * 200)
            for n in range(failures)
        ),
        *(result(f"m/accuracy/{n}", summary="語" * 100) for n in range(300)),
        notes=broken().notes,
    )


def test_details_are_cut_before_failures():
    markdown = comment(flooded(30), limit=60_000)
    assert 59_000 < len(markdown.encode()) <= 60_000
    page = Page(markdown)
    assert all(f"m/coverage/{n}: {'語' * 200}" in page.text for n in range(30))
    assert "m/accuracy/0" in page.text
    assert "m/accuracy/299" not in page.text
    assert f"more in the [full report]({URL})" in markdown


def test_a_flood_of_failures_leaves_room_for_the_rest():
    markdown = comment(flooded(2000), patches=[NARROWING], limit=60_000)
    page = Page(markdown)
    shown = page.unfolded.count("語" * 200)
    assert f"… and {2000 - shown:,} more in the full report." in page.unfolded
    for expected in ("A rule was added", "seq: [1, 128, 512]", "3f2a1c9 against main"):
        assert expected in page.text


@pytest.mark.parametrize("limit", [150, 400, 700, 1500, 2000, 5000, 20_000])
def test_any_limit_is_kept_without_cutting_inside_markup(limit):
    targets = TargetView("a", flooded(20), url=URL), TargetView("b", broken(), url=URL)
    markdown = comment(*targets, patches=[NARROWING], limit=limit)
    assert len(markdown.encode()) <= limit
    page = Page(markdown)
    assert page.tags[0] == "h3"
    assert URL in page.links
    assert "`" not in page.text


@pytest.mark.parametrize(
    ("failure", "skipped", "is_folded"),
    [
        (UNSUPPORTED, "cost/fp32/engine", True),
        (UNSUPPORTED, "accuracy/int8/precisions", False),
        (TOO_LONG, "accuracy/int8/precisions", False),
        (TOO_LONG.but(change="unchanged"), "drift", False),
    ],
)
def test_a_check_that_did_not_run_is_folded_only_if_a_failure_explains_it(
    failure, skipped, is_folded
):
    page = Page(comment(report(failure, result(f"encoder/{skipped}", "not_run"))))
    remark = f"encoder/{skipped} did not run"
    assert remark in page.text and (remark not in page.unfolded) == is_folded
