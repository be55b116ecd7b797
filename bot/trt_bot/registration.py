"""Registers the GitHub App by the manifest flow, which passes through the operator's browser."""

import hmac
import json
import logging
import os
import queue
import secrets
import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from threading import Lock, Thread
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

import requests
from flask import Flask, Response, abort, redirect, request
from pydantic import BaseModel, Field, ValidationError
from typing_extensions import Self
from werkzeug.serving import make_server
from werkzeug.wrappers import Response as AnyResponse

from trt_bot.settings import DEFAULT_BIND, StoreSettings
from trt_bot.web.pages import own_address, page
from trt_ci.errors import TrtbotError

PERMISSIONS = {
    "checks": ("write", "Check runs and their buttons"),
    "pull_requests": ("write", "The comment and the review"),
    "issues": ("read", "The /run-trt command"),
    "contents": ("read", "The config, and fetching commits"),
    "merge_queues": ("read", "Checking merge groups"),
    "metadata": ("read", "Who has write permission"),
}
"""The level of each, and what it is for."""
# An App that may write checks gets their events without asking.
EVENTS = ["issue_comment", "merge_group", "pull_request", "push"]
_FLOW_SECONDS = 3600
_DOUBLE_CLICK_SECONDS = 10
_PAUSES = (0, 0.5, 1.5)
"""In seconds, before each request for the App's secrets."""
_CODE_REJECTED = (404, 422)
_START_OVER = "Delete the App on GitHub if it was created, and run `trtbot setup` again."


class _CodeUnusedError(Exception):
    """GitHub gave no answer about the code, so it may still be converted."""


@dataclass(frozen=True)
class Plan:
    public_url: str
    github_url: str
    organization: str | None
    name: str
    destination: Path
    bind: str = DEFAULT_BIND
    """The host and port on which the bot will listen."""

    @property
    def commands(self) -> tuple[str, str]:
        """The shell commands that start the bot, and a runner on the same host."""
        folder = self.destination.parent
        moved = folder != StoreSettings().data_dir
        export = f"export TRTBOT_DATA_DIR={shlex.quote(str(folder))}\n" if moved else ""
        bot = runner = ""
        if self.bind != DEFAULT_BIND:
            host, _, port = self.bind.rpartition(":")
            host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
            bot = f"TRTBOT_BIND={shlex.quote(self.bind)} "
            runner = f"TRTBOT_BOT_URL={shlex.quote(f'http://{host}:{port}')} "
        token = "TRTBOT_RUNNER_TOKEN=$(trtbot token create first --label cpu)"
        return (
            f"{export}{bot}TRTBOT_OPERATOR_TOKEN=PASSWORD trtbot serve",
            f"{export}{runner}{token} TRTBOT_LABELS=cpu trtbot runner",
        )

    @property
    def api_url(self) -> str:
        host = urlsplit(self.github_url).netloc
        hosted = host == "github.com" or host.endswith(".ghe.com")
        return f"https://api.{host}" if hosted else f"{self.github_url}/api/v3"

    @property
    def apps_url(self) -> str:
        owner = f"/organizations/{quote(self.organization, safe='')}" if self.organization else ""
        return f"{self.github_url}{owner}/settings/apps"

    @property
    def webhook_url(self) -> str:
        return f"{self.public_url}/webhook"

    def manifest(self, redirect_url: str) -> dict[str, Any]:
        return {
            "name": self.name,
            "url": self.public_url,
            "hook_attributes": {"url": self.webhook_url},
            "redirect_url": redirect_url,
            "public": False,
            "default_permissions": {name: level for name, (level, _) in PERMISSIONS.items()},
            "default_events": EVENTS,
        }


class Registration:
    """Serves the flow's pages on loopback, for as long as it is entered."""

    def __init__(self, plan: Plan, port: int) -> None:
        self._plan = plan
        self._state = secrets.token_urlsafe(24)
        self._outcome: queue.Queue[str | TrtbotError] = queue.Queue()
        self._sent: dict[str, float] = {}
        """When each copy of the form was first sent."""
        self._converting = Lock()
        self._ending: str | TrtbotError | None = None
        app = Flask(__name__, static_folder=None)
        app.add_url_rule("/", view_func=self._form)
        app.add_url_rule("/register", view_func=self._register, methods=["POST"])
        app.add_url_rule("/registered", view_func=self._registered)
        # Its access log would show the code, which is as good as the App's key.
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        try:
            self._server = make_server("127.0.0.1", port, app, threaded=True)
        except SystemExit:
            raise TrtbotError(f"Cannot listen on port {port}. Give another with --port.") from None
        self._root = f"http://127.0.0.1:{self._server.port}"
        self.start_url = f"{self._root}/?state={self._state}"

    def __enter__(self) -> Self:
        Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()

    def wait(self) -> str:
        """Returns the address at which to install the new App, once its secrets are saved."""
        try:
            outcome = self._outcome.get(timeout=_FLOW_SECONDS)
        except queue.Empty:
            raise TrtbotError(f"GitHub allows an hour for this. {_START_OVER}") from None
        if isinstance(outcome, TrtbotError):
            raise outcome
        return outcome

    def _check_state(self) -> None:
        if not hmac.compare_digest(request.args.get("state", "").encode(), self._state.encode()):
            abort(
                page("setup_failed.html", 403, cause="Open the address that trtbot setup printed.")
            )

    def _form(self) -> Response:
        self._check_state()
        return page(
            "setup.html",
            plan=self._plan,
            permissions=PERMISSIONS,
            events=EVENTS,
            manifest=json.dumps(self._plan.manifest(f"{self._root}/registered")),
            state=self._state,
            sent=bool(self._sent),
            copy=secrets.token_hex(8),
        )

    def _register(self) -> AnyResponse:
        """Forwards the form to GitHub, unless an old copy of it would create a second App."""
        self._check_state()
        if self._plan.destination.exists():
            return page("setup_failed.html", 409, cause=f"{self._plan.destination} holds an App.")
        copy, now = request.args.get("copy", ""), time.monotonic()
        # A browser drops the answer to a first click when a second one follows.
        double_click = copy in self._sent and now - self._sent[copy] < _DOUBLE_CLICK_SECONDS
        if self._sent and not double_click and "again" not in request.args:
            return self._form()
        self._sent.setdefault(copy, now)
        return redirect(f"{self._plan.apps_url}/new?state={self._state}", 307)

    def _registered(self) -> Response:
        self._check_state()
        # A code converts once, and a browser may ask for this page twice.
        with self._converting:
            try:
                code = request.args.get("code", "")
                self._ending = self._ending or _convert_and_save(self._plan, code)
            except _CodeUnusedError as error:
                return page("setup_retry.html", 502, cause=str(error), again=own_address())
            except TrtbotError as error:
                self._ending = error
            ending = self._ending
        if isinstance(ending, TrtbotError):
            response = page("setup_failed.html", 502, cause=str(ending).replace("`", ""))
        else:
            response = page("setup_done.html", plan=self._plan, install_url=ending)
        response.call_on_close(lambda: self._outcome.put(ending))
        return response


class _Secrets(BaseModel):
    id: int
    pem: Annotated[str, Field(min_length=1)]
    webhook_secret: Annotated[str, Field(min_length=1)]
    html_url: Annotated[str, Field(pattern="^https?://")]


def _convert_and_save(plan: Plan, code: str) -> str:
    app = _convert(plan, code)
    saved = {
        "app_id": app.id,
        "private_key": app.pem,
        "webhook_secret": app.webhook_secret,
        "public_url": plan.public_url,
        "github_api_url": plan.api_url,
    }
    try:
        descriptor = os.open(plan.destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            json.dump(saved, file, indent=2)
    except OSError as error:
        raise TrtbotError(f"Cannot save the App's secrets: {error}. {_START_OVER}") from None
    return f"{app.html_url}/installations/new"


def _convert(plan: Plan, code: str) -> _Secrets:
    if not code:
        raise TrtbotError(f"GitHub sent the browser back with no code. {_START_OVER}")
    url = f"{plan.api_url}/app-manifests/{quote(code, safe='')}/conversions"
    failure = f"{plan.api_url} did not hand over the App's secrets"
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            answer = requests.post(
                url, timeout=30, headers={"Accept": "application/vnd.github+json"}
            )
        except requests.RequestException as error:
            cause = type(error).__name__
            continue
        cause = f"status {answer.status_code}"
        if answer.status_code in _CODE_REJECTED:
            raise TrtbotError(f"{failure} ({cause}). {_START_OVER}")
        if answer.ok:
            try:
                return _Secrets.model_validate_json(answer.content)
            except ValidationError as error:
                lacks = next(iter(error.errors()[0]["loc"]), "JSON object")
                raise TrtbotError(f"{failure} (its answer has no {lacks}). {_START_OVER}") from None
    raise _CodeUnusedError(f"{failure} ({cause}).")
