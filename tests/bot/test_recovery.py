import itertools
import threading

import pytest

from tests.bot.story import CHECK, FAILS, NEW_MODEL, PASSES, suggestion
from tests.fake_github.strict import Fault
from trt_bot import intake, reconcile
from trt_bot.github.client import App
from trt_bot.scheduling.subjects import LeaseLost, Turn

WITH_FIX = FAILS.but(suggestions=[suggestion("a.py", 1, "fixed")])
FILES = {"a.py": "line 1\n"}


def assert_shown_once(pull):
    (check,) = [run for run in pull.repository.check_runs if run.head_sha == pull.head_sha]
    assert (check.conclusion, len(check.annotations)) == ("failure", 1)
    assert (len(pull.bot_comments), len(pull.reviews), len(pull.review_comments)) == (1, 1, 1)


@pytest.mark.parametrize("fault", Fault, ids=lambda fault: fault.name)
def test_each_write_is_seen_once_however_it_fails(story, fault):
    faults = story.github.faults
    for write in ("POST .*/check-runs", "POST .*/reviews", "POST .*/comments"):
        faults.fail(fault, write)
    pull = story.open_pull(FILES)
    story.wait(10)
    attempt = story.claim()
    faults.fail(fault, "PATCH .*/check-runs")
    attempt.finish(WITH_FIX)
    for _ in range(3):
        story.wait(100)
    assert sum(call.injected for call in story.github.calls) == 4
    assert_shown_once(pull)


class Killed(BaseException):
    """Passes every handler, so that the bot's work ends where it stands."""


def test_a_bot_that_dies_after_any_write_to_github_doubles_nothing(either_story, monkeypatch):
    story, request = either_story, App.request
    repository = story.repository()
    for fatal in itertools.count(1):
        writes = itertools.count(1)

        def die_afterwards(app, installation, verb, *rest, writes=writes, fatal=fatal):
            answer = request(app, installation, verb, *rest)
            if installation and verb != "GET" and next(writes) == fatal:
                raise Killed
            return answer

        def work(carry_on=story.work):
            try:
                carry_on()
            except Killed:
                story.skip(story.settings.lease_seconds + 1)
                carry_on()

        with monkeypatch.context() as patch:
            patch.setattr(App, "request", die_afterwards)
            patch.setattr(story, "work", work)
            pull = repository.open_pull(FILES | {"round": str(fatal)})
            story.work()
            story.run(WITH_FIX)
        assert_shown_once(pull)
        if next(writes) <= fatal:
            break
    assert fatal == 6


def test_a_reply_is_not_doubled_by_a_retry(story):
    pull = story.open_pull()
    story.github.faults.fail(Fault.TIMEOUT_AFTER, "POST .*/comments")
    story.say(pull, "/run-trt help")
    story.wait(100)
    assert len(pull.bot_comments) == 1


def test_a_rate_limit_quiets_the_whole_installation_for_as_long_as_it_asks(story):
    repository = story.repository()
    story.github.faults.retry_after_seconds = 600
    story.github.faults.fail(Fault.SECONDARY_LIMIT, "GET .*/pulls/")
    pulls = [repository.open_pull({"a": name}) for name in "ab"]
    story.work()
    story.wait(500)
    assert story.github.calls[-1].injected
    story.wait(101)
    assert all(pull.checks for pull in pulls)


def test_an_expired_installation_token_is_replaced(story):
    pull = story.open_pull()
    story.skip(60)
    story.github.app.expire_tokens()
    story.run(PASSES)
    story.wait(story.settings.retry_seconds)
    assert pull.checks[CHECK].conclusion == "success"


def test_a_check_whose_output_github_rejects_still_completes(begin, rejecting_github, monkeypatch):
    story = begin(rejecting_github)
    pull = story.open_pull()
    attempt = story.claim()
    oversize = {"title": "Long", "summary": "x" * 70_000}
    monkeypatch.setattr("trt_bot.publish.checks._output", lambda *_: oversize)
    attempt.finish(FAILS)
    assert pull.checks[CHECK].conclusion == "failure"


def test_a_review_that_github_rejects_becomes_patches(begin, rejecting_github, monkeypatch):
    story = begin(rejecting_github)
    pull = story.open_pull(FILES)
    outside = {"path": "a.py", "line": 99, "side": "RIGHT"}
    monkeypatch.setattr("trt_bot.publish.review.anchor", lambda *_: outside)
    story.run(WITH_FIX)
    assert pull.reviews == [] and "+fixed" in pull.bot_comments[0].body


def test_an_uninstalled_repository_ends_its_job_and_is_left_alone(begin, rejecting_github):
    story = begin(rejecting_github)
    pull = story.open_pull()
    pull.repository.uninstall()
    story.wait(story.settings.github_lag_seconds)
    assert story.claim_all() == []
    story.wait_in_steps(120)
    calls = len(story.github.calls)
    story.wait(1000)
    assert story.announced() == [] and len(story.github.calls) == calls


def test_an_event_that_keeps_crashing_does_not_block_later_ones(story, monkeypatch, caplog):
    pull = story.open_pull(draft=True)
    monkeypatch.setattr("trt_bot.handlers.commands.commented", lambda *_: 1 / 0)
    pull.comment("/run-trt")
    pull.mark_ready()
    for _ in range(5):
        story.wait(1000)
    assert pull.checks[CHECK].status == "queued"
    assert "Gave up on a delivery" in caplog.text
    caplog.clear()


def test_a_lost_job_is_retried_a_bounded_number_of_times(either_story):
    story = either_story
    pull = story.open_pull()
    for _ in range(story.settings.max_attempts):
        assert pull.checks[CHECK].status != "completed"
        lost = story.claim()
        story.wait(story.settings.lease_seconds + 1)
        assert lost.heartbeat() == {"cancel": True}
        assert lost.upload(PASSES).status_code == 409
    assert story.claim_all() == []
    assert pull.checks[CHECK].conclusion == "failure"
    assert "stopped answering" in pull.bot_comments[0].body


def test_heartbeats_keep_a_job_until_its_time_limit(begin):
    story = begin(job_timeout_seconds=120)
    pull = story.open_pull()
    attempt = story.claim()
    for _ in range(5):
        assert attempt.heartbeat() == {"cancel": False}
        story.wait(50)
    assert pull.checks[CHECK].conclusion == "timed_out"
    assert "limit of 2 minutes" in pull.checks[CHECK].summary


def test_a_job_that_no_runner_takes_says_so_is_announced_again_and_times_out(story):
    pull = story.open_pull(config="targets: {default: {runs_on: l4}}")
    check = pull.checks[CHECK]
    assert "No runner with the label `l4`" in check.summary
    lost = story.announced("l4")
    story.wait(story.settings.lease_seconds)
    assert story.announced("l4") == lost

    story.wait(story.settings.queue_timeout_seconds)
    assert check.conclusion == "timed_out"
    assert "within 360 minutes" in pull.bot_comments[0].body


def test_a_job_outlives_its_broker(begin, redis_server):
    story = begin(broker_url=redis_server.url)
    redis_server.kill()
    pull = story.open_pull()
    assert story.web.get("/readyz").json == {"database": True, "broker": False}
    redis_server.start()
    story.wait(story.settings.retry_seconds)
    story.run(PASSES)
    assert pull.checks[CHECK].conclusion == "success"


def test_a_stalled_process_loses_its_turn_and_can_send_nothing_more(either_story):
    story = either_story
    pull = story.repository().open_pull(NEW_MODEL)
    intake.file_next(story.bot)
    with story.bot.database.session() as session:
        stalled = Turn.take(story.another_process(), session)
        story.work()
        assert pull.checks == {}
        story.wait(story.settings.lease_seconds)
        assert pull.checks[CHECK].status == "queued"
        with pytest.raises(LeaseLost):
            stalled.api.create_comment(pull.number, "Too late")
    stalled.bot.database.engine.dispose()


def test_several_processes_share_the_work_and_double_none(either_story):
    story = either_story
    repository = story.repository()
    pulls = [repository.open_pull(FILES | {"name": name}) for name in "abcd"]
    bots = [story.another_process() for _ in range(3)]

    def work(bot):
        while intake.file_next(bot) or reconcile.reconcile_next(bot):
            pass
        bot.database.engine.dispose()

    def work_together():
        threads = [threading.Thread(target=work, args=(bot,)) for bot in bots]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    work_together()
    story.work()
    for attempt in story.claim_all():
        attempt.upload(WITH_FIX)
    work_together()
    for pull in pulls:
        assert_shown_once(pull)


def test_a_runner_that_worked_through_the_downtime_of_the_bot_keeps_its_job(story):
    pull = story.open_pull()
    attempt = story.claim()
    story.skip(5 * story.settings.lease_seconds)
    story.restart()
    story.wait(attempt.assignment.heartbeat_seconds)
    assert attempt.heartbeat() == {"cancel": False}
    attempt.finish(PASSES)
    assert pull.checks[CHECK].passes


def test_a_report_that_cannot_be_rendered_still_gives_its_verdict(story, monkeypatch, caplog):
    for renderer in ("checks.render_check", "comment.render_comment", "review.render_suggestion"):
        monkeypatch.setattr(f"trt_bot.publish.{renderer}", lambda *_, **__: 1 / 0)
    pull = story.open_pull(FILES)
    story.run(WITH_FIX)
    assert pull.checks[CHECK].conclusion == "failure"
    assert "could not be shown" in pull.bot_comments[0].body
    assert "ZeroDivisionError" in caplog.text
    caplog.clear()
