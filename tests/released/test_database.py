"""A database that the release wrote, under this bot."""

import json
import sqlite3
import time
import zlib
from contextlib import closing

import pytest
import sqlalchemy
from alembic import command
from alembic.config import Config

from tests.fake_github.strict import GitHub
from tests.released.recorded import RELEASES, documented, missing_from_page, narrowed, recorded
from tests.released.served import OPERATOR_TOKEN, ServedBot, addressed
from tests.support.markers import service
from trt_bot.store.database import Database
from trt_bot.store.tables import Job, Table

TIMES = {
    "chores": ["started_at", "done_up_to"],
    "deliveries": ["received_at", "handled_at"],
    "jobs": ["since", "due_at"],
    "runners": ["seen_at"],
    "runs": ["created_at"],
    "subjects": ["due_at", "held_until"],
}


def restored(release, file=":memory:"):
    """The database as if the release had stopped just now, so that nothing in it has expired."""
    database = sqlite3.connect(file)
    database.row_factory = sqlite3.Row
    database.executescript((RELEASES[release] / "trtbot.sql").read_text())
    [age] = database.execute("SELECT ? - max(since) FROM jobs", [time.time()]).fetchone()
    for table, columns in TIMES.items():
        for column in columns:
            database.execute(f"UPDATE {table} SET {column} = {column} + ? WHERE {column}", [age])
    # The lease of the running job must outlast a slow test run.
    database.execute("UPDATE jobs SET due_at = due_at + 3600 WHERE state = 'running'")
    database.commit()
    return closing(database)


def released_jobs(release, condition):
    query = f"""SELECT jobs.*, head_sha, repository_id, installation_id, full_name FROM jobs
        JOIN runs ON runs.id = run_id JOIN subjects ON subjects.id = subject_id
        JOIN repositories ON repositories.id = repository_id WHERE {condition}"""
    with restored(release) as database:
        jobs = database.execute(query).fetchall()
    assert jobs
    return jobs


def report_of(job):
    return json.loads(zlib.decompress(job["packed_report"]))


def copy_to_postgres(source_url, url):
    """The same rows, in the tables that the release makes on PostgreSQL."""
    source, target = sqlalchemy.create_engine(source_url), Database(url).engine
    with source.connect() as reader, target.begin() as writer:
        config = Config(attributes={"connection": writer})
        config.set_main_option("script_location", "trt_bot.store:migrations")
        command.upgrade(config, reader.exec_driver_sql("SELECT * FROM alembic_version").scalar())
        saved, made = sqlalchemy.MetaData(), sqlalchemy.MetaData()
        saved.reflect(reader)
        made.reflect(writer, only=list(saved.tables.keys() - {"alembic_version"}))
        for table in made.sorted_tables:
            for row in reader.execute(saved.tables[table.name].select()).mappings():
                writer.execute(table.insert(), {k: v for k, v in row.items() if v is not None})
        for name in ("deliveries", "runs", "subjects"):
            writer.exec_driver_sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")
    source.dispose()
    target.dispose()


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module", params=["sqlite", service("postgresql")])
def upgraded(request, release, tmp_path_factory):
    """The bot, and its database's URL."""
    folder, settings = tmp_path_factory.mktemp("upgraded"), {}
    with restored(release, folder / "trtbot.db"):
        url = f"sqlite:///{folder}/trtbot.db"
    if request.param == "postgresql":
        settings["database_url"] = request.getfixturevalue("postgres_server").new_database()
        copy_to_postgres(url, settings["database_url"])
        url = settings["database_url"]
    with GitHub(folder / "github") as github:
        [job] = released_jobs(release, "state = 'queued'")
        github.create_repository(job["full_name"]).id = job["repository_id"]
        github.installations["acme"] = job["installation_id"]
        with ServedBot(github, folder, **settings) as bot:
            bot.token = (RELEASES[release] / "token.txt").read_text().strip()
            yield bot, url


@pytest.fixture
def bot(upgraded):
    return upgraded[0]


def test_every_report_is_read_whole(upgraded, release):
    database = Database(upgraded[1])
    with database.session() as session:
        for job in released_jobs(release, "state = 'reported'"):
            expected = documented(report_of(job))
            read = json.loads(session.get_one(Job, job["id"]).report.model_dump_json())
            assert narrowed(read, expected) == expected
    database.engine.dispose()


def test_stored_results_have_the_fields_that_the_first_release_put_into_ids(upgraded, release):
    database, results = Database(upgraded[1]), []
    with database.session() as session:
        for job in released_jobs(release, "state = 'reported'"):
            stored = session.get_one(Job, job["id"])
            assert (stored.packed_report == job["packed_report"]) == (release == "630516a")
            results += zip(report_of(job)["results"], stored.report.results, strict=True)
    database.engine.dispose()
    assert {new.role for _, new in results} >= {"check", "case", "probe"}
    assert any(new.failure for _, new in results) and any(new.needs_gpu for _, new in results)
    for old, new in results:
        assert new.id == "/".join([new.parent_id, *new.detail[-1:]]) or new.id == "config"
        assert new.summary or not new.needs_gpu
        if new.id.endswith("/load/file"):
            assert new.prerequisite
        if fault := old.get("fault"):
            assert "@".join([new.failure.kind, *map(str, new.failure.places)]) == fault
            assert new.failure.extent == old.get("extent", 0)


def test_a_damaged_report_does_not_stop_the_migration(tmp_path):
    damaged, whole, *_ = (job["id"] for job in released_jobs("b99f048", "state = 'reported'"))
    with restored("b99f048", tmp_path / "trtbot.db") as saved, saved:
        saved.execute("UPDATE jobs SET packed_report = x'00' WHERE id = ?", [damaged])
    database = Database(f"sqlite:///{tmp_path}/trtbot.db")
    database.migrate()
    with database.session() as session:
        assert session.get_one(Job, damaged).packed_report == b"\0"
        assert b'"detail"' in zlib.decompress(session.get_one(Job, whole).packed_report)
    database.engine.dispose()


def test_no_row_is_lost(upgraded, release):
    database = Database(upgraded[1])
    with restored(release) as saved, database.engine.connect() as connection:
        names = {name for (name,) in saved.execute("SELECT name FROM sqlite_master")}
        for table in names & Table.metadata.tables.keys():
            count = f"SELECT count(*) FROM {table}"
            assert connection.exec_driver_sql(count).scalar() >= saved.execute(count).fetchone()[0]
    database.engine.dispose()


def test_every_page_shows_its_whole_report_and_log(bot, release):
    for job in released_jobs(release, "state = 'reported'"):
        page = bot.get(f"/reports/{job['page_key']}")
        assert page.status_code == 200
        assert missing_from_page(page.text, report_of(job)) == []
        assert zlib.decompress(job["packed_log"]).decode().splitlines()[0] in page.text


def test_the_page_of_a_job_without_a_report_says_why(bot, release):
    [job] = released_jobs(release, "state = 'failed'")
    assert job["problem"] in bot.get(f"/reports/{job['page_key']}").text


def test_tokens_and_runners_are_still_listed(bot):
    listed = [line.split()[:2] for line in bot.command("token", "list").splitlines()]
    assert ["gpu-1", "l4"] in listed and ["runner-1", "cpu"] in listed
    assert "runner-2" in bot.get("/operator", OPERATOR_TOKEN).text


def test_a_queued_job_can_be_claimed_with_a_released_token(bot, release):
    [job] = released_jobs(release, "state = 'queued'")
    assignment, target = bot.claim(job["id"]), json.loads(job["target_json"])
    assert assignment["head_sha"] == job["head_sha"]
    assert narrowed(assignment["target"], target) == target


def test_a_job_that_ran_through_the_upgrade_is_done_again_by_an_upgraded_runner(bot, release):
    [job] = released_jobs(release, "state = 'running'")
    upload = addressed(
        recorded("pulls/regressions", release)["upload"],
        job["attempt"],
        head=job["head_sha"],
        target=job["name"],
        environment={"backend": "tensorrt", "version": "10.9", "gpu": None},
    )
    assert bot.call(job["id"], "result", upload, released=True).status_code == 204
    assert "Waiting for a runner" in bot.get(f"/reports/{job['page_key']}/status").text
    again = upload | {"attempt": bot.claim(job["id"])["attempt"]}
    assert bot.call(job["id"], "result", again).status_code == 204
    assert missing_from_page(bot.get(f"/reports/{job['page_key']}").text, upload["report"]) == []
