"""Tells the bot that this runner is there, with or without a job, and when it stops."""

import contextlib
import random
import threading
from collections.abc import Callable

from trt_runner.agent.client import BotClient, UnauthorizedError

_FIRST_INTERVAL_SECONDS = 5.0
"""Until the bot has named one."""


class Presence:
    def __init__(
        self, client: BotClient, on_unauthorized: Callable[[UnauthorizedError], None]
    ) -> None:
        self._client = client
        self._on_unauthorized = on_unauthorized
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name="presence", daemon=True)

    def start(self) -> None:
        """Starts to report in, unless it has already."""
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
            with contextlib.suppress(UnauthorizedError):
                self._client.check_in(stopping=True)

    def _repeat(self) -> None:
        interval = _FIRST_INTERVAL_SECONDS
        while not self._closing.is_set():
            try:
                interval = self._client.check_in() or interval
            except UnauthorizedError as error:
                self._on_unauthorized(error)
                return
            self._closing.wait(interval * random.uniform(0.7, 1))
