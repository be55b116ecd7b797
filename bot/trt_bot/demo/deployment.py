"""Bots and runners as real processes on this machine, set up as an operator would."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import requests
from sqlalchemy import Exists, exists, or_, select
from typing_extensions import Self

from trt_bot import tokens
from trt_bot.fake_github import GitHub
from trt_bot.scheduling.searches import HELD_BY_A_RUNNER
from trt_bot.settings import StoreSettings
from trt_bot.store.database import Database
from trt_bot.store.tables import ACTIVE, Delivery, Job, Subject
from trt_ci.errors import TrtbotError

STOP_SECONDS = 5
_SHOWN_LINES = 20
_AT_WORK = Job.state.in_(ACTIVE) | HELD_BY_A_RUNNER
START_SECONDS = 120
_POLL_SECONDS = 0.05


def _readable(line: str) -> str:
    """Most lines of a log are JSON, in which a traceback is hard to read."""
    try:
        entry = json.loads(line)
        return f"{entry['level']}: {entry['message']}\n{entry.get('exception', '')}".strip()
    except (ValueError, TypeError, KeyError):
        return line


class Service:
    """A ``trtbot`` command that runs in the background, with its output in a log file."""

    def __init__(self, command: str, environment: Mapping[str, str], log: Path) -> None:
        self.command = command
        self.log = log
        self._environment = environment
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "trt_ci", self.command],
                cwd=self.log.parent,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # Kills the service's process group once its own input closes. That also happens when this
        # process is killed, which no clean-up code here would survive.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; kill -9 -{self._process.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def status(self) -> int | None:
        return self._process.poll()

    def last_words(self) -> str:
        lines = self.log.read_text(encoding="utf-8", errors="replace").splitlines()
        lines = "\n".join(map(_readable, lines[-_SHOWN_LINES:])).splitlines()
        return "\n".join(f"  {line}" for line in lines[-_SHOWN_LINES:])

    def terminate(self) -> None:
        self._process.terminate()

    def stop(self) -> None:
        """Gives it a moment to heed ``terminate``."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self._guard.returncode is None:
            self._guard.communicate()
        self._process.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def fetch(url: str) -> str | None:
    with requests.Session() as session:
        session.trust_env = False  # A proxy cannot reach this machine's loopback.
        try:
            response = session.get(url, timeout=30)
        except requests.RequestException:
            return None
    return response.text if response.ok else None


class Deployment:
    """``settings`` are ``TRTBOT_*`` variables for all of its processes."""

    def __init__(self, github: GitHub, folder: Path, settings: Mapping[str, str]) -> None:
        self._github = github
        self._folder = folder
        self.bots: dict[str, Service] = {}
        """By URL. GitHub and the runners use the first."""
        self.runners: list[Service] = []
        # The caller's own settings may name a database or a broker that is in real use.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TRTBOT_")}
        proxy_free = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
        self._environment = inherited | {
            "no_proxy": f"{proxy_free},127.0.0.1",
            "TRTBOT_DATA_DIR": str(folder / "data"),
            **settings,
        }
        self.database = Database(StoreSettings.load(self._environment).database)
        self.database.migrate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        try:
            if error_type is None:
                for service in self._services:
                    service.terminate()
                for service in self._services:
                    service.stop()
        finally:
            for service in self._services:
                service.kill()
            self.database.engine.dispose()

    @property
    def _services(self) -> list[Service]:
        return [*self.runners, *self.bots.values()]

    def add_bot(self) -> None:
        address, app = f"127.0.0.1:{_free_port()}", self._github.app
        public_url = next(iter(self.bots), f"http://{address}")
        settings = {
            "TRTBOT_APP_ID": str(app.id),
            "TRTBOT_PRIVATE_KEY": app.private_key,
            "TRTBOT_WEBHOOK_SECRET": app.webhook_secret,
            "TRTBOT_GITHUB_API_URL": self._github.api_url,
            "TRTBOT_PUBLIC_URL": public_url,
            "TRTBOT_BIND": address,
        }
        log = self._folder / f"bot-{len(self.bots) + 1}.log"
        self.bots[f"http://{address}"] = Service("serve", self._environment | settings, log)
        self._github.webhooks.url = f"{public_url}/webhook"

    def add_runner(self, labels: Iterable[str] = (), bot_url: str | None = None) -> None:
        name, labels = f"runner-{len(self.runners) + 1}", list(labels)
        settings = {
            "TRTBOT_RUNNER_TOKEN": tokens.create(self.database, name, labels),
            "TRTBOT_BOT_URL": bot_url or next(iter(self.bots)),
            "TRTBOT_LABELS": ",".join(labels),
            "TRTBOT_CACHE_DIR": str(self._folder / f"{name}-cache"),
        }
        log = self._folder / f"{name}.log"
        self.runners.append(Service("runner", self._environment | settings, log))

    def wait_for(self, condition: Callable[[], object], what: str, seconds: float) -> None:
        """Raises, with what the logs say, if a process ends or the time runs out."""
        deadline = time.monotonic() + seconds
        while not condition():
            for service in self._services:
                if service.status is not None:
                    raise TrtbotError(
                        f"`trtbot {service.command}` ended with status {service.status}. "
                        f"Its log ends:\n{service.last_words()}"
                    )
            if time.monotonic() > deadline:
                logs = "".join(f"\n{s.log.name} ends:\n{s.last_words()}" for s in self._services)
                raise TrtbotError(f"Gave up waiting for {what} after {seconds:.0f} s.{logs}")
            time.sleep(_POLL_SECONDS)

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            return all(fetch(f"{url}/readyz") is not None for url in self.bots)

        self.wait_for(ready, "the bot to start", START_SECONDS)

    def jobs_are_over(self) -> bool:
        return self._none(exists().where(_AT_WORK))

    def is_idle(self) -> bool:
        """Whether all is done and posted. GitHub cannot tell: the bot may rightly say nothing."""
        return self._none(
            exists().where(Delivery.handled_at.is_(None)),
            exists().where(_AT_WORK),
            exists().where(Subject.due_at.is_not(None)),
        )

    def _none(self, *kinds_of_work: Exists) -> bool:
        # In one statement, since work passes from one table to the next.
        with self.database.session() as session:
            return not session.scalar(select(or_(*kinds_of_work)))
