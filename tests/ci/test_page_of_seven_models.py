"""What a reader does with the page of a real check."""

import re

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from playwright.sync_api import expect

from tests.support.report_page import PHONE, center, color, overflow
from tests.support.repository import Repository
from tests.support.seven_models import commit_base_and_head
from trt_ci.config.file import read_config
from trt_ci.render.comment import TargetView, render_comment
from trt_ci.render.origin import Origin
from trt_ci.render.page import render_page
from trt_ci.summary.summary import BY_COMMAND

GITHUB = "https://github.example/acme/models"
COMMENT_STYLE = """<style>
body { width: 780px; margin: 0; font: 14px/1.5 "Liberation Sans", Arial, sans-serif }
h3, p, ul, details { margin: 0 0 16px } li + li { margin-top: 0.25em }
code { padding: 0.2em 0.4em; font: 85% "Liberation Mono", monospace }
</style>"""
"""About the measures of a comment on GitHub."""
OTHERS = re.compile("digits|unet|norm|detector|backbone|volume")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return commit_base_and_head(Repository(tmp_path_factory.mktemp("seven")))


@pytest.fixture(scope="module")
def report(repository):
    return repository.check("HEAD~1", backend="tensorrt-rtx")


@pytest.fixture
def page(show, report):
    origin = Origin(GITHUB, 12, accepting=BY_COMMAND)
    return show(render_page(report, title="acme/models#12", log="It was built.", origin=origin))


def line(page, model):
    return page.locator("#models tr", has=page.get_by_role("link", name=model))


def test_it_opens_with_a_line_for_each_model_the_worst_first(page):
    expect(page.locator("main section").first).to_have_id("models")
    expect(page.locator("#models .badge")).to_have_text(
        [*["regression"] * 5, "fails on base too", "passed"]
    )
    expect(page.locator("#models tr").last).to_be_in_viewport()
    expect(line(page, "encoder")).to_contain_text("fails above seq 32")
    assert color(line(page, "encoder").locator(".badge")) == "red"
    for place in ("#models tr", "#attention article", "#results tr"):
        known = page.locator(place, has_text="3840").locator(".badge")
        assert (known.inner_text(), color(known)) == ("fails on base too", "violet")


def test_choosing_a_model_narrows_the_whole_page_and_a_reload_keeps_it(page, report):
    page.get_by_role("link", name="encoder", exact=True).click()
    page.get_by_label("Status").select_option("regression")
    page.get_by_role("link", name="Results").click()
    for _ in range(2):
        assert not OTHERS.search(page.locator("main").inner_text())
        for section in ("attention", "suggestions", "shapes", "errors", "operators"):
            expect(page.locator(f"#{section}")).to_be_visible()
        expect(page.locator("output")).to_have_text(f"1 of {len(report.results)}")
        page.reload()
    page.go_back()
    page.go_back()
    expect(page.locator("#models tr:visible")).to_have_count(7)
    page.get_by_role("link", name="backbone", exact=True).click()
    expect(page.get_by_text("What needs attention")).to_have_count(2)
    expect(page.get_by_text("What needs attention").filter(visible=True)).to_have_count(0)


def test_the_keyboard_chooses_a_model_and_finds_its_way_back(page):
    focused = page.locator(":focus")
    for _ in range(20):
        page.keyboard.press("Tab")
        if focused.inner_text() == "digits":
            break
    assert focused.evaluate("each => getComputedStyle(each).outlineStyle") == "solid"
    page.keyboard.press("Enter")
    expect(page.locator("#models th:visible")).to_have_text(["digits"])
    page.keyboard.press("Shift+Tab")
    expect(focused).to_have_text("Show all 7")
    page.keyboard.press("Enter")
    expect(page.locator("#models th:visible")).to_have_count(7)
    expect(focused).to_have_text("digits")


def test_it_draws_the_shapes_that_work_and_fail_and_blames_only_their_dimension(page):
    rows = page.locator("#shapes figure", has_text="encoder").locator(".row")
    expect(rows.nth(0)).to_contain_text("batch")
    expect(rows.nth(0).locator(".cross")).to_have_count(0)
    works, fails = (rows.nth(1).locator(f".span.{tone}") for tone in ("good", "bad"))
    assert center(works) < center(fails)
    expect(rows.last).to_contain_text("fails above seq 32")

    errors = page.locator("#errors figure", has_text="encoder")
    expect(errors.locator(".row").last).to_contain_text("seq=64 no figure: fails above seq 32")
    builds = page.locator("#results tr", has_text="encoder/shapes/fp32/profile")
    assert color(builds.locator(".badge")) == "gray"
    expect(builds).to_contain_text("But the model fails at batch=4, seq=64")


def test_an_overflow_lies_beyond_the_tolerance_and_a_healthy_conversion_within_it(page):
    healthy, overflowing = (
        page.locator("#errors figure", has_text=name).locator(".row").first
        for name in ("encoder", "norm")
    )
    assert center(healthy.locator(".dot circle")) < center(healthy.locator(".limit"))
    assert center(overflowing.locator(".cross path")) > center(overflowing.locator(".limit"))


def test_a_bad_quantization_is_drawn_against_bases_own_score(page):
    drop = page.locator("#changes .row", has_text="96.9%")
    expect(drop.locator(".bars span")).to_have_text(["base", "96.9%", "head", "65.6%"])
    expect(drop).to_contain_text("-31.3 points")
    expect(page.locator("#attention article", has_text="65.6%")).to_contain_text(
        "1 percentage point"
    )


@pytest.mark.parametrize("how", ["button", "button over plain HTTP", "selection"])
def test_a_copied_suggestion_works_in_the_config(page, repository, how):
    expect(page.locator("#suggestions")).to_contain_text("--merge --fix")
    card = page.locator("#suggestions article", has=page.get_by_role("heading", name="norm: Keep"))
    page.evaluate("navigator.clipboard.writeText('')")
    if how == "selection":
        card.locator("pre").select_text()
        page.keyboard.press("Control+C")
    else:
        if "HTTP" in how:
            page.evaluate("navigator.clipboard.writeText = undefined")
        card.get_by_role("button").press("Enter")
        expect(page.locator("p[role=status]")).to_have_text("Copied")
    lines = (repository.root / "trtbot.yml").read_text().splitlines()
    number = int(card.get_by_role("link").inner_text().removeprefix("trtbot.yml:"))
    lines[number - 1] = page.evaluate("navigator.clipboard.readText()")
    config = read_config("\n".join(lines).encode(), "trtbot.yml").config
    assert "norm_square" in config.models["norm"].keep_fp32


def test_it_links_to_the_pull_request_the_commits_and_the_source_line(page, report):
    for name, path in {
        "Pull request #12": "pull/12",
        report.head[:7]: f"commit/{report.head}",
        report.base[:7]: f"commit/{report.base}",
        "model.py:16": f"blob/{report.head}/model.py#L16",
    }.items():
        link = page.get_by_role("link", name=name).first
        expect(link).to_have_attribute("href", f"{GITHUB}/{path}")


def test_a_phone_shows_each_rows_outcome_and_whole_labels(page, report):
    page.set_viewport_size(PHONE)
    assert overflow(page) == []
    expect(page.locator("#results .outcome:visible")).to_have_count(len(report.results))
    assert page.locator("#results .outcome").first.bounding_box()["width"] > PHONE["width"] * 0.75
    labels = page.locator("#errors figure", has_text="encoder").locator(".row p > span")
    assert len(set(labels.all_inner_texts())) == labels.count() > 1


def test_print_has_every_row_and_column(page, report):
    page.set_viewport_size({"width": 718, "height": 1000})  # A4 within its margins.
    page.emulate_media(media="print", color_scheme="dark")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert overflow(page) == []
    expect(page.locator("#results tbody tr:visible")).to_have_count(len(report.results))
    expect(page.locator("#results thead th:visible")).to_have_count(5)
    expect(page.locator("#results").get_by_text("It fails where seq is above 32")).to_be_visible()
    expect(page.locator("#trtexec pre").first).to_be_visible()
    expect(page.get_by_text("It was built.")).to_be_visible()
    expect(page.locator("button:visible, select:visible")).to_have_count(0)
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_drift_cost_and_bases_score_of_a_real_check_are_shown(page):
    page.get_by_role("link", name="digits", exact=True).click()
    changes = page.locator("#changes")
    expect(changes).to_contain_text(re.compile(r"file size · cost.*?\+5\.1%", re.DOTALL))
    expect(changes).to_contain_text(re.compile(r"base\s*96\.\d%"))
    expect(changes.locator(".row:visible", has_text="agreement · drift")).to_have_count(1)
    expect(changes.locator(".row:visible", has_text="plan size ·")).to_have_count(1)


def test_a_phones_first_screen_has_the_next_step_the_fixes_and_the_worst_models(page):
    page.set_viewport_size({"width": 390, "height": 720})
    expect(page.locator("#next")).to_contain_text("fix the 5 failures. 2 of them have a verified")
    for seen in (page.locator("#next"), line(page, "encoder"), line(page, "digits")):
        expect(seen).to_be_in_viewport(ratio=1)
    expect(line(page, "digits")).to_contain_text("top-1 96.9% → 65.6%")
    expect(line(page, "digits")).to_contain_text("outputs differ: cosine 0.73")
    page.get_by_role("link", name="Verified fix").first.click()
    expect(page.locator("#suggestions article").first).to_be_in_viewport()


def test_only_a_card_that_can_be_accepted_says_how(page):
    cards = page.locator("#attention article", has_text="/run-trt accept")
    expect(cards.locator("h3 code")).to_have_text(["digits/accuracy/int8/dataset"])
    expect(page.locator("#next")).to_contain_text("/run-trt accept")


def test_nothing_about_a_model_that_does_not_build_is_called_built(page):
    page.get_by_role("link", name="detector", exact=True).click()
    expect(page.locator("#results tr", has_text="detector/contract/types")).to_contain_text(
        "static"
    )
    assert not re.search(r"\bbuilt\b", page.locator("main").inner_text())


def test_a_precision_that_a_quantized_file_cannot_have_is_named(page):
    remark = page.locator("#run p", has_text="digits/accuracy/int8/precisions")
    assert "FP32 of precisions, since the file is INT8 already" in remark.inner_text()


def test_an_error_at_one_shape_is_told_apart_from_the_largest_of_all(page, report):
    card = page.locator("#attention article", has_text="norm_square").inner_text()
    pattern = r"at batch=1: .*max absolute error ([\d.]+),.* the largest error is ([\d.]+)\."
    here, largest = map(float, re.search(pattern, card).groups())
    errors = [r.metrics.get("max_abs_error", 0) for r in report.results if r.model == "norm"]
    assert here < largest == pytest.approx(max(errors), rel=0.005)
    assert re.search(r"reaches \d+,\d+, beyond 65,504", card)


def test_the_comment_fits_one_screen_and_agrees_with_the_page(browser, page, report):
    markdown = render_comment([TargetView("t", report)], head_sha=report.head, base_ref="main")
    html = cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE)
    with browser.new_page() as comment:
        comment.set_content(COMMENT_STYLE + html)
        assert comment.locator("body").bounding_box()["height"] < 800
        failures = comment.locator("body > ul > li", has_text="❌")
        assert [each.bounding_box()["height"] < 30 for each in failures.all()] == [True] * 5
        seen = comment.locator("body").inner_text()
    for shared in ("h1", "#next"):
        assert page.locator(shared).inner_text() in seen
    assert "since the file is INT8 already" in seen
    assert "FLOPs are those" not in markdown


def test_the_filter_and_the_search_know_the_words_that_the_rows_show(page):
    rows = page.locator("#results tbody tr:visible")
    badges = set(page.locator("#results .badge").all_inner_texts()) - {"passed in part"}
    assert set(page.get_by_label("Status").locator("option").all_inner_texts()[1:]) == badges
    for words, found in {"regression": 5, "failed": 6, "encoder/shapes profile 1-64": 1}.items():
        page.get_by_label("Search").fill(words)
        expect(rows).to_have_count(found)
    page.get_by_label("Search").fill("no such words")
    expect(page.locator("#results table")).to_be_hidden()
    page.get_by_role("button", name="Clear the filters").click()
    expect(page.get_by_text("No result matches")).to_be_hidden()
    expect(page.get_by_label("Search")).to_be_focused()
    assert rows.count() > 100


def test_the_focus_never_goes_under_the_tables_header(page):
    page.locator("#results summary").nth(40).focus()
    header = page.locator("#results thead th").first
    for _ in range(30):
        page.keyboard.press("Shift+Tab")
        box = header.bounding_box()
        assert page.locator(":focus").bounding_box()["y"] >= box["y"] + box["height"]


def test_back_returns_from_a_section_to_where_the_reader_was(page):
    page.get_by_role("link", name="Results").click()
    expect(page.locator("#results h2")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#models")).to_be_in_viewport()


def test_section_links_are_tall_enough_for_a_finger(page):
    page.set_viewport_size(PHONE)
    heights = [link.bounding_box()["height"] for link in page.locator("nav a").all()]
    assert min(heights) >= 44
