"""Opens a report page in a real browser, served with the policy that the bot sends."""

import contextlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.programs import require
from trt_ci.render.page import CONTENT_SECURITY_POLICY

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
DESKTOP = {"width": 1280, "height": 720}
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # The shell has the same engine, and is quicker since it draws no window.
        program = shutil.which("chromium-headless-shell") or require("chromium")
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="session")
def window(browser):
    """Has one tab. Opening another takes Chromium longer than most tests."""
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(permissions=permissions, viewport=DESKTOP) as context:
        context.new_page()
        yield context


@pytest.fixture
def tab(window):
    """The window's tab, as if it were new."""
    page = window.pages[0]
    yield page
    for other in window.pages[1:]:
        other.close()
    page.goto("about:blank")
    session = window.new_cdp_session(page)
    session.send("Page.resetNavigationHistory")
    session.detach()
    page.set_viewport_size(DESKTOP)
    page.set_extra_http_headers({})
    page.emulate_media(media="null", color_scheme="light")
    page.mouse.move(0, 0)
    window.clear_cookies()


@contextlib.contextmanager
def listening(page, **listeners):
    """Passes each of these events of the page to its function."""
    for event, listener in listeners.items():
        page.on(event, listener)
    try:
        yield
    finally:
        for event, listener in listeners.items():
            page.remove_listener(event, listener)


@pytest.fixture
def show(tab):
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
        tab.goto(address)
        return tab

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        listening(
            tab,
            request=lambda request: requests.append(request.url),
            console=lambda message: complaints.append(message.text),
            pageerror=lambda error: complaints.append(error),
        ),
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}/"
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
