"""The server, with its call log and the guard of git's own routes."""

import json

import flask
from flask import request
from werkzeug.exceptions import HTTPException

from tests.fake_github.strict import manifest
from tests.fake_github.strict.app import App
from tests.fake_github.strict.faults import Faults, Lags, Rejected
from tests.fake_github.strict.repository import Repository
from tests.fake_github.strict.rest import Api, log, rejection
from trt_bot.fake_github import server, webhooks

MAX_DELIVERY_BYTES = 25 * 1024 * 1024


class Webhooks(webhooks.Webhooks):
    def emit(self, event, payload):
        if self._app.receives(event) and len(json.dumps(payload)) <= MAX_DELIVERY_BYTES:
            super().emit(event, payload)

    def drop(self, delivery):
        """Logs it as failed, as when the App is down."""
        self._log(delivery, 0)


class GitHub(server.GitHub):
    """With ``enterprise``, the API's root is ``/api/v3``, as on GitHub Enterprise Server."""

    app_class, api_class, repository_class, webhooks_class = App, Api, Repository, Webhooks

    def __init__(self, folder, *, enterprise=False):
        self.api_path = "/api/v3" if enterprise else ""
        super().__init__(folder)
        self.faults, self.lags = Faults(), Lags()
        self.manifests = {}
        """Submitted manifests, by the code that converts them."""
        self.withheld = set()
        """The keys that the answer to a conversion lacks."""
        self.calls = []
        self.on_call = lambda call: None
        self.site.extensions["github"] = self
        self.site.register_blueprint(manifest.blueprint)
        self.site.before_request(self._guard_transport)
        self.site.register_error_handler(Rejected, rejection)
        for status in (404, 405):
            self.site.register_error_handler(status, self._not_found)

    def rename_app(self, slug):
        """Its user keeps its id and its comments, under the new login."""
        with self.acting():
            old, self.app.slug = self.app.login, slug
            for pull in (pull for repository in self.repositories for pull in repository.pulls):
                for post in (*pull.comments, *pull.reviews, *pull.review_comments):
                    if post.author == old:
                        post.author = self.app.login

    def _not_found(self, error: HTTPException):
        if request.endpoint is None:
            log(self, 404, "The fake GitHub has no such route")
        return rejection(Rejected(404))

    def _guard_transport(self):
        if request.blueprint != "transport":
            return None
        try:
            self._require_readable(request.view_args["owner"], request.view_args["name"])
        except Rejected as error:
            # git sends its credentials only after this challenge.
            challenge = {"WWW-Authenticate": 'Basic realm="GitHub"'} if error.status == 401 else {}
            return flask.make_response({"message": str(error)}, error.status, challenge)
        return None

    def _require_readable(self, owner, name):
        repository = self.find(f"{owner}/{name.removesuffix('.git')}")
        public = repository is not None and not repository.private
        if (credentials := request.authorization) is None:
            if not public:
                raise Rejected(401, "Authentication required")
            return
        if credentials.type != "basic" or credentials.username != "x-access-token":
            raise Rejected(401, "Invalid username or token")
        token = self.app.token(credentials.password or "")
        if repository is None or not (public or token.reaches(repository)):
            raise Rejected(404, "Repository not found")
        if not (public or token.may("contents", "read")):
            raise Rejected(403, "The token may not read this repository's contents")
