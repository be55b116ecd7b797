"""Stores deliveries durably, and quickly when many arrive at once."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Lock

from trt_bot.store.database import Database
from trt_bot.store.tables import Delivery

_QUIET_SECONDS = 0.02


@dataclass
class _Batch:
    rows: list[dict[str, object]] = field(default_factory=list)
    outcome: Future[None] = field(default_factory=Future)


class Inbox:
    """Deliveries that arrive during one commit share the next, and so its wait for the disk."""

    def __init__(self, database: Database) -> None:
        self._engine = database.engine
        self._insert = database.insert(Delivery).on_conflict_do_nothing()
        self._open = _Batch()
        self._joining = Lock()
        self._writing = Lock()
        self._pausing = Lock()
        self._last_stored = 0.0

    def store(self, guid: str, event: str, now: float) -> None:
        """Returns once the delivery is committed. A repeated one is dropped."""
        with self._joining:
            batch = self._open
            batch.rows.append({"guid": guid, "event": event, "received_at": now})
        with self._writing:
            if batch is self._open:
                with self._joining:
                    self._open = _Batch()
                self._write(batch)
                self._last_stored = time.monotonic()
        batch.outcome.result()

    def _write(self, batch: _Batch) -> None:
        try:
            with self._engine.begin() as connection:
                connection.execute(self._insert, batch.rows)
        except Exception as error:
            batch.outcome.set_exception(error)
        else:
            batch.outcome.set_result(None)

    def give_way(self) -> None:
        """Waits while deliveries pour in, and lets one caller through each second.

        GitHub drops a delivery that it gets no answer to, whereas stored work can wait.
        """
        with self._pausing:
            deadline = time.monotonic() + 1
            while self._is_busy() and time.monotonic() < deadline:
                time.sleep(_QUIET_SECONDS)

    def _is_busy(self) -> bool:
        # On a slow disk nothing arrives for a while, since every sender waits for one commit.
        return self._writing.locked() or time.monotonic() < self._last_stored + _QUIET_SECONDS
