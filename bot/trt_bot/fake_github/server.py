"""The stand-in as a whole: its App and repositories, and the HTTP server in front of them."""

import contextlib
import functools
import itertools
import secrets
import threading
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import flask
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from typing_extensions import Self
from werkzeug.serving import WSGIRequestHandler, make_server

from trt_bot.fake_github import transport
from trt_bot.fake_github.bare import Files
from trt_bot.fake_github.repository import Repository
from trt_bot.fake_github.rest import Api
from trt_bot.fake_github.webhooks import Json, Webhooks


@functools.cache
def app_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


@dataclass
class App:
    id: int = 4242
    slug: str = "trtbot"
    webhook_secret: str = field(default_factory=lambda: secrets.token_hex(20))

    @property
    def login(self) -> str:
        return f"{self.slug}[bot]"

    @property
    def private_key(self) -> str:
        encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        return app_key().private_bytes(encoding, form, serialization.NoEncryption()).decode()


class _QuietHandler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log(self, type: str, message: str, *args: object) -> None:
        pass


class GitHub:
    """Listens on a free loopback port inside a ``with`` block, and keeps its files in a folder."""

    app_class, api_class, repository_class, webhooks_class = App, Api, Repository, Webhooks
    api_path = ""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.app = self.app_class()
        self.webhooks = self.webhooks_class(self.app)
        self.repositories: list[Repository] = []
        self.installed: set[Repository] = set()
        """The repositories that have the App."""
        self.installations: dict[str, int] = {}
        """The App's installation on each account."""
        # Above 32 bits, like GitHub's own ids, to catch a column that is too narrow.
        self._ids = itertools.count(2**33)
        self._lock = threading.RLock()
        self._depth = 0

        self.site = flask.Flask(__name__)
        self.site.register_blueprint(self.api_class(self).routes(), url_prefix=self.api_path)
        self.site.register_blueprint(transport.routes(self))
        self._server = make_server(
            "127.0.0.1", 0, self.site, threaded=True, request_handler=_QuietHandler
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

    def user(self, login: str) -> Json:
        number = 2**32 + self.app.id if login == self.app.login else zlib.crc32(login.encode())
        return {"login": login, "id": number, "type": "Bot" if login.endswith("[bot]") else "User"}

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

    def find(self, full_name: str) -> Repository | None:
        return next(
            (r for r in self.repositories if r.full_name.lower() == full_name.lower()), None
        )

    def create_repository(
        self, full_name: str = "acme/models", files: Files | None = None, *, private: bool = False
    ) -> Repository:
        """Makes a repository with ``files`` as its first commit, and only then installs the App."""
        with self.acting():
            repository = self.repository_class(self, full_name, private=private)
            self.installations.setdefault(full_name.partition("/")[0], self.next_id())
            if files is not None:
                repository.commit(files, message="First commit")
            self.repositories.append(repository)
            self.installed.add(repository)
            return repository
