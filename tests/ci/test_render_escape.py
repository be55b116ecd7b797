"""Whatever a model or a config says, a reader sees it as text."""

import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.markdown import Page
from tests.support.reports import HEAD, NARROWING, RTX, URL, passed_on_base, report, result
from trt_ci.render import escape
from trt_ci.render.check_run import render_check
from trt_ci.render.comment import TargetView, render_comment
from trt_ci.render.formats import render
from trt_ci.render.markdown import render_suggestion
from trt_ci.report import Note
from trt_ci.results import AppliedRule, Location, Reproducer

PIECES = [
    *"\\`*_~$@#<>&|[]()!-+=:.,; \n\r\t\0\x1b\u202e\u2028é1a",
    *[
        "```",
        " `a b` ",
        "`@a`",
        "**",
        "__",
        "---",
        "    ",
        "1. ",
        "\n\n",
        "\n# ",
        "\n- ",
        "\n> ",
        "[^1]",
        "[x] ",
    ],
    *["@maintainer", "#12", "GH-12", "a/b#1", ":tada:", "deadbeef1", "&amp;", "&#64;", "$x$"],
    *["<b>", "<!--", "</details>", "[a](b)", "![a](b)", "[a]: b", "[!NOTE]", "| a |\n|-|"],
    *["https://example.com", "www.example.com", "a@example.com", "\n::error::x", "##[error]"],
]
HOSTILE = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=8).map("".join)
# What GitHub turns into a link, a formula or a picture after parsing.
FOUND_LATER = re.compile(r"@|#\d|\bGH-\d|\$|:\w+:|\bdeadbeef1\b")


def unquoted(text):
    return " ".join(text.split()).replace("`", "")


def assert_no_commands(output):
    assert "##[" not in output
    for line in output.split("\n"):
        assert line.isprintable()
        assert not line.lstrip().startswith("::")


@pytest.mark.slow
@settings(max_examples=600)
@given(HOSTILE)
@pytest.mark.parametrize("escaped", [escape.text, escape.code])
def test_text_reads_as_it_was_written(escaped, value):
    for frame in ("{}", "- {}", "### {}", "| a |\n|---|\n| {} |"):
        page = Page(frame.format(escaped(value)))
        assert set(page.tags) <= {"code", *Page(frame.format("plain")).tags}
        seen = page.rows[1][0] if page.rows else page.text
        assert unquoted(seen) == unquoted(escape.visible(value))
        assert not FOUND_LATER.search(page.prose)


@pytest.mark.parametrize(
    "plain",
    [
        "position_lookup fails at batch=8,seq=600 in /embeddings/Add_1 (Add).",
        "Give seq: [1, 128, 512]; seq > 512 & batch < 2 in onnx::MatMul_1527, 96.5% of 10000000.",
        "Run `git lfs pull`, or (`pip install a[b]>=1`).",
        "layer__0 of größe_1 in model.py:57",
    ],
)
def test_ordinary_messages_are_left_alone(plain):
    assert escape.text(plain) == plain


def test_a_word_that_needs_care_is_still_found_in_the_raw_text():
    assert escape.text("Add _scale, or match int8*.") == "Add `_scale`, or match `int8*`."


def report_saying(words):
    failure = result("m/coverage/fp32", "failed", "regressed").but(
        id=words,
        model=words,
        message=words,
        summary=words,
        base=passed_on_base(words),
        location=Location(path=words, line=1),
        rule=AppliedRule(reason=words),
        reproducer=Reproducer(file_name="m.onnx", command=words, content=b""),
    )
    suggestion = NARROWING.but(
        path=words, title=words, cost=words, fixes=[words], replacement=words
    )
    return report(
        failure,
        result("m/load", evidence="static").but(id=words, message=words, model=words),
        result("m/shapes", "not_run", message=words).but(id=words),
        environment=RTX.but(version=words, gpu=words),
        notes=[Note(kind="weaker", message=words)],
        suggestions=[suggestion],
    )


def markdown_saying(words):
    checked = report_saying(words)
    targets = [TargetView(words, checked, url=URL), TargetView(words, problem=words)]
    output = render_check(checked, url=URL)
    return [
        render_comment(targets, head_sha=HEAD, base_ref=words, patches=checked.suggestions),
        output.summary,
        output.text,
        render_suggestion(checked.suggestions[0]),
    ]


def structure(page):
    return [tag for tag in page.tags if tag not in ("code", "br")], page.links


@settings(max_examples=120)
@given(HOSTILE)
def test_no_text_changes_the_structure_of_what_is_posted(value):
    for hostile, plain in zip(markdown_saying(f"{value}x"), PLAIN, strict=True):
        page = Page(hostile)
        assert structure(page) == plain
        assert not FOUND_LATER.search(page.prose)


PLAIN = [structure(Page(markdown)) for markdown in markdown_saying("x")]


@given(HOSTILE)
def test_no_text_reaches_a_log_as_a_command_or_breaks_the_xml(value):
    checked = report_saying(value)
    for format in ("text", "markdown", "junit"):
        assert_no_commands(render(checked, format))
    assert ElementTree.fromstring(render(checked, "junit")).get("failures") == "1"
    assert "##[" not in render(checked, "json")
    assert json.loads(render(checked, "json"))["results"][0]["message"] == value


def test_an_address_cannot_end_its_link():
    rule = AppliedRule(reason="known", link="https://bugs.example/a>[b](c)")
    page = Page(render(report(result("m/load", "xfailed", rule=rule)), "markdown"))
    assert page.links == ["https://bugs.example/a%3E%5Bb%5D%28c%29"]
