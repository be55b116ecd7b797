"""Cuts the nodes of one difference, with their neighbors, out of both graphs."""

from collections.abc import Collection, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from trt_ci.results import ExcerptNode, GraphExcerpt
from trt_runner.models.dataflow import reachable
from trt_runner.models.graph_diff import READS, Difference, GraphDiff
from trt_runner.models.outline import Outline
from trt_runner.suites.drift.graph.importance import importance
from trt_runner.suites.drift.graph.wording import shown

_MOST_OWN, _MOST_NEIGHBORS, _MOST_EDGES = 6, 3, 72
_Pair = tuple[int | None, int | None]
"""A node's place in base's outline and in head's."""


def excerpt(diff: GraphDiff, difference: Difference) -> GraphExcerpt:
    outlines = diff.base, diff.head

    def pair(side: int, index: int) -> _Pair:
        return (diff.in_base.get(index), index) if side else (index, diff.in_head.get(index))

    own = [_core(diff, side, difference) for side in (0, 1)]
    chosen = dict.fromkeys(pair(side, index) for side in (0, 1) for index in own[side])
    for direction in ("producers", "consumers"):
        near = [
            (edge.node not in outline.computing, pair(side, edge.node))
            for side, outline in enumerate(outlines)
            for index in own[side]
            for edge in getattr(outline, direction)[index]
        ]
        near.sort(key=lambda entry: (None in entry[1], entry[0]))
        others = dict.fromkeys(node for _, node in near if node not in chosen)
        chosen |= dict.fromkeys(list(others)[:_MOST_NEIGHBORS])
    edges = [
        dict.fromkeys(
            (pair(side, edge.node), node)
            for node in chosen
            if (index := node[side]) is not None
            for edge in outline.producers[index]
            if pair(side, edge.node) in chosen
        )
        for side, outline in enumerate(outlines)
    ]
    paths = []
    for side, whole in enumerate((difference.base, difference.head)):
        drawn = {index: node for node in chosen if (index := node[side]) is not None}
        found = ((drawn[a], drawn[b]) for a, b in _paths(outlines[side], whole, drawn))
        paths.append(dict.fromkeys(path for path in found if path not in edges[side]))
    order = _ordered(list(chosen), [*edges[0], *edges[1], *paths[0], *paths[1]])
    base_edges, head_edges, base_paths, head_paths = (
        [(order.index(a), order.index(b)) for a, b in each][:_MOST_EDGES]
        for each in (*edges, *paths)
    )
    every = {pair(0, i) for i in difference.base} | {pair(1, i) for i in difference.head}
    return GraphExcerpt(
        nodes=[_node(diff, difference, *node) for node in order],
        base_edges=base_edges,
        head_edges=head_edges,
        base_paths=base_paths,
        head_paths=head_paths,
        omitted=len(every - chosen.keys()),
    )


def _core(diff: GraphDiff, side: int, difference: Difference) -> list[int]:
    """Returns the difference's nodes on one side that lie nearest to the most important."""
    outline, own = (diff.head, difference.head) if side else (diff.base, difference.base)
    first, inside = sorted(own, key=lambda i: (importance(outline.nodes[i]), -i))[:1], set(own)

    def neighbors(index: int) -> Iterator[int]:
        edges = (*outline.producers[index], *outline.consumers[index])
        return (edge.node for edge in edges if edge.node in inside)

    return sorted(reachable(first, neighbors)[:_MOST_OWN])


def _paths(
    outline: Outline, own: Sequence[int], drawn: Collection[int]
) -> Iterator[tuple[int, int]]:
    """Yields each drawn producer and consumer that the difference's other nodes connect."""
    omitted = set(own).difference(drawn)

    def producers(index: int) -> list[int]:
        return [edge.node for edge in outline.producers[index]]

    for consumer in drawn:
        reached = reachable(producers(consumer), lambda i: producers(i) if i in omitted else ())
        yield from ((producer, consumer) for producer in reached if producer in drawn)


def _ordered(nodes: list[_Pair], edges: list[tuple[_Pair, _Pair]]) -> list[_Pair]:
    before = {node: [a for a, b in edges if b == node] for node in nodes}
    try:
        return list(TopologicalSorter(before).static_order())
    except CycleError:
        # Two nodes have swapped places.
        return nodes


def _node(diff: GraphDiff, difference: Difference, old: int | None, new: int | None) -> ExcerptNode:
    if old is None or new is None:
        node = (diff.base.nodes[old] if old is not None else diff.head.nodes[new or 0]).node
        state = "added" if old is None else "removed"
        return ExcerptNode.of(name=node.name, operator=node.operator, state=state)
    node, base_name = diff.head.nodes[new].node, diff.base.nodes[old].node.name
    edits = difference.edits if new in difference.head else ()
    settings = [edit for edit in edits if edit.name != READS][:3]
    return ExcerptNode(
        name=node.name,
        operator=node.operator,
        state="changed" if edits else "same",
        base_name="" if base_name == node.name else base_name,
        before=[f"{edit.name} {shown(edit.before)}" for edit in settings],
        after=[f"{edit.name} {shown(edit.after)}" for edit in settings],
    )
