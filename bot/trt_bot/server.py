"""Runs the routes and the background loops in one gunicorn worker."""

import logging
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from trt_bot.background import Background
from trt_bot.context import Bot
from trt_bot.web.app import create_app

THREADS = 16


class _SharedLogger(Logger):  # type: ignore[misc]
    """Sends gunicorn's messages the way of all others."""

    def setup(self, cfg: Any) -> None:
        self.error_log.setLevel(logging.INFO)
        self.error_log.propagate = True


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._background: Background | None = None
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": self._bot.settings.bind,
            "worker_class": "gthread",
            "workers": 1,
            "threads": THREADS,
            "logger_class": _SharedLogger,
            "control_socket_disable": True,
            "worker_exit": lambda _arbiter, _worker: self._stop(),
        }
        for name, value in options.items():
            if name in self.cfg.settings:
                self.cfg.set(name, value)

    def load(self) -> Flask:
        # This runs in the worker, and threads would not survive the fork.
        self._background = Background(self._bot)
        self._background.start()
        return create_app(self._bot)

    def _stop(self) -> None:
        if self._background:
            self._background.stop()
