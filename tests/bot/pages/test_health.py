"""The overview's heading: whether checks get done, and as of when."""

import re
from datetime import datetime, timezone

import pytest
from playwright.sync_api import expect

from tests.bot.story import BUILDS, CONFIG, EXECUTED, FAILS, NEW_MODEL, PASSES, UNCHANGED
from trt_bot import intake
from trt_bot.settings import DAY
from trt_ci.report import CONFIG_RESULT_ID

ON_L4 = CONFIG + "targets: {default: {runs_on: l4}}\n"
NO_GIT = "git is not installed; install it and try again"
ERROR = BUILDS.but(status="error", evidence=None, message="pip cannot reach its index.")
INCOMPLETE = PASSES.but(results=[ERROR])
INVALID_CONFIG = PASSES.but(results=[ERROR.but(id=CONFIG_RESULT_ID, model="")])


@pytest.fixture
def problems(page):
    """Opens the overview and returns its problems' titles, which the heading must agree with."""

    def problems(story):
        story.visit("/operator")
        titles = page.locator("#problems h3").all_inner_texts()
        assert (page.locator("h1").inner_text() == "The bot works") == (not titles)
        return titles

    return problems


def check(story, repository, report=None, runner="rack-1", label=None, **upload):
    """Opens a pull request, whose job the runner takes and ends."""
    pull = repository.open_pull(NEW_MODEL | {"a": str(story.now())})
    story.work()
    story.claim_next(label, runner=runner, instance="a", labels=["l4"]).finish(report, **upload)
    return pull


def test_jobs_that_fail_on_their_runner_are_a_problem_until_it_checks_one(story, page, problems):
    repository = story.repository()
    check(story, repository, PASSES)
    check(story, repository, error=NO_GIT)
    assert problems(story) == ["1 job got no verdict on rack-1"]
    check(story, repository, error=f"<b>{NO_GIT}")
    check(story, repository, UNCHANGED)
    story.skip(3 * DAY)
    story.check_in()
    assert problems(story) == ["2 jobs got no verdict on rack-1"]
    expect(page.locator("header")).to_contain_text("last verdict 3 d ago")
    expect(page.locator("#problems pre")).to_contain_text(f"<b>{NO_GIT}")
    page.locator("#problems").get_by_role("link", name="acme/models#3").click()
    expect(page.locator("h1")).to_have_text("The check could not be done")
    check(story, repository, FAILS)
    assert problems(story) == []


def test_a_rerun_that_finds_nothing_to_check_settles_its_own_failure(story, problems):
    pull = check(story, story.repository(), error=NO_GIT)
    story.say(pull, "/run-trt")
    story.claim_next(runner="rack-1", instance="a").finish(UNCHANGED)
    assert problems(story) == []


def test_a_healthy_runner_does_not_hide_a_broken_one_until_that_is_gone(story, problems):
    repository = story.repository()
    pull = check(story, repository, error=NO_GIT, runner="broken")
    story.say(pull, "/run-trt")
    story.claim_next(runner="rack-1", instance="a").finish(PASSES)
    assert problems(story) == ["1 job got no verdict on broken"]
    story.check_in(runner="broken", stopping=True)
    assert problems(story) == []


def test_verdicts_of_one_label_do_not_hide_the_failures_of_another(story, page, problems):
    on_gpu = story.repository(CONFIG + "targets: {default: {runs_on: l4, gpu: true}}")
    check(story, on_gpu, PASSES, label="l4")
    check(story, story.repository(name="acme/other"), PASSES)
    assert problems(story) == ["1 job for l4 got no verdict on rack-1"]
    expect(page.locator("#problems")).to_contain_text("nothing was executed on a GPU")
    check(story, on_gpu, EXECUTED, label="l4")
    assert problems(story) == []


@pytest.mark.parametrize("remedy", ["a runner", "another label"])
def test_a_job_that_timed_out_in_its_queue_stays_a_problem(story, page, problems, remedy):
    repository = story.repository(ON_L4)
    repository.open_pull(NEW_MODEL)
    story.work()
    story.wait(story.settings.queue_timeout_seconds + 1)
    check(story, story.repository(name="acme/other"), PASSES)
    assert problems(story) == ["1 job for l4 reached no runner"]
    expect(page.locator("#problems")).to_contain_text("No runner with the label l4 took the job")
    if remedy == "a runner":
        check(story, repository, PASSES, label="l4")
    else:
        repository.commit({"trtbot.yml": CONFIG})
        story.work()
        story.run(PASSES)
    assert problems(story) == []


def test_a_runner_that_dies_in_its_job_and_comes_back_is_a_problem(serve, problems):
    story = serve(max_attempts=1)
    story.open_pull()
    story.claim_next(runner="rack-1", instance="a")
    story.wait(story.settings.lease_seconds + 1)
    story.check_in(instance="b")
    assert problems(story) == ["1 job got no verdict on rack-1"]


def test_a_repository_that_no_runner_can_fetch_is_named(story, problems):
    closed, other = story.repository(), story.repository(name="acme/other")
    for expected in ([], ["2 jobs of acme/models got no verdict"]):
        check(story, closed, error="The runner could not fetch commit 1234567")
        check(story, other, PASSES)
        assert problems(story) == expected
    check(story, closed, PASSES)
    assert problems(story) == []


def test_what_is_a_repositorys_own_affair_is_no_problem(story, problems):
    story.check_in()
    assert problems(story) == []
    repository = story.repository()
    for _ in range(2):
        check(story, repository, FAILS)
    for _ in range(2):
        check(story, repository, INVALID_CONFIG)
        check(story, repository, INCOMPLETE)
        check(story, repository, error="This check would pass over a/", invalid_config=True)
    repository.open_pull({"b": "1"}, fork=True)
    cancelled = repository.open_pull({"c": "1"})
    story.work()
    story.say(cancelled, "/run-trt cancel")
    story.wait(DAY / 2)
    story.check_in()
    assert problems(story) == []


def test_checks_that_stay_incomplete_in_several_repositories_are_a_problem(story, page, problems):
    for name in ("acme/models", "acme/other"):
        check(story, story.repository(name=name), INCOMPLETE)
    assert problems(story) == ["2 jobs got no verdict on rack-1"]
    expect(page.locator("#problems")).to_contain_text("pip cannot reach its index")


def test_a_wait_behind_busy_runners_is_a_problem_once_it_is_long(serve, problems):
    story = serve(queue_timeout_seconds=80)
    repository = story.repository()
    for number in range(2):
        repository.open_pull({"a": str(number)})
    story.work()
    story.claim_next()
    assert problems(story) == []
    story.skip(41)
    assert problems(story) == ["Jobs wait too long"]


@pytest.mark.parametrize("stage", ["filing", "handling", "publishing", "expiring"])
def test_work_that_the_bot_leaves_undone_is_a_problem(story, problems, stage):
    story.repository().open_pull(NEW_MODEL)
    if stage == "handling":
        intake.file_next(story.bot)
    elif stage != "filing":
        story.work()
        attempt = story.claim()
        if stage == "publishing":
            attempt.upload(PASSES)
    story.check_in()
    assert problems(story) == []
    story.skip(600)
    story.check_in()
    assert problems(story) == ["The bot is behind with its own work"]
    story.wait(0)
    assert problems(story) == []


def test_an_event_that_crashes_the_bot_is_a_problem(story, problems, monkeypatch, caplog):
    monkeypatch.setattr("trt_bot.handlers.commits.plan", lambda *_: 1 / 0)
    story.open_pull()
    story.wait_in_steps(120)
    story.check_in()
    assert problems(story) == ["The bot dropped an event that it could not handle"]
    caplog.clear()


def test_just_after_a_restart_a_runner_is_neither_silent_nor_vouched_for(story, page, problems):
    story.check_in()
    story.skip(600)
    story.bot.leases_stand_until = story.another_process().leases_stand_until
    story.visit("/operator")
    expect(page.locator("#runners .badge")).to_have_text("not heard yet")
    expect(page.locator("h1")).to_have_text("The bot waits for its runners to report in")
    story.skip(story.settings.lease_seconds)
    assert problems(story) == ["No runner is connected"]


def test_the_process_that_a_restarted_runner_left_is_not_silent(story, page, problems):
    story.check_in(instance="a")
    story.check_in(runner="rack-2", instance="b")
    story.skip(story.settings.lease_seconds + 1)
    story.check_in(instance="c")
    assert problems(story) == []
    expect(page.locator("#runners .badge")).to_have_text(["idle", "silent", "restarted"])


@pytest.mark.parametrize("way", ["address", "link"])
def test_the_overview_goes_on_reloading_at_a_section(story, page, monkeypatch, way):
    monkeypatch.setattr("trt_bot.web.pages.REFRESH_SECONDS", 1)
    story.visit("/operator#runners" if way == "address" else "/operator")
    if way == "link":
        page.get_by_role("link", name="Runners", exact=True).click()
    for name in ("rack-1", "rack-2"):
        story.check_in(runner=name)
        expect(page.locator("#runners")).to_contain_text(name)
    monkeypatch.undo()
    page.wait_for_timeout(1500)


def test_the_overview_says_when_it_was_made_and_once_that_is_long_ago(story, page):
    story.skip(2 * DAY)
    story.visit("/operator")
    made = page.locator("header time")
    expect(made).to_have_text(re.compile(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC$"))
    shown = datetime.strptime(made.inner_text(), "%Y-%m-%d %H:%M:%S UTC").replace(
        tzinfo=timezone.utc
    )
    assert story.now() - 600 < shown.timestamp() <= story.now()
    expect(page.locator("#stale")).to_be_hidden()
    page.evaluate("document.getAnimations().forEach((each) => each.finish())")
    page.keyboard.press("End")
    expect(page.locator("#stale")).to_be_visible()
    expect(page.locator("#stale")).to_be_in_viewport()
