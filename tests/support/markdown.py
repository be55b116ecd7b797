"""Reads Markdown as a person on GitHub would, through GitHub's own parser."""

from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags = []
        self.links = []
        self.rows = []
        self.text = ""
        self.unfolded = ""
        self.prose = ""
        """Outside code and links: where GitHub looks for mentions, references and emoji."""
        self.blocks = []
        self._open = []
        options = Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_FOOTNOTES
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, options))
        assert not self._open, f"left open: {self._open}"

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._open.append(tag)
        self.prose += "\n"
        if tag == "a":
            self.links.append(dict(attrs)["href"])
        elif tag == "tr":
            self.rows.append([])
        elif tag in ("th", "td"):
            self.rows[-1].append("")
        elif tag == "pre":
            self.blocks.append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_comment(self, data):
        self.tags.append("!--")

    def handle_data(self, data):
        self.text += data
        if "details" not in self._open or "summary" in self._open:
            self.unfolded += data
        if not {"code", "a"} & set(self._open):
            self.prose += data
        if {"th", "td"} & set(self._open):
            self.rows[-1][-1] += data
        if "pre" in self._open:
            self.blocks[-1] += data
