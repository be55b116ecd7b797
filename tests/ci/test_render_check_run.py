from tests.support.markdown import Page
from tests.support.reports import HEALTHY, NARROWING, TOO_LONG, URL, broken, report, result
from trt_ci.render.check_run import render_check
from trt_ci.render.markdown import render_suggestion
from trt_ci.results import Location


def test_a_pass_on_built_engines_says_so_in_its_title():
    output = render_check(report(*HEALTHY), url=URL)
    assert output.title == "No regression (built, not executed)"
    assert "Not run, no GPU available" in output.summary
    assert "412/412 nodes" in Page(output.text).unfolded


def test_a_failure_has_its_message_its_patch_and_a_link():
    output = render_check(broken(), url=URL)
    assert output.title == "2 regressions in encoder"
    assert TOO_LONG.summary in Page(output.summary).unfolded
    assert TOO_LONG.message in Page(output.text).unfolded
    assert URL in Page(output.summary).links
    assert NARROWING.replacement in output.text


def test_only_what_is_new_is_annotated():
    here = Location(path="model.py", line=3)
    checked = report(
        result("m/coverage/slow", "warned", "new", location=here),
        result("m/coverage/new", "failed", "regressed", location=here),
        result("m/coverage/old", "failed", location=here),
        result("m/coverage/old_warning", "warned", location=here),
        result("m/coverage/nowhere", "failed", "regressed"),
        result("m/load", change="new", location=here),
    )
    annotations = render_check(checked, url=None).annotations
    assert [(a.title, a.annotation_level, a.path, a.start_line) for a in annotations] == [
        ("m/coverage/new", "failure", "model.py", 3),
        ("m/coverage/slow", "warning", "model.py", 3),
    ]


def test_the_output_keeps_within_githubs_limits():
    huge = TOO_LONG.but(id="😀" * 400, model="😀" * 400, message="😀" * 20_000)
    passes = (result(f"m/accuracy/{n}", summary="😀" * 100) for n in range(300))
    output = render_check(report(*[huge] * 60, *passes), url=URL)
    assert len(output.title) <= 255
    for markdown in (output.summary, output.text):
        assert len(markdown.encode()) <= 65_535
        assert "more in the full report" in Page(markdown).text
    assert len(output.annotations) == 50
    assert len(output.annotations[0].title) <= 255
    assert len(output.annotations[0].message.encode()) <= 64 * 1024


def test_a_suggestion_says_what_it_gives_up_and_what_it_rests_on():
    body = render_suggestion(NARROWING)
    for expected in (NARROWING.title, NARROWING.cost, "Verified by running on the CPU"):
        assert expected in Page(body).text
    assert body.endswith("```suggestion\n      seq: [1, 128, 512]\n```\n")


def test_a_formatters_suggestion_claims_no_trial():
    assert "Tried" not in render_suggestion(NARROWING.but(fixes=[], evidence=None))


def test_the_fence_outlasts_backticks_and_keeps_blank_lines():
    for replacement, block in (("````\na\n```", "````\na\n```\n"), ("a\n", "a\n\n"), ("", "")):
        assert Page(render_suggestion(NARROWING.but(replacement=replacement))).blocks == [block]


def test_what_markdown_would_corrupt_is_not_offered_for_a_click():
    assert "```suggestion" not in render_suggestion(NARROWING.but(replacement="a\rb"))
