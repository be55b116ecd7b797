"""The suites' tests share real workers, since starting one costs more than checking a tiny model.

Tests elsewhere, and all that use the command, a sandbox or variables, start their own.
"""

import os
from collections import defaultdict

import pytest

from trt_ci.results import Record, Result
from trt_runner.isolation.sandbox import Isolation
from trt_runner.isolation.workers.pool import Pool
from trt_runner.isolation.workers.process import Worker, WorkerError


class Lent:
    """A worker that goes back to ``idle``, without its model, where it would have ended."""

    def __init__(self, worker, idle):
        self._worker, self._idle, self._returned = worker, idle, False

    def __getattr__(self, name):
        return getattr(self._worker, name)

    @property
    def alive(self):
        return not self._returned and self._worker.alive

    def hang_up(self):
        pass

    def close(self):
        if self._returned:
            return
        self._returned = True
        try:
            list(self.call("trt_runner.suites.worker:release", Record(), Result, time_limit=10))
        except WorkerError:
            self._worker.close()
        else:
            self._idle.append(self._worker)


def _variables():
    own = ("PYTEST_CURRENT_TEST", "TRTBOT_CACHE_DIR")
    return {name: value for name, value in os.environ.items() if name not in own}


@pytest.fixture(scope="session")
def idle_workers(own_cache_and_git_identity, tmp_path_factory):
    idle = defaultdict(list)
    yield idle, _variables(), tmp_path_factory.mktemp("workers")
    for worker in (worker for workers in idle.values() for worker in workers):
        worker.close()


@pytest.fixture(autouse=True)
def shared_workers(idle_workers, monkeypatch):
    (idle, usual, scratch), start = idle_workers, Pool._start

    def lend(pool, env):
        special = env.env or env.readable or env.writable or "pair" in env.role
        if special or pool.isolation != Isolation() or _variables() != usual:
            return start(pool, env)
        worker = idle[env].pop() if idle[env] else Worker(env, Isolation(), scratch, pool._log)
        worker.log = pool._log
        return Lent(worker, idle[env])

    monkeypatch.setattr(Pool, "_start", lend)
