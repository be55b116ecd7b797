"""Kombu's SQLite transport, made quick, tidy and safe to open from several processes at once."""

# mypy: allow-untyped-calls

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kombu.transport import sqlalchemy


class Channel(sqlalchemy.Channel):
    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Holds a file lock, since Kombu looks for a table or a queue and then creates it."""
        lock = Path(self.connection.client.hostname.removeprefix("sqlite:///") + ".lock")
        lock.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with lock.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _open(self) -> Any:
        with self._alone():
            return super()._open()

    def _new_queue(self, queue: str, **options: Any) -> None:
        session = self.session
        with self._alone():
            super()._new_queue(queue, **options)
            session.commit()

    def _put(self, queue: str, payload: Any, **options: Any) -> None:  # type: ignore[override]
        super()._put(queue, payload, **options)
        # Kombu only hides the messages that it has delivered.
        self.session.query(self.message_cls).filter_by(visible=False).delete()
        self.session.commit()

    def close(self) -> None:
        super().close()
        if self._session is not None:
            self._session.close()


class Transport(sqlalchemy.Transport):
    Channel = Channel
    # The default is a second, and this transport rejects the option that would change it.
    polling_interval = 0.1

    def drain_events(self, connection: Any, timeout: Any = None) -> None:  # type: ignore[override]
        # A worker acknowledges a task only between two waits, and takes no other until it has.
        super().drain_events(connection, timeout=self.polling_interval)
