"""The bot's own pages in a real browser. TRTBOT_TEST_SCREENSHOTS names a folder for pictures."""

import os
import threading
from pathlib import Path

import pytest
from werkzeug.serving import make_server

from tests.support.report_page import listening, overflow
from tests.support.services import free_port
from trt_bot.web.app import create_app

WIDTHS = {"desktop": 1280, "phone": 360}
TOKEN = "open-sesame"


@pytest.fixture
def page(tab, request):
    """Whatever a test leaves on show must fit a phone, and have broken no security policy."""
    complaints = []
    with listening(
        tab, console=lambda said: "Policy" in said.text and complaints.append(said.text)
    ):
        yield tab
        for name, width in WIDTHS.items():
            tab.set_viewport_size({"width": width, "height": 500})
            if folder := os.environ.get("TRTBOT_TEST_SCREENSHOTS"):
                tab.screenshot(path=Path(folder, f"{request.node.name}-{name}.png"), full_page=True)
            assert overflow(tab) == []
    assert complaints == []


@pytest.fixture
def serve(begin, page):
    """Starts a story whose pages ``story.visit(path)`` opens, with the operator's token."""
    servers = []

    def serve(**settings):
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        story = begin(**{"public_url": url, "operator_token": TOKEN} | settings)
        servers.append(make_server("127.0.0.1", port, create_app(story.bot), threaded=True))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()

        def visit(path, token=TOKEN):
            page.set_extra_http_headers({"Authorization": f"Bearer {token}"} if token else {})
            return page.goto(path if path.startswith(url) else url + path)

        story.visit = visit
        return story

    yield serve
    for server in servers:
        server.shutdown()


@pytest.fixture
def story(serve):
    return serve()
