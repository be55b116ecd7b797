"""Signs in as the App and sends single requests. Retrying is the caller's business."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

import jwt
import requests
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from github import Auth, Github, GithubException, RateLimitExceededException
from github.Requester import Requester
from requests.utils import parse_header_links

from trt_bot.settings import Settings
from trt_ci.errors import UsageError

API_VERSION = "2022-11-28"
_TOKEN_SECONDS = 50 * 60
_NEW_TOKEN_SECONDS = 5
"""For this long GitHub may not know a token, and the next one would fare no better."""
_LONGEST_TIMEOUT = 15


class Unavailable(Exception):
    """Try again, after ``wait`` seconds at the soonest. A write may have arrived all the same."""

    def __init__(self, message: str, *, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class RateLimited(Unavailable):
    pass


class Lagging(Unavailable):
    """GitHub works, but seems not to show a recent change yet."""


class Rejected(Exception):
    """GitHub said no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        """Whether GitHub also answers so for a commit, check run or token that is seconds old."""
        return self.status in (403, 404, 409) or "No commit found" in str(self)


class App:
    """Shared by the threads of a process. ``installation=None`` speaks as the App itself."""

    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        self._base_url = settings.github_api_url
        # A request has to end while its sender still holds the subject.
        self._timeout = max(1, int(min(_LONGEST_TIMEOUT, settings.lease_seconds / 2)))
        self._clock = clock
        self._auth = _app_auth(settings)
        self._local = threading.local()
        self._tokens: dict[int, tuple[str, float]] = {}
        self._limited_until: dict[int | str, float] = {}
        self._user_id: int | None = None

    def user_id(self, installation: int) -> int:
        """Returns the id of the App's user, which unlike its login outlasts a rename."""
        if self._user_id is None:
            login = quote(self.request(None, "GET", "/app")["slug"] + "[bot]")
            self._user_id = int(self.request(installation, "GET", f"/users/{login}")["id"])
        return self._user_id

    def mint_token(self, installation: int, **scope: Any) -> str:
        path = f"/app/installations/{installation}/access_tokens"
        return str(self.request(None, "POST", path, scope)["token"])

    def request(self, installation: int | None, verb: str, path: str, body: Any = None) -> Any:
        headers, answer = self._exchange(installation, verb, path, body)
        # A write to a renamed repository gets a 307, which PyGithub takes for success.
        moved = isinstance(answer, dict) and answer.get("message") == "Moved Permanently"
        if moved and headers.get("location", "").startswith(f"{self._base_url}/"):
            return self._exchange(installation, verb, headers["location"], body)[1]
        return answer

    def pages(self, installation: int | None, path: str, *, retries: int = 0) -> Iterator[Any]:
        """Yields each page, with ``retries`` for each: a long list seldom gets through whole."""
        url: str | None = Requester.add_parameters_to_url(path, {"per_page": 100})
        failures = 0
        while url:
            try:
                headers, page = self._exchange(installation, "GET", url, None)
            except Unavailable as error:
                failures += 1
                if error.wait or failures > retries:
                    raise
                continue
            failures = 0
            yield page
            links = parse_header_links(headers.get("link", ""))
            url = next((link["url"] for link in links if link.get("rel") == "next"), None)

    def _exchange(
        self, installation: int | None, verb: str, url: str, body: Any
    ) -> tuple[dict[str, Any], Any]:
        what = f"{verb} {url}"
        # A limit on repeating deliveries is that endpoint's, and must not stop tokens being minted.
        bucket = installation or ("deliveries" if "/app/hook/" in url else "app")
        if (wait := self._limited_until.get(bucket, 0) - self._clock()) > 0:
            raise RateLimited(f"{what}: waiting for the rate limit", wait=wait)
        headers = {"Authorization": f"Bearer {self._token(installation)}"}
        try:
            return self._requester().requestJsonAndCheck(verb, url, headers=headers, input=body)
        except requests.Timeout:
            # GitHub may still be at work on it, so looking for the outcome now would mislead.
            raise Unavailable(f"{what}: timed out", wait=self._timeout) from None
        except (requests.RequestException, ValueError) as error:
            raise Unavailable(f"{what}: {error}") from None
        except GithubException as error:
            failure = self._classify(installation, what, error)
            if isinstance(failure, RateLimited):
                self._limited_until[bucket] = self._clock() + failure.wait
            raise failure from None

    def _classify(self, installation: int | None, what: str, error: GithubException) -> Exception:
        message = f"{what}: {error.status} {str(error.data)[:300]}"
        if (wait := _rate_limit_wait(error)) is not None:
            return RateLimited(message, wait=wait)
        if error.status == 401 and installation is not None:
            _, minted_at = self._tokens.get(installation, ("", 0))
            if self._clock() - minted_at >= _NEW_TOKEN_SECONDS:
                self._tokens.pop(installation, None)
        if error.status >= 500 or error.status in (401, 408):
            return Unavailable(message)
        return Rejected(message, error.status)

    def _token(self, installation: int | None) -> str:
        if installation is None:
            return self._auth.token
        token, minted_at = self._tokens.get(installation, ("", 0))
        if minted_at + _TOKEN_SECONDS <= self._clock():
            token = self.mint_token(installation)
            self._tokens[installation] = token, self._clock()
        return token

    def _requester(self) -> Requester:
        # PyGithub's connection is not safe to share, and its retries would repeat a POST.
        if not hasattr(self._local, "github"):
            self._local.github = Github(
                base_url=self._base_url,
                timeout=self._timeout,
                user_agent="trtbot",
                retry=None,
                seconds_between_requests=None,
                seconds_between_writes=None,
                api_version=API_VERSION,
            )
        github: Github = self._local.github
        return github.requester


def _app_auth(settings: Settings) -> Auth.AppAuth:
    pem = settings.private_key.get_secret_value().replace("\\n", "\n")
    try:
        key = load_pem_private_key(pem.encode(), password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise UsageError(
            "TRTBOT_PRIVATE_KEY is not an RSA key in PEM form. Give the text of the App's .pem "
            "file, or its path as TRTBOT_PRIVATE_KEY_FILE."
        )
    # Given the PEM, PyGithub would parse and check the key again for every signature.
    return Auth.AppAuth(settings.app_id, sign_func=lambda claims: jwt.encode(claims, key, "RS256"))


def _rate_limit_wait(error: GithubException) -> float | None:
    headers: Mapping[str, str] = error.headers or {}
    # The limit on writing content can come as a failed validation.
    if error.status == 422 and re.search("'code': 'abuse'|submitted too quickly", str(error.data)):
        return 60
    if error.status not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and "x-ratelimit-reset" in headers:
        return max(1.0, float(headers["x-ratelimit-reset"]) - time.time())
    return 60 if error.status == 429 or isinstance(error, RateLimitExceededException) else None
