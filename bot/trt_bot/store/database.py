"""Opens SQLite or PostgreSQL, and brings its schema up to date."""

import fcntl
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Engine, ExceptionContext, create_engine, event, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, InternalError, OperationalError
from sqlalchemy.orm import Session
from sqlalchemy.sql import Executable

from trt_bot.store.tables import Table
from trt_ci.errors import TrtbotError, UsageError

OUTAGES = (OperationalError, InternalError)
"""PostgreSQL raises the second while it is read-only, as during a failover."""
_MIGRATION_LOCK = int.from_bytes(b"trtbot", "big")


class Database:
    def __init__(self, url: str) -> None:
        self.engine = _engine(url)

    @property
    def file(self) -> Path | None:
        """SQLite's file, or None for PostgreSQL."""
        return Path(self.engine.url.database or "") if self.engine.name == "sqlite" else None

    def on_failure(self, callback: Callable[[], None]) -> None:
        """Calls back whenever the database cannot be reached or written."""

        def handle(context: ExceptionContext) -> None:
            if context.is_disconnect or isinstance(context.sqlalchemy_exception, OUTAGES):
                callback()

        event.listen(self.engine, "handle_error", handle)

    def session(self) -> Session:
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        with self.session() as session, session.begin():
            yield session

    def insert(self, table: type[Table]) -> sqlite.Insert | postgresql.Insert:
        """Returns the dialect's own insert, which can say what to do on a conflict."""
        return sqlite.insert(table) if self.engine.name == "sqlite" else postgresql.insert(table)

    def upsert(self, table: type[Table], **row: object) -> Executable:
        """Returns the statement that adds the row, or updates the one with its primary key."""
        key = list(table.__table__.primary_key)
        news = {name: value for name, value in row.items() if name not in (c.name for c in key)}
        return self.insert(table).values(row).on_conflict_do_update(index_elements=key, set_=news)

    def write(self, statement: Executable) -> None:
        """Runs one statement in a transaction of its own."""
        with self.engine.begin() as connection:
            connection.execute(statement)

    def migrate(self) -> None:
        """Brings the schema up to date. Several processes may do so at once."""
        config = Config()
        config.set_main_option("script_location", "trt_bot.store:migrations")
        try:
            with self._alone() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except (DBAPIError, OSError) as error:
            cause = str(getattr(error, "orig", error)).splitlines()[0]
            raise TrtbotError(f"Cannot open the database {self.engine.url}: {cause}") from None
        except CommandError as error:
            raise TrtbotError(f"A newer trtbot wrote this database; upgrade. ({error})") from None

    @contextmanager
    def _alone(self) -> Iterator[Connection]:
        if self.engine.name != "sqlite":
            with self.engine.begin() as connection:
                connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
                yield connection
            return
        lock = Path(f"{self.engine.url.database}.lock")
        lock.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with lock.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            with self.engine.begin() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                # The driver would commit each CREATE alone, and a kill would leave half a schema.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection


def _engine(address: str) -> Engine:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = make_url("unknown://")
    backend = url.get_backend_name()
    if backend == "sqlite" and url.database:
        engine = create_engine(
            url, connect_args={"timeout": 30}, pool_size=30, hide_parameters=True
        )
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    if backend not in ("postgres", "postgresql"):
        raise UsageError("TRTBOT_DATABASE_URL must be postgresql://... or sqlite:///FILE")
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": 5},
            pool_size=10,
            max_overflow=20,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise UsageError("PostgreSQL needs its driver: install trtbot[postgres]") from None


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
