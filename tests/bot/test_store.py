import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import run

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import event, select

from tests.support.markers import service
from tests.support.programs import TRTBOT
from trt_bot import tokens
from trt_bot.store.database import Database
from trt_bot.store.inbox import Inbox
from trt_bot.store.tables import Delivery, Job, Runner, Table
from trt_ci.errors import TrtbotError


@pytest.fixture(params=["sqlite", service("postgresql")])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/new/trtbot.db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def database(url):
    database = Database(url)
    yield database
    database.engine.dispose()


def test_the_migrations_give_the_tables_that_the_code_expects(database):
    database.migrate()
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_a_job_that_runs_at_the_upgrade_keeps_the_runner_that_was_last_heard(database):
    config = Config()
    config.set_main_option("script_location", "trt_bot.store:migrations")
    if database.file:
        database.file.parent.mkdir()
    with database.engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")
        for row in (
            "runners VALUES ('old', 'rack-1', 1), ('new', 'rack-1', 2)",
            "repositories VALUES (1, 1, 'acme/models', '', false)",
            "subjects VALUES (1, 1, 'pull', '1', 0, NULL, NULL, 0, 0, NULL, false)",
            "runs VALUES (1, 1, 0, 'a', 'b', 'main', false, NULL, false, false, '{}', true, NULL)",
            "jobs (id, run_id, position, name, target_json, state, since, attempts, runner,"
            " page_key) VALUES ('job', 1, 0, 'default', '{}', 'running', 0, 1, 'rack-1', 'key')",
        ):
            connection.exec_driver_sql(f"INSERT INTO {row}")
    database.migrate()
    with database.session() as session:
        runner = session.get(Runner, session.get(Job, "job").runner_id)
        assert (runner.token_name, runner.name, runner.labels) == ("new", "rack-1", [])
        assert len(session.scalars(select(Runner)).all()) == 2


@pytest.mark.slow
def test_processes_that_start_together_migrate_once(url, database, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTBOT_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("TRTBOT_DATABASE_URL", url)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: run([TRTBOT, "token", "create", name], check=True), "abc"))
    assert [token.name for token in tokens.list_all(database)] == ["a", "b", "c"]


def test_a_database_of_a_newer_release_is_rejected(database):
    database.migrate()
    with database.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(TrtbotError, match="A newer trtbot"):
        database.migrate()


def test_each_delivery_of_a_burst_is_committed_once_by_the_time_it_is_answered(database):
    database.migrate()
    inbox = Inbox(database)

    def store_and_count(number):
        guid = str(number // 2)
        inbox.store(guid, "{}", now=0)
        with database.session() as session:
            return len(session.scalars(select(Delivery).filter_by(guid=guid)).all())

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(store_and_count, range(100))) == {1}


def test_background_work_gives_way_while_a_slow_commit_holds_the_senders(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/trtbot.db")
    database.migrate()
    inbox, waits = Inbox(database), []

    @event.listens_for(database.engine, "commit")
    def meanwhile(connection):
        started = time.monotonic()
        inbox.give_way()
        waits.append(time.monotonic() - started)

    inbox.store("1", "{}", now=0)

    assert waits[0] >= 1
