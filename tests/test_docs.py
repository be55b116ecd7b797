"""The manual's relative links and anchors resolve, and its example configs are valid."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from markdown_it.token import Token

from trt_ci.config.file import read_config
from trt_ci.config.schema import Config

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    page
    for pattern in ("*.md", "docs/*.md", "examples/*/*.md", "tests/*/*.md")
    for page in ROOT.glob(pattern)
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def tokens(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def links(page: Path) -> Iterator[str]:
    for child in (child for token in tokens(page) for child in token.children or []):
        if address := child.attrs.get("href") or child.attrs.get("src"):
            yield str(address)


def anchors(page: Path) -> set[str]:
    """Returns each heading's anchor, as GitHub makes it."""
    found = tokens(page)
    titles = (found[n + 1].content for n, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(page: Path, address: str) -> bool:
    parts = urlsplit(address)
    target = page.parent / unquote(parts.path) if parts.path else page
    return target.exists() and (not parts.fragment or parts.fragment in anchors(target))


@each_page
def test_relative_links_resolve(page):
    relative = (address for address in links(page) if not urlsplit(address).scheme)
    assert [address for address in relative if not resolves(page, address)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / urlsplit(address).path for address in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()


def test_example_configs_are_valid():
    blocks = (token.content for page in PAGES for token in tokens(page) if token.info == "yaml")
    configs = [text for text in blocks if text.partition(":")[0] in Config.model_fields]
    assert configs
    for text in configs:
        read_config(text.encode(), "trtbot.yml")
