"""Explains a mismatch. A cause is named only if the mismatch lessens without it."""

from collections.abc import Iterator
from itertools import islice

from trt_ci.results import Result
from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import Comparison
from trt_runner.execution.comparison.search import first_divergence
from trt_runner.execution.session import ModelSession
from trt_runner.models.profiles import ShapeProfile
from trt_runner.suites.accuracy import messages
from trt_runner.suites.accuracy.worker.evidence import Evidence, Run
from trt_runner.suites.accuracy.worker.experiments import Experiments, is_better
from trt_runner.suites.accuracy.worker.fp16_range import beyond_fp16, find_overflow, underflowing

_REACHES = (1, 2, 4, 12)
"""How many nodes, up to the first that diverges, to try in FP32."""
_MOST_SAMPLES = 8


def explained(
    session: ModelSession, evidence: Evidence, says: messages.Candidate, mismatch: Result
) -> Result:
    graph, misses, precision = session.graph, evidence.misses, says.step.precision or "fp32"
    experiments = Experiments(session, evidence.comparison, precision, estimate=says.estimate)
    if sample := _one_sample(session, evidence.comparison, misses[0]):
        misses = [sample, *misses]
    for runnable in (evidence.comparison.candidate, session.reference):
        runnable.release()
    in_fp16 = "fp16" in session.task.facts.halves(precision)
    beyond = beyond_fp16(session, misses, evidence.wrong_outputs) if in_fp16 else {}
    if overflow := find_overflow(session, experiments, beyond, misses):
        return says.overflows(mismatch, overflow, graph)
    smallest = misses[0]
    names = [each.name for each in smallest.wrong]
    tensor = first_divergence(evidence.comparison, smallest.batch, names, harmless=beyond)
    if not tensor and experiments.possible and (choices := graph.choices_before(names)):
        # A count is wrong by less than a float's tolerance. The runs below test this guess.
        tensor = next(iter(graph.flow.floats([choices[0].output, *choices[0].operands])), None)
    if not (tensor and (tag := graph.flow.producer(tensor))):
        return says.without_a_cause(mismatch)
    # Quantization seldom loses it all in one place, so a failure gets a search over all layers.
    if not experiments.possible or (precision == "int8" and mismatch.status == "failed"):
        return says.diverges(mismatch, tensor, graph.origins[tag])
    before, helpful = graph.flow.floats_before([tensor]), None
    for reach in _REACHES:
        tensors = before[-reach:]
        tags = graph.flow.with_inner(
            [producer for name in tensors if (producer := graph.flow.producer(name))]
        )
        [after] = experiments.keeping(tags, [smallest])
        cured = not (after or any(experiments.keeping(tags, misses)))
        if cured or (not helpful and is_better(after, smallest.wrong)):
            helpful = tensors, tags
        if cured:
            break
    if not helpful:
        return says.without_a_cause(mismatch)
    tensors, tags = helpful
    tiny = underflowing(session, smallest.batch, tensors) if in_fp16 else []
    located = says.diverges(mismatch, tensor, graph.origins[tag])
    return says.loses_precision(located, tiny, experiments.fix(tags, misses))


def _one_sample(session: ModelSession, comparison: Comparison, miss: Run) -> Run | None:
    """Returns the first sample that misses alone as its batch did. It is cheaper to explain."""
    names = {each.name for each in miss.wrong}
    for batch in islice(single_samples(session, miss.batch), _MOST_SAMPLES):
        try:
            expected = session.reference.run(batch)
            run = Run(batch, comparison.differences(batch, expected), expected)
        except RunError:
            return None
        if names.intersection(each.name for each in run.wrong):
            return run
    return None


def single_samples(session: ModelSession, whole: Batch) -> Iterator[Batch]:
    """Yields each sample of a batch of several as a batch of its own, if the profile has those."""
    profile = session.profiles[whole.profile_index]
    if (axis := _batch_axis(profile)) is None or whole.sizes[axis] < 2:
        return
    for row in range(whole.sizes[axis]):
        feed = {
            name: values[row : row + 1] if profile.axes[name][:1] == [axis] else values
            for name, values in whole.feed.items()
        }
        yield Batch(feed, whole.sizes | {axis: 1}, whole.profile_index)


def _batch_axis(profile: ShapeProfile) -> str | None:
    """Returns a dimension that may be 1, and is only ever an input's first axis."""
    later = {axis for axes in profile.axes.values() for axis in axes[1:]}
    firsts = (axes[0] for axes in profile.axes.values() if axes and axes[0] not in later)
    named = (axis for axis in firsts if isinstance(axis, str) and axis in profile.dims)
    return next((axis for axis in named if profile.dims[axis].min <= 1), None)
