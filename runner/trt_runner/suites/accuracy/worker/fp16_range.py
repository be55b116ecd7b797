"""Finds the values that FP16 cannot hold, and whose loss does harm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trt_runner.execution.batch import Batch
from trt_runner.execution.session import ModelSession
from trt_runner.models.graph import FP16_MAX, Graph, shown_as
from trt_runner.suites.accuracy.worker.evidence import Run
from trt_runner.suites.accuracy.worker.experiments import Experiments, Fix, is_better

_FP16_TINIEST = 2.0**-24
_MOST_TRIALS = 4


@dataclass(frozen=True)
class Overflow:
    tensor: str
    peak: float
    tag: str
    """The node that makes the tensor or, for a constant or an input, the first that reads it."""
    further: list[str]
    """Such a tag for each other, separate overflow that does harm."""
    fix: Fix


@dataclass(frozen=True)
class Excess:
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


def beyond_fp16(
    session: ModelSession, misses: Sequence[Run], outputs: list[str]
) -> dict[str, Excess]:
    """The tensors on the way to these outputs, in order. An infinity is one in FP16 too."""
    graph, found = session.graph, dict[str, Excess]()
    sources, computed = graph.flow.float_sources(outputs), graph.flow.floats_before(outputs)
    constants = {name: _peak(v) for name in sources if (v := graph.value(name)) is not None}
    by_run = session.reference.peaks_by_batch([run.batch for run in misses], computed)
    for run, peaks in zip(misses, by_run, strict=True):
        given = {name: _peak(run.batch.feed[name]) for name in sources if name in run.batch.feed}
        for name, peak in (constants | given | peaks).items():
            if FP16_MAX < peak < math.inf:
                found.setdefault(name, Excess(peak, run))
    return {name: found[name] for name in (*sources, *computed) if name in found}


def find_overflow(
    session: ModelSession,
    experiments: Experiments,
    beyond: dict[str, Excess],
    misses: Sequence[Run],
) -> Overflow | None:
    """The overflows whose removal helps. One in a mask, say, does no harm."""
    graph = session.graph
    as_exported = "fp16" in session.task.facts.halves(session.task.facts.precision)
    if not (
        regions := _regions(graph, list(beyond), set() if as_exported else session.variants.kept)
    ):
        return None
    everything = _tags(regions)
    outcomes = experiments.keeping(everything, misses)
    if not any(is_better(after, run.wrong) for after, run in zip(outcomes, misses, strict=True)):
        return None

    def harms(group: list[_Region]) -> bool:
        run = [beyond[group[0].tensor].run]
        [without] = experiments.keeping(everything, run)
        [alone] = experiments.keeping(everything - _tags(group), run)
        return is_better(without, alone)

    groups = _groups(graph, regions)
    guilty = [r for group in groups if len(groups) == 1 or harms(group) for r in group]
    harmful = [region for region in regions if region in guilty] or regions
    fix = experiments.fix(_tags(harmful), misses)
    if fix.remaining and not any(outcomes):
        fix = experiments.fix(everything, misses)
    firsts = [_producer(graph, region.tensor) or region.tags[0] for region in harmful]
    tensor = harmful[0].tensor
    return Overflow(tensor, beyond[tensor].peak, firsts[0], firsts[1:], fix)


def underflowing(session: ModelSession, batch: Batch, tensors: Sequence[str]) -> list[str]:
    """The single constants, such as an epsilon, that alone keep one of these tensors from zero."""
    graph, found = session.graph, []
    for name in graph.flow.float_sources(tensors):
        value = graph.value(name, most=1)
        if value is None or not value.size or not 0 < abs(value.item()) < _FP16_TINIEST / 2:
            continue
        if made := [
            tensor
            for tensor in tensors
            if graph.flow.producer(tensor) in graph.flow.consumers(name)
        ]:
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
    """What to try at a time. Of many regions, those that repeat in each layer go together."""
    if len(regions) <= _MOST_TRIALS:
        return [[region] for region in regions]
    alike: dict[tuple[str, ...], list[_Region]] = {}
    for region in regions:
        operators = tuple(graph.origins[tag].node.operator for tag in region.tags)
        alike.setdefault(operators, []).append(region)
    groups = list(alike.values())
    rest = [region for group in groups[_MOST_TRIALS - 1 :] for region in group]
    return list(filter(None, [*groups[: _MOST_TRIALS - 1], rest]))
