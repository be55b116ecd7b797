"""What every route of the API shares: authorization, paging, injected faults and the call log."""

from __future__ import annotations

import functools
import socket
import time
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

import flask
from flask import request
from flask.typing import ResponseReturnValue

from trt_bot.fake_github.app import Token
from trt_bot.fake_github.faults import Fault, Lag, Lagging
from trt_bot.fake_github.pull import PullRequest
from trt_bot.fake_github.records import Call, Rejected
from trt_bot.fake_github.repository import Repository

if TYPE_CHECKING:
    from trt_bot.fake_github.server import GitHub

API_VERSIONS = ("2022-11-28", "2026-03-10")

blueprint = flask.Blueprint("rest", __name__)
View = Callable[..., ResponseReturnValue]
T = TypeVar("T")


def rejection(error: Rejected) -> flask.Response:
    return flask.make_response({"message": str(error), "status": str(error.status)}, error.status)


def no_such_route(error: Exception) -> flask.Response:
    _log(404, "The fake GitHub has no such route")
    return rejection(Rejected(404))


def _path() -> str:
    return request.path.removeprefix(site().api_path)


def _log(status: int, error: str | None, *, injected: bool = False) -> None:
    body = request.get_json(force=True, silent=True)
    call = Call(request.method, _path(), body, status, error, injected)
    site().calls.append(call)
    site().on_call(call)


def _failure(fault: Fault) -> flask.Response:
    faults = site().faults
    if fault in (Fault.TIMEOUT, Fault.TIMEOUT_AFTER):
        time.sleep(faults.stall_seconds)
        request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return flask.Response(status=504)
    if fault is Fault.SECONDARY_LIMIT:
        response = rejection(Rejected(403, "You have exceeded a secondary rate limit."))
        response.headers["Retry-After"] = str(faults.retry_after_seconds)
    elif fault is Fault.PRIMARY_LIMIT:
        response = rejection(Rejected(429, "API rate limit exceeded for installation."))
        response.headers["X-RateLimit-Limit"] = "5000"
        response.headers["X-RateLimit-Remaining"] = "0"
        response.headers["X-RateLimit-Reset"] = str(int(time.time()) + faults.retry_after_seconds)
    else:
        # It comes from a proxy in front of the API, and so is no JSON.
        response = flask.Response("<html><h1>Bad Gateway</h1></html>", 502)
    return response


def _answer(view: Callable[[], ResponseReturnValue]) -> flask.Response:
    try:
        if request.headers.get("X-GitHub-Api-Version", API_VERSIONS[0]) not in API_VERSIONS:
            raise Rejected(400, "The API version is not supported")
        with site().acting():
            response = flask.make_response(view())
    except Rejected as error:
        _log(error.status, str(error), injected=isinstance(error, Lagging))
        return rejection(error)
    except Exception:
        _log(500, traceback.format_exc())
        return rejection(Rejected(500, "Server Error"))
    _log(response.status_code, None)
    return response


def route(method: str, rule: str) -> Callable[[View], View]:
    def register(view: View) -> View:
        @functools.wraps(view)
        def serve(**arguments: Any) -> flask.Response:
            # A client that died in mid-request must not be taken for one that sent a bad body.
            request.get_data()
            fault = site().faults.draw(f"{method} {_path()}")
            if fault is None or fault.takes_effect:
                response = _answer(lambda: view(**arguments))
            if fault is not None:
                _log(0, fault.value, injected=True)
                return _failure(fault)
            return response

        blueprint.add_url_rule(rule, view_func=serve, methods=[method])
        return view

    return register


def repository_route(method: str, rule: str, *permissions: str) -> Callable[[View], View]:
    """A route below a repository, for a token that holds any one of ``permissions``."""

    def register(view: View) -> View:
        @route(method, f"/repos/<owner>/<name>{rule}")
        @functools.wraps(view)
        def authorized(owner: str, name: str, **arguments: Any) -> ResponseReturnValue:
            token = installation_token()
            repository = site().find(f"{owner}/{name}")
            if repository is None or not reaches(token, repository):
                raise Rejected(404)
            level = "read" if method == "GET" else "write"
            if not any(token.may(permission, level) for permission in permissions):
                raise Rejected(403, "Resource not accessible by integration")
            return view(repository, **arguments)

        return view

    return register


def site() -> GitHub:
    github: GitHub = flask.current_app.extensions["github"]
    return github


def credential() -> str:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() not in ("bearer", "token"):
        raise Rejected(401, "Requires authentication")
    return value


def installation_token() -> Token:
    token = site().app.token(credential())
    site().lags.deny(Lag.LOGIN, token.value, 401, "Bad credentials")
    site().lags.deny(Lag.TOKEN, token.value, 403, "Resource not accessible by integration")
    return token


def commit_named(repository: Repository, ref: str, status: int, message: str) -> str:
    """Each route has its own way to say that there is no such commit."""
    site().lags.deny(Lag.COMMIT, ref, status, message)
    sha = repository.bare.resolve(ref)
    if sha is None:
        raise Rejected(status, message)
    return sha


def reaches(token: Token, repository: Repository) -> bool:
    return (
        repository.installed
        and repository.installation_id == token.installation_id
        and (token.repository_ids is None or repository.id in token.repository_ids)
    )


def pull_numbered(repository: Repository, number: int) -> PullRequest:
    if not 1 <= number <= len(repository.pulls):
        raise Rejected(404)
    return repository.pulls[number - 1]


def page_size() -> int:
    return max(1, min(request.args.get("per_page", 30, int), 100))


def link_next(**query: object) -> None:
    url = f"{request.base_url}?{urlencode(request.args.to_dict() | query)}"

    @flask.after_this_request
    def add_header(response: flask.Response) -> flask.Response:
        response.headers["Link"] = f'<{url}>; rel="next"'
        return response


def page(items: Sequence[T]) -> Sequence[T]:
    size, number = page_size(), max(1, request.args.get("page", 1, int))
    if number * size < len(items):
        link_next(page=number + 1)
    return items[(number - 1) * size : number * size]
