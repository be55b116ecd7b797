"""Starts a command's first workers on the cores that are idle while the command imports its code.

So this module must not import pydantic.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from trt_runner.isolation.sandbox import Isolation
from trt_runner.isolation.workers.process import Worker, WorkerEnv

_unclaimed: dict[WorkerEnv, Worker] = {}


@contextmanager
def head_start(env: WorkerEnv, *imports: str) -> Iterator[None]:
    """The worker has no sandbox, and ends with the block whether or not a pool took it."""
    with (
        tempfile.TemporaryDirectory(prefix="trtbot-", ignore_cleanup_errors=True) as folder,
        closing(Worker(env, Isolation(), Path(folder), lambda _: None, imports)) as worker,
    ):
        _unclaimed[env] = worker
        try:
            yield
        finally:
            _unclaimed.pop(env, None)


def claim(env: WorkerEnv, isolation: Isolation) -> Worker | None:
    worker = _unclaimed.pop(env, None) if isolation == Isolation() else None
    return worker if worker and worker.alive else None
