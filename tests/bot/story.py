"""The real app, database and broker against the fake GitHub. The test plays the runner."""

import time
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.github import deliver_to
from trt_bot import intake, reconcile, tokens
from trt_bot.context import Bot
from trt_bot.scheduling import dispatch, jobs, waiting
from trt_bot.settings import Settings
from trt_bot.web.app import create_app
from trt_ci.protocol import broker
from trt_ci.protocol.messages import Assignment
from trt_ci.protocol.version import HEADER, PROTOCOL
from trt_ci.report import Environment, ModelSummary, Report
from trt_ci.results import Location, Result, Suggestion

CHECK = "trtbot / default"
CONFIG = "models:\n  encoder:\n    path: encoder.onnx\n"
TWO_TARGETS = CONFIG + (
    "targets:\n  quick: {runs_on: cpu}\n  l4: {runs_on: l4, gpu: true, needs: quick}\n"
)
NEW_MODEL = {"encoder.onnx": b"\0new"}
RTX = Environment(backend="tensorrt-rtx", version="1.7.1")
L4 = Environment(backend="tensorrt", version="10.9", gpu="NVIDIA L4")

BUILDS = Result(
    id="encoder/coverage",
    model="encoder",
    suite="coverage",
    status="passed",
    evidence="built",
    change="unchanged",
    message="All 3 nodes are supported.",
)
UNSUPPORTED = BUILDS.but(
    status="failed",
    change="regressed",
    message="Det is unsupported.",
    location=Location(path="trtbot.yml", line=2),
)
ENCODER = ModelSummary(name="encoder", path="encoder.onnx")
PASSES = Report(environment=RTX, results=[BUILDS], models=[ENCODER])
FAILS = PASSES.but(results=[UNSUPPORTED])
UNCHANGED = PASSES.but(models=[ENCODER.but(changed=False)])
EXECUTED = PASSES.but(environment=L4, results=[BUILDS.but(evidence="executed")])


def suggestion(path, line, replacement, **more):
    fields = {"end_line": line, "original": f"line {line}", "verified": True} | more
    return Suggestion(path=path, start_line=line, replacement=replacement, **fields)


def variables(github, folder):
    return {
        "TRTBOT_DATA_DIR": str(folder),
        "TRTBOT_APP_ID": str(github.app.id),
        "TRTBOT_PRIVATE_KEY": github.app.private_key,
        "TRTBOT_WEBHOOK_SECRET": github.app.webhook_secret,
        "TRTBOT_PUBLIC_URL": "https://trtbot.example",
        "TRTBOT_GITHUB_API_URL": github.api_url,
    }


class Attempt:
    """A claimed job, as its runner holds it."""

    def __init__(self, story, job_id, assignment):
        self._story = story
        self.job_id = job_id
        self.assignment = assignment

    def heartbeat(self):
        body = {"attempt": self.assignment.attempt}
        return self._story.call(self.job_id, "heartbeat", body).json

    def upload(self, report=None, **fields):
        if report:
            report = report.model_copy(update={"head": report.head or self.assignment.head_sha})
            fields["report"] = report.model_dump(mode="json")
        body = {"attempt": self.assignment.attempt, **fields}
        return self._story.call(self.job_id, "result", body)

    def finish(self, report=None, **fields):
        answer = self.upload(report, **fields)
        assert answer.status_code == 204, answer.text
        self._story.work()


class Story:
    def __init__(self, github, folder, **settings):
        self.github = github
        self._skipped = 0
        given = {f"TRTBOT_{name.upper()}": str(value) for name, value in settings.items()}
        self.settings = Settings.load(variables(github, folder) | given)
        github.lags.clock = self.now
        self.restart()
        self.token = tokens.create(self.bot.database, "fleet", ["cpu", "l4"])

    def now(self):
        return time.time() + self._skipped

    def restart(self):
        """A new process: only the database and the broker carry over."""
        self.bot = self.another_process()
        self.web = create_app(self.bot).test_client()
        deliver_to(self.github, self.web)

    def another_process(self):
        bot = Bot(self.settings, clock=self.now)
        bot.database.migrate()
        return bot

    def repository(self, config=CONFIG, files=None, name="acme/models", **options):
        first = {"encoder.onnx": b"\0old"} | ({"trtbot.yml": config} if config else {})
        return self.github.create_repository(name, first | (files or {}), **options)

    def open_pull(self, files=NEW_MODEL, config=CONFIG, **options):
        pull = self.repository(config).open_pull(files, **options)
        self.work()
        return pull

    def say(self, pull, text, **options):
        """Comments, and gives what the bot added to the conversation."""
        before = len(pull.bot_comments)
        pull.comment(text, **options)
        self.work()
        return "".join(comment.body for comment in pull.bot_comments[before:])

    def work(self):
        """Steps the background loops until none has anything to do."""
        for step in (intake.file_next, reconcile.reconcile_next, dispatch.announce_next):
            while step(self.bot):
                pass

    def skip(self, seconds):
        self._skipped += seconds

    def wait(self, seconds):
        self.skip(seconds)
        jobs.expire(self.bot)
        waiting.explain_waits(self.bot)
        self.work()

    def wait_in_steps(self, seconds):
        for _ in range(seconds // 5):
            self.wait(5)

    def call(self, job_id, verb, body, token=None, protocol=PROTOCOL):
        return self._post(f"jobs/{job_id}/{verb}", body, token, protocol)

    def check_in(self, token=None, protocol=PROTOCOL, **fields):
        body = {"runner": "rack-1", "instance": "a", "labels": []} | fields
        answer = self._post("runners/check-in", body, token, protocol)
        assert answer.json == {"seconds": self.settings.lease_seconds / 3}
        assert answer.headers[HEADER] == str(PROTOCOL)

    def _post(self, path, body, token, protocol):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        headers |= {HEADER: str(protocol)} if protocol else {}
        return self.web.post(f"/api/v1/{path}", json=body, headers=headers)

    def announced(self, label=None):
        """Takes the job ids that wait in one queue of the broker."""
        return list(self._messages(label))

    def _messages(self, label):
        with (
            self.bot.broker.connection_for_read() as connection,
            connection.SimpleQueue(broker.queue_name(label), no_ack=True) as queue,
            suppress(queue.Empty),
        ):
            while True:
                yield from queue.get_nowait().payload[0]

    def claim_all(self, label=None):
        return list(iter(lambda: self.claim_next(label), None))

    def claim_next(self, label=None, token=None, **claim):
        """Takes messages from the broker, as a free runner would, until it has a job."""
        claim = {"runner": "runner-1", "labels": [label] if label else []} | claim
        while job_id := next(self._messages(label), None):
            answer = self.call(job_id, "claim", claim, token)
            assert answer.status_code in (200, 409, 503), answer.text
            self.work()
            if answer.status_code == 200:
                return Attempt(self, job_id, Assignment.model_validate_json(answer.data))
        self.work()
        return None

    def claim(self, label=None):
        (attempt,) = self.claim_all(label)
        return attempt

    def run(self, report, label=None, **fields):
        attempt = self.claim(label)
        attempt.finish(report, **fields)
        return attempt.assignment

    def open_page(self, check):
        return self.web.get(urlsplit(check.details_url).path)
