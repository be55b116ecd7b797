"""The style that every page shares, and how a page's security policy admits what it inlines."""

import hashlib
from base64 import b64encode
from importlib import resources


def asset(name: str) -> str:
    """A file of the ``templates`` folder."""
    return (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")


def hash_source(content: str) -> str:
    """The Content-Security-Policy source that admits a style or script of exactly this text."""
    return f"'sha256-{b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


STYLE = asset("site.css") + asset("page.css")
"""To be put, unescaped and alone, in a ``<style>`` element."""
STYLE_SOURCE = hash_source(STYLE)
"""The ``style-src`` that admits it."""
