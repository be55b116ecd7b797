"""Finds each of base's nodes in head, whatever their names and their order in the file.

Names change with each export, and graph edit distance is too slow.
Inputs, outputs and unchanged weights are anchors. A match spreads from them along the edges, and an
alignment of both sides' canonical orders bridges the gaps. Only then may settings differ.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from rapidfuzz.distance import Levenshtein

from trt_runner.models.outline import Edge, Outline, OutlineNode

_Key = Callable[["_Side", Edge], Hashable]
_KEYS: tuple[_Key, ...] = (
    lambda side, edge: (side.contexts[edge.node], edge.operand, edge.output),
    lambda side, edge: (side.labels[edge.node], edge.operand, edge.output),
    lambda side, edge: side.labels[edge.node],
    lambda side, edge: (side.operators[edge.node], edge.operand, edge.output),
    lambda side, edge: side.operators[edge.node],
)
"""What the neighbors of two matched nodes may have in common, from the most to the least."""
_WITH_SAME_SETTINGS = 3
_CONTEXT_RADIUS = 3


def match(base: Outline, head: Outline) -> dict[int, int]:
    """Returns head's node for each of base's that has one. The two have the same operator."""
    if base.producers == head.producers and _skeleton(base) == _skeleton(head):
        return {index: index for index in range(len(base.nodes))}
    matching = _Matching(_Side(base), _Side(head))
    matching.anchor(lambda _, node: (node.kind, node.node.name) if node.is_interface else None)
    matching.surround(matching.anchor(_fingerprint))
    matching.spread(_WITH_SAME_SETTINGS)
    matching.bridge(lambda side: side.labels, _WITH_SAME_SETTINGS)
    matching.spread(len(_KEYS))
    matching.bridge(lambda side: side.operators, len(_KEYS))
    return matching.base.twins


def _skeleton(outline: Outline) -> list[str]:
    return [str(node) if node.is_interface else node.node.operator for node in outline.nodes]


def _fingerprint(outline: Outline, node: OutlineNode) -> Hashable:
    """Returns a few values of a node's weight, which a transposition leaves in place."""
    values = outline.value(node.weights[0]) if node.weights else None
    if values is None or not values.size:
        return None
    return node.node.operator, values.size, values.item(0), values.item(-1)


class _Side:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.twins: dict[int, int] = {}
        self.operators: list[int] = [hash(node.node.operator) for node in outline.nodes]
        self.labels: list[int] = [node.label for node in outline.nodes]
        self.contexts: list[int] = self.labels
        for _ in range(_CONTEXT_RADIUS):
            known = self.contexts
            self.contexts = [
                hash((own, *(sum(known[edge.node] for edge in edges) for edges in both)))
                for own, *both in zip(known, outline.producers, outline.consumers, strict=True)
            ]

    def free_neighbors(self, index: int) -> list[list[Edge]]:
        """Returns a node's producers and its consumers, less those that are matched."""
        both = self.outline.producers[index], self.outline.consumers[index]
        return [[edge for edge in edges if edge.node not in self.twins] for edges in both]


class _Matching:
    def __init__(self, base: _Side, head: _Side) -> None:
        self.base, self.head = base, head
        self._pending: list[tuple[int, int]] = []
        """A heap of the next key to try at each matched node of base."""

    def anchor(self, key: Callable[[Outline, OutlineNode], Hashable]) -> list[int]:
        """Matches the nodes whose key no other node of their side has, and returns base's."""
        old, new = (
            [(key(side.outline, node), index) for index, node in enumerate(side.outline.nodes)]
            for side in (self.base, self.head)
        )
        return [pair[0] for pair in _unique_pairs(old, new) if self._add(*pair)]

    def surround(self, anchors: Iterable[int]) -> None:
        """Spreads from these nodes at one pace, so that each node follows the nearest."""
        reached = list(anchors)
        for index in reached:
            for key in _KEYS[:_WITH_SAME_SETTINGS]:
                reached += self._match_neighbors(index, key) or ()

    def spread(self, keys: int) -> None:
        """Spreads by that many of the keys, from the first nodes on.

        Where layers are all alike, two fronts would meet out of step.
        """
        while self._pending and self._pending[0][0] < keys:
            level, index = heapq.heappop(self._pending)
            if self._match_neighbors(index, _KEYS[level]) is not None:
                heapq.heappush(self._pending, (level + 1, index))

    def bridge(self, tokens: Callable[[_Side], list[int]], keys: int) -> None:
        """Matches nodes that have the same token and the same place among the matched ones."""
        old = [i if i in self.base.twins else token for i, token in enumerate(tokens(self.base))]
        new = [self.head.twins.get(i, token) for i, token in enumerate(tokens(self.head))]
        numbers: dict[int, int] = {}
        old, new = ([numbers.setdefault(t, len(numbers)) for t in side] for side in (old, new))
        for block in Levenshtein.opcodes(old, new).as_matching_blocks():
            for offset in range(block.size):
                self._add(block.a + offset, block.b + offset)
                self.spread(keys)

    def _match_neighbors(self, index: int, key: _Key) -> list[int] | None:
        """Returns base's nodes that it matched, or None if none are left to match there."""
        both = self.base.free_neighbors(index), self.head.free_neighbors(self.base.twins[index])
        if not (candidates := [each for each in zip(*both, strict=True) if all(each)]):
            return None
        return [
            pair[0]
            for old, new in candidates
            for pair in _unique_pairs(
                ((key(self.base, edge), edge.node) for edge in old),
                ((key(self.head, edge), edge.node) for edge in new),
            )
            if self._add(*pair)
        ]

    def _add(self, old: int, new: int) -> bool:
        """Matches two nodes unless either has a match, and returns whether it did."""
        if old in self.base.twins or new in self.head.twins:
            return False
        self.base.twins[old], self.head.twins[new] = new, old
        heapq.heappush(self._pending, (0, old))
        return True


def _unique_pairs(
    old: Iterable[tuple[Hashable, int]], new: Iterable[tuple[Hashable, int]]
) -> Iterator[tuple[int, int]]:
    """Yields the two nodes of each key that one node of each side has. None is no key."""
    holders: dict[Hashable, tuple[set[int], set[int]]] = defaultdict(lambda: (set(), set()))
    for side, keyed in enumerate((old, new)):
        for key, index in keyed:
            holders[key][side].add(index)
    for key, (ours, theirs) in holders.items():
        if key is not None and len(ours) == len(theirs) == 1:
            yield ours.pop(), theirs.pop()
