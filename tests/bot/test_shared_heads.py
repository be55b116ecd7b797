"""Two pull requests with one head commit share a check, which passes only if both do."""

import random

import pytest

from tests.bot.story import CHECK, FAILS, PASSES
from tests.bot.test_accepting import RENAMED, changed
from trt_bot import chores
from trt_bot.settings import DAY


def twin(story, pull, base="release"):
    """Another pull request from the same branch."""
    repository = pull.repository
    repository.set_branch(base, repository.branches["main"])
    other = repository.open_pull(branch=pull.branch, base=base)
    story.work()
    return other


def history(pull):
    return [run.conclusion for run in pull.repository.check_runs]


def test_a_pass_against_another_base_leaves_it_red_until_it_is_closed(either_story):
    story = either_story
    red = story.open_pull()
    story.run(FAILS)
    green = twin(story, red)
    story.run(PASSES)
    check = red.checks[CHECK]
    assert (check.conclusion, len(check.annotations)) == ("failure", 1)
    assert "#1 and #2 have the same commit" in check.summary and "result of #1" in check.summary
    story.say(green, "/run-trt")
    story.run(PASSES)
    assert set(history(red)) == {"failure"}

    red.close()
    story.work()
    assert (green.checks[CHECK].conclusion, story.claim_all()) == ("success", [])
    red.reopen()
    story.work()
    assert green.checks[CHECK].conclusion is None


@pytest.mark.parametrize(("report", "conclusion"), [(PASSES, "success"), (FAILS, "failure")])
def test_the_first_to_pass_waits_for_the_other(story, report, conclusion):
    pull = story.open_pull()
    slow = story.claim()
    twin(story, pull)
    story.run(PASSES)
    assert history(pull) == [None, None]
    assert pull.checks[CHECK].title == "Passed for #2, but not for #1 yet"
    slow.finish(report)
    assert set(history(pull)) == {conclusion}


def test_an_acceptance_counts_for_its_own_pull_request(story):
    pull = story.open_pull()
    story.run(changed(RENAMED))
    other = twin(story, pull)
    story.run(changed(RENAMED))
    story.say(other, "/run-trt accept")
    assert "success" not in history(pull)
    pull.repository.press(pull.checks[CHECK], "Accept changes")
    story.work()
    assert pull.checks[CHECK].conclusion == "success"


def test_a_failure_outlasts_the_retention_while_its_pull_request_is_open(story):
    red = story.open_pull()
    story.run(FAILS)
    story.skip(story.settings.retention_days * DAY + 1)
    chores.prune(story.bot)
    twin(story, red)
    story.run(PASSES)
    assert "success" not in history(red)


def test_a_pull_request_from_the_queues_branch_does_not_pass_the_merge_group(story):
    pull = story.open_pull()
    story.run(PASSES)
    repository, sha = pull.repository, pull.enqueue()
    story.work()
    story.run(FAILS)
    repository.set_branch("copy", sha)
    repository.open_pull(branch="copy")
    story.work()
    story.run(PASSES)
    assert repository.checks(sha)[CHECK].conclusion == "failure"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_in_any_order_it_passes_exactly_when_all_that_are_open_have(story, seed):
    first = story.open_pull()
    pulls, choose = (
        [first, twin(story, first), twin(story, first, "next")],
        random.Random(seed).choice,
    )
    attempts, passed = {}, dict.fromkeys((pull.number for pull in pulls), False)
    for step in range(30):
        for attempt in story.claim_all():
            attempts[attempt.assignment.pull_number] = attempt
            passed[attempt.assignment.pull_number] = False
        pull, act = choose(pulls), choose(["pass"] * 5 + ["fail", "close", "again", "retarget"])
        if pull.state == "closed":
            pull.reopen()
            passed[pull.number] = False
        elif act in ("pass", "fail"):
            if attempt := attempts.pop(pull.number, None):
                attempt.finish(PASSES if act == "pass" else FAILS)
                passed[pull.number] = act == "pass"
        else:
            attempts.pop(pull.number, None)
            passed[pull.number] = False
            pull.repository.set_branch(f"base-{step}", pull.repository.branches["main"])
            if act == "retarget":
                pull.retarget(f"base-{step}")
            else:
                pull.close() if act == "close" else pull.comment("/run-trt")
        story.work()
        if verdicts := [passed[pull.number] for pull in pulls if pull.state == "open"]:
            assert first.checks[CHECK].passes == all(verdicts), (step, act)
    for pull in pulls:
        pull.close()
        story.work()
    assert None not in history(first)
