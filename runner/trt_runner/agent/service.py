"""Runs a Celery worker that hands job ids to the runner, until it is told to stop."""

import contextlib
import logging
import os
import random
import re
import signal
import socket
import threading
import time
from collections.abc import Callable
from types import FrameType

from celery.exceptions import Reject
from celery.worker import state

from trt_ci.errors import TrtbotError, UsageError
from trt_ci.protocol.broker import TASK_NAME, create_app, most_held, queues_for
from trt_runner.agent.client import BotClient, UnauthorizedError
from trt_runner.agent.folders import RunnerFolders, holding
from trt_runner.agent.runner import Runner
from trt_runner.agent.settings import Settings

logger = logging.getLogger(__name__)

_HOLD_SECONDS = 1
_LONGEST_RETRY_SECONDS = 5
_FIRST_CHECK_IN_SECONDS = 5.0
"""Until the bot has named an interval."""


class _Presence:
    """Tells the bot that this runner is there, with or without a job, and when it stops."""

    def __init__(
        self, client: BotClient, on_unauthorized: Callable[[UnauthorizedError], None]
    ) -> None:
        self._client = client
        self._on_unauthorized = on_unauthorized
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name="presence", daemon=True)

    def start(self) -> None:
        """Starts to report in, unless it has already."""
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
            with contextlib.suppress(UnauthorizedError):
                self._client.check_in(stopping=True)

    def _repeat(self) -> None:
        interval = _FIRST_CHECK_IN_SECONDS
        while not self._closing.is_set():
            try:
                interval = self._client.check_in() or interval
            except UnauthorizedError as error:
                self._on_unauthorized(error)
                return
            self._closing.wait(interval * random.uniform(0.7, 1))


def _stopping() -> bool:
    return state.should_stop is not None


def _on_signal(number: int, _frame: FrameType | None) -> None:
    if _stopping():
        # The job's processes die with us, and the bot gives the job to another runner.
        os._exit(128 + number)
    state.should_stop = 0
    logger.info("Stopping once the current job is done. Signal again to stop now.")


def _open_folders(settings: Settings, stack: contextlib.ExitStack) -> RunnerFolders:
    folders = RunnerFolders(settings.cache_dir / "runner")
    try:
        folders.create()
        if settings.device:
            # Two jobs on one GPU would spoil each other's timings and share its memory.
            stack.enter_context(holding(folders.device(settings.device), wait=False))
    except BlockingIOError:
        raise UsageError(
            f"Another runner uses GPU {settings.device}. Give each its own TRTBOT_DEVICE."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot use TRTBOT_CACHE_DIR: {error}") from None
    return folders


def _await_sandbox(runner: Runner) -> None:
    """Returns once the sandbox starts or the runner is told to stop."""
    began = tried = time.monotonic()
    while not (runner.fit or _stopping()):
        time.sleep(0.1)
        # Each pause is as long as all before it, so a passing fault costs little.
        if time.monotonic() - tried >= min(tried - began, _LONGEST_RETRY_SECONDS):
            runner.try_sandbox()
            tried = time.monotonic()


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT. Raises once the bot rejects the token."""
    app = create_app(settings.broker)
    name = socket.gethostname() + (f"/gpu-{settings.device}" if settings.device else "")
    token = settings.runner_token.get_secret_value()
    client = BotClient(settings.bot_url, token, name, settings.labels)
    queues = queues_for(settings.labels)
    fatal: list[TrtbotError] = []
    working = threading.Lock()

    def give_up(error: UnauthorizedError) -> None:
        fatal.append(error)
        state.should_stop = 0

    def ready(_consumer: object) -> None:
        logger.info("Ready for jobs from %s", ", ".join(queues))
        presence.start()

    def receive(job_id: object) -> None:
        # Kept until the job in hand is done, a message would idle other runners, and time out.
        if not working.acquire(timeout=_HOLD_SECONDS):
            raise Reject(requeue=True)
        try:
            take(job_id)
        finally:
            working.release()

    def take(job_id: object) -> None:
        if _stopping():
            raise Reject(requeue=True)
        # Anyone who can write to the broker chooses this text, and it becomes part of a URL.
        if not re.fullmatch(r"[\w-]{1,100}", str(job_id), re.ASCII):
            logger.warning("Ignored a message that holds no job id")
            return
        try:
            runner.take(str(job_id))
            # Until this returns, the broker gives its messages to other runners.
            _await_sandbox(runner)
        except UnauthorizedError as error:
            give_up(error)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _on_signal)
    with contextlib.ExitStack() as stack:
        runner = Runner(settings, _open_folders(settings, stack), client)
        stack.callback(runner.close)
        presence = _Presence(client, give_up)
        stack.callback(presence.close)
        if not runner.fit:
            # The bot learns why, and the broker's messages stay for other runners.
            presence.start()
            _await_sandbox(runner)
        app.task(receive, name=TASK_NAME, shared=False)
        app.set_default()  # The pool's thread looks the task up there.
        worker = app.WorkController(
            hostname=f"runner@{name}",
            queues=queues,
            pool="threads",
            concurrency=most_held(settings.broker, queues),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            ready_callback=ready,
        )
        worker.consumer.initial_prefetch_count = 1
        if not _stopping():
            worker.start()
    if fatal:
        raise fatal[0]
    if not _stopping():
        raise TrtbotError("The runner lost its broker for good. The log above has the cause.")
