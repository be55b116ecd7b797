"""The fake GitHub as a whole: its state, and the HTTP server in front of it."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import flask
from typing_extensions import Self
from werkzeug.serving import WSGIRequestHandler, make_server

from trt_bot.fake_github import manifest, rest, transport
from trt_bot.fake_github.app import App
from trt_bot.fake_github.bare import Files
from trt_bot.fake_github.faults import Faults, Lags
from trt_bot.fake_github.records import Call, Json, Rejected
from trt_bot.fake_github.repository import Repository
from trt_bot.fake_github.webhooks import Webhooks


class _QuietHandler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log(self, type: str, message: str, *args: object) -> None:
        pass


class GitHub:
    """Listens on a free loopback port inside a ``with`` block, and keeps its files in ``folder``.

    With ``enterprise``, the API's root is ``/api/v3``, as on GitHub Enterprise Server.
    """

    def __init__(self, folder: Path, *, enterprise: bool = False) -> None:
        self.folder = folder.resolve()
        self.app = App()
        self.webhooks = Webhooks(self.app)
        self.faults = Faults()
        self.lags = Lags()
        self.repositories: list[Repository] = []
        self.installations: dict[str, int] = {}
        """The App's installation on each account."""
        self.manifests: dict[str, Json] = {}
        """Submitted manifests, by the code that converts them."""
        self.withheld: set[str] = set()
        """The keys that the answer to a conversion lacks."""
        self.calls: list[Call] = []
        self.on_call: Callable[[Call], None] = lambda call: None
        # Above 32 bits, like GitHub's own ids, to catch a column that is too narrow.
        self._ids = itertools.count(2**33)
        self._lock = threading.RLock()
        self._depth = 0

        self.api_path = "/api/v3" if enterprise else ""
        site = flask.Flask(__name__)
        site.extensions["github"] = self
        site.register_blueprint(rest.blueprint, url_prefix=self.api_path)
        site.register_blueprint(transport.blueprint)
        site.register_blueprint(manifest.blueprint)
        site.register_error_handler(Rejected, rest.rejection)
        site.register_error_handler(404, rest.no_such_route)
        site.register_error_handler(405, rest.no_such_route)
        self._server = make_server(
            "127.0.0.1", 0, site, threaded=True, request_handler=_QuietHandler
        )
        self.web_url = f"http://127.0.0.1:{self._server.port}"
        self.api_url = self.web_url + self.api_path

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()

    def next_id(self) -> int:
        return next(self._ids)

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        """Makes a change at one stroke, then sends its webhooks with the lock released."""
        with self._lock:
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
            outermost = self._depth == 0
        if outermost:
            self.webhooks.flush()

    def rename_app(self, slug: str) -> None:
        """Its user keeps its id and its comments, under the new login."""
        with self.acting():
            old, self.app.slug = self.app.login, slug
            for pull in (pull for repository in self.repositories for pull in repository.pulls):
                for posts in (pull.comments, pull.reviews, pull.review_comments):
                    for post in posts:
                        if post.author == old:
                            post.author = self.app.login

    def find(self, full_name: str) -> Repository | None:
        for repository in self.repositories:
            if repository.full_name.lower() == full_name.lower() and not repository.deleted:
                return repository
        return None

    def create_repository(
        self, full_name: str = "acme/models", files: Files | None = None, *, private: bool = False
    ) -> Repository:
        """Makes a repository with ``files`` as its first commit, and only then installs the App."""
        with self.acting():
            repository = Repository(self, full_name, private=private)
            self.installations.setdefault(repository.owner, self.next_id())
            if files is not None:
                repository.installed = False
                repository.commit(files, message="First commit")
                repository.installed = True
            self.repositories.append(repository)
            return repository
