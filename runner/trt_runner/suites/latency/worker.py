"""Runs in a worker: builds base and head, and times them on one device in alternating rounds."""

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
from trt_runner.models.correspondence import pairings, sizes_on_base
from trt_runner.models.facts import DATA_DEPENDENT
from trt_runner.models.profiles import ShapeProfile, Sizes, label
from trt_runner.suites.latency import messages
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
    precision, ours = step.precision or "fp32", head.profiles[0]
    alike = base and _own_code(base.task) == _own_code(head.task)
    both = _sizes_of_both(ours, base.profiles[0]) if base and alike else None
    sizes = both[0] if both else ours.corner("opt")
    head.builder.backend.tf32 = True
    try:
        entered = [_ready(head, precision, sizes)]
        if base and both:
            # One backend, so that plugins load once and equal layers get equal kernels.
            base.builder.backend = head.builder.backend
            with contextlib.suppress(RunError, NotRunError):
                entered.insert(0, _ready(base, _on_base(precision, head.task, base.task), both[1]))
        with activity("timing the model"):
            allowed = allowed_slowdown(head.task.model.budget).amount
            times = interleave([timer for timer, _ in entered], allowed)
    except RunError as error:
        raise NotRunError(f"the model fails at {label(sizes)} ({head.cause(error)})") from error
    timings = [messages.Timing(own, built) for own, (_, built) in zip(times, entered, strict=True)]
    *before, after = timings
    had, has = base.task.facts.operators if base else {}, head.task.facts.operators
    new = [op for op in DATA_DEPENDENT if has.get(op, 0) > had.get(op, 0)]
    nodes = [origin.node for origin in head.graph.origins.values() if origin.node.operator in new]
    yield messages.timed(step, head.task, sizes, after, before[0] if before else None, nodes)


def _ready(
    session: ModelSession, precision: Precision, sizes: Sizes
) -> tuple[Timer, Mapping[str, float]]:
    runnable = session.variants.on_backend(precision)
    engine, feed = runnable.engine(), session.inputs.generated(sizes).feed
    with activity(f"running {runnable.title}"):
        timer = engine.timer(feed)
        timer()
    return timer, runnable.build.metrics


def interleave(
    timers: Sequence[Timer], allowed: float = DEFAULT_SLOWDOWN.amount
) -> list[list[float]]:
    """Returns each timer's milliseconds after a warm-up, from rounds that go there and back."""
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


def _sizes_of_both(head: ShapeProfile, base: ShapeProfile) -> tuple[Sizes, Sizes] | None:
    """Returns each side's sizes for one shape that both take: head's opt, or else base's."""
    inputs = pairings(head.inputs, base.inputs)[0]
    back = {old: new for new, old in inputs.items()}
    for ours in (head.corner("opt"), sizes_on_base(base, head, back, base.corner("opt"))):
        theirs = sizes_on_base(head, base, inputs, ours)
        # One side may fix an axis that is dynamic on the other.
        same = sizes_on_base(base, head, back, theirs) == ours
        if same and head.allows(ours) and base.allows(theirs):
            return ours, theirs
    return None


def _on_base(precision: Precision, head: Task, base: Task) -> Precision:
    """Returns base's precision. A file that gains or loses Q/DQ is compared with what it was."""
    derived = base.facts.precision == "fp32" and precision != head.facts.precision
    return precision if derived or precision in base.precisions else base.facts.precision


def _own_code(task: Task) -> object:
    """Returns a side's environment and plugins. One process can have only one side's."""
    return task.target.env, [file_digest(task.root / plugin) for plugin in task.target.plugins]
