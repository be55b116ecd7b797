"""Registers the GitHub App by the manifest flow, which passes through the operator's browser."""

import hmac
import json
import logging
import os
import queue
import secrets
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any, Self
from urllib.parse import quote, urlsplit

import requests
from flask import Flask, Response, abort, redirect, render_template_string, request
from werkzeug.serving import make_server
from werkzeug.wrappers import Response as AnyResponse

from trt_ci.errors import TrtbotError

PERMISSIONS = {
    "checks": "write",
    "contents": "read",
    "issues": "read",
    "merge_queues": "read",
    "metadata": "read",
    "pull_requests": "write",
}
# An App that may write checks gets their events without asking.
EVENTS = ["issue_comment", "merge_group", "pull_request", "push"]
_FLOW_SECONDS = 3600
_FORM = """<!doctype html><title>Register trtbot</title>
<form method="post" action="{{ action }}">
<input type="hidden" name="manifest" value="{{ manifest }}">
<p>GitHub will show the App's name and permissions before it creates anything.</p>
<button>Register trtbot on GitHub</button>
</form>"""


@dataclass(frozen=True)
class Plan:
    public_url: str
    github_url: str
    organization: str | None
    name: str
    destination: Path

    @property
    def api_url(self) -> str:
        host = urlsplit(self.github_url).netloc
        hosted = host == "github.com" or host.endswith(".ghe.com")
        return f"https://api.{host}" if hosted else f"{self.github_url}/api/v3"

    @property
    def form_url(self) -> str:
        owner = f"/organizations/{quote(self.organization, safe='')}" if self.organization else ""
        return f"{self.github_url}{owner}/settings/apps/new"

    def manifest(self, redirect_url: str) -> dict[str, Any]:
        return {
            "name": self.name,
            "url": self.public_url,
            "hook_attributes": {"url": f"{self.public_url}/webhook"},
            "redirect_url": redirect_url,
            "public": False,
            "default_permissions": PERMISSIONS,
            "default_events": EVENTS,
        }


class Registration:
    """Serves the flow's two pages on loopback, for as long as it is entered."""

    def __init__(self, plan: Plan, port: int) -> None:
        self._plan = plan
        self._state = secrets.token_urlsafe(24)
        self._outcome: queue.Queue[str | TrtbotError] = queue.Queue()
        app = Flask(__name__, static_folder=None)
        app.add_url_rule("/", view_func=self._form)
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
        """The address at which the new App is installed, once its secrets are saved."""
        try:
            outcome = self._outcome.get(timeout=_FLOW_SECONDS)
        except queue.Empty:
            raise TrtbotError("GitHub allows an hour for this. Run `trtbot setup` again.") from None
        if isinstance(outcome, TrtbotError):
            raise outcome
        return outcome

    def _check_state(self) -> None:
        if not hmac.compare_digest(request.args.get("state", "").encode(), self._state.encode()):
            abort(403, "Open the address that `trtbot setup` printed.")

    def _form(self) -> str:
        self._check_state()
        manifest = json.dumps(self._plan.manifest(f"{self._root}/registered"))
        action = f"{self._plan.form_url}?state={self._state}"
        return render_template_string(_FORM, action=action, manifest=manifest)

    def _registered(self) -> AnyResponse:
        self._check_state()
        outcome: str | TrtbotError
        try:
            outcome = _convert_and_save(self._plan, request.args["code"])
            response = redirect(outcome)
        except TrtbotError as error:
            outcome, response = error, Response(str(error), 502, mimetype="text/plain")
        response.call_on_close(lambda: self._outcome.put(outcome))
        return response


def _convert_and_save(plan: Plan, code: str) -> str:
    url = f"{plan.api_url}/app-manifests/{quote(code, safe='')}/conversions"
    try:
        answer = requests.post(url, timeout=30, headers={"Accept": "application/vnd.github+json"})
        answer.raise_for_status()
        app = answer.json()
    except requests.RequestException as error:
        cause = type(error).__name__ if error.response is None else error.response.status_code
        raise TrtbotError(
            f"{plan.api_url} did not hand over the App's secrets ({cause}). "
            "Delete the App on GitHub if it was created, and run `trtbot setup` again."
        ) from None
    saved = {
        "app_id": app["id"],
        "private_key": app["pem"],
        "webhook_secret": app["webhook_secret"],
        "public_url": plan.public_url,
        "github_api_url": plan.api_url,
    }
    try:
        descriptor = os.open(plan.destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            json.dump(saved, file, indent=2)
    except OSError as error:
        raise TrtbotError(f"Cannot save the App's secrets: {error}") from None
    return f"{app['html_url']}/installations/new"
