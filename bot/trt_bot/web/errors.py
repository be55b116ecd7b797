"""Rejects a bad body, and turns every failure into a page for a browser or JSON for a program."""

import logging

from flask import Flask, Response, abort, jsonify, redirect, request
from pydantic import ValidationError
from sqlalchemy.exc import DataError, DBAPIError
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    NotFound,
    RequestEntityTooLarge,
    ServiceUnavailable,
)
from werkzeug.wrappers import Response as AnyResponse

from trt_bot.store.database import OUTAGES
from trt_bot.web.pages import own_address, page

log = logging.getLogger(__name__)

_TITLES = {
    401: "This page is for the operator",
    404: "There is nothing to show here",
    410: "This link has expired",
    500: "The bot ran into an error",
    503: "The bot cannot answer now",
}
_NO_ROUTE = "There is no page at this address. Check that the link is whole."
_ADVICE = {
    500: "Its log has the cause. Try again, and tell its operator if this goes on.",
    503: "This page reloads itself. Tell the bot's operator if this goes on.",
}


def handle_errors(app: Flask) -> None:
    @app.before_request
    def drop_trailing_slash() -> AnyResponse | None:
        path = request.path.removesuffix("/")
        if path not in ("", request.path) and app.url_map.bind("").test(path, request.method):
            return redirect(own_address(), 308)
        return None

    @app.errorhandler(HTTPException)
    def answer(error: HTTPException) -> Response:
        status, text = error.code or 500, error.description or error.name
        if text == NotFound.description:
            text = _NO_ROUTE
        if from_browser():
            response = page(
                "error.html",
                status,
                refresh=status >= 500 and request.method == "GET",
                title=_TITLES.get(status, error.name),
                code=status,
                text=text,
                advice=_ADVICE.get(status),
            )
        else:
            response = jsonify(error=text)
            response.status_code = status
        response.vary.add("Accept")
        response.headers.extend((k, v) for k, v in error.get_headers() if k != "Content-Type")
        return response

    @app.errorhandler(DataError)
    def unstorable(error: DataError) -> Response:
        return answer(BadRequest(f"The request holds a value that cannot be stored: {error.orig}"))

    def no_database(error: DBAPIError) -> Response:
        log.error("The database failed: %s", error.orig)
        return answer(ServiceUnavailable("The database is not available."))

    for outage in OUTAGES:
        app.register_error_handler(outage, no_database)


def from_browser() -> bool:
    """Returns whether the request prefers a page to JSON."""
    accepted = request.accept_mimetypes
    return accepted["text/html"] > accepted["application/json"]


def read_body(limit: int) -> bytes:
    # A chunked body is cut at the maximum in silence, so one byte more has to be asked for.
    request.max_content_length = limit + 1
    try:
        body = request.get_data()
    except RequestEntityTooLarge:
        body = None
    if body is None or len(body) > limit:
        abort(413, f"The body may have at most {limit:,} bytes.")
    return body


def first_error(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}."
