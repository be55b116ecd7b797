"""The threads that do the work which the routes have stored."""

import logging
from collections.abc import Callable
from threading import Event, Thread

from trt_bot import chores, intake, reconcile, redelivery
from trt_bot.context import Bot
from trt_bot.scheduling import dispatch, jobs, obstacles

log = logging.getLogger(__name__)

_RECONCILERS = 4
_POLL_SECONDS = 0.5
"""How soon a loop notices what another process stored, or what time made due."""
_STOP_SECONDS = 20

Step = Callable[[Bot], bool | None]
"""Does a little work, and returns True if there may be more."""


class Background:
    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._stopping = Event()
        self._loops: list[tuple[Step, Event]] = [
            (intake.file_next, bot.wake.deliveries),
            *[(reconcile.reconcile_next, bot.wake.subjects)] * _RECONCILERS,
            (dispatch.announce_next, bot.wake.jobs),
            (jobs.expire, Event()),
            (obstacles.explain_waits, Event()),
            (redelivery.fetch_missed_deliveries, Event()),
            (chores.prune, Event()),
        ]
        self._threads = [
            Thread(target=self._repeat, args=loop, name=loop[0].__name__, daemon=True)
            for loop in self._loops
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Let each loop finish its step, so that no subject stays held."""
        self._stopping.set()
        for _, wakeup in self._loops:
            wakeup.set()
        for thread in self._threads:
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
