"""Runs in a worker: builds both sides and times them in turn on one device."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator, Sequence

from trt_runner.backends.base import RunError
from trt_runner.latency.race import Entrant, Finish, Race, Timing
from trt_runner.latency.statistics import compare
from trt_runner.native_text import plain
from trt_runner.space import label
from trt_runner.subject import Subject
from trt_runner.workers.channel import NotRunError, activity

_WARM_UP_SECONDS, _WARM_UP_ROUNDS = 0.25, 2
_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 0.5, 20, 500
_MOST_EXTENSIONS = 9
_DATA_DEPENDENT = ("NonZero", "NonMaxSuppression", "RoiAlign")

Timer = Callable[[], float]


def run(race: Race) -> Iterator[Finish]:
    with contextlib.ExitStack() as cleanup:

        def subject_of(entrant: Entrant) -> Subject:
            subject = Subject(entrant.task)
            cleanup.callback(shutil.rmtree, subject.folder)
            return subject

        head = subject_of(race.head)
        try:
            entered = [_ready(head, race.head)]
            if race.base:
                base = subject_of(race.base)
                # One backend, so that plugins load once and equal layers get equal kernels.
                base.backend = head.backend
                with contextlib.suppress(RunError, NotRunError):
                    entered.insert(0, _ready(base, race.base))
            with activity("timing the model"):
                times = interleave([timer for timer, _ in entered])
        except RunError as error:
            cause = plain(head.bench.untagged(str(error)))
            raise NotRunError(f"the model fails at {label(race.head.sizes)} ({cause})") from error
        *before, after = (
            Timing(milliseconds=own, metrics=metrics)
            for own, (_, metrics) in zip(times, entered, strict=True)
        )
        had, has = race.base.task.facts.operators if race.base else {}, head.task.facts.operators
        new = [op for op in _DATA_DEPENDENT if has.get(op, 0) > had.get(op, 0)]
        nodes = [o.node for o in head.bench.origins.values() if o.node.operator in new]
        yield Finish(head=after, base=before[0] if before else None, data_dependent=nodes)


def _ready(subject: Subject, entrant: Entrant) -> tuple[Timer, dict[str, float]]:
    runnable = subject.lab.on_backend(entrant.precision)
    engine, feed = runnable.engine(), subject.lab.generated(entrant.sizes).feed
    with activity(f"running {runnable.title}"):
        timer = engine.timer(feed)
        timer()
    return timer, dict(runnable.build.metrics)


def interleave(timers: Sequence[Timer]) -> list[list[float]]:
    """Each timer's milliseconds after a warm-up, from rounds that go there and back."""
    _rounds(timers, _WARM_UP_SECONDS, _WARM_UP_ROUNDS)
    times = _rounds(timers, _SECONDS, _FEWEST_ROUNDS)
    # A noisy machine needs more rounds for the same answer.
    for _ in range(_MOST_EXTENSIONS):
        if len(times) < 2 or compare(*times).settled:
            break
        more = _rounds(timers, _SECONDS, 1)
        times = [own + added for own, added in zip(times, more, strict=True)]
    return times


def _rounds(timers: Sequence[Timer], seconds: float, fewest: int) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in timers]
    order, end = list(range(len(timers))), time.monotonic() + seconds
    for done in range(_MOST_ROUNDS):
        if done >= fewest and time.monotonic() > end:
            break
        for index in order + order[::-1]:
            times[index].append(timers[index]())
    return times
