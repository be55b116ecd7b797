import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.reports import (
    HEALTHY,
    NARROWING,
    REWRITE,
    TOO_LONG,
    UNSUPPORTED,
    broken,
    case,
    report,
    result,
)
from trt_ci.errors import UsageError
from trt_ci.render.formats import render
from trt_ci.report import Report
from trt_ci.vocabulary import FORMATS


def test_text_ends_with_the_failures_the_next_step_and_the_verdict():
    text = render(broken(), "text")
    failure = f"FAILED {UNSUPPORTED.id} (regressed, builder)\n    {UNSUPPORTED.message}"
    assert text.rindex("passed  ") < text.index(failure) < text.index("Next: fix the 2 failures.")
    assert text.endswith("\nTensorRT: 2 regressions in encoder\n")
    for expected in (
        TOO_LONG.message,
        "trtbot check Det.onnx",
        f"+{NARROWING.replacement}",
        "passed  encoder/shapes/fp32/*: 3 shapes work (CPU)",
        "expected failure: Attention overflows https://bugs.example/4",
        "Note: A rule was added",
        "Not run, no GPU available: engine accuracy, latency.",
    ):
        assert expected in text


def test_text_leaves_out_a_property_that_is_not_required():
    lacking = result("m/shapes/fp32/padding", "skipped", summary="not required: padding counts")
    checked = report(lacking, result("m/cost/fp32/layers", "skipped", summary="layers unknown"))
    text = render(checked, "text")
    assert "layers unknown" in text and "padding" not in text
    assert "padding counts" in render(checked, "html")


def test_text_sums_up_conformance():
    cases = [case(f"test_add_{n}", "Add") for n in range(100)]
    text = render(report(*cases, case("test_det", "Det", change="fixed")), "text")
    assert text.startswith("Conformance: 101 of 101 cases pass.\nOperators gained: Det (1 case).\n")


def test_markdown_holds_the_patches_and_no_command_of_the_bot():
    markdown = render(broken(), "markdown")
    assert f"+{NARROWING.replacement}" in markdown
    assert "/run-trt" not in markdown


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_a_rewrite_is_the_next_step_and_comes_with_its_command(format):
    shown = render(report(UNSUPPORTED, rewrites=[REWRITE]), format)
    for words in ("apply the verified repair", REWRITE.command, REWRITE.cost, REWRITE.basis):
        assert words in shown


def test_json_reads_back_as_the_same_report():
    assert Report.model_validate_json(render(broken(), "json")) == broken()


def test_junit_fails_only_for_what_blocks():
    known = TOO_LONG.but(change="unchanged")
    checked = report(*HEALTHY, UNSUPPORTED, known, result("other/load", "error"))
    root = ElementTree.fromstring(render(checked, "junit"))
    totals = {key: root.get(key) for key in ("tests", "failures", "errors", "skipped")}
    assert totals == {"tests": "10", "failures": "1", "errors": "1", "skipped": "3"}
    cases = {each.get("name"): each for each in root.iter("testcase")}
    assert UNSUPPORTED.message in cases[UNSUPPORTED.id].find("failure").get("message")
    assert cases[UNSUPPORTED.id].get("file") == "model.py"
    assert cases[known.id].find("skipped").text.startswith("Fails on base too.")
    assert cases["encoder/latency/fp32"].find("skipped") is not None


@pytest.mark.parametrize("format", FORMATS)
def test_a_report_with_no_results_has_every_format(format):
    assert render(report(), format).endswith("\n")


def test_an_unknown_format_is_a_usage_error():
    with pytest.raises(UsageError, match="choose from text"):
        render(report(), "pdf")


def test_text_loads_no_library_of_the_other_formats():
    script = (
        "import sys, trt_ci.render.formats, trt_ci.render.terminal;"
        "sys.exit(bool({'jinja2', 'tabulate'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
