import functools
import logging
import shutil
import sqlite3

import pytest
from sqlalchemy import Pool, event

from tests.bot.story import Story
from tests.support.github import strict_github
from tests.support.markers import service
from tests.support.services import postgres_server, postgres_url, redis_server  # noqa: F401
from trt_bot.github import client
from trt_bot.store.database import Database


@pytest.fixture
def github(tmp_path):
    with strict_github(tmp_path / "github") as github:
        yield github


@pytest.fixture
def rejecting_github(tmp_path):
    """For a story in which GitHub is meant to answer 422."""
    with strict_github(tmp_path / "rejecting", expect_rejections=True) as github:
        yield github


@pytest.fixture(scope="session")
def empty_data_dir(tmp_path_factory):
    """A bot's folder with a migrated database, which is quicker to copy than to make."""
    folder = tmp_path_factory.mktemp("bot")
    database = Database(f"sqlite:///{folder}/trtbot.db")
    database.migrate()
    database.engine.dispose()
    return folder


@pytest.fixture(scope="session")
def keys_checked_once():
    """Checking an RSA key is slow, and every story has the same one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "load_pem_private_key", functools.cache(client.load_pem_private_key))
        yield


@pytest.fixture
def commits_without_fsync():
    """Only a power cut would show the difference, and SQLite's waits take a quarter of a story."""

    def relax(connection, *_):
        if isinstance(connection, sqlite3.Connection):
            connection.execute("PRAGMA synchronous = OFF")

    event.listen(Pool, "checkout", relax)
    yield
    event.remove(Pool, "checkout", relax)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    """Else ``requests`` searches all variables for a proxy, twice for each request."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def begin(github, tmp_path, caplog, empty_data_dir, keys_checked_once, commits_without_fsync):
    """Starts a bot with the given settings. An error in its log fails the test."""
    stories = []
    shutil.copytree(empty_data_dir, tmp_path / "bot")

    def begin(github=github, **settings):
        stories.append(Story(github, tmp_path / "bot", **settings))
        return stories[-1]

    yield begin
    for story in stories:
        story.bot.database.engine.dispose()
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert not errors, "\n".join(map(logging.Formatter().format, errors))


@pytest.fixture
def story(begin):
    return begin()


@pytest.fixture(params=["sqlite", service("postgresql")])
def either_story(request, begin):
    if request.param == "sqlite":
        return begin()
    return begin(database_url=request.getfixturevalue("postgres_url"))
