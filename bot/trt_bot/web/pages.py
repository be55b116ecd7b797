"""Renders the bot's own pages, in the report page's style and with no script."""

from datetime import datetime, timezone
from functools import cache
from importlib import resources
from urllib.parse import quote

import jinja2
from flask import Response, request

from trt_ci.render.page import STYLE, hash_source
from trt_ci.render.page import template as report_template

REFRESH_SECONDS = 15
PRIVATE_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}
_OWN_STYLE = resources.files(__package__).joinpath("templates/pages.css").read_text("utf-8")
_STYLE = STYLE + _OWN_STYLE
_HEADERS = PRIVATE_HEADERS | {
    # No form-action: the set-up's form goes to GitHub, which may send it on to a sign-in page.
    "Content-Security-Policy": f"default-src 'none'; style-src {hash_source(_STYLE)}; "
    "img-src data:; base-uri 'none'; frame-ancestors 'none'",
}


def page(template: str, status: int = 200, *, refresh: bool = False, **values: object) -> Response:
    # Links are relative, so that they work behind a proxy's prefix and through a tunnel alike.
    root = "../" * (request.path.count("/") - 1) or "./"
    values |= {"root": root, "style": _STYLE, "reloads": refresh}
    html = _templates().get_template(template).render(duration=duration, utc=_utc, **values)
    # With no address of its own, a refresh keeps the page's #fragment, and so only scrolls.
    again = {"Refresh": f"{REFRESH_SECONDS}; url={own_address()}"} if refresh else {}
    return Response(html, status, _HEADERS | again, mimetype="text/html")


def own_address() -> str:
    """Returns the request's address as a relative link, with its query and no trailing slash."""
    folder = "../" if request.path.endswith("/") and request.path != "/" else "./"
    name = quote(request.path.removesuffix("/").rpartition("/")[2], safe="")
    query = quote(request.query_string, safe="=&%+")
    return f"{folder}{name}{'?' if query else ''}{query}"


def _utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


@cache
def _templates() -> jinja2.Environment:
    """Returns the bot's templates, with the report page's escaping, style and parts."""
    shared = report_template().environment
    loaders = [jinja2.PackageLoader(name) for name in ("trt_bot.web", "trt_ci.render")]
    return shared.overlay(loader=jinja2.ChoiceLoader(loaders))
