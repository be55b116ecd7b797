"""The steps of the cost suite."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from trt_ci.results import Result
from trt_runner.backends.task import Task
from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.models.correspondence import pairings, shared_sizes, sizes_on_base
from trt_runner.models.flops import Flops
from trt_runner.models.profiles import Sizes
from trt_runner.suites.cost import messages
from trt_runner.suites.cost.figures import OF_ENGINE, OF_MODEL, Figure
from trt_runner.suites.step import Step


def measure_model(session: ModelSession, step: Step) -> Iterator[Result]:
    sizes = session.profiles[0].corner("opt")
    count = _flops(session, sizes)
    parameters = session.graph.count_parameters()
    measured = messages.model_measured(step, parameters, count, sizes, session.task.facts.size)
    yield measured
    yield from _against_ceilings(session.task, step, OF_MODEL, measured)


def measure_engine(session: ModelSession, step: Step) -> Iterator[Result]:
    task, precision = session.task, step.precision or "fp32"
    try:
        if task.builds_as_exported(precision):
            build = session.builder.original
        else:
            build = session.variants.on_backend(precision).build
        if build.rejections:
            raise NotRunError("the model does not build")
        measured = messages.engine_measured(step, task.kind, build.metrics).but(layers=build.layers)
    except NotRunError as reason:
        measured = step.not_run(str(reason))
    yield measured
    yield from _against_ceilings(task, step, OF_ENGINE, measured)


def count_at_one_shape(head: ModelSession, base: ModelSession, step: Step) -> Iterator[Result]:
    """Counts both sides at one shape, so that a new opt neither adds work nor hides it."""
    ours, theirs = head.profiles[0], base.profiles[0]
    inputs = pairings(ours.inputs, theirs.inputs)[0]
    sizes = shared_sizes(ours, theirs, inputs, "opt")
    before = _flops(base, sizes_on_base(ours, theirs, inputs, sizes))
    yield messages.counted_at_one_shape(step, before, _flops(head, sizes), sizes)


def _flops(session: ModelSession, sizes: Sizes) -> Flops:
    with activity("inferring shapes"):
        found = session.graph.flops(session.profiles[0].shapes(sizes))
    if found.needs_run:
        # Imported here, so that the worker which builds engines does not load ONNX for this suite.
        from trt_runner.suites.cost.worker.counting import counted_in_a_run

        with suppress(RunError, NotRunError):
            return counted_in_a_run(session, sizes)
    return found


def _against_ceilings(
    task: Task, step: Step, figures: Sequence[Figure], measured: Result
) -> Iterator[Result]:
    for figure in figures:
        if (limit := figure.limit(task)) and not limit.relative:
            yield messages.against_ceiling(step, figure, limit, measured)
