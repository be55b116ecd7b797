import contextlib

import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from tests.bot.story import CHECK, PASSES, Story
from tests.fake_github.strict import GitHub
from tests.support.small_disk import fill, run_on_small_disk
from trt_bot.scheduling import jobs
from trt_bot.store.tables import Job


def test_without_its_database_the_bot_is_alive_but_not_ready(
    begin, postgres_server, postgres_url, caplog
):
    story = begin(database_url=postgres_url)
    repository = story.repository()
    with postgres_server.outage(postgres_url):
        assert story.web.get("/healthz").status_code == 200
        assert story.web.get("/readyz").status_code == 503
        repository.commit({"a": "1"})
    assert 503 in [attempt.status for attempt in story.github.webhooks.attempts]
    caplog.clear()


def test_an_outage_longer_than_a_lease_restarts_no_healthy_job(
    begin, postgres_server, postgres_url, caplog
):
    story = begin(database_url=postgres_url)
    pull = story.open_pull()
    pull.repository.open_pull({"a": "1"})
    story.work()
    healthy, dead = story.claim_all()
    other_process = story.another_process()
    with postgres_server.outage(postgres_url):
        story.skip(3 * story.settings.lease_seconds)
        assert healthy.heartbeat() == {"error": "The database is not available."}
        with pytest.raises(OperationalError):
            jobs.expire(other_process)
    jobs.expire(other_process)
    other_process.database.engine.dispose()
    story.wait(healthy.assignment.heartbeat_seconds)
    assert healthy.heartbeat() == {"cancel": False}
    healthy.finish(PASSES)
    assert pull.checks[CHECK].passes
    with story.bot.database.session() as session:
        assert session.scalars(select(Job.attempts)).all() == [1, 1]

    story.wait(story.settings.lease_seconds)
    assert story.claim().job_id == dead.job_id
    caplog.clear()


def test_a_database_that_hangs_restarts_no_healthy_job(story):
    story.open_pull()
    attempt = story.claim()
    story.skip(story.settings.lease_seconds / 2)
    session = story.bot.database.session

    @contextlib.contextmanager
    def hanging():
        story.skip(3 * story.settings.lease_seconds)
        with session() as opened:
            yield opened

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(story.bot.database, "session", hanging)
        jobs.expire(story.bot)
    story.wait(1)
    assert attempt.heartbeat() == {"cancel": False}


def test_a_database_that_takes_no_writes_is_not_ready(begin, postgres_server, postgres_url):
    story = begin(database_url=postgres_url)
    with postgres_server.connect() as connection:
        name = postgres_url.rpartition("/")[2]
        connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    story.bot.database.engine.dispose()
    assert story.web.get("/readyz").status_code == 503


def readiness_as_the_disk_fills(disk):
    with GitHub(disk.with_name("github")) as github:
        story = Story(github, disk)
        assert story.web.get("/readyz").status_code == 200
        fill(disk / "filler")
        answer = story.web.get("/readyz")
        assert (answer.status_code, answer.json["database"]) == (503, False)
        (disk / "filler").unlink()
        assert story.web.get("/readyz").status_code == 200


@pytest.mark.slow
def test_a_full_disk_is_not_ready(tmp_path):
    run_on_small_disk(readiness_as_the_disk_fills, tmp_path / "disk", 8 * 2**20)
