"""Routes for the App itself: tokens, the log of deliveries, and registration."""

import re

from flask import request
from flask.typing import ResponseReturnValue

from trt_bot.fake_github import payloads
from trt_bot.fake_github.faults import Lag
from trt_bot.fake_github.records import Json, Rejected, timestamp
from trt_bot.fake_github.rest.bodies import TokenRequest, body
from trt_bot.fake_github.rest.routing import (
    credential,
    installation_token,
    link_next,
    page_size,
    route,
    site,
)
from trt_bot.fake_github.webhooks import Attempt


def _require_app() -> None:
    site().app.verify_jwt(credential())


def _app() -> Json:
    github = site()
    return payloads.app(github.app) | {"html_url": f"{github.web_url}/apps/{github.app.slug}"}


@route("GET", "/app")
def get_app() -> ResponseReturnValue:
    _require_app()
    return _app()


@route("GET", "/users/<login>")
def get_user(login: str) -> ResponseReturnValue:
    installation_token()
    if login.endswith("[bot]") and login != site().app.login:
        raise Rejected(404)
    return payloads.author(site().app, login)


@route("POST", "/app/installations/<int:installation_id>/access_tokens")
def create_token(installation_id: int) -> ResponseReturnValue:
    _require_app()
    github, asked = site(), body(TokenRequest)
    if installation_id not in github.installations.values():
        raise Rejected(404)
    held = {
        repository.name: repository.id
        for repository in github.repositories
        if repository.installed and repository.installation_id == installation_id
    }
    ids = asked.repository_ids + [held.get(name, 0) for name in asked.repositories]
    if not set(ids) <= set(held.values()):
        raise Rejected(422, "A repository does not exist or is not accessible to the installation.")
    token = github.app.mint(installation_id, asked.permissions, ids or None)
    for lag in (Lag.TOKEN, Lag.LOGIN):
        github.lags.begin(lag, token.value)
    return {
        "token": token.value,
        "expires_at": timestamp(token.expires),
        "permissions": token.permissions,
        "repository_selection": "selected" if ids else "all",
    }, 201


def _attempt(attempt: Attempt) -> Json:
    payload = attempt.delivery.payload
    failure = "Invalid HTTP Response" if attempt.status else "failed to connect to host"
    return {
        "id": attempt.id,
        "guid": attempt.delivery.guid,
        "delivered_at": timestamp(attempt.at),
        "redelivery": attempt.redelivery,
        "duration": 0.0,
        "status": "OK" if 200 <= attempt.status < 300 else failure,
        "status_code": attempt.status,
        "event": attempt.delivery.event,
        "action": payload.get("action"),
        "installation_id": payload["installation"]["id"],
        "repository_id": payload.get("repository", {}).get("id"),
    }


@route("GET", "/app/hook/deliveries")
def list_deliveries() -> ResponseReturnValue:
    """Newest first. It pages by cursor only, and ignores ``page``."""
    _require_app()
    attempts = site().webhooks.attempts[::-1]
    if cursor := request.args.get("cursor"):
        if not re.fullmatch(r"v1_\d+", cursor):
            raise Rejected(400, "The cursor is invalid")
        attempts = [attempt for attempt in attempts if attempt.id < int(cursor[3:])]
    shown = attempts[: page_size()]
    if len(shown) < len(attempts):
        link_next(cursor=f"v1_{shown[-1].id}")
    return [_attempt(attempt) for attempt in shown]


@route("POST", "/app/hook/deliveries/<int:attempt_id>/attempts")
def redeliver(attempt_id: int) -> ResponseReturnValue:
    _require_app()
    webhooks = site().webhooks
    if not 1 <= attempt_id <= len(webhooks.attempts):
        raise Rejected(404)
    webhooks.enqueue(webhooks.attempts[attempt_id - 1].delivery)
    return {}, 202


@route("POST", "/app-manifests/<code>/conversions")
def convert_manifest(code: str) -> ResponseReturnValue:
    github = site()
    manifest = github.manifests.pop(code, None)
    if manifest is None:
        raise Rejected(404)
    github.app.slug = re.sub(r"[^a-z0-9]+", "-", manifest["name"].lower())
    github.app.permissions = {"metadata": "read"} | manifest["default_permissions"]
    github.app.events = manifest["default_events"]
    github.app.owner = manifest["owner"]
    answer = _app() | {
        "owner": payloads.user(manifest["owner"]),
        "pem": github.app.private_key,
        "webhook_secret": github.app.webhook_secret,
        "client_secret": "unused",
    }
    return {key: value for key, value in answer.items() if key not in github.withheld}, 201
