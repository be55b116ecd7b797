"""``trtbot runner`` as a process, on real brokers."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.fake_github.strict import GitHub
from tests.support.jobs import assignment, await_daemon, exporting
from tests.support.markers import service
from tests.support.processes import eventually, is_held, require_sandbox
from tests.support.programs import TRTBOT
from tests.support.scripted_bot import TOKEN, scripted_bot
from tests.support.services import rabbitmq_url, redis_server  # noqa: F401
from trt_ci.protocol.broker import announce, create_app

pytestmark = pytest.mark.slow

WAITS = exporting("python daemon.py; until test -e go; do sleep 0.05; done")
NO_MODELS = {"README.md": "New"}


class Site:
    def __init__(self, folder, bot, repository):
        self.cache = folder / "cache"
        self.log = folder / "log"
        self.broker = f"sqlite:///{folder}/broker.db"
        self.bot = bot
        self.repository = repository
        self.runners = []

    def start(self, **settings):
        settings |= {"runner_token": TOKEN, "bot_url": self.bot.url}
        settings |= {"broker_url": self.broker, "cache_dir": self.cache}
        env = os.environ | {f"TRTBOT_{name.upper()}": str(v) for name, v in settings.items()}
        with self.log.open("a") as log:
            self.runners.append(subprocess.Popen([TRTBOT, "runner"], env=env, stderr=log))
        return self.runners[-1]

    def queue(self, job_id, files, label=None):
        self.bot.jobs[job_id] = assignment(self.repository.open_pull(files))
        with create_app(self.broker) as app:
            announce(app, job_id, label)

    def await_log(self, words):
        eventually(lambda: words in self.log.read_text())


@pytest.fixture
def site(tmp_path):
    require_sandbox()
    with GitHub(tmp_path / "github") as github, scripted_bot() as bot:
        site = Site(tmp_path, bot, github.create_repository(files={"README.md": "Models"}))
        yield site
        for runner in site.runners:
            runner.kill()
            runner.wait()
        print(site.log.read_text())


@pytest.fixture(params=["sqlite", service("redis")])
def on_each_broker(request, site):
    if request.param == "redis":
        site.broker = request.getfixturevalue("redis_server").url


def test_it_serves_its_labels_and_finishes_its_job_on_sigterm(site, on_each_broker):
    runner = site.start(labels="CPU, l4")
    site.queue("other", NO_MODELS, "h100")
    site.queue("../no/id", NO_MODELS)
    site.queue("any", NO_MODELS)
    assert site.bot.result_of("any").report
    site.queue("slow", WAITS, "cpu")
    await_daemon(site.cache).close()
    site.queue("later", NO_MODELS, "l4")

    runner.terminate()
    site.await_log("Stopping")
    next(site.cache.glob("runner/jobs/*/head")).joinpath("go").touch()
    assert runner.wait(60) == 0
    assert set(site.bot.uploads) == {job_id for job_id, _ in site.bot.calls} == {"any", "slow"}
    assert not list(site.cache.glob("runner/jobs/*"))
    assert all(json.loads(line)["message"] for line in site.log.read_text().splitlines())

    site.start(labels="l4")
    assert site.bot.result_of("later").report


@pytest.mark.parametrize("broker", ["sqlite", service("redis"), service("rabbitmq")])
def test_a_busy_runner_keeps_no_other_job_from_a_free_one(site, broker, request):
    if broker == "redis":
        site.broker = request.getfixturevalue("redis_server").url
    elif broker == "rabbitmq":
        site.broker = request.getfixturevalue("rabbitmq_url")
    site.start(labels="l4")
    site.queue("slow", WAITS)
    await_daemon(site.cache).close()
    site.queue("next", NO_MODELS, "l4")
    site.start(labels="l4")
    assert site.bot.result_of("next").report
    assert "slow" not in site.bot.uploads


def test_an_idle_runner_reports_in_until_it_stops_or_its_token_is_revoked(site):
    first, second = site.start(labels="l4"), site.start(labels="l4")
    eventually(lambda: len({check_in.instance for check_in in site.bot.check_ins}) == 2)
    assert site.bot.check_ins[0].labels == ["l4"]
    first.terminate()
    assert first.wait(60) == 0
    assert sum(check_in.stopping for check_in in site.bot.check_ins) == 1
    site.bot.revoked = True
    assert second.wait(60) == 3


def test_it_leaves_jobs_to_others_for_as_long_as_its_sandbox_cannot_start(
    site, tmp_path, monkeypatch
):
    broken, bwrap = tmp_path / "broken", tmp_path / "bin/bwrap"
    bwrap.parent.mkdir()
    denies = f"test -e {broken} && echo No permissions && exit 1"
    bwrap.write_text(f'#!/bin/sh\n{denies}\nexec {shutil.which("bwrap")} "$@"\n')
    bwrap.chmod(0o755)
    broken.touch()
    monkeypatch.setenv("PATH", f"{bwrap.parent}:{os.environ['PATH']}")
    site.queue("first", NO_MODELS)
    runner = site.start()
    eventually(lambda: len(site.bot.check_ins) > 5)
    assert "No permissions" in site.bot.check_ins[-1].sandbox_problem and not site.bot.calls
    assert "takes no job" in site.log.read_text() and "No permissions" in site.log.read_text()

    broken.unlink()
    assert site.bot.result_of("first").report
    eventually(lambda: not site.bot.check_ins[-1].sandbox_problem)

    broken.touch()
    site.queue("second", exporting(f"touch {tmp_path}/ran"))
    upload = site.bot.result_of("second")
    assert upload.error or upload.report.outcome != "passed"
    eventually(lambda: site.bot.check_ins[-1].sandbox_problem)
    site.queue("third", NO_MODELS)
    seen = len(site.bot.check_ins)
    eventually(lambda: len(site.bot.check_ins) > seen + 5)
    runner.terminate()
    assert runner.wait(60) == 0
    assert "third" in site.bot.jobs and not (tmp_path / "ran").exists()


def test_a_second_signal_stops_it_at_once(site):
    runner = site.start()
    site.queue("slow", WAITS)
    with await_daemon(site.cache) as lock:
        runner.send_signal(signal.SIGINT)
        site.await_log("Stopping")
        runner.send_signal(signal.SIGINT)
        assert runner.wait(60) == 130
        eventually(lambda: not is_held(lock), seconds=20)


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.no_forks
def test_kill_9_leaves_no_process_and_the_next_runner_tidies(site, sandbox):
    runner = site.start(sandbox=sandbox)
    site.queue("slow", WAITS)
    with await_daemon(site.cache) as lock:
        runner.kill()
        eventually(lambda: not is_held(lock), seconds=20)
    site.start()
    eventually(lambda: not list(site.cache.glob("runner/jobs/*/head")))


def test_a_revoked_token_ends_the_job_and_the_runner(site):
    runner = site.start()
    site.queue("slow", WAITS)
    with await_daemon(site.cache) as lock:
        site.bot.revoked = True
        assert runner.wait(60) == 3
        assert not is_held(lock)
    assert "mistyped or revoked" in site.log.read_text()
    assert TOKEN not in site.log.read_text()


def test_it_outlasts_its_broker(site, redis_server):  # noqa: F811
    site.broker = redis_server.url
    runner = site.start()
    site.await_log("Ready for jobs")
    redis_server.kill()
    redis_server.start()
    site.queue("after", NO_MODELS)
    assert site.bot.result_of("after").report
    redis_server.kill()
    runner.terminate()
    assert runner.wait(60) == 0


def test_one_gpu_has_one_runner(site):
    site.start(device=0)
    site.await_log("Ready for jobs")
    assert site.start(device=0).wait(60) == 2
    assert "Another runner uses GPU 0" in site.log.read_text()
