"""Runs steps of every scope in workers, side by side, and never the same work twice."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property

from trt_ci.results import Environment, Record, Result
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.isolation.workers.pool import Pool, cores, side_by_side
from trt_runner.isolation.workers.process import Worker, WorkerDiedError, WorkerError
from trt_runner.suites.step import Call, Plan, Step, Work
from trt_runner.workspace.cache import Cache

MAX_RESULTS_A_STEP = 5000
_MOST_SMALL_ON_A_GPU = 4
"""Each holds a CUDA context, and a builder's workspace."""
_PROGRESS_EVERY = 100
_RELEASE = "trt_runner.suites.worker:release"


class _Stored(Record):
    results: list[Result]


@dataclass
class _Turn:
    work: Work
    step: Step

    @cached_property
    def call(self) -> Call:
        """Made late, since it may take what other work has cached meanwhile."""
        return self.work.call(self.step)


@dataclass
class _Progress:
    show: Callable[[str], None]
    total: Counter[str]
    begun: Counter[str] = field(default_factory=Counter)

    def begin(self, label: str) -> None:
        self.begun[label] += 1
        begun, total = self.begun[label], self.total[label]
        if begun == 1 or total == 1:
            self.show(label)
        elif begun % _PROGRESS_EVERY == 0:
            self.show(f"{label}, {begun:,} of {total:,}")


class Scheduler:
    def __init__(self, pool: Pool, cache: Cache, progress: Callable[[str], None]) -> None:
        self._pool, self._cache, self._show = pool, cache, progress
        self._done: dict[str, list[Result]] = {}
        # One engine at a time has the GPU, so that none runs short of memory through another.
        self._whole_gpu = threading.Lock()
        self._share_of_gpu = threading.Semaphore(_MOST_SMALL_ON_A_GPU)

    def knows(self, work: Work) -> bool:
        """Whether its results are at hand, from this check or from the cache."""
        if work.key not in self._done and (stored := self._cache.get(work.key, _Stored)):
            self._done[work.key] = [result.but(reused=True) for result in stored.results]
        return work.key in self._done

    def complete(self, plans: Sequence[Plan], environment: Environment) -> list[list[Result]]:
        """Returns each plan's results. Shared work is done once, as the first plan describes it."""
        pending: dict[str, Work] = {}
        for work in (item for plan in plans for item in plan if isinstance(item, Work)):
            if not self.knows(work):
                pending.setdefault(work.key, work)
        self._run(list(pending.values()), has_gpu=environment.gpu is not None)
        return [
            [
                r
                for item in plan
                for r in (self._done[item.key] if isinstance(item, Work) else [item])
            ]
            for plan in plans
        ]

    def _run(self, pending: list[Work], *, has_gpu: bool) -> None:
        progress = _Progress(self._show, Counter(work.label for work in pending))
        groups: dict[Hashable, list[Work]] = defaultdict(list)
        for work in sorted(pending, key=lambda work: (-work.weight, not work.step.first)):
            # A measurement has the machine to itself.
            if not work.step.measured:
                groups[work.together or work.after or work.key].append(work)
        many = any(work.small for work in pending)
        side_by_side(
            lambda group: self._run_group(group, progress, has_gpu),
            groups.values(),
            cores() if many else None,
        )
        if many:
            self._pool.end_idle()
        for work in pending:
            if work.step.measured:
                self._run_group([work], progress, has_gpu)

    def _run_group(self, group: list[Work], progress: _Progress, has_gpu: bool) -> None:
        on_gpu = has_gpu and group[0].step.group == "engine"
        fatal: list[str] = []
        last = next((work for work in reversed(group) if work.together), None)
        with self._device(group[0]) if on_gpu else nullcontext():
            turns = deque(_Turn(work, work.step) for work in group)
            while turns:
                env = turns[0].call.env
                with self._pool.worker(env) as worker:
                    while True:
                        turn = turns.popleft()
                        work = turn.work
                        progress.begin(work.label)
                        results = self._perform(
                            worker, work, turn.call, [] if work.after else fatal
                        )
                        if _must_repeat(turn.step, results):
                            turns.appendleft(_Turn(work, turn.step.but(repeated=True)))
                        if work is last and work.finish and worker.alive and not fatal:
                            work.finish(worker)
                        if not (turns and turns[0].call.env == env and worker.alive):
                            break
                    if on_gpu and worker.alive:
                        with suppress(WorkerError):
                            list(worker.call(_RELEASE, Record(), Result, time_limit=time_limit()))

    def _device(self, work: Work) -> AbstractContextManager[object]:
        return self._share_of_gpu if work.small else self._whole_gpu

    def _perform(self, worker: Worker, work: Work, call: Call, fatal: list[str]) -> list[Result]:
        step, results = work.step, list[Result]()
        try:
            for result in worker.call(
                call.function, call.argument, Result, time_limit=call.time_limit, fatal=fatal
            ):
                # A worker reads untrusted files, so it may speak only for its own step.
                if step.owns(result) and len(results) < MAX_RESULTS_A_STEP:
                    results.append(result.but(change=None) if result.change else result)
        except NotRunError as reason:
            results.append(step.not_run(str(reason)))
        except WorkerDiedError as error:
            results.append((work.crashed or step.died)(str(error)))
            fatal.append(error.doing)
        except WorkerError as error:
            results.append(step.error(str(error)))
        self._done[work.key] = results
        lasting = not (fatal or step.measured) and all(r.status != "error" for r in results)
        if work.trusted and lasting and work.intact():
            key = work.cache_key(worker) if work.cache_key else work.key
            if key:
                self._cache.put(key, _Stored(results=results))
        return results


def _must_repeat(step: Step, results: list[Result]) -> bool:
    return step.measured and not step.repeated and any(r.status == "failed" for r in results)
