import json
import logging
import sys

from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import func, select

from tests.bot.story import CHECK, PASSES, TWO_TARGETS
from trt_bot import chores
from trt_bot.settings import DAY
from trt_bot.store.tables import Delivery, Job, Run, Runner, Subject
from trt_ci.logs import JsonFormatter

BEARER = {"Authorization": "Bearer open-sesame"}


def count(story, table):
    with story.bot.database.session() as session:
        return session.scalar(select(func.count()).select_from(table))


def test_metrics_and_the_view_are_off_without_a_token(story):
    assert story.web.get("/healthz").status_code == story.web.get("/readyz").status_code == 200
    assert story.web.get("/metrics").status_code == story.web.get("/operator").status_code == 404


def test_the_operators_token_opens_the_page_and_the_metrics(begin):
    story = begin(operator_token="open-sesame")
    story.open_pull(config=TWO_TARGETS)
    story.call(story.announced("cpu")[0], "claim", {"runner": "<b>rack-1"})
    for path in ("/operator", "/metrics"):
        assert story.web.get(path).status_code == 401
        assert story.web.get(path, auth=("operator", story.token)).status_code == 401

    assert "rack-1" in story.web.get("/operator", auth=("anyone", "open-sesame")).text
    families = text_string_to_metric_families(story.web.get("/metrics", headers=BEARER).text)
    samples = {family.name: family.samples for family in families}
    jobs = {(s.labels["label"], s.labels["state"]): s.value for s in samples["trtbot_jobs"]}
    assert jobs == {("cpu", "running"): 1, ("l4", "waiting"): 1}
    assert samples["trtbot_oldest_update_seconds"][0].value > 0


def test_old_runs_are_pruned_but_not_new_or_unfinished_ones(either_story):
    story = either_story
    old = story.open_pull()
    story.run(PASSES)
    unfinished = old.repository.open_pull({"a": "1"})
    story.work()
    attempt = story.claim()
    story.skip(story.settings.retention_days * DAY + 1)
    chores.prune(story.bot)
    assert story.open_page(old.checks[CHECK]).status_code == 404
    assert [count(story, t) for t in (Run, Job, Subject, Delivery, Runner)] == [1, 1, 1, 0, 0]
    attempt.finish(PASSES)
    assert unfinished.checks[CHECK].passes

    story.say(old, "/run-trt")
    story.run(PASSES)
    assert ["✅" in comment.body for comment in old.bot_comments] == [True]
    story.skip(DAY)
    chores.prune(story.bot)
    assert story.open_page(old.checks[CHECK]).status_code == 200


def test_a_log_line_is_json_without_secrets():
    secrets = [
        "hook secret",
        "-----BEGIN KEY-----\nMIIE\n-----END KEY-----",
        "ghs_12_eyJh.eyJp.c2ln",
        "eyJhbGc.eyJpYXQ.c2ln",
        "trtbot_" + "0" * 64,
    ]
    try:
        raise ValueError(f"postgresql://bot:hunter2@db/trtbot /reports/{'f' * 32}")
    except ValueError:
        fields = {"msg": "Said %s", "args": (" ".join(secrets),), "exc_info": sys.exc_info()}
    record = logging.makeLogRecord(fields | {"levelname": "ERROR", "job": "hook secret", "run": 7})
    line = json.loads(JsonFormatter(secrets[:2]).format(record))
    assert (line["message"], line["job"], line["run"]) == ("Said *** *** *** *** ***", "***", 7)
    assert line["exception"].endswith("postgresql://***@db/trtbot /reports/***")
