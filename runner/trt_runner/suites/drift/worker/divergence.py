"""Finds the first node that differs, by the values that it gives and not by its name."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile

from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.search import inner_tensors
from trt_runner.execution.comparison.sketch import Sketch, SketchSet, sketch_of
from trt_runner.execution.reference import OnCpu
from trt_runner.execution.session import ModelSession
from trt_runner.models.dataflow import reachable
from trt_runner.models.graph import Origin
from trt_runner.suites.drift.findings import Divergence, WeightChanges

_FOLLOWED = 64
"""Tensors, which is more than a transformer's layer has. Weights that cancel out lie close."""


@dataclass(frozen=True)
class Trace:
    """One side's tensors on the way from a batch to some outputs."""

    session: ModelSession
    batch: Batch
    outputs: Collection[str]

    @cached_property
    def tensors(self) -> list[str]:
        """In the order of computing."""
        graph, carrying = self.session.graph, self.session.graph.flow.carrying(self.batch.feed)
        return [name for name in graph.flow.numbers_before(self.outputs) if name in carrying]

    @cached_property
    def data(self) -> set[str]:
        """Each exporter prepares a mask in its own way, and long before it is used."""
        graph, inputs = self.session.graph, self.session.task.facts.inputs
        return graph.flow.carrying(spec.name for spec in inputs if not graph.domain(spec).is_mask)

    def sketches(self, names: Sequence[str]) -> dict[str, Sketch]:
        network, graph = self.session.reference.network, self.session.graph
        # After a custom operator no type is known, and any tensor can be shown as floats.
        model = OnCpu("the model's inner tensors", network.as_floats(names), graph)
        tensors = inner_tensors([(model, self.batch)], names, every=True)
        return {name: sketch_of(one) for name, [one] in tensors}

    def first_node(self, tensors: Collection[str]) -> Origin | None:
        tags = set(map(self.session.graph.flow.producer, tensors))
        return next((node for tag, node in self.session.graph.origins.items() if tag in tags), None)


def divergence(head: Trace, base: Trace, weights: WeightChanges, share: float) -> Divergence:
    """Finds each side's first node whose tensor is off by more than ``share`` of its length."""
    if weights.same_graph and (found := _at_first_changed_weight(head, base, weights, share)):
        return found
    ours, theirs = head.sketches(head.tensors), base.sketches(base.tensors)
    return Divergence(
        _first_unmatched(head, ours, SketchSet(theirs.values(), share)),
        _first_unmatched(base, theirs, SketchSet(ours.values(), share)),
    )


def _at_first_changed_weight(
    head: Trace, base: Trace, weights: WeightChanges, share: float
) -> Divergence | None:
    """Blames the first changed weight's node, if the difference lasts toward an output."""
    if len(head.tensors) != len(base.tensors):
        return None
    on_base = dict(zip(head.tensors, base.tensors, strict=True))
    affected = head.session.graph.flow.carrying(weights.tensors) & head.data
    near = list(dropwhile(lambda name: name not in affected, head.tensors))[:_FOLLOWED]
    path = [name for name in _shortest_path(head, next(iter(near), None)) if name in near]
    ours, theirs = head.sketches(path), base.sketches([on_base[name] for name in path])
    if not path or any(ours[name].is_near(theirs[on_base[name]], share) for name in path):
        return None
    return Divergence(head.first_node(ours), base.first_node(theirs))


def _shortest_path(side: Trace, start: str | None) -> list[str]:
    """Returns the path from a tensor to an output, by values and not by shapes, if any."""
    graph, pending, path = side.session.graph, list(side.outputs), []
    following: dict[str, str | None] = dict.fromkeys(pending)
    for name in pending:
        for operand in graph.flow.operands(name):
            if operand in side.data and operand not in following:
                following[operand] = name
                pending.append(operand)
    while start is not None and start in following:
        path.append(start)
        start = following[start]
    return path


def _first_unmatched(side: Trace, sketches: dict[str, Sketch], known: SketchSet) -> Origin | None:
    """Returns the first node on the way back from the outputs to tensors that both sides have.

    So a formula that is spelled another way, and gives the same in the end, is never reached.
    """
    flow = side.session.graph.flow

    def lacking(names: Iterable[str]) -> list[str]:
        computed = (name for name in names if name in flow.data and flow.producer(name))
        return [name for name in computed if name not in sketches or sketches[name] not in known]

    unmatched = set(reachable(lacking(side.outputs), lambda name: lacking(flow.operands(name))))
    return side.first_node(unmatched & side.data & sketches.keys()) or side.first_node(unmatched)
