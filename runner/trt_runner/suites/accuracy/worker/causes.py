"""Explains a mismatch. A cause is named only if the mismatch lessens without it."""

from trt_ci.results import Result
from trt_runner.execution.session import ModelSession
from trt_runner.suites.accuracy import messages
from trt_runner.suites.accuracy.worker.evidence import Evidence
from trt_runner.suites.accuracy.worker.experiments import Experiments, is_better
from trt_runner.suites.accuracy.worker.fp16_range import beyond_fp16, find_overflow, underflowing
from trt_runner.suites.accuracy.worker.reduction import one_sample

_REACHES = (1, 2, 4, 12)
"""How many nodes, up to the first that diverges, to try in FP32."""


def explained(
    session: ModelSession, evidence: Evidence, says: messages.Candidate, mismatch: Result
) -> Result:
    graph, misses, precision = session.graph, evidence.misses, says.step.precision or "fp32"
    experiments = Experiments(session, evidence.comparison, precision, estimate=says.estimate)
    if sample := one_sample(session, evidence.comparison, misses[0]):
        misses = [sample, *misses]
    for runnable in (evidence.comparison.candidate, session.reference):
        runnable.release()
    in_fp16 = "fp16" in session.task.facts.halves(precision)
    beyond = beyond_fp16(session, misses, evidence.wrong_outputs) if in_fp16 else {}
    if overflow := find_overflow(session, experiments, beyond, misses):
        return says.overflows(mismatch, overflow, graph)
    smallest = misses[0]
    names = [each.name for each in smallest.wrong]
    tensor = evidence.comparison.first_divergence(smallest.batch, names, harmless=beyond)
    if not (tensor and (tag := graph.flow.producer(tensor))):
        return says.without_a_cause(mismatch)
    if not experiments.possible:
        return says.diverges(mismatch, tensor, graph.origins[tag])
    before, helpful = graph.flow.floats_before([tensor]), None
    for reach in _REACHES:
        tensors = before[-reach:]
        tags = graph.flow.with_inner(
            [producer for name in tensors if (producer := graph.flow.producer(name))]
        )
        [after] = experiments.keeping(tags, [smallest])
        if not after or (not helpful and is_better(after, smallest.wrong)):
            helpful = tensors, tags
        if not after:
            break
    if not helpful:
        return says.without_a_cause(mismatch)
    tensors, tags = helpful
    tiny = underflowing(session, smallest.batch, tensors) if in_fp16 else []
    located = says.diverges(mismatch, tensor, graph.origins[tag])
    return says.loses_precision(located, tiny, experiments.fix(tags, misses))
