"""Compares the layers of base's engine with head's, node by node."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from trt_ci.results import EngineLayer, Failure, Node, Result
from trt_ci.vocabulary import QUANTIZED, Precision
from trt_ci.wording import count, listing
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.graph_diff import Difference, GraphDiff
from trt_runner.models.outline import Outline
from trt_runner.suites.drift.graph.importance import HEAVY
from trt_runner.suites.drift.graph.wording import described, lead
from trt_runner.suites.step import Step

_NEAR = 4
"""How many edges may lie between a layer's node and the change that is blamed."""
_LEAST_JUMP, _LEAST_SHARE = 4, 0.15


@dataclass(frozen=True)
class _Layer:
    kind: str
    precision: Precision | None
    nodes: frozenset[int]
    """In its side's outline."""


@dataclass(frozen=True)
class _Cause:
    """The change of the graph that lies nearest to what got worse in the engine."""

    text: str
    node: Node


def compare(head: ModelSession, base: ModelSession, step: Step) -> Iterator[Result]:
    with activity("comparing the engines' layers"):
        engines = _Engines(head, base, step)
        warnings = [*engines.lost_attention(), *engines.lost_precision()]
        # Either of those adds layers too.
        warnings = warnings or list(engines.more_layers())
    yield from warnings or [engines.no_worse()]


class _Engines:
    def __init__(self, head: ModelSession, base: ModelSession, step: Step) -> None:
        self._step, self._task = step, head.task
        self._diff = diff = GraphDiff(base.graph.outline(), head.graph.outline())
        self.old = _resolved(step.base_layers, base, diff.base)
        self.new = _resolved(step.head_layers, head, diff.head)
        kept = head.variants.kept
        self._kept = {index for index, node in enumerate(diff.head.nodes) if node.tag in kept}
        self._keeps_others = head.task.model.keep_fp32 != base.task.model.keep_fp32

    def lost_precision(self) -> Iterator[Result]:
        diff, moved = self._diff, defaultdict(list)
        before, after = _precisions(self.old, diff.base), _precisions(self.new, diff.head)
        for index, now in sorted(after.items()):
            had = before.get(diff.in_base.get(index, -1))
            if had and _bits(now) > _bits(had) and index not in self._kept:
                moved[had].append(index)
        for had, indices in moved.items():
            nodes = [diff.head.nodes[index].node for index in indices]
            old, new = had.upper(), (now := after[indices[0]]).upper()
            names = listing([f"{node.name} ({node.operator})" for node in nodes], 3)
            verb, more = ("runs", "") if len(nodes) == 1 else ("run", f" and {len(nodes) - 1} more")
            yield from self._warning(
                ("precision", had, now),
                f"{nodes[0].name}{more} left {old} for {new}",
                f"{names} now {verb} in {new}, and in {old} on base, which is likely slower.",
                f"For {old}, a QuantizeLinear and DequantizeLinear must come right before each "
                "operand."
                if had in QUANTIZED
                else f"For {old}, its operands must be {old}.",
                nodes,
                self._cause(indices),
            )

    def lost_attention(self) -> Iterator[Result]:
        head = self._diff.head
        fused = [layer for layer in self.old if layer.kind == "attention"]
        still = {index for layer in self.new if layer.kind == "attention" for index in layer.nodes}
        built = {index for layer in self.new for index in layer.nodes}
        lost = {}
        for layer in fused:
            nodes = self._successors(layer.nodes)
            products = sorted(i for i in nodes & built if head.nodes[i].kind in HEAVY)
            if products and still.isdisjoint(products) and self._kept.isdisjoint(nodes):
                lost[products[0]] = sorted(nodes)
        if firsts := [head.nodes[index].node for index in sorted(lost)]:
            share = f" in {len(lost)} of {count(len(fused), 'layer')}" if len(fused) > 1 else ""
            yield from self._warning(
                ("attention",),
                f"attention no longer fused{share}, at {firsts[0].name}",
                f"Attention is no longer fused{share}, starting at {firsts[0].name} "
                f"({firsts[0].operator}). That is likely slower, and takes more memory on long "
                "sequences.",
                "TensorRT fuses MatMul, a Softmax over the last axis and MatMul, in FP16 or BF16, "
                "if nothing else reads what lies between them.",
                firsts,
                self._cause(lost[min(lost)]),
            )

    def more_layers(self) -> Iterator[Result]:
        diff = self._diff
        added, removed = (
            sum(not outline.nodes[i].is_interface for i in outline.computing.difference(twins))
            for outline, twins in ((diff.head, diff.in_base), (diff.base, diff.in_head))
        )
        # One node may take several layers, as an Attention does in FP32.
        own = sum(bool(e.nodes) and e.nodes.isdisjoint(diff.in_base) for e in self.new)
        gone = sum(bool(e.nodes) and e.nodes.isdisjoint(diff.in_head) for e in self.old)
        explained = max(0, added - removed, own - gone)
        excess = len(self.new) - len(self.old) - explained
        if self._keeps_others or excess < max(_LEAST_JUMP, _LEAST_SHARE * len(self.old)):
            return
        known = {frozenset(map(diff.in_head.get, layer.nodes)) for layer in self.old}
        split = (sorted(layer.nodes) for layer in self.new if layer.nodes not in known)
        near = [found for nodes in split if (found := self._nearest(nodes)) is not None]
        # The repeats of one change are counted together, by operator.
        votes = Counter(diff.head.nodes[index].kind for index in near)
        likeliest = max(near, key=lambda index: votes[diff.head.nodes[index].kind], default=None)
        if likeliest is not None and (cause := self._cause([likeliest])):
            verb = f"explain only {explained:,} of them" if explained else "do not explain that"
            finding = f"Added nodes {verb}, so TensorRT fuses less, which is likely slower."
            text = f"{self._sizes} {finding}"
            summary = f"{len(self.old):,} → {len(self.new):,} layers, at {cause.node.name}"
            yield from self._warning(("count",), summary, text, "Measure the latency.", [], cause)

    def no_worse(self) -> Result:
        message = f"{self._sizes} No loss of precision or fusion was found. {self._source}"
        summary = count(len(self.new), "layer")
        return self._step.passed(self._task.kind.built, message, summary=summary)

    def _warning(
        self,
        detail: Sequence[str],
        summary: str,
        text: str,
        advice: str,
        nodes: Sequence[Node],
        cause: _Cause | None,
    ) -> Iterator[Result]:
        # On a GPU the builder chooses by timing, so one graph may give two engines.
        if self._task.environment.gpu and not cause:
            return
        why = f"The nearest change: {cause.text}." if cause else "No node near it changed."
        blamed = [cause.node] if cause else []
        yield self._step.warned(
            self._task.kind.built,
            " ".join([text, why, advice, self._source]),
            *detail[:2],
            summary=summary,
            failure=Failure(kind=f"layers-{detail[0]}", subject=" ".join(detail[1:])),
            nodes=[*blamed, *(node for node in nodes[:8] if node not in blamed)],
        )

    @property
    def _sizes(self) -> str:
        engine = f"The {str(self._step.precision).upper()} engine"
        return f"{engine} has {count(len(self.new), 'layer')}, and base's has {len(self.old):,}."

    @property
    def _source(self) -> str:
        if self._task.environment.gpu and not self._task.environment.is_rtx:
            return "This is from the engine inspector."
        return "This is from TensorRT-RTX's build log, before it compiles for a GPU."

    def _successors(self, nodes: Collection[int]) -> set[int]:
        """Returns head's nodes that are these of base, or that took their place."""
        twins = self._diff.in_head
        regions = {self._regions[index] for index in nodes if index not in twins}
        return {twins[i] for i in nodes if i in twins}.union(*(each.head for each in regions))

    @cached_property
    def _regions(self) -> dict[int, Difference]:
        return {index: each for each in self._diff.differences for index in each.base}

    @cached_property
    def _changes(self) -> dict[int, Difference]:
        diff = self._diff
        computing = filter(diff.computes, reversed(diff.differences))
        return {index: each for each in computing for index in diff.place(each)}

    def _cause(self, nodes: Sequence[int]) -> _Cause | None:
        if (index := self._nearest(nodes)) is None:
            return None
        diff, change = self._diff, self._changes[index]
        blamed = lead(diff.nodes(change)[1] or [diff.head.nodes[index]])
        return _Cause(described(diff, change), blamed.node)

    def _nearest(self, nodes: Sequence[int]) -> int | None:
        """Returns the place of a change nearest to these nodes, with producers before consumers."""
        diff, front, seen = self._diff, list(nodes), set(nodes)
        for _ in range(_NEAR + 1):
            if (index := next((i for i in front if i in self._changes), None)) is not None:
                return index
            both = diff.head.producers, diff.head.consumers
            near = (edge.node for edges in both for i in front for edge in edges[i])
            front = [i for i in dict.fromkeys(near) if i not in seen and i in diff.head.computing]
            seen.update(front)
        return None


def _resolved(
    layers: Sequence[EngineLayer], session: ModelSession, outline: Outline
) -> list[_Layer]:
    """Returns the layers with their nodes found. A name that several nodes have finds none."""
    holders = defaultdict(list)
    for index, node in enumerate(outline.nodes):
        if not node.is_interface:
            holders[node.node.name].append(index)
            holders[node.tag].append(index)

    def find(name: str) -> list[int]:
        # A converted model has tags for names, and the parser names a node after its output.
        spellings = [*session.onnx.working.tags_in(name), name, re.sub("^node_of_", "", name)]
        found = next((holders[each] for each in spellings if each in holders), [])
        return found if len(found) == 1 else []

    return [
        _Layer(each.kind, each.precision, frozenset(i for name in each.nodes for i in find(name)))
        for each in layers
    ]


def _precisions(layers: Sequence[_Layer], outline: Outline) -> dict[int, Precision]:
    """Returns the precision of each convolution and matrix product, as far as it is known."""
    found: dict[int, Precision] = {}
    for layer in layers:
        if layer.kind != "other" and layer.precision:
            for index in (i for i in layer.nodes if outline.nodes[i].kind in HEAVY):
                found[index] = min(found.get(index, layer.precision), layer.precision, key=_bits)
    return found


def _bits(precision: Precision) -> int:
    return 8 if precision in QUANTIZED else 32 if precision == "fp32" else 16
