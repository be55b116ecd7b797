"""Does each input change the outputs?"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.results import Result
from trt_ci.vocabulary import Evidence
from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.search import inner_tensors
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.dataflow import Dataflow, FlowNode
from trt_runner.models.facts import TensorSpec
from trt_runner.suites.shapes import properties
from trt_runner.suites.step import Step

_MOST_ALIKE = 4
"""More inputs of one form are the layers of a cache, for which the graph's word is enough."""
_SEEDS = (1, 2, 3)
_LOUDER = 100
_ERASING = ("And", "Mul", "Or")
"""With a constant operand, these lose any value of the other."""
_MONOTONIC = re.compile(
    "Add|Sub|Mul|Neg|Min|Max|Clip|Relu|Exp|Sigmoid|Tanh|Floor|Ceil|Round|Sign|(Greater|Less).*"
)


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    facts, flow, origins = session.task.facts, session.graph.flow, session.graph.origins
    outputs = [spec.name for spec in facts.outputs]
    needed = flow.upstream(outputs, by_value=True)
    alike = Counter(spec.describe() for spec in facts.inputs)
    for spec in facts.inputs:
        name, carried = spec.name, flow.carrying([spec.name])
        readers = [node for node in flow.nodes.values() if carried.intersection(node.reads)]
        if name not in needed:
            last = origins[readers[-1].tag] if readers else None
            yield properties.input_is_unused(step, name, outputs, "static", last)
            continue
        using = (n for n in readers if needed.intersection(n.outputs) and not n.reads_only_shape)
        first = next((origins[node.tag] for node in using), None)
        verdict: bool | tuple[Batch, Batch] = False
        if not (spec.is_shape or alike[spec.describe()] > _MOST_ALIKE or session.parts):
            with suppress(NotRunError):
                verdict = _has_effect(session, spec)
        if not isinstance(verdict, bool) and (
            end := _dead_end(session, name, verdict) or _out_of_reach(session, name, verdict[0])
        ):
            yield properties.input_is_unused(step, name, outputs, "cpu", origins[end])
        else:
            evidence: Evidence = "cpu" if verdict is True else "static"
            yield properties.input_is_used(step, name, evidence, first)


def _has_effect(session: ModelSession, spec: TensorSpec) -> bool | tuple[Batch, Batch]:
    """Returns True, or two batches that differ in this input alone and get the same answer.

    False says that no such two could be run.
    """
    verdict: bool | tuple[Batch, Batch] = False
    for plain, other in _pairs(session, spec):
        if not np.array_equal(plain.feed[spec.name], other.feed[spec.name]):
            with suppress(RunError):
                before, after = map(session.reference.run, (plain, other))
                if not all(np.array_equal(before[name], after[name]) for name in before):
                    return True
                if isinstance(verdict, bool) or verdict[0] is plain:
                    verdict = plain, other
    return verdict


def _pairs(session: ModelSession, spec: TensorSpec) -> Iterator[tuple[Batch, Batch]]:
    """Yields batches that differ only in this input, the cheapest first."""
    inputs, name = session.inputs, spec.name
    domain = inputs.generator.domains[name]
    usual = ((profile.corner("opt"), index) for index, profile in enumerate(session.profiles))
    for sizes, index in ((inputs.small.sizes, inputs.small.profile_index), *usual):
        for plain in inputs.both_ways(inputs.generated(sizes, index)):
            own = plain.feed[name]
            if domain.is_mask:
                variants = [shown := domain.unpadded(own), domain.marks(own != shown)]
            else:
                variants = [inputs.generated(sizes, index, seed).feed[name] for seed in _SEEDS]
                variants = [*_second_sample(session, plain, name), *variants]
            if not (domain.is_mask or domain.tables or inputs.generator.stated_range(name)):
                # A guessed range may lie wholly beyond a Clip's bound.
                variants += [own // 2, own * _LOUDER]
            for values in variants:
                yield plain, replace(plain, feed=plain.feed | {name: np.asarray(values, own.dtype)})


def _second_sample(session: ModelSession, plain: Batch, name: str) -> Iterator[NDArray[Any]]:
    """Yields the input of a sample that has run alone already, if it has this batch's shape."""
    index = plain.profile_index
    usual = session.inputs.generated(session.profiles[index].corner("opt"), index)
    if split := session.reference.split_of(usual):
        values = split.sample(usual.feed, 1)[name]
        if values.shape == plain.feed[name].shape:
            yield values


def _dead_end(session: ModelSession, name: str, pair: tuple[Batch, Batch]) -> str | None:
    """Returns the tag of the last node that reads a value which the input changes.

    Returns None if the change ends at a threshold, a choice or a branch, which a few runs may miss.
    """
    graph, outputs = session.graph, [spec.name for spec in session.task.facts.outputs]
    flow, carried = graph.flow, graph.flow.carrying([name])
    names = [each for each in flow.numbers_before(outputs) if each in carried]
    changed = {name, *_changed(session, pair, names)}
    ends = [
        node
        for node in flow.nodes.values()
        if changed.intersection(node.reads) and not node.reads_only_shape
        if not changed.intersection(node.outputs) and set(names).intersection(node.outputs)
    ]
    choices = {choice.tag for choice in graph.choices_before(outputs)}

    def decides(node: FlowNode) -> bool:
        if node.operator == "If" and flow.upstream(node.reads[:1]).isdisjoint(flow.inputs):
            # Tracing has fixed its branch.
            inner = (flow.nodes[tag] for tag in node.inner)
            return any(decides(each) for each in inner if carried.intersection(each.reads))
        # Integers and booleans have few values.
        exact = flow.floats(node.outputs) or node.operator in _ERASING
        return bool(node.tag in choices or node.inner or not exact)

    return None if not ends or any(map(decides, ends)) else ends[-1].tag


def _out_of_reach(session: ModelSession, name: str, batch: Batch) -> str | None:
    """Returns the tag of a threshold that no value in the input's stated range crosses.

    While each value only rises or only falls with the input, the range's two ends show that.
    """
    if not (ends := session.inputs.generator.stated_range(name)):
        return None
    flow, following, used = session.graph.flow, [name], set[str]()
    for node in (node for node in flow.nodes.values() if not node.reads_only_shape):
        data = [each for each in node.reads if each in flow.data]
        if len(data) == 1 and data[0] in following and _is_monotonic(flow, node, data[0]):
            following += node.outputs
        else:
            used.update(data)
    used.update(flow.resolved(spec.name) for spec in session.task.facts.outputs)
    pair = [
        replace(batch, feed=batch.feed | {name: np.full_like(batch.feed[name], e)}) for e in ends
    ]
    changed = {name, *_changed(session, pair, following[1:])}
    same = [each for each in following if each not in changed]
    return flow.producer(same[0]) if same and used.isdisjoint(changed) else None


def _is_monotonic(flow: Dataflow, node: FlowNode, operand: str) -> bool:
    """Whether each value of a node only rises or only falls with that operand, at any size."""
    if [operand] == list(node.moved or ()):
        # A cast to booleans sets zero apart from the values on both of its sides.
        return flow.kind(node.outputs[0]) != "bool"
    others = flow.upstream(name for name in node.operands if name != operand)
    is_alone = list(node.operands).count(operand) == 1 and others.isdisjoint(flow.inputs)
    return is_alone and bool(_MONOTONIC.fullmatch(node.operator))


def _changed(session: ModelSession, pair: Sequence[Batch], names: list[str]) -> list[str]:
    """Returns those of the tensors that differ between two runs, or all if they cannot be shown."""
    try:
        tensors = inner_tensors([(session.reference, one) for one in pair], names, every=True)
        return [name for name, (first, second) in tensors if not np.array_equal(first, second)]
    except (RunError, NotRunError):
        return names
