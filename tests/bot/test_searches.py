"""The verdict is published first, and repairs follow by editing it."""

import pytest

from tests.bot.story import CHECK, CONFIG, FAILS, PASSES, suggestion
from tests.fake_github.strict import Fault
from trt_bot.scheduling import fleet

SEARCHING = FAILS.but(searching=True)
FIX = suggestion("a.py", 1, "mended", title="Drop the int()", fixes=[FAILS.results[0].id])
REPAIRED = FAILS.but(suggestions=[FIX])
UNDER_WAY, STOPPED = "search for a repair is under way", "search for a repair did not finish"


@pytest.fixture
def pull(story):
    return story.open_pull({"a.py": "line 1\n"})


@pytest.fixture
def attempt(story, pull):
    attempt = story.claim()
    attempt.finish(SEARCHING)
    return attempt


def shown(pull):
    [comment] = pull.bot_comments
    return comment.body


def test_the_verdict_comes_first_and_the_repair_edits_it(story, pull, attempt):
    assert pull.checks[CHECK].conclusion == "failure"
    assert UNDER_WAY in shown(pull)
    assert not pull.reviews
    comment_id = pull.bot_comments[0].id
    for _ in range(3):
        story.wait(story.settings.lease_seconds / 2)
        assert attempt.heartbeat() == {"cancel": False}
    with story.bot.database.session() as session:
        assert [m.presence for m in fleet.members(story.bot, session)] == [fleet.Presence.BUSY]
    for report in (SEARCHING, REPAIRED, REPAIRED, SEARCHING):
        attempt.finish(report)
    assert UNDER_WAY not in shown(pull)
    assert "Drop the int" in shown(pull)
    assert (pull.bot_comments[0].id, len(pull.reviews)) == (comment_id, 1)
    check = pull.checks[CHECK]
    assert (check.conclusion, len(check.annotations)) == ("failure", 1)
    assert "Drop the int" in check.summary + check.text
    assert attempt.heartbeat() == {"cancel": True}


@pytest.mark.parametrize("ending", ["lost", "error", "cancel", "close", "other verdict"])
def test_whatever_ends_a_search_the_verdict_stands(story, pull, attempt, ending):
    match ending:
        case "lost":
            story.wait(story.settings.lease_seconds + 1)
        case "error":
            attempt.finish(error="Out of memory.")
        case "cancel":
            story.say(pull, "/run-trt cancel")
        case "close":
            pull.close()
            story.work()
        case "other verdict":
            attempt.finish(PASSES)
    assert attempt.heartbeat() == {"cancel": True}
    attempt.finish(REPAIRED)
    body = pull.bot_comments[0].body
    assert STOPPED in body and UNDER_WAY not in body
    check = pull.checks[CHECK]
    assert (check.conclusion, len(check.annotations)) == ("failure", 1)
    assert UNDER_WAY not in check.summary + check.text
    assert not pull.reviews and not story.claim_all()


def test_a_runner_that_searches_for_ever_is_cut_off(story, pull, attempt):
    settings = story.settings
    story.skip(settings.job_timeout_seconds + 3 * settings.lease_seconds)
    attempt.heartbeat()
    story.wait(1)
    assert STOPPED in shown(pull)


def test_a_newer_push_ends_the_search_and_its_repairs_are_not_posted(story, pull, attempt):
    check = pull.checks[CHECK]
    pull.push({"a.py": "line 1\nline 2\n"})
    story.work()
    assert attempt.heartbeat() == {"cancel": True}
    attempt.finish(REPAIRED)
    assert check.conclusion == "failure"
    assert UNDER_WAY not in shown(pull) + check.summary + check.text
    assert not pull.reviews
    story.run(PASSES)
    assert pull.checks[CHECK].conclusion == "success"


def test_a_target_that_needs_the_verdict_does_not_wait_for_the_search(story):
    story.open_pull(config=CONFIG + "targets: {a: {}, b: {needs: [a]}}")
    story.claim().finish(PASSES.but(searching=True))
    assert story.claim().assignment.target_name == "b"


def test_a_write_whose_answer_is_lost_doubles_no_annotation(story, pull):
    attempt = story.claim()
    story.github.faults.fail(Fault.ERROR_AFTER, "PATCH .*check-runs")
    attempt.finish(SEARCHING)
    attempt.finish(REPAIRED)
    story.wait_in_steps(30)
    check = pull.checks[CHECK]
    assert len(check.annotations) == 1
    assert "Drop the int" in check.summary + check.text
