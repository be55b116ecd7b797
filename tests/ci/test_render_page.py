"""The report page in a real browser, for reports that are written by hand."""

import json
from datetime import datetime, timezone

import pytest
from playwright.sync_api import expect

from tests.released.recorded import migrated, recorded
from tests.support.report_page import PHONE, center, color, overflow
from tests.support.reports import (
    NARROWING,
    RTX,
    TOO_LONG,
    UNSUPPORTED,
    broken,
    case,
    passed_on_base,
    probe,
    report,
    result,
)
from trt_ci.render.formats import render
from trt_ci.render.history import HistoryPoint
from trt_ci.render.origin import Origin
from trt_ci.render.page import render_page
from trt_ci.render.plots import error_plots, latency_plots
from trt_ci.report import ModelSummary, OperatorCount, Report
from trt_ci.results import AppliedRule, Failure, Location


def commits(*days):
    return [
        HistoryPoint(f"{day}" * 40, datetime(2026, 3, day, tzinfo=timezone.utc), results)
        for day, results in enumerate(days, 1)
    ]


def scored(precision, score, own=None, **fields):
    return result(
        f"encoder/accuracy/{precision}/dataset",
        **{"change": None, "evidence": "cpu", "summary": f"top-1 {score:.1%}"} | fields,
        metrics={"score": score, "reference_score": own or score},
        estimate=own is not None,
    )


def latency(seq, median, **fields):
    metrics = {"median_ms": median, "p95_ms": median * 1.2}
    return result(f"encoder/latency/fp32/seq={seq}", shape={"seq": seq}, metrics=metrics, **fields)


def test_results_stand_beside_base_and_can_be_filtered(show):
    page = show(render_page(broken(), title="Pull request 7"))
    expect(page.locator("h1")).to_have_text("TensorRT: 2 regressions in encoder")
    rows = page.locator("#results tbody tr:visible")
    expect(rows).to_have_count(len(broken().results))
    page.get_by_label("Status").select_option("regression")
    expect(rows).to_have_count(2)
    page.get_by_label("Search").fill("ADD_1 largest")
    expect(rows).to_have_count(1)
    expect(rows.locator("td").nth(2)).to_have_text("seq 1–512")
    expect(rows.locator("td").nth(3)).to_contain_text(TOO_LONG.summary)
    expect(page.locator("output")).to_have_text("1 of 11")
    page.get_by_label("Suite").select_option("load")
    expect(rows).to_have_count(0)


def test_latency_operators_history_and_log(show):
    slower = latency(512, 8.0, base=passed_on_base("4 ms", median_ms=4.0))
    checked = broken()
    checked = checked.but(results=[*checked.results, slower, latency(1, 1.0), case("t", "Abs")])
    history = commits([latency(1, 2.0), probe(1)], [latency(1, 3.0), TOO_LONG])
    page = show(render_page(checked, title="t", log="built in 2 s", history=history[::-1]))

    expect(page.locator("#errors")).to_contain_text("FP16 · CPU estimate")
    row = page.locator("#latency .row", has_text="seq=512")
    assert center(row.locator(".ring circle")) < center(row.locator(".dot circle"))
    expect(page.locator("#operators tr")).to_have_text(
        ["Det1 of 1 unsupported", "Add411 nodes", "Abs1/1"]
    )
    expect(page.locator("#history tbody tr").last.locator(".cell")).to_have_text(["✓", "✕"])
    expect(page.locator("#history tr", has_text="latency").locator(".latest")).to_have_text(
        "median 3 ms"
    )
    page.locator("#log summary").click()
    expect(page.get_by_text("built in 2 s")).to_be_visible()

    page.get_by_role("link", name="The repository").click()
    expect(page.locator("#operators tr:visible")).to_have_text(["Abs1/1"])
    expect(page.locator("#history")).to_be_hidden()


def test_errors_stand_on_either_side_of_their_tolerance(show):
    def error(precision, status, ratio):
        metrics = {"max_abs_error": 0.5, "tolerance_ratio": ratio}
        return result(f"encoder/accuracy/{precision}/engine", status, "regressed", metrics=metrics)

    checked = report(
        error("fp32", "passed", 0.0), error("fp16", "passed", 0.8), error("int8", "failed", 1.3)
    )
    figure = show(render_page(checked, title="t")).locator("#errors figure")
    limit = center(figure.locator(".row .limit").first)
    exact, close = map(center, figure.locator(".row .dot circle").all())
    assert exact < close < limit < center(figure.locator(".row .cross path"))
    expect(figure.locator(".row b")).to_have_text(["0×", "0.8×", "1.3×"])
    expect(figure.locator("figcaption span")).to_have_text(["passed", "regression", "tolerance"])


@pytest.mark.parametrize(
    ("sizes", "works_at", "reading", "stretches"),
    [
        ([13, 26, 39], {}, "fails at 13, 26 and 39", 3),
        ([*range(20, 31), 600], {}, "fails at 20–30 and 600", 2),
        ([], {"min": 100, "max": 500}, "works only at 100–500", 2),
        ([], {"min": 200, "max": 600, "multiple_of": 200}, "multiples of 200", 3),
        ([], {}, "fails at 600", 0),
    ],
)
def test_the_sizes_that_fail_are_drawn_as_stretches(show, sizes, works_at, reading, stretches):
    failure = TOO_LONG.but(
        own_precision=True,
        failure=Failure(kind="run", places=[1], sizes=sizes),
        profile={"batch": {"min": 8, "max": 8}, "seq": {"min": 1, "max": 600}},
        works_at={"seq": works_at} if works_at else {},
    )
    page = show(render_page(report(probe(1), failure), title="t"))
    row = page.locator("#shapes .row", has_text="seq 1–600")
    expect(row.locator("b")).to_contain_text(reading)
    expect(row.locator(".span.bad")).to_have_count(stretches)
    expect(row.locator(".span.good")).to_have_count(int(stretches > 0))


def test_any_metric_that_changed_is_drawn_against_base(show):
    costlier = result(
        "encoder/coverage/fp32",
        "failed",
        "regressed",
        metrics={"flops": 3e9, "weight_bytes": 2e6, "copies": 4, "unpaired": 1},
        base=passed_on_base("", flops=2e9, weight_bytes=2e6, copies=0),
    )
    worse = scored("int8", 0.656, base=passed_on_base("top-1 96.9%", score=0.969))
    rows = show(render_page(report(costlier, worse), title="t")).locator("#changes .row")
    expect(rows).to_contain_text(["+50%", "copies", "-31.3 points"])
    expect(rows).to_have_count(3)
    base, head = (bar.bounding_box()["width"] for bar in rows.first.locator("rect").all())
    assert head / base == pytest.approx(1.5, abs=0.01)
    expect(rows.last.locator(".bars span")).to_have_text(["base", "96.9%", "head", "65.6%"])


def test_history_shows_a_score_that_fell_although_no_check_failed(show):
    healthy = [scored("fp32", 0.969), scored("int8", 0.973, own=0.969)]
    history = commits(healthy, healthy, [scored("int8", 0.656)], [scored("int8", 0.656)])
    page = show(render_page(broken(), title="t", history=history))
    whole = page.locator("#history tbody tr").first
    expect(whole.locator(".cell")).to_have_text(["✓", "✓", "▼", "▼"])
    expect(page.locator("#history .legend")).to_contain_text("▼ score fell")
    expect(page.locator("#history .latest")).to_contain_text(
        ["top-1 65.6%; down from 96.9%", "not checked", "top-1 65.6%"]
    )
    assert color(whole.locator(".latest")) == "amber"
    page.set_viewport_size(PHONE)
    assert overflow(page) == []


def test_history_shows_a_config_that_kept_every_model_from_being_checked(show):
    invalid = result("config", "error", None, model="", message="trtbot.yml:3: unknown key")
    page = show(render_page(broken(), title="t", history=commits([invalid])))
    expect(page.locator("#history .latest")).to_have_text([invalid.message])
    assert color(page.locator("#history .latest")) == "red"


def test_quoted_commands_and_tracebacks_are_set_as_code(show):
    traceback = 'Traceback (most recent call last):\n  File "export.py", line 3\n    x = `y`'
    message = f"The export `python export.py` failed; its output ends:\n{traceback}"
    page = show(
        render_page(report(UNSUPPORTED.but(message=message, nodes=[], rtx_only=False)), title="t")
    )
    card = page.locator("#attention article")
    opening = card.locator(".message").inner_text()
    assert opening == "The export python export.py failed; its output ends:"
    assert card.locator("pre").inner_text() == traceback
    for quoted in card.locator("pre, .message code").all():
        assert "monospace" in quoted.evaluate("each => getComputedStyle(each).fontFamily")
    assert "built" not in card.inner_text()


def test_a_report_of_the_first_release_gets_its_plots_too(show):
    def stored(name):
        report = migrated(recorded(f"pulls/{name}")["upload"]["report"])
        return Report.model_validate_json(json.dumps(report))

    page = show(render_page(stored("regressions"), title="t"))
    expect(page.locator("#shapes .row .cross")).to_have_count(1)
    expect(page.locator("#suggestions h3").first).to_contain_text("encoder: Narrow seq")
    page = show(render_page(stored("scores"), title="t"))
    expect(page.locator("#errors .row .mark").first).to_be_attached()
    expect(page.locator("#errors")).to_contain_text("do not record their tolerance")


def test_names_and_messages_stay_text(show):
    words = '"></title></pre><img src=x onerror=alert(1)><script>alert(1)</script>{{ 7 * 7 }}'
    failure = TOO_LONG.but(
        id=words,
        model=words,
        message=words,
        summary=f"{words}!",
        shape={words: 1},
        metrics={"max_abs_error": 1.0, words: 2.0},
        base=passed_on_base(words, **{words: 1.0}),
        location=Location(path=f"{words}#?", line=1),
        rule=AppliedRule(reason=words, link='https://bugs.example/"><img>'),
    )
    model = ModelSummary(name=words, path=words, operators={words: OperatorCount(nodes=1)})
    history = [HistoryPoint(words, datetime.now(timezone.utc), [failure])]
    checked = report(
        failure, probe(1), models=[model], target=words, environment=RTX.but(gpu=words)
    )
    lines = f"\t::{words}\n##[ä"
    offered = NARROWING.but(
        title=words, path=words, original=words, replacement=lines, fixes=[words]
    )
    origin = Origin("https://github.example/a/b", 1, problem=words, models=[words])
    checked = checked.but(suggestions=[offered])
    page = show(render_page(checked, title=words, log=words, history=history, origin=origin))
    page.locator("#models").get_by_role("link", name=words).click()
    page.reload()
    expect(page.locator("#models th:visible")).to_have_text([words])
    page.get_by_role("button", name="Copy the new lines").click()
    expect(page.locator("p[role=status]")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == lines
    assert page.locator("#attention h3 a").get_attribute("href").endswith("%23%3F#L1")
    assert page.title() == words
    expect(page.locator("#attention .message")).to_have_text(words)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("script")).to_have_count(1)


def test_the_file_works_alone_and_holds_the_reproducer(browser, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(render(broken(), "html"), encoding="utf-8")
    with browser.new_page(viewport={"width": 390, "height": 800}) as page:
        page.goto(path.as_uri())
        expect(page.get_by_label("Search")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        with page.expect_download() as download:
            page.get_by_role("link", name="Det.onnx").first.click()
        assert download.value.suggested_filename == "Det.onnx"
        assert download.value.path().read_bytes() == UNSUPPORTED.reproducer.content


def test_without_scripts_it_shows_everything_and_no_dead_control(browser):
    with browser.new_page(java_script_enabled=False) as page:
        page.set_content(render(broken(), "html"))
        expect(page.locator("#results tbody tr:visible")).to_have_count(len(broken().results))
        expect(page.locator("button:visible, input:visible, nav:visible")).to_have_count(0)


@pytest.mark.parametrize("metric", ["max_abs_error", "tolerance_ratio", "median_ms"])
@pytest.mark.parametrize(
    "values", [[0.0], [0.0, 1e-7, 0.3], [5e-324, 1.7e308], [1.0, 1.0], [6.0, -1.0]]
)
def test_any_figures_fit_the_axis(metric, values):
    results = [probe(seq, metrics={metric: value}) for seq, value in enumerate(values)]
    [plot] = error_plots(results, RTX) + latency_plots(results, RTX)
    places = [mark.place for row in plot.rows for mark in row.marks]
    assert places == sorted(places)
    assert all(0 <= place <= 1 for place in places + [place for place, _ in plot.ticks])
    assert 2 <= len(plot.ticks) <= 8
