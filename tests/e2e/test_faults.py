"""Two bots and three runners on PostgreSQL and Redis, while everything goes wrong.

TRTBOT_TEST_FAULT_EVENTS=1000 runs the full form, and TRTBOT_TEST_FAULT_SEED another storm. The seed
fixes the traffic and the order of kills; how they meet the processes' timing is left to chance.
"""

import collections
import itertools
import os
import random
import time

from sqlalchemy import select

from tests.e2e import storm
from tests.support import ranker
from tests.support.github import strict_github
from tests.support.programs import require
from trt_bot.demo.deployment import Deployment
from trt_bot.fake_github import CheckRun
from trt_bot.store.tables import Delivery, Job

EVENTS = int(os.environ.get("TRTBOT_TEST_FAULT_EVENTS", "24"))
SEED = int(os.environ.get("TRTBOT_TEST_FAULT_SEED", "1"))
EVENTS_A_KILL = 6
EVENTS_AN_OUTAGE = 250
LEASE_SECONDS = 4
LAG_SECONDS = 1
MEAN_SECONDS_AN_EVENT = 0.4
VERDICT_UPLOADED = "has its verdict, and searches for a repair"


def is_searching(runner):
    return VERDICT_UPLOADED in runner.last_words().rpartition("\n")[2]


def kills(deployment, broker, chance):
    """Every three kills strike a bot, a runner and the broker, in a random order.

    A runner that is between its two uploads is struck first.
    """
    kinds = {
        "bot": list(deployment.bots.values()),
        "runner": deployment.runners,
        "broker": [broker],
    }
    while True:
        for kind in chance.sample(list(kinds), len(kinds)):
            victim = chance.choice(kinds[kind])
            victim = next(filter(is_searching, kinds[kind]), victim) if kind == "runner" else victim
            victim.kill()
            victim.start()
            yield kind


def all_arrived(github, deployment):
    """Whether the bots hold every pull-request event, the dropped ones too."""
    sent = {a.delivery.guid for a in github.webhooks.attempts if a.delivery.event == "pull_request"}
    with deployment.database.session() as session:
        return len(sent) == EVENTS and sent <= set(session.scalars(select(Delivery.guid)))


def job_figures(deployment):
    with deployment.database.session() as session:
        jobs = session.scalars(select(Job)).all()
    states = collections.Counter(job.state.value for job in jobs)
    return dict(states, retried=sum(job.attempts > 1 for job in jobs))


def test_nothing_is_lost_doubled_or_stuck(
    tmp_path, postgres_server, postgres_url, redis_server, survivors
):
    require("bwrap")
    settings = {
        "TRTBOT_DATABASE_URL": postgres_url,
        "TRTBOT_BROKER_URL": redis_server.url,
        "TRTBOT_LEASE_SECONDS": str(LEASE_SECONDS),
        "TRTBOT_GITHUB_LAG_SECONDS": str(5 * LAG_SECONDS),
        "TRTBOT_RETRY_SECONDS": "0.1",
        # A job that is killed too often rightly fails, and that would blur what was lost.
        "TRTBOT_MAX_ATTEMPTS": "50",
    }
    chance = random.Random(SEED)
    with (
        strict_github(tmp_path / "github") as github,
        Deployment(github, tmp_path, settings) as deployment,
    ):
        for _ in range(2):
            deployment.add_bot()
        for url in itertools.islice(itertools.cycle(deployment.bots), 3):
            deployment.add_runner(bot_url=url)
        deployment.wait_until_ready()
        repo = github.create_repository(files=ranker.files() | storm.BASE, private=True)
        traffic = storm.Traffic(repo, chance)
        post = storm.Post(github.webhooks, list(deployment.bots), random.Random(SEED))
        github.faults.at_random(0.1, SEED)
        github.lags.at_random(0.3, LAG_SECONDS, SEED)
        github.faults.stall_seconds = LEASE_SECONDS / 2 + 0.5  # The bot waits for half a lease.

        started, killer, killed = time.monotonic(), kills(deployment, redis_server, chance), []
        outages = 0

        def send_event():
            with github.webhooks.held() as deliveries:
                traffic.step()
            post.carry(deliveries)
            time.sleep(chance.uniform(0, 2 * MEAN_SECONDS_AN_EVENT))

        while traffic.acts.total() < EVENTS:
            send_event()
            if traffic.acts.total() % EVENTS_A_KILL == 0:
                killed.append(next(killer))
            if traffic.acts.total() % EVENTS_AN_OUTAGE == min(EVENTS, EVENTS_AN_OUTAGE) * 3 // 4:
                outages += 1
                deployment.wait_until_ready()  # A bot does not start without its database.
                with postgres_server.outage(postgres_url):
                    end = time.monotonic() + 1.5 * LEASE_SECONDS
                    for _ in range(min(4, EVENTS - traffic.acts.total())):
                        send_event()
                    time.sleep(max(0, end - time.monotonic()))
        post.carry([], keep=0)

        # GitHub goes on failing while the fleet catches up.
        calmed = time.monotonic()
        deployment.wait_for(
            lambda: all_arrived(github, deployment) and deployment.is_idle(),
            "the fleet to catch up",
            180 + 2 * EVENTS,
        )
        figures = {
            "events": dict(traffic.acts),
            "kills": dict(collections.Counter(killed)),
            "database outages": outages,
            "lagging answers": {lag.name: count for lag, count in github.lags.served.items()},
            "deliveries": dict(post.mishaps, attempts=len(github.webhooks.attempts)),
            "requests": len(github.calls),
            "failures injected": sum(call.status == 0 for call in github.calls),
            "jobs": job_figures(deployment),
            "verdicts before a repair": sum(
                runner.log.read_text().count(VERDICT_UPLOADED) for runner in deployment.runners
            ),
            "searches lost": sum(storm.SEARCH_LOST in storm.shown(r) for r in repo.check_runs),
            "check runs": len(repo.check_runs),
            "comments": sum(len(pull.bot_comments) for pull in repo.pulls),
            "reviews": sum(len(pull.reviews) for pull in repo.pulls),
            "seconds of storm": round(calmed - started),
            "seconds to catch up": round(time.monotonic() - calmed),
        }
    print(*(f"{name}: {figure}" for name, figure in figures.items()), sep="\n")

    assert [*storm.lost(traffic), *storm.doubled(traffic), *storm.stuck(traffic)] == []
    assert survivors(tmp_path) == []
    assert set(killed) == {"bot", "runner", "broker"}
    assert all(post.mishaps[kind] for kind in ("dropped", "repeated", "overtook"))
    assert figures["failures injected"]
    assert figures["lagging answers"]
    assert any(attempt.status == 503 for attempt in github.webhooks.attempts)
    assert figures["verdicts before a repair"]
    assert figures["reviews"]


def test_the_inspection_sees_what_is_lost_doubled_and_stuck(tmp_path):
    with strict_github(tmp_path) as github:
        repo = github.create_repository(files={"trtbot.yml": ranker.config()})
        traffic = storm.Traffic(repo, random.Random(SEED))
        traffic.step()
        [pull] = repo.pulls
        for number in range(2):
            pull.comment("⏳", by=github.app.login)
            repo.check_runs.append(CheckRun(number, "check", pull.head_sha, external_id="same"))
        repo.check_runs[0].summary = storm.SEARCHING
    assert "#1 has no comment with" in "".join(storm.lost(traffic))
    assert list(storm.doubled(traffic)) == [
        "job same has several check runs",
        f"commit {pull.head_sha} was run 2 times",
        "#1 has 2 comments",
    ]
    assert len(list(storm.stuck(traffic))) == 4
