"""The report page in a real browser, served with the policy that the bot sends."""

import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require
from tests.support.reports import (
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
from trt_ci.render.page import CONTENT_SECURITY_POLICY, HistoryPoint, render_page
from trt_ci.render.plots import model_plots
from trt_ci.results import AppliedRule, ModelSummary, OperatorCount

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"), args=QUIET)


@pytest.fixture
def show(browser):
    """Opens HTML, and fails the test if the page logs an error or asks for anything more."""
    served, requests, complaints = [], [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Security-Policy", CONTENT_SECURITY_POLICY)
            self.end_headers()
            self.wfile.write(served[-1].encode())

    def open_page(html):
        served.append(html)
        page.goto(address)
        return page

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        yield open_page
        server.shutdown()
    assert requests == [address]
    assert complaints == []


def latency(seq, median, **fields):
    metrics = {"median_ms": median, "p95_ms": median * 1.2}
    return result(f"encoder/latency/fp32/seq={seq}", shape={"seq": seq}, metrics=metrics, **fields)


def test_results_stand_beside_base_and_can_be_filtered(show):
    page = show(render_page(broken(), title="Pull request 7"))
    expect(page.locator("h1")).to_have_text("TensorRT: 2 regressions in encoder")
    rows = page.locator("#results tbody tr:visible")
    expect(rows).to_have_count(len(broken().results))
    page.get_by_label("Status").select_option("failed")
    expect(rows).to_have_count(2)
    page.get_by_label("Search").fill("ADD_1 largest")
    expect(rows).to_have_count(1)
    expect(rows.locator("td").nth(2)).to_have_text("seq 1–512")
    expect(rows.locator("td").nth(3)).to_contain_text(TOO_LONG.summary)
    expect(page.locator("output")).to_have_text("1 of 11")
    page.get_by_label("Suite").select_option("load")
    expect(rows).to_have_count(0)


def test_plots_operators_history_and_log(show):
    slower = latency(512, 8.0, base=passed_on_base("4 ms", median_ms=4.0))
    checked = broken()
    checked = checked.but(results=[*checked.results, slower, latency(1, 1.0), case("t", "Abs")])
    history = [
        HistoryPoint(f"{day}" * 40, datetime(2026, 3, day, tzinfo=UTC), results)
        for day, results in ((2, [latency(1, 3.0), TOO_LONG]), (1, [latency(1, 2.0), probe(1)]))
    ]
    page = show(render_page(checked, title="t", log="built in 2 s", history=history))

    expect(page.locator("figure").first).to_contain_text("FP16, CPU estimate")
    base, _, head = (
        dot.bounding_box() for dot in page.locator("figure").last.locator("rect").all()
    )
    assert base["x"] < head["x"]
    assert base["y"] + base["height"] / 2 == pytest.approx(head["y"] + head["height"] / 2, abs=1)

    expect(page.locator("#operators tr")).to_have_text(
        ["Det1 of 1 unsupported", "Add411 nodes", "Abs1/1"]
    )
    shapes = page.locator("#history tr", has_text="shapes")
    expect(shapes.locator("rect")).to_have_class(["passed", "failed"])
    expect(page.locator("#history tr", has_text="latency").locator("td").last).to_have_text(
        "median 3 ms"
    )
    page.locator("#log summary").click()
    expect(page.get_by_text("built in 2 s")).to_be_visible()


def test_names_and_messages_stay_text(show):
    words = '"></title></pre><img src=x onerror=alert(1)><script>alert(1)</script>{{ 7 * 7 }}'
    failure = TOO_LONG.but(
        id=words,
        model=words,
        message=words,
        summary=f"{words}!",
        shape={words: 1},
        metrics={"max_abs_error": 1.0, words: 2.0},
        rule=AppliedRule(reason=words, link='https://bugs.example/"><img>'),
    )
    model = ModelSummary(name=words, path=words, operators={words: OperatorCount(nodes=1)})
    history = [HistoryPoint(words, datetime.now(UTC), [failure])]
    checked = report(
        failure, probe(1), models=[model], target=words, environment=RTX.but(gpu=words)
    )
    page = show(render_page(checked, title=words, log=words, history=history))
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


@pytest.mark.parametrize("metric", ["max_abs_error", "median_ms"])
@pytest.mark.parametrize(
    "values", [[0.0], [0.0, 1e-7, 0.3], [5e-324, 1.7e308], [1.0, 1.0], [6.0, -1.0]]
)
def test_any_figures_fit_the_axis(metric, values):
    results = [probe(seq, metrics={metric: value}) for seq, value in enumerate(values)]
    [plot] = model_plots(results, RTX)
    places = [dot.place for dot in plot.dots]
    assert places == sorted(places)
    assert all(0 <= place <= 1 for place in places + [place for place, _ in plot.ticks])
    assert 2 <= len(plot.ticks) <= 8
