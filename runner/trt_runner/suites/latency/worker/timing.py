"""Times base and head in alternating rounds."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from trt_ci.config.gates import DEFAULT_SLOWDOWN, allowed_slowdown
from trt_ci.results import Result
from trt_ci.vocabulary import Precision
from trt_runner.backends.task import Task
from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError, activity, retire
from trt_runner.models.facts import DATA_DEPENDENT
from trt_runner.models.profiles import ShapeProfile, Sizes, label, shape_profiles
from trt_runner.suites.latency import messages
from trt_runner.suites.latency.benchmark import BenchmarkRequest, Timing, Timings, Variant
from trt_runner.suites.latency.statistics import compare
from trt_runner.suites.step import Step
from trt_runner.workspace.cache import file_digest

_WARM_UP_SECONDS, _WARM_UP_ROUNDS = 0.25, 2
_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 0.5, 20, 500
_MOST_EXTENSIONS = 9

Timer = Callable[[], float]


def check(head: ModelSession, base: ModelSession | None, step: Step) -> Iterator[Result]:
    # A process for each run, so that one unlucky build or memory layout does not repeat.
    retire()
    request = benchmark_request(head.task, base.task if base else None, step.precision or "fp32")
    head.builder.backend.tf32 = True
    try:
        entered = [_ready(head, request.head)]
        if base and request.base:
            # One backend, so that plugins load once and equal layers get equal kernels.
            base.builder.backend = head.builder.backend
            with contextlib.suppress(RunError, NotRunError):
                entered.insert(0, _ready(base, request.base))
        with activity("timing the model"):
            allowed = allowed_slowdown(head.task.model.budget).amount
            times = interleave([timer for timer, _ in entered], allowed)
    except RunError as error:
        shape, cause = label(request.head.sizes), head.cause(error)
        raise NotRunError(f"the model fails at {shape} ({cause})") from error
    *before, after = (Timing(own, built) for own, (_, built) in zip(times, entered, strict=True))
    had, has = base.task.facts.operators if base else {}, head.task.facts.operators
    new = [op for op in DATA_DEPENDENT if has.get(op, 0) > had.get(op, 0)]
    nodes = [origin.node for origin in head.graph.origins.values() if origin.node.operator in new]
    timings = Timings(after, before[0] if before else None, nodes)
    yield messages.timed(step, head.task, request.head.sizes, timings)


def _ready(session: ModelSession, variant: Variant) -> tuple[Timer, Mapping[str, float]]:
    runnable = session.variants.on_backend(variant.precision)
    engine, feed = runnable.engine(), session.inputs.generated(variant.sizes).feed
    with activity(f"running {runnable.title}"):
        timer = engine.timer(feed)
        timer()
    return timer, runnable.build.metrics


def interleave(
    timers: Sequence[Timer], allowed: float = DEFAULT_SLOWDOWN.amount
) -> list[list[float]]:
    """Each timer's milliseconds after a warm-up, from rounds that go there and back."""
    _rounds(timers, _WARM_UP_SECONDS, _WARM_UP_ROUNDS)
    times = _rounds(timers, _SECONDS, _FEWEST_ROUNDS)
    # A noisy machine needs more rounds for the same answer.
    for _ in range(_MOST_EXTENSIONS):
        if len(times) < 2 or compare(times[0], times[1], allowed).settled:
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


def benchmark_request(head: Task, base: Task | None, precision: Precision) -> BenchmarkRequest:
    """Returns what to time: the first profile's opt shape, head's unless only base's suits both."""
    ours = shape_profiles(head.facts, head.model)[0]
    alone = BenchmarkRequest(Variant(precision, ours.corner("opt")))
    if base is None or _own_code(base) != _own_code(head):
        return alone
    theirs = shape_profiles(base.facts, base.model)[0]
    derived = base.facts.precision == "fp32" and precision != head.facts.precision
    # A file that the change quantizes, or stops quantizing, is compared with the file as it was.
    before = precision if derived or precision in base.precisions else base.facts.precision
    for sizes in (
        theirs.corner("opt") | ours.corner("opt"),
        ours.corner("opt") | theirs.corner("opt"),
    ):
        if _allows(ours, sizes) and _allows(theirs, sizes):
            return BenchmarkRequest(
                head=Variant(precision, {name: sizes[name] for name in ours.dims}),
                base=Variant(before, {name: sizes[name] for name in theirs.dims}),
            )
    return alone


def _allows(profile: ShapeProfile, sizes: Sizes) -> bool:
    return all(
        dim.min <= sizes[name] <= dim.max and sizes[name] % dim.multiple_of == 0
        for name, dim in profile.dims.items()
    )


def _own_code(task: Task) -> object:
    """Returns a side's environment and plugins. One process can have only one side's."""
    return task.target.env, [file_digest(task.root / plugin) for plugin in task.target.plugins]
