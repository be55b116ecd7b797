"""Explains a mismatch. A cause is named only if the mismatch lessens without it."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from trt_ci.results import Result
from trt_ci.summary.selection import grouped
from trt_ci.vocabulary import Precision
from trt_runner.backends.worker.backend import OutOfMemoryError, RunError
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import Comparison, Difference
from trt_runner.execution.comparison.error_size import relative_error
from trt_runner.execution.comparison.search import first_divergence
from trt_runner.execution.session import ModelSession
from trt_runner.execution.variants import OnBackend
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.graph import FP16_MAX, Graph, shown_as
from trt_runner.suites.accuracy import messages
from trt_runner.suites.accuracy.worker.evidence import Evidence, Run
from trt_runner.suites.accuracy.worker.globs import short_globs

_REACHES = (1, 2, 4, 12)
"""How many nodes, up to the first that diverges, to try in FP32."""
_MOST_SAMPLES = 8
_Wrong = list[Difference]
"""The outputs of one run that are beyond the tolerance."""
_FP16_TINIEST = 2.0**-24
_MOST_TRIALS = 4


@dataclass(frozen=True)
class _Excess:
    """A tensor beyond FP16's range."""

    peak: float
    run: Run
    """The smallest in which it is."""


@dataclass(frozen=True)
class _Region:
    """Overflowing tensors that touch."""

    tensor: str
    """The first of them."""
    tags: list[str]
    """The nodes that make or read one, in order."""


def explained(
    session: ModelSession, evidence: Evidence, precision: Precision, mismatch: Result
) -> Result:
    """Returns the mismatch with its cause, and with a fix if one was seen to work."""
    # The mismatch stands, whether or not it can be explained.
    with suppress(NotRunError, RunError, OutOfMemoryError):
        if found := _Causes(session, evidence, precision, mismatch).find():
            return found
    return mismatch.with_remark(
        "No single node was found to be the cause, so no fix is offered. Check that the tolerance "
        "suits this precision."
    )


class _Causes:
    """Tests each suspected cause by running again with its nodes in FP32."""

    def __init__(
        self, session: ModelSession, evidence: Evidence, precision: Precision, mismatch: Result
    ) -> None:
        self._session, self._graph, self._evidence = session, session.graph, evidence
        self._precision, self._mismatch, self._misses = precision, mismatch, evidence.misses
        if sample := _one_sample(session, evidence.comparison, self._misses[0]):
            self._misses.insert(0, sample)
        self._halves = session.task.facts.halves(precision)
        self._known: dict[tuple[frozenset[str], int], _Wrong] = {}

    def find(self) -> Result | None:
        session, evidence = self._session, self._evidence
        for runnable in (evidence.comparison.candidate, session.reference):
            runnable.release()
        in_fp16 = "fp16" in self._halves
        beyond = _beyond_fp16(session, self._misses, evidence.wrong_outputs) if in_fp16 else {}
        return self._overflow(beyond) or self._divergence(beyond)

    def _overflow(self, beyond: dict[str, _Excess]) -> Result | None:
        """Names the overflows whose removal helps. One in a mask, say, does no harm."""
        graph, facts, misses = self._graph, self._session.task.facts, self._misses
        kept = set() if "fp16" in facts.halves(facts.precision) else self._session.variants.kept
        if not (regions := _regions(graph, list(beyond), kept)):
            return None
        everything = _tags(regions)
        outcomes = self._keeping(everything, misses)
        if not any(map(_is_better, outcomes, (run.wrong for run in misses))):
            return None

        def harms(group: list[_Region]) -> bool:
            run = [beyond[group[0].tensor].run]
            [without] = self._keeping(everything, run)
            [alone] = self._keeping(everything - _tags(group), run)
            return _is_better(without, alone)

        groups = _groups(graph, regions)
        guilty = [r for group in groups if len(groups) == 1 or harms(group) for r in group]
        harmful = [region for region in regions if region in guilty] or regions
        origins = [graph.origins[_producer(graph, r.tensor) or r.tags[0]] for r in harmful]
        tensor, tags = harmful[0].tensor, _tags(harmful)
        if self._tried(tags)[1] and not any(outcomes):
            tags = everything
        found = messages.overflows(self._mismatch, graph, tensor, beyond[tensor].peak, origins)
        return self._with_fix(found, tags)

    def _divergence(self, harmless: Collection[str]) -> Result | None:
        """Names the first tensor that diverges, if keeping it in FP32 helps or cannot be tried."""
        graph, session, smallest = self._graph, self._session, self._misses[0]
        names = [each.name for each in smallest.wrong]
        tensor = first_divergence(self._evidence.comparison, smallest.batch, names, harmless)
        can_try = self._precision != session.task.facts.precision or self._halves
        if not tensor and can_try and (choices := graph.choices_before(names)):
            # A count is wrong by less than a float's tolerance. The runs below test this guess.
            tensor = next(iter(graph.flow.floats([choices[0].output, *choices[0].operands])), None)
        if not (tensor and (tag := graph.flow.producer(tensor))):
            return None
        located = messages.diverges(self._mismatch, tensor, graph.origins[tag])
        # Quantization seldom loses it all in one place, so a failure gets a search over all layers.
        if not can_try or (self._precision == "int8" and located.status == "failed"):
            return located
        before, helpful = graph.flow.floats_before([tensor]), None
        for tensors in (before[-reach:] for reach in _REACHES):
            tags = graph.flow.with_inner(filter(None, map(graph.flow.producer, tensors)))
            [after] = self._keeping(tags, [smallest])
            cured = not (after or any(self._keeping(tags, self._misses)))
            if cured or (not helpful and _is_better(after, smallest.wrong)):
                helpful = tensors, tags
            if cured:
                break
        if not helpful:
            return None
        tensors, tags = helpful
        tiny = _underflowing(session, smallest.batch, tensors) if "fp16" in self._halves else []
        return self._with_fix(messages.loses_precision(located, tiny), tags)

    def _with_fix(self, result: Result, tags: Collection[str]) -> Result:
        return messages.with_kept(result, self._session.task, *self._tried(tags))

    def _tried(self, tags: Collection[str]) -> tuple[list[str], _Wrong]:
        """Returns globs for these nodes, and what is still wrong with all that they match kept."""
        patterns = short_globs(tags, {t: origin.node for t, origin in self._graph.origins.items()})
        outcomes = self._keeping(self._session.variants.matching(patterns), self._misses)
        return patterns, next(filter(None, outcomes), [])

    def _keeping(self, tags: Collection[str], runs: Sequence[Run]) -> list[_Wrong]:
        """Returns, for each of these runs, what is wrong with these nodes in FP32."""
        kept, comparison = frozenset(tags), None
        for run in (run for run in runs if (kept, id(run)) not in self._known):
            try:
                comparison = comparison or self._comparison(kept)
                found = comparison.differences(run.batch, run.expected)
            except (RunError, NotRunError):
                found = run.found
            self._known[kept, id(run)] = [each for each in found if each.problem]
        return [self._known[kept, id(run)] for run in runs]

    def _comparison(self, kept: Collection[str]) -> Comparison:
        variants, precision = self._session.variants, self._precision
        candidate = (
            variants.estimate(precision, variants.keeping(precision, kept))
            if self._mismatch.estimate
            else OnBackend(self._session, precision, variants.for_builder(precision, kept))
        )
        return replace(self._evidence.comparison, candidate=candidate)


def _is_better(after: _Wrong, before: _Wrong) -> bool:
    """Whether some wrong output became right, became finite, or lost half of its error."""
    now = {each.name: each for each in after}
    return any(
        old.name not in now
        or 2 * now[old.name].non_finite < old.non_finite
        or 2 * relative_error([now[old.name]]) < relative_error([old])
        for old in before
    )


def _one_sample(session: ModelSession, comparison: Comparison, miss: Run) -> Run | None:
    """Returns the first sample that misses alone as its batch did. It is cheaper to explain."""
    names = {each.name for each in miss.wrong}
    for batch in islice(session.inputs.single_samples(miss.batch), _MOST_SAMPLES):
        try:
            expected = session.reference.run(batch)
            run = Run(batch, comparison.differences(batch, expected), expected)
        except RunError:
            return None
        if names.intersection(each.name for each in run.wrong):
            return run
    return None


def _beyond_fp16(
    session: ModelSession, misses: Sequence[Run], outputs: list[str]
) -> dict[str, _Excess]:
    """Returns the overflows before these outputs, in order. An infinity is one in FP16 too."""
    graph, found = session.graph, dict[str, _Excess]()
    sources, computed = graph.flow.float_sources(outputs), graph.flow.floats_before(outputs)
    constants = {name: _peak(v) for name in sources if (v := graph.value(name)) is not None}
    by_run = session.reference.peaks_by_batch([run.batch for run in misses], computed)
    for run, peaks in zip(misses, by_run, strict=True):
        given = {name: _peak(run.batch.feed[name]) for name in sources if name in run.batch.feed}
        for name, peak in (constants | given | peaks).items():
            if FP16_MAX < peak < math.inf:
                found.setdefault(name, _Excess(peak, run))
    return {name: found[name] for name in (*sources, *computed) if name in found}


def _underflowing(session: ModelSession, batch: Batch, tensors: Sequence[str]) -> list[str]:
    """Returns the single constants, such as an epsilon, that alone keep a tensor from zero."""
    graph, found = session.graph, []
    for name in graph.flow.float_sources(tensors):
        value = graph.value(name, most=1)
        if value is None or not value.size or not 0 < abs(value.item()) < _FP16_TINIEST / 2:
            continue
        if made := [t for t in tensors if graph.flow.producer(t) in graph.flow.consumers(name)]:
            values = session.reference.run(batch, made)
            if any((np.abs(values[shown_as(tensor)]) < _FP16_TINIEST).any() for tensor in made):
                found.append(name)
    return found


def _peak(values: np.ndarray) -> float:
    magnitude = np.abs(values if values.dtype.kind == "f" else values.astype(np.float32))
    return float(magnitude.max(initial=0, where=np.isfinite(magnitude)))


def _producer(graph: Graph, tensor: str) -> str | None:
    return None if tensor in graph.flow.constants else graph.flow.producer(tensor)


def _tags(regions: Sequence[_Region]) -> set[str]:
    return {tag for region in regions for tag in region.tags}


def _regions(graph: Graph, tensors: list[str], kept: set[str]) -> list[_Region]:
    order = {tag: index for index, tag in enumerate(graph.origins)}
    regions: list[tuple[str, set[str]]] = []
    for tensor in tensors:
        around = [*filter(None, [_producer(graph, tensor)]), *graph.flow.consumers(tensor)]
        tags = graph.flow.with_inner(around) - kept
        touching = [region for region in regions if region[1] & tags]
        if tags:
            first = touching[0][0] if touching else tensor
            regions = [region for region in regions if region not in touching]
            regions.append((first, tags.union(*(region[1] for region in touching))))
    ordered = [_Region(first, sorted(tags, key=order.__getitem__)) for first, tags in regions]
    return sorted(ordered, key=lambda region: order[region.tags[0]])


def _groups(graph: Graph, regions: list[_Region]) -> list[list[_Region]]:
    """Groups the regions to try at a time. Of many, those that repeat in each layer go together."""
    if len(regions) <= _MOST_TRIALS:
        return [[region] for region in regions]
    alike = grouped(regions, lambda r: tuple(graph.origins[tag].node.operator for tag in r.tags))
    groups = list(alike.values())
    rest = [region for group in groups[_MOST_TRIALS - 1 :] for region in group]
    return list(filter(None, [*groups[: _MOST_TRIALS - 1], rest]))
