"""Webhook to posted comment on the embedded set-up, against ``trtbot check --base`` alone."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.deployed import deployed
from benchmarks.row import Row
from trt_bot.demo import example
from trt_bot.demo.deployment import Deployment
from trt_bot.fake_github import GitHub, PullRequest

ROUNDS = 5


def _through_the_bot(
    github: GitHub, deployment: Deployment, number: int
) -> tuple[float, PullRequest]:
    # Both sides differ from those of every other round, so that no cache can answer.
    repository = github.create_repository(f"bench/{number}", example.files(shortlist=100 + number))
    with github.webhooks.held() as deliveries:
        pull = repository.open_pull(example.files(shortlist=200 + number))
    started = time.perf_counter()
    for delivery in deliveries:
        github.webhooks.send(delivery)
    deployment.wait_for(
        lambda: any("### ✅" in comment.body for comment in pull.bot_comments), "a pass", 300
    )
    elapsed = time.perf_counter() - started
    deployment.wait_for(deployment.is_idle, "the bot to finish", 60)
    return elapsed, pull


def _alone(pull: PullRequest, clone: Path) -> float:
    origin = pull.repository.bare.path
    subprocess.run(["git", "clone", "--quiet", "--branch", pull.branch, origin, clone], check=True)
    check = [sys.executable, "-m", "trt_ci", "check", "--base", "origin/main", "--no-cache"]
    started = time.perf_counter()
    subprocess.run(check, cwd=clone, check=True, capture_output=True)
    return time.perf_counter() - started


def measure() -> list[Row]:
    with deployed() as (github, deployment, folder):
        times = []
        for number in range(ROUNDS + 1):
            through_the_bot, pull = _through_the_bot(github, deployment, number)
            times.append((through_the_bot, _alone(pull, folder / f"clone-{number}")))
    # The first round also waits for the runner to start.
    ours, reference = map(statistics.median, zip(*times[1:], strict=True))
    remark = f"median of {ROUNDS} pull requests, none answered from a cache"
    work = "Webhook to posted comment"
    return [Row(work, ours, reference, "s", at_most=2, difference=True, remark=remark)]
