"""Runs the routes, and the loops that do the work which they store, in one gunicorn worker."""

import logging
from collections.abc import Callable
from threading import Event, Thread
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from trt_bot import chores, intake, reconcile, redelivery
from trt_bot.context import Bot
from trt_bot.scheduling import dispatch, jobs, waiting
from trt_bot.web.app import create_app

log = logging.getLogger(__name__)

THREADS = 16
_RECONCILERS = 4
_POLL_SECONDS = 0.5
"""How soon a loop notices what another process stored, or what time made due."""
_STOP_SECONDS = 20

Step = Callable[[Bot], bool | None]
"""Does a little work, and returns True if there may be more."""
_PERIODIC = (jobs.expire, waiting.explain_waits, redelivery.fetch_missed_deliveries, chores.prune)


class _SharedLogger(Logger):  # type: ignore[misc]
    """Sends gunicorn's messages the way of all others."""

    def setup(self, cfg: Any) -> None:
        self.error_log.setLevel(logging.INFO)
        self.error_log.propagate = True


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._stopping = Event()
        self._loops: list[tuple[Thread, Event]] = []
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": self._bot.settings.bind,
            "worker_class": "gthread",
            "workers": 1,
            "threads": THREADS,
            "logger_class": _SharedLogger,
            "control_socket_disable": True,
            "worker_exit": lambda _arbiter, _worker: self._stop_loops(),
        }
        for name, value in options.items():
            if name in self.cfg.settings:
                self.cfg.set(name, value)

    def load(self) -> Flask:
        # This runs in the worker, and threads would not survive the fork.
        self._stopping.clear()  # The arbiter runs worker_exit too, for a worker that has vanished.
        self._start_loop(intake.file_next, self._bot.wake.deliveries)
        for _ in range(_RECONCILERS):
            self._start_loop(reconcile.reconcile_next, self._bot.wake.subjects)
        self._start_loop(dispatch.announce_next, self._bot.wake.jobs)
        for step in _PERIODIC:
            self._start_loop(step, Event())
        return create_app(self._bot)

    def _start_loop(self, step: Step, wakeup: Event) -> None:
        thread = Thread(target=self._repeat, args=(step, wakeup), name=step.__name__, daemon=True)
        thread.start()
        self._loops.append((thread, wakeup))

    def _stop_loops(self) -> None:
        """Lets each loop finish its step, so that no subject stays held."""
        self._stopping.set()
        for _, wakeup in self._loops:
            wakeup.set()
        for thread, _ in self._loops:
            thread.join(_STOP_SECONDS)

    def _repeat(self, step: Step, wakeup: Event) -> None:
        while not self._stopping.is_set():
            self._bot.inbox.give_way()
            wakeup.clear()
            try:
                if not step(self._bot):
                    wakeup.wait(_POLL_SECONDS)
            except Exception:
                log.exception("%s failed, and will be tried again", step.__name__)
                self._stopping.wait(self._bot.settings.retry_seconds)
