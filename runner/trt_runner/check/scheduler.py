"""Runs steps of every scope in workers, side by side, and never the same work twice."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field

from trt_ci.report import Environment
from trt_ci.results import Record, Result
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.isolation.workers.pool import Pool, cores, side_by_side
from trt_runner.isolation.workers.process import Worker, WorkerDiedError, WorkerEnv, WorkerError
from trt_runner.suites.step import Call, Plan, Work
from trt_runner.workspace.cache import Cache

MAX_RESULTS_A_STEP = 5000
_MOST_SMALL_ON_A_GPU = 4
"""Each holds a CUDA context, and a builder's workspace."""
_PROGRESS_EVERY = 100
_RELEASE = "trt_runner.suites.worker:release"


class _Stored(Record):
    results: list[Result]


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

        def results(item: Work | Result) -> list[Result]:
            return self._done[item.key] if isinstance(item, Work) else [item]

        return [[result for item in plan for result in results(item)] for plan in plans]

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
        """Does the work in turn, in one worker for as long as that lives and suits it."""
        on_gpu = has_gpu and group[0].step.group == "engine"
        device = self._share_of_gpu if group[0].small else self._whole_gpu
        fatal: list[str] = []
        last = next((work for work in reversed(group) if work.together), None)
        worker: Worker | None = None
        with device if on_gpu else nullcontext(), ExitStack() as held:
            for work in group:
                # A measurement that fails must fail once more.
                for step in (work.step, work.step.but(repeated=True)):
                    # Made this late, since it may take what other work has cached meanwhile.
                    call = work.call(step)
                    if not (worker and worker.alive and worker.env == call.env):
                        held.close()
                        worker = held.enter_context(self._worker(call.env, on_gpu))
                    progress.begin(work.label)
                    results = self._perform(worker, work, call, [] if work.after else fatal)
                    if work is last and work.finish and worker.alive and not fatal:
                        work.finish(worker)
                    if not (step.measured and any(r.status == "failed" for r in results)):
                        break

    @contextmanager
    def _worker(self, env: WorkerEnv, on_gpu: bool) -> Iterator[Worker]:
        """Yields a worker, which afterwards frees what it holds on the GPU."""
        with self._pool.worker(env) as worker:
            yield worker
            if on_gpu and worker.alive:
                with suppress(WorkerError):
                    list(worker.call(_RELEASE, Record(), Result))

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
