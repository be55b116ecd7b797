"""Signs and sends deliveries, and keeps the log from which an App asks for them again."""

from __future__ import annotations

import contextlib
import hmac
import itertools
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

import requests

if TYPE_CHECKING:
    from trt_bot.fake_github.server import App

Json = dict[str, Any]
DEADLINE_SECONDS = 10

Receiver = Callable[[dict[str, str], bytes], int]
"""Takes a delivery's headers and body, and gives the status of the answer."""


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class Delivery:
    event: str
    payload: Json
    guid: str = field(default_factory=lambda: str(uuid.uuid4()))


@dataclass(frozen=True)
class Attempt:
    id: int
    delivery: Delivery
    status: int
    """0 if nothing answered."""
    redelivery: bool
    at: float

    def json(self) -> Json:
        return {
            "id": self.id,
            "guid": self.delivery.guid,
            "delivered_at": timestamp(self.at),
            "redelivery": self.redelivery,
            "status_code": self.status,
            "event": self.delivery.event,
            "action": self.delivery.payload.get("action"),
        }


class Webhooks:
    """Set ``url`` or ``receiver``. A delivery is sent before the act that caused it returns."""

    def __init__(self, app: App) -> None:
        self.url: str | None = None
        self.receiver: Receiver = self._post_to_url
        self.attempts: list[Attempt] = []
        self._app = app
        self._waiting: list[Delivery] = []
        self._held: list[Delivery] | None = None
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    def emit(self, event: str, payload: Json) -> None:
        self.enqueue(Delivery(event, payload))

    def enqueue(self, delivery: Delivery) -> None:
        with self._lock:
            (self._waiting if self._held is None else self._held).append(delivery)

    def flush(self) -> None:
        with self._lock:
            due, self._waiting = self._waiting, []
        for delivery in due:
            self.send(delivery)

    @contextlib.contextmanager
    def held(self) -> Iterator[list[Delivery]]:
        """Collects deliveries instead of sending them, to ``send`` in any order."""
        collected: list[Delivery] = []
        self._held = collected
        try:
            yield collected
        finally:
            with self._lock:
                self._held = None

    def send(self, delivery: Delivery) -> int:
        body = json.dumps(delivery.payload, ensure_ascii=False).encode()
        return self._log(delivery, self.receiver(self._headers(delivery, body), body))

    def _headers(self, delivery: Delivery, body: bytes) -> dict[str, str]:
        digest = hmac.new(self._app.webhook_secret.encode(), body, "sha256").hexdigest()
        return {
            "Content-Type": "application/json",
            "X-GitHub-Delivery": delivery.guid,
            "X-GitHub-Event": delivery.event,
            "X-Hub-Signature-256": f"sha256={digest}",
        }

    def _log(self, delivery: Delivery, status: int) -> int:
        with self._lock:
            again = any(attempt.delivery is delivery for attempt in self.attempts)
            self.attempts.append(Attempt(next(self._ids), delivery, status, again, time.time()))
        return status

    def _post_to_url(self, headers: dict[str, str], body: bytes) -> int:
        return post(self.url, headers, body) if self.url else 0


def post(url: str, headers: dict[str, str], body: bytes) -> int:
    with requests.Session() as session:
        session.trust_env = False  # A proxy cannot reach this machine's loopback.
        try:
            return session.post(url, body, headers=headers, timeout=DEADLINE_SECONDS).status_code
        except requests.RequestException:
            return 0
