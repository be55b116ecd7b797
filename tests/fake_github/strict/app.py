"""The registered GitHub App: its permissions and the tokens that it has minted."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import jwt

from tests.fake_github.strict.faults import Rejected
from trt_bot.fake_github import server

TOKEN_SECONDS = 3600
_LEVELS = [None, "read", "write"]
_PERMISSIONS = {
    "checks": "write",
    "contents": "read",
    "issues": "read",
    "merge_queues": "read",
    "metadata": "read",
    "pull_requests": "write",
}


def _covers(held: dict[str, str], name: str, level: str) -> bool:
    return level in _LEVELS and _LEVELS.index(held.get(name)) >= _LEVELS.index(level)


@dataclass
class Token:
    value: str
    installation_id: int
    permissions: dict[str, str]
    repository_ids: list[int] | None
    """None for all of the installation's."""
    expires: float

    def may(self, name: str, level: str) -> bool:
        return _covers(self.permissions, name, level)

    def reaches(self, repository: server.Repository) -> bool:
        return (
            repository in repository.github.installed
            and repository.installation_id == self.installation_id
            and (self.repository_ids is None or repository.id in self.repository_ids)
        )


@dataclass
class App(server.App):
    owner: str = "maintainer"
    permissions: dict[str, str] = field(default_factory=_PERMISSIONS.copy)
    events: list[str] = field(
        default_factory=lambda: ["issue_comment", "merge_group", "pull_request", "push"]
    )
    tokens: dict[str, Token] = field(default_factory=dict)

    @property
    def client_id(self) -> str:
        return f"Iv23li{self.id}"

    def receives(self, event: str) -> bool:
        if event in ("check_run", "check_suite"):
            return _covers(self.permissions, "checks", "write")
        return event.startswith("installation") or event in self.events

    def verify_jwt(self, text: str) -> None:
        try:
            claims = jwt.decode(
                text,
                server.app_key().public_key(),
                ["RS256"],
                options={"require": ["exp", "iat", "iss"]},
            )
        except jwt.InvalidTokenError as error:
            raise Rejected(401, f"A JSON web token could not be decoded: {error}") from None
        if str(claims["iss"]) not in (str(self.id), self.client_id):
            raise Rejected(401, "'Issuer' claim ('iss') names no App")
        if claims["exp"] > time.time() + 600:
            raise Rejected(401, "'Expiration time' claim ('exp') is too far in the future")

    def mint(
        self,
        installation_id: int,
        permissions: Mapping[str, str] | None = None,
        repository_ids: list[int] | None = None,
    ) -> Token:
        if not all(_covers(self.permissions, *asked) for asked in (permissions or {}).items()):
            raise Rejected(422, "The permissions requested are not granted to this installation.")
        # As long as GitHub's newer tokens, to catch code that assumes 40 characters.
        value = f"ghs_{self.id}_" + ".".join(secrets.token_urlsafe(size) for size in (27, 200, 64))
        granted = {"metadata": "read", **(permissions or self.permissions)}
        token = Token(value, installation_id, granted, repository_ids, time.time() + TOKEN_SECONDS)
        self.tokens[value] = token
        return token

    def token(self, value: str) -> Token:
        token = self.tokens.get(value)
        if token is None or token.expires <= time.time():
            raise Rejected(401, "Bad credentials")
        return token

    def expire_tokens(self) -> None:
        for token in list(self.tokens.values()):
            token.expires = 0
