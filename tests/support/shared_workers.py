"""Checks that run in pytest's process share real workers, as the models of one check do.

Starting a worker costs several times as much as checking a tiny model. A check still starts its
own where a worker would differ: in a sandbox, with plugins or with other variables. So does a
test that is marked ``own_workers`` or ``pytorch``, and so does the command as a process.
"""

import os
import threading
from collections import defaultdict
from contextlib import closing

import pytest

from trt_ci.results import Record, Result
from trt_runner.isolation.sandbox import Isolation
from trt_runner.isolation.workers import pool
from trt_runner.isolation.workers.process import Worker, WorkerError

_RELEASE = "trt_runner.suites.worker:release"


class SharedWorker:
    """A worker that goes back to ``idle``, without its model, where it would have ended."""

    def __init__(self, worker, idle):
        self._worker, self._idle = worker, idle
        self._calling = self._returned = False

    def __getattr__(self, name):
        return getattr(self._worker, name)

    @property
    def alive(self):
        return not self._returned and self._worker.alive

    def call(self, *arguments, **options):
        self._calling = True
        try:
            yield from self._worker.call(*arguments, **options)
        except Exception:
            self._calling = False
            raise
        self._calling = False

    def hang_up(self):
        pass

    def close(self):
        if self._returned:
            return
        self._returned = True
        if self._released():
            self._idle.append(self._worker)
        else:
            self._worker.close()

    def _released(self):
        # The rest of an unfinished call's answers would reach the next test.
        if self._calling:
            return False
        try:
            list(self._worker.call(_RELEASE, Record(), Result, time_limit=60))
        except WorkerError:
            return False
        return True


class SharedWorkers:
    def __init__(self, scratch):
        self._scratch, self._usual = scratch, _inherited_variables()
        self._idle = defaultdict(list)
        self._lock = threading.Lock()

    def start(self, env, isolation, scratch, log):
        """Takes the place of ``Worker`` in a pool."""
        special = env.env or env.readable or env.writable or isolation != Isolation()
        if special or _inherited_variables() != self._usual:
            return Worker(env, isolation, scratch, log)
        with self._lock:
            idle = self._idle[env]
            worker = idle.pop() if idle else Worker(env, isolation, self._scratch, log)
        worker.log = log
        return SharedWorker(worker, idle)

    def close(self):
        for workers in self._idle.values():
            for worker in workers:
                worker.close()


def _inherited_variables():
    # Only the parent reads the last two. It tells a worker which Python is the repository's.
    ignored = ("PYTEST_", "TRTBOT_", "VIRTUAL_ENV", "CONDA_PREFIX")
    return {name: value for name, value in os.environ.items() if not name.startswith(ignored)}


@pytest.fixture(scope="session", autouse=True)
def shared_workers(own_cache_and_git_identity, tmp_path_factory):
    with (
        closing(SharedWorkers(tmp_path_factory.mktemp("workers"))) as workers,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(pool, "Worker", workers.start)
        yield


@pytest.fixture(autouse=True)
def own_workers_where_marked(request, monkeypatch):
    # A worker keeps its children in PyTorch's Python, each of which holds a gigabyte.
    if any(map(request.node.get_closest_marker, ("own_workers", "no_forks", "pytorch"))):
        monkeypatch.setattr(pool, "Worker", Worker)
