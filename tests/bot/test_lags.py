"""For some seconds after a change, GitHub can answer as if it had not happened."""

import pytest

from tests.bot.story import CHECK, FAILS, NEW_MODEL, PASSES, TWO_TARGETS, suggestion
from tests.fake_github.strict import Fault, Lag

LAG = 20
PATIENCE = 60
WITH_FIX = FAILS.but(suggestions=[suggestion("a.py", 1, "fixed")])
FILES = {"a.py": "line 1\n"}


def lag(story, kind, seconds=LAG):
    story.github.lags.seconds = {kind: seconds}


def catch_up(story, kind):
    story.work()
    assert story.github.lags.served[kind]
    story.wait_in_steps(2 * LAG)


def test_a_forks_commit_that_is_not_found_yet_gets_its_check(either_story):
    story = either_story
    repository = story.repository()
    lag(story, Lag.COMMIT)
    pull = repository.open_pull(NEW_MODEL, fork=True)
    catch_up(story, Lag.COMMIT)
    assert pull.checks[CHECK].buttons == ["Approve and run"]


def test_a_new_check_that_is_not_found_yet_gets_its_verdict_and_its_text(story):
    lag(story, Lag.CHECK)
    pull = story.open_pull()
    story.run(FAILS)
    catch_up(story, Lag.CHECK)
    assert pull.checks[CHECK].conclusion == "failure"
    assert "Det is unsupported" in pull.checks[CHECK].summary


@pytest.mark.parametrize("kind", [Lag.TOKEN, Lag.LOGIN])
def test_a_new_token_that_does_not_work_yet_loses_no_verdict(story, kind):
    pull = story.open_pull()
    attempt = story.claim()
    story.skip(2 * 3600)
    lag(story, kind, seconds=4)
    attempt.finish(FAILS)
    catch_up(story, kind)
    assert pull.checks[CHECK].conclusion == "failure"
    assert len(pull.bot_comments) == 1


def test_a_base_that_is_not_found_yet_is_not_taken_to_have_no_config(story):
    lag(story, Lag.COMMIT)
    pull = story.open_pull(config=TWO_TARGETS)
    catch_up(story, Lag.COMMIT)
    assert list(pull.checks) == ["trtbot / quick", "trtbot / l4"]


@pytest.mark.parametrize("pace", [1, 0], ids=["seconds apart", "in one second"])
@pytest.mark.parametrize("change", ["push", "mark_ready", "reopen", "retarget"])
def test_a_stale_read_of_the_pull_request_drops_no_event(story, change, pace):
    pull = story.open_pull(draft=change == "mark_ready")
    pull.pace = pace
    pull.repository.commit({"NOTES": "1.0"}, branch="release")
    if change == "reopen":
        pull.close()
        story.work()
    lag(story, Lag.PULL)
    getattr(pull, change)(*{"push": [FILES], "retarget": ["release"]}.get(change, []))
    catch_up(story, Lag.PULL)
    job = story.claim().assignment
    assert (job.head_sha, job.base_sha) == (pull.head_sha, pull.repository.branches[pull.base])


def test_a_stale_read_does_not_keep_a_closed_pull_request_running(story):
    pull = story.open_pull()
    lag(story, Lag.PULL)
    pull.close()
    catch_up(story, Lag.PULL)
    assert pull.checks[CHECK].conclusion == "cancelled"


def test_a_late_event_and_a_stale_read_do_not_bring_an_old_commit_back(story):
    repository = story.repository()
    with story.github.webhooks.held() as late:
        pull = repository.open_pull(NEW_MODEL)
    pull.push(FILES)
    story.work()
    lag(story, Lag.PULL)
    story.github.lags.begin(Lag.PULL, (pull, len(pull.versions)))
    for delivery in late:
        story.github.webhooks.send(delivery)
    catch_up(story, Lag.PULL)
    assert [(run.head_sha, run.status) for run in repository.check_runs] == [
        (pull.head_sha, "queued")
    ]


def test_a_stale_read_costs_no_suggestion(story):
    pull = story.open_pull()
    pull.push(FILES)
    story.work()
    lag(story, Lag.PULL)
    story.github.lags.begin(Lag.PULL, (pull, len(pull.versions)))
    story.run(WITH_FIX)
    catch_up(story, Lag.PULL)
    assert len(pull.review_comments) == 1


def test_a_stale_read_of_the_branch_loses_no_baseline(story):
    repository = story.repository()
    lag(story, Lag.BRANCH)
    sha = repository.commit(FILES)
    story.wait_in_steps(2 * LAG)
    assert story.claim().assignment.head_sha == sha


@pytest.mark.parametrize("kind", [Lag.COMMIT, Lag.PULL, Lag.TOKEN])
def test_what_github_never_shows_is_given_up(story, kind):
    repository = story.repository()
    lag(story, kind, seconds=10**6)
    repository.open_pull(NEW_MODEL, fork=True)
    story.wait_in_steps(3 * PATIENCE)
    calls = len(story.github.calls)
    story.wait(1000)
    assert len(story.github.calls) == calls < 30


def test_a_repository_that_its_installation_does_not_list_yet_keeps_its_job(
    begin, rejecting_github
):
    story = begin(rejecting_github)
    pull = story.open_pull()
    story.github.installed.remove(pull.repository)
    assert story.claim_all() == []
    story.github.installed.add(pull.repository)
    story.wait(LAG)
    story.run(PASSES)
    assert pull.checks[CHECK].passes


def test_a_list_of_files_that_keeps_failing_holds_back_neither_comment_nor_fix(story):
    pull = story.open_pull(FILES)
    story.github.faults.fail(Fault.ERROR, "GET .*/files", times=1000)
    story.run(WITH_FIX)
    (comment,) = pull.bot_comments
    assert "Det is unsupported" in comment.body
    story.wait_in_steps(2 * PATIENCE)
    assert pull.reviews == [] and "+fixed" in comment.body
