"""Who gets the next free runner."""

from tests.bot.story import CHECK, NEW_MODEL, PASSES, TWO_TARGETS
from tests.fake_github.strict import Fault
from trt_bot import intake, reconcile


def open_pulls(story, repository, number):
    pulls = [repository.open_pull({"note": str(n)}) for n in range(number)]
    story.work()
    return pulls


def heads(attempts):
    return [attempt.assignment.head_sha for attempt in attempts]


def test_a_pull_request_goes_before_baselines_that_were_announced_earlier(either_story):
    story = either_story
    baselines = []
    for name in "ab":
        baselines.append(story.repository(name=f"acme/{name}").commit({"a": "1"}))
        story.work()
    story.wait(story.settings.lease_seconds)  # By now the broker holds repeats too.
    pull = story.open_pull()
    assert heads(story.claim_all()) == [pull.head_sha, *baselines]


def test_repositories_take_turns_and_each_keeps_its_own_order(either_story):
    story = either_story
    busy = [pull.head_sha for pull in open_pulls(story, story.repository(name="acme/busy"), 7)]
    assert heads([story.claim_next()]) == busy[:1]
    quiet = [pull.head_sha for pull in open_pulls(story, story.repository(name="acme/quiet"), 2)]
    assert heads(story.claim_all()) == [quiet[0], busy[1], quiet[1], *busy[2:]]


def test_a_baseline_for_any_runner_waits_for_a_pull_request_that_needs_its_label(story):
    story.repository(name="acme/other").commit({"a": "1"})
    story.open_pull(config="targets: {default: {runs_on: l4}}")
    (baseline,) = story.announced()
    assert story.call(baseline, "claim", {"runner": "gpu", "labels": ["l4"]}).status_code == 409
    assert story.call(baseline, "claim", {"runner": "cpu", "labels": []}).status_code == 200


def test_work_on_one_label_costs_a_repository_no_turn_on_another(story):
    config = "targets: {quick: {runs_on: cpu}, l4: {runs_on: l4}}"
    first, second = (story.repository(config, name=f"acme/{name}") for name in "ab")
    (early,) = open_pulls(story, first, 1)
    story.claim("cpu")
    (late,) = open_pulls(story, second, 1)
    assert heads(story.claim_all("l4")) == [early.head_sha, late.head_sha]


def test_a_newer_baseline_replaces_a_queued_one_but_not_one_that_runs(either_story):
    story = either_story
    repository = story.repository()
    repository.commit({"a": "running"})
    story.work()
    running = story.claim()
    for number in range(3):
        newest = repository.commit({"a": str(number)})
        story.work()
    assert heads(story.claim_all()) == [newest]
    assert running.heartbeat() == {"cancel": False}


def test_a_replaced_baseline_takes_its_waiting_targets_along(story):
    repository = story.repository(TWO_TARGETS)
    for number in range(2):
        newest = repository.commit({"a": str(number)})
        story.work()
    story.run(PASSES, "cpu")
    assert heads(story.claim_all("l4")) == [newest]


def test_a_late_push_event_does_not_replace_a_newer_baseline(story):
    repository = story.repository()
    with story.github.webhooks.held() as late:
        repository.commit({"a": "older"})
    newest = repository.commit({"a": "newer"})
    story.work()
    for delivery in late:
        story.github.webhooks.send(delivery)
    story.work()
    assert heads(story.claim_all()) == [newest]


def test_a_job_that_github_gives_no_token_for_holds_up_no_other(story):
    blocked, other = (story.repository(name=f"{name}/models") for name in ("blocked", "other"))
    open_pulls(story, blocked, 5)
    (pull,) = open_pulls(story, other, 1)
    story.github.faults.fail(Fault.ERROR, f"{blocked.installation_id}/access_tokens", times=99)
    assert heads(story.claim_all()) == [pull.head_sha]


def test_a_lost_message_for_the_first_job_holds_up_no_other(story):
    repository = story.repository()
    (first,) = open_pulls(story, repository, 1)
    story.announced()
    (second,) = open_pulls(story, repository, 1)
    assert heads(story.claim_all()) == [first.head_sha, second.head_sha]


def test_a_burst_of_events_in_one_repository_does_not_delay_anothers_check(story):
    busy, quiet = (story.repository(name=f"acme/{name}") for name in ("busy", "quiet"))
    for number in range(4):
        busy.open_pull({"note": str(number)})
    pull = quiet.open_pull(NEW_MODEL)
    while intake.file_next(story.bot):
        pass
    for _ in range(2):
        reconcile.reconcile_next(story.bot)
    assert CHECK in pull.checks
