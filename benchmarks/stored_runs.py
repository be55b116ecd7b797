"""One pull request's whole path through the bot, with the usual and ten times the stored runs."""

import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from sqlalchemy import select

from benchmarks.row import Row
from trt_bot import intake, metrics, reconcile, tokens
from trt_bot.context import Bot
from trt_bot.fake_github import GitHub, Repository
from trt_bot.scheduling import dispatch, jobs
from trt_bot.settings import Settings
from trt_bot.store import tables
from trt_bot.store.tables import Delivery, Job, Kind, Run, State, Subject
from trt_bot.web.app import create_app
from trt_ci.protocol.messages import Upload
from trt_ci.protocol.version import HEADER, PROTOCOL
from trt_ci.report import Environment, Report
from trt_ci.results import Result

USUAL = 2000
ROUNDS = 9

_RESULT = Result(
    id="encoder/coverage",
    model="encoder",
    suite="coverage",
    status="failed",
    evidence="built",
    message="Det is unsupported.",
)
_REPORT = Report(environment=Environment(backend="tensorrt-rtx", version="1"), results=[_RESULT])


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder, GitHub(Path(folder, "github")) as github:
        paths = [_prepare(github, Path(folder, str(runs)), runs) for runs in (10 * USUAL, USUAL)]
        rounds = [[path() for path in paths] for _ in range(ROUNDS)]
        many, usual = map(statistics.median, zip(*rounds, strict=True))
        many_peak, usual_peak = map(_peak_megabytes, paths)
    work = "Ten times the stored runs"
    remark = f"webhook to comment and report page, at {10 * USUAL:,} against {USUAL:,} runs"
    return [
        Row(f"{work}: time", many, usual, "s", at_most=10, remark=remark),
        Row(
            f"{work}: memory",
            many_peak,
            usual_peak,
            "MB",
            at_most=10,
            remark="peak of Python's heap",
        ),
    ]


def _peak_megabytes(path: Callable[[], float]) -> float:
    tracemalloc.start()
    path()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def _prepare(github: GitHub, folder: Path, runs: int) -> Callable[[], float]:
    """Gives a function that takes one more pull request along the path, and returns the seconds."""
    settings = {
        "data_dir": folder,
        "app_id": github.app.id,
        "private_key": github.app.private_key,
        "webhook_secret": github.app.webhook_secret,
        "public_url": "https://trtbot.example",
        "github_api_url": github.api_url,
    }
    bot = Bot(Settings.model_validate(settings))
    bot.database.migrate()
    web = create_app(bot).test_client()
    runner = {"Authorization": f"Bearer {tokens.create(bot.database, 'runner', [])}"}
    runner[HEADER] = str(PROTOCOL)
    repository = github.create_repository(f"acme/models-{runs}", {"README.md": "Models"})
    _fill(bot, repository, runs)

    def work() -> None:
        for step in (intake.file_next, reconcile.reconcile_next, dispatch.announce_next):
            while step(bot):
                pass

    def receive(headers: dict[str, str], body: bytes) -> int:
        return web.post("/webhook", data=body, headers=headers).status_code

    def path() -> float:
        github.webhooks.receiver = receive
        with github.webhooks.held() as deliveries:
            pull = repository.open_pull({"model.onnx": str(len(repository.pulls))})
        start = time.perf_counter()
        for delivery in deliveries:
            github.webhooks.send(delivery)
        work()
        with bot.database.session() as session:
            job = session.scalars(select(Job.id).filter_by(state=State.QUEUED)).one()
        claim = web.post(f"/api/v1/jobs/{job}/claim", json={"runner": "one"}, headers=runner)
        upload = Upload(attempt=claim.get_json()["attempt"], report=_REPORT.but(head=pull.head_sha))
        web.post(f"/api/v1/jobs/{job}/result", data=upload.model_dump_json(), headers=runner)
        work()
        jobs.expire(bot)
        metrics.exposition(bot)
        (check,) = pull.checks.values()
        page = web.get(urlsplit(check.details_url or "").path)
        if page.status_code != 200 or len(pull.bot_comments) != 1:
            raise RuntimeError("The pull request did not get its comment and its report page")
        return time.perf_counter() - start

    return path


def _fill(bot: Bot, repository: Repository, runs: int) -> None:
    """Finished runs: every fifth is a baseline, and the others are of a pull request each."""
    now = bot.now()
    with bot.database.transaction() as session:
        known = tables.Repository(
            id=repository.id,
            installation_id=repository.installation_id,
            full_name=repository.full_name,
            clone_url=repository.clone_url,
            private=False,
        )
        branch = Subject(repository=known, kind=Kind.BASELINE, key="")
        for n in range(runs):
            job = Job(position=0, name="default", target_json={}, state=State.REPORTED, since=now)
            job.keep(_REPORT, "")
            subject = (
                Subject(repository=known, kind=Kind.PULL, key=str(1000 + n)) if n % 5 else branch
            )
            run = Run(
                subject=subject, created_at=now, head_sha=f"{n:040x}", base_ref="main", jobs=[job]
            )
            session.add_all([run, Delivery(guid=str(n), event="", received_at=now, handled_at=now)])
