"""Seeded pull-request traffic, with deliveries that come late, twice, out of order or never."""

import collections
import dataclasses

from tests.support import ranker
from trt_bot.fake_github.webhooks import post

_MOST_OFFSET = 90
# Only a fix has the longest seq that works. Its trial waits, so the verdict is uploaded before it.
_LITTLE_WORK = f"""suites: [shapes]
targets: {{default: {{backend: ort-cpu}}}}
prepare: "! grep -q 'seq.*{ranker.LONGEST}]$' trtbot.yml || sleep 1.2"
"""
SEARCHING, SEARCH_LOST = "search for a repair is under way", "search for a repair did not finish"
BASE = {"trtbot.yml": ranker.config(ranker.LONGEST - _MOST_OFFSET) + _LITTLE_WORK}
"""It asks so little that no healthy commit asks less."""


@dataclasses.dataclass
class Commit:
    longest: int
    chances: int = 1
    """How many events could rightly have started a run on it."""

    @property
    def healthy(self):
        return self.longest <= ranker.LONGEST


class Traffic:
    """Each step is one ``pull_request`` event."""

    def __init__(self, repo, random):
        self.repo = repo
        self.random = random
        self.commits = {}
        self.acts = collections.Counter()

    def step(self):
        acts = {"open": 25, "push": 45, "force_push": 15, "close": 8, "reopen": 7}
        [act] = self.random.choices(list(acts), list(acts.values()))
        state = "closed" if act == "reopen" else "open"
        # Only the newest few, so that events often meet a run that is still under way.
        candidates = [pull for pull in self.repo.pulls if pull.state == state][-6:]
        if act == "open" or not candidates:
            self._commit("open", lambda files: self.repo.open_pull(files).head_sha)
            return
        pull = self.random.choice(candidates)
        if act in ("push", "force_push"):
            self._commit(act, getattr(pull, act))
        else:
            getattr(pull, act)()
            self.commits[pull.head_sha].chances += act == "reopen"
            self.acts[act] += 1

    def _commit(self, act, make):
        offset = self.random.choice([-1, 1]) * self.random.randint(1, _MOST_OFFSET)
        commit = Commit(ranker.LONGEST + offset)
        self.commits[make({"trtbot.yml": ranker.config(commit.longest) + _LITTLE_WORK})] = commit
        self.acts[act] += 1


class Post:
    """Stands between the fake GitHub and the bots, like a bad network and a load balancer."""

    def __init__(self, webhooks, bot_urls, random):
        self.webhooks = webhooks
        self.random = random
        self.in_transit = []
        self.mishaps = collections.Counter()
        webhooks.receiver = lambda headers, body: post(
            f"{bot_urls[len(webhooks.attempts) % len(bot_urls)]}/webhook", headers, body
        )

    def carry(self, deliveries, keep=4):
        """Takes these on, then hands over others at random until only ``keep`` are left."""
        self.in_transit += deliveries
        while len(self.in_transit) > keep:
            position = self.random.randrange(len(self.in_transit))
            delivery, luck = self.in_transit.pop(position), self.random.random()
            self.mishaps["overtook"] += position > 0
            if luck < 0.1:
                self.mishaps["dropped"] += 1
                self.webhooks.drop(delivery)
                continue
            self.webhooks.send(delivery)
            if luck < 0.3:
                self.mishaps["repeated"] += 1
                self.in_transit.append(delivery)


def _repeats(items):
    return [item for item, count in collections.Counter(items).items() if count > 1]


def shown(run):
    return f"{run.summary}\n{run.text}"


def lost(traffic):
    """What an open pull request should show for its newest commit, and does not."""
    for pull in traffic.repo.pulls:
        if pull.state != "open":
            continue
        healthy = traffic.commits[pull.head_sha].healthy
        conclusions = [run.conclusion for run in pull.checks.values()]
        if conclusions != ["success" if healthy else "failure"]:
            yield f"#{pull.number} (healthy: {healthy}) has the checks {conclusions}"
        signs = ("### ✅" if healthy else "### ❌", pull.head_sha[:7])
        if not any(all(sign in comment.body for sign in signs) for comment in pull.bot_comments):
            yield f"#{pull.number} has no comment with {signs}"
        live = [comment for comment in pull.review_comments if pull.current_lines(comment)]
        # A runner that is lost after its verdict costs the repair, and the check run says so.
        gave_up = any(SEARCH_LOST in shown(run) for run in pull.checks.values())
        if len(live) != (0 if healthy or gave_up else 1):
            yield f"#{pull.number} (healthy: {healthy}) has {len(live)} suggestions"
        if not healthy and not all(run.annotations for run in pull.checks.values()):
            yield f"#{pull.number} has no annotation"


def doubled(traffic):
    runs = traffic.repo.check_runs
    for job in _repeats(run.external_id for run in runs):
        yield f"job {job} has several check runs"
    for sha, count in collections.Counter(run.head_sha for run in runs).items():
        if count > traffic.commits[sha].chances:
            yield f"commit {sha} was run {count} times"
    for run in runs:
        if _repeats(map(str, run.annotations)):
            yield f"check run {run.id} repeats an annotation"
    for pull in traffic.repo.pulls:
        if len(pull.bot_comments) > 1:
            yield f"#{pull.number} has {len(pull.bot_comments)} comments"
        for sha in _repeats(review.commit_id for review in pull.reviews):
            yield f"#{pull.number} has several reviews of {sha}"


def stuck(traffic):
    for run in traffic.repo.check_runs:
        if run.status != "completed":
            yield f"check run {run.id} is still {run.status}"
        if SEARCHING in shown(run):
            yield f"check run {run.id} still searches"
    for pull in traffic.repo.pulls:
        if any(sign in each.body for each in pull.bot_comments for sign in ("⏳", SEARCHING)):
            yield f"the comment on #{pull.number} still waits"
