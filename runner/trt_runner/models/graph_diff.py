"""The places in which head's graph differs from base's."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from trt_runner.models.dataflow import reachable
from trt_runner.models.matching import match
from trt_runner.models.outline import COMPUTED, Edge, Outline, OutlineNode

READS = "reads"
"""The setting that tells of an operand which now comes from another node."""
_AXES = ("axis", "axes", "dim")


@dataclass(frozen=True)
class Edit:
    """One setting of a node, on both sides."""

    name: str
    before: Hashable
    after: Hashable

    @property
    def is_computed(self) -> bool:
        """Whether one side has a node where the other has a constant."""
        return COMPUTED in (self.before, self.after)


@dataclass(frozen=True, eq=False)
class Difference:
    """One node with its edits or, with no edits, connected nodes that only one side has."""

    base: Sequence[int]
    head: Sequence[int]
    edits: Sequence[Edit] = ()


class GraphDiff:
    def __init__(self, base: Outline, head: Outline) -> None:
        self.base, self.head = base, head
        self.in_head = match(base, head)
        self.in_base = {new: old for old, new in self.in_head.items()}

    @cached_property
    def differences(self) -> list[Difference]:
        changed = (
            Difference([old], [new], edits)
            for new, old in sorted(self.in_base.items())
            if (edits := [*self._edits(old, new), *self._rewiring(old, new)])
        )
        return [*changed, *self._regions()]

    def nodes(self, difference: Difference) -> tuple[list[OutlineNode], list[OutlineNode]]:
        """Returns its nodes on base and on head, less inputs and outputs that came or went."""
        old, new = (
            [side.nodes[i] for i in own if difference.edits or not side.nodes[i].is_interface]
            for side, own in ((self.base, difference.base), (self.head, difference.head))
        )
        return old, new

    def computes(self, difference: Difference) -> bool:
        """Whether it is about values, and not just about how shapes are prepared."""
        on_base = self.base.computing.intersection(difference.base)
        return bool(on_base or self.head.computing.intersection(difference.head))

    def place(self, difference: Difference) -> list[int]:
        """Returns its nodes in head or, if they were removed, their consumers or producers."""
        for edges in () if difference.head else (self.base.consumers, self.base.producers):
            near = (edge.node for index in difference.base for edge in edges[index])
            if found := [self.in_head[index] for index in near if index in self.in_head]:
                return found
        return list(difference.head)

    def _edits(self, old: int, new: int) -> Iterator[Edit]:
        ours, theirs = self.head.nodes[new], self.base.nodes[old]
        for name in {**ours.settings, **theirs.settings} if ours.label != theirs.label else ():
            before, after = (n.settings.get(name, n.defaults.get(name)) for n in (theirs, ours))
            if before != after and not (name in _AXES and self._same_axes(new, before, after)):
                yield Edit(name, before, after)

    def _same_axes(self, new: int, *values: Hashable) -> bool:
        """Whether two values differ only in the end from which they count."""
        node = self.head.nodes[new]
        tensors = node.outputs if node.kind == "Unsqueeze" else [name for _, name in node.reads]
        if not (tensors and (rank := self.head.rank(tensors[0]))):
            return False
        before, after = (
            [axis % rank if isinstance(axis, int) else axis for axis in axes]
            for axes in (value if isinstance(value, tuple) else [value] for value in values)
        )
        return before == after

    def _rewiring(self, old: int, new: int) -> Iterator[Edit]:
        """Yields the operands that come from another node, of those that both sides have."""
        before = Counter(
            edge._replace(node=self.in_head.get(edge.node, -1)) for edge in self.base.producers[old]
        )
        after = Counter(self.head.producers[new])
        if before == after:
            return
        gained = list((after - before).elements())
        for lost in (before - after).elements():
            if other := next((edge for edge in gained if edge.operand == lost.operand), None):
                gained.remove(other)
                ends = {lost.node, other.node}
                if all(end in self.in_base and end in self.head.computing for end in ends):
                    yield Edit(READS, self._source(lost), self._source(other))

    def _source(self, edge: Edge) -> str:
        node = self.head.nodes[edge.node]
        return (f"output {edge.output} of " if len(node.outputs) > 1 else "") + node.node.name

    def _regions(self) -> Iterator[Difference]:
        """Yields what was removed together with what feeds the same operand in its place."""
        links: dict[Hashable, list[Hashable]] = defaultdict(list)
        lone: list[tuple[int, int]] = []
        sides = (self.base, self.in_head), (self.head, self.in_base)
        for side, (outline, twins) in enumerate(sides):
            for index in (index for index in range(len(outline.nodes)) if index not in twins):
                lone.append((side, index))
                computes = index in outline.computing
                for edge in outline.consumers[index]:
                    other: Hashable = side, edge.node
                    if edge.node in twins:
                        other = computes, edge.node if side else twins[edge.node], edge.operand
                    elif computes != (edge.node in outline.computing):
                        # One shape calculation may serve every layer, and must not join them.
                        continue
                    links[side, index].append(other)
                    links[other].append((side, index))
        left = set(lone)
        for start in filter(left.__contains__, lone):
            own = sorted(left.intersection(reachable([start], links.__getitem__)))
            left.difference_update(own)
            yield Difference([i for side, i in own if not side], [i for side, i in own if side])
