"""Hands warm workers to threads, and ends them all with the check."""

import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from trt_runner.isolation.sandbox import Child, Isolation
from trt_runner.isolation.workers.process import Worker, WorkerEnv, WorkerError

MAX_WORKERS = 6
_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")
_Record = TypeVar("_Record", bound=BaseModel)


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def side_by_side(
    function: Callable[[_Item], _Answer], items: Iterable[_Item], at_once: int | None = None
) -> list[_Answer]:
    """Returns the answers in the order of the items, from threads that each wait for a process."""
    threads = ThreadPoolExecutor(at_once or max(2, min(cores(), MAX_WORKERS)))
    try:
        return list(threads.map(function, items))
    finally:
        # Without waiting, so that an interrupt reaches the code that kills the workers.
        threads.shutdown(wait=False, cancel_futures=True)


class Pool:
    def __init__(self, isolation: Isolation, scratch: Path, log: Callable[[str], None]) -> None:
        self.isolation, self.scratch = isolation, scratch
        self._log = log
        self._idle: dict[WorkerEnv, list[Worker]] = defaultdict(list)
        self._all: list[Worker] = []
        self._commands: list[Child] = []
        self._lock = threading.Lock()
        self._closed = False

    @contextmanager
    def worker(self, worker_env: WorkerEnv) -> Iterator[Worker]:
        """Yields the live worker that was used last in this environment, or else a new one."""
        with self._lock:
            if self._closed:
                raise WorkerError("The check was stopped.")
            idle = self._idle[worker_env]
            idle[:] = [worker for worker in idle if worker.alive]
            if not idle:
                idle.append(Worker(worker_env, self.isolation, self.scratch, self._log))
                self._all.append(idle[0])
            worker = idle.pop()
        try:
            yield worker
        finally:
            with self._lock:
                idle.append(worker)

    def ask(
        self, env: WorkerEnv, function: str, argument: BaseModel, answer: type[_Record]
    ) -> _Record:
        """Returns the one record that a worker's function yields. Raises as ``Worker.call``."""
        with self.worker(env) as worker:
            [record] = worker.call(function, argument, answer)
        return record

    def adopt(self, command: Child) -> None:
        """Makes a shell command end with the pool, whichever thread waits for it."""
        with self._lock:
            self._commands.append(command)
            if self._closed:
                raise WorkerError("The check was stopped.")

    def end_idle(self) -> None:
        """Frees the memory of the workers that no thread is using."""
        with self._lock:
            for worker in (worker for idle in self._idle.values() for worker in idle):
                worker.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        # All at once, since the kernel takes a while to free each one's memory.
        for worker in self._all:
            worker.hang_up()
        for command in self._commands:
            command.kill()
        for worker in self._all:
            worker.close()


@contextmanager
def open_pool(
    isolation: Isolation, log: Callable[[str], None] = lambda noise: None
) -> Iterator[Pool]:
    """Yields a pool with a scratch folder. Its workers and the folder end with the block."""
    with (
        tempfile.TemporaryDirectory(prefix="trtbot-", ignore_cleanup_errors=True) as folder,
        closing(Pool(isolation, Path(folder), log)) as pool,
    ):
        yield pool
