"""GitHub never repeats a delivery unasked, and limits how often it may be asked."""

import collections
import contextlib

from tests.bot.story import CHECK, NEW_MODEL, PASSES
from tests.fake_github.strict import Fault
from trt_bot.fake_github.webhooks import Delivery
from trt_bot.redelivery import fetch_missed_deliveries


@contextlib.contextmanager
def unreachable(story):
    webhooks = story.github.webhooks
    receiver, webhooks.receiver = webhooks.receiver, lambda *_: 502
    yield
    webhooks.receiver = receiver


def rounds(story, number):
    for _ in range(number):
        fetch_missed_deliveries(story.bot)
        story.wait(story.settings.lease_seconds)


def repeated(story):
    attempts = story.github.webhooks.attempts
    return collections.Counter(a.delivery.event for a in attempts if a.redelivery)


def test_missed_deliveries_are_fetched_once_and_ignored_kinds_never(either_story):
    story = either_story
    repository = story.repository()
    with unreachable(story):
        pull = repository.open_pull(NEW_MODEL)
        pull.delete_comment(pull.comment("Never mind"))
    story.github.faults.fail(Fault.ERROR, "POST /app/hook")
    rounds(story, 4)
    assert pull.checks[CHECK].status == "queued"
    assert repeated(story) == {"pull_request": 1, "push": 1, "issue_comment": 1}


def test_a_page_of_deliveries_that_fails_is_asked_for_again_at_once(story):
    repository = story.repository()
    with unreachable(story):
        repository.open_pull(NEW_MODEL)
    story.github.faults.fail(Fault.ERROR, "GET /app/hook", times=2)
    rounds(story, 1)
    assert repeated(story)


def test_a_delivery_that_keeps_failing_is_asked_for_ever_more_rarely_until_it_arrives(story):
    repository = story.repository()
    with unreachable(story):
        pull = repository.open_pull(NEW_MODEL)
        rounds(story, 16)
    assert repeated(story)["pull_request"] == 4
    rounds(story, 16)
    assert pull.checks[CHECK].status == "queued"


def test_a_backlog_is_fetched_at_one_a_second_with_pull_requests_first(begin):
    story = begin(lease_seconds=10)
    repository = story.repository()
    with story.github.webhooks.held() as deliveries:
        repository.commit({"a": "1"}, branch="feature")
    with unreachable(story):
        for _ in range(15):
            story.github.webhooks.send(Delivery("push", deliveries[0].payload))
        repository.open_pull(branch="feature")
    rounds(story, 1)
    assert repeated(story) == {"pull_request": 1, "push": 9}
    rounds(story, 1)
    assert repeated(story) == {"pull_request": 1, "push": 15}


def test_a_rate_limit_on_redelivery_blocks_no_claim(story):
    pull = story.open_pull()
    with unreachable(story):
        pull.comment("Looks good")
    story.github.faults.retry_after_seconds = 600
    story.github.faults.fail(Fault.SECONDARY_LIMIT, "POST /app/hook")
    fetch_missed_deliveries(story.bot)
    assert story.github.calls[-1].injected
    story.run(PASSES)
    assert pull.checks[CHECK].passes
