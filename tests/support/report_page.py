"""Opens a report page in a real browser, served with the policy that the bot sends."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from tests.support.programs import require
from trt_ci.render.page import CONTENT_SECURITY_POLICY

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"), args=QUIET)


@pytest.fixture(scope="module")
def window(browser):
    """Opens pages as tabs. A window for each would take Chromium ten times as long."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.new_page()  # The window would close with its last tab.
        yield context


@pytest.fixture
def show(window):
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

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        window.new_page() as page,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        yield open_page
        server.shutdown()
    assert set(requests) == {address}
    assert complaints == []


def color(locator):
    """The hue in which the browser draws an element's text."""
    drawn = locator.evaluate("element => getComputedStyle(element).color")
    red, green, blue = map(int, drawn.removeprefix("rgb(").removesuffix(")").split(","))
    if max(red, green, blue) - min(red, green, blue) < 40:
        return "gray"
    if blue > max(red, green):
        return "violet" if red > green else "blue"
    return "green" if green > red else "amber" if green > 2 * blue else "red"


def center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2


def overflow(page):
    """The text that lies beyond the window's edge, or is cut off by its own box."""
    return page.evaluate(
        """() => [...document.querySelectorAll("body *:not(svg, svg *, .unseen)")]
            .filter((each) => each.checkVisibility())
            .filter((each) => each.getBoundingClientRect().right > innerWidth + 1
                || each.scrollWidth > each.clientWidth + 1 && each.clientWidth
                || getComputedStyle(each).overflowY != "visible"
                    && each.scrollHeight > each.clientHeight + 1)
            .map((each) => each.outerHTML.slice(0, 120))"""
    )
