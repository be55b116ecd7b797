"""Groups the differences between two graphs, and orders them by what matters to TensorRT."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from trt_ci.results import GraphChange, Result
from trt_ci.summary.selection import grouped
from trt_ci.wording import count, listing
from trt_runner.models.graph_diff import READS, Difference, GraphDiff
from trt_runner.models.outline import Outline, OutlineNode
from trt_runner.suites.drift.graph.excerpt import excerpt
from trt_runner.suites.drift.graph.importance import HEAVY, Importance, importance
from trt_runner.suites.drift.graph.wording import described, lead
from trt_runner.suites.step import Step

_MOST_LISTED, _MOST_AFTER_AN_EXPORT, _MOST_DRAWN, _MOST_IN_SUMMARY = 10, 3, 4, 3


@dataclass(frozen=True)
class _Group:
    members: Sequence[Difference]
    alike: bool = True
    """Otherwise the same settings changed, but to other values."""


def graph_result(step: Step, diff: GraphDiff, *, other_exporter: bool) -> Iterator[Result]:
    """Yields the result that lists the graph's changes, if there are any."""
    found = [each for each in diff.differences if any(diff.nodes(each))]
    groups = _grouped(diff, list(filter(diff.computes, found)))
    if other_exporter and len(groups) > _MOST_AFTER_AN_EXPORT and _has_other_layout(diff, found):
        groups = _grouped(diff, [each for each in found if _is_more_than_spelling(diff, each)])
        opening = "rewritten in many other places" if groups else "rewritten in many places"
        rest = [_overview(diff, f"{opening}, as by another exporter")]
    elif len(groups) > _MOST_LISTED:
        rest = [_overview(diff, count(len(groups) - _MOST_LISTED, "further change"))]
    else:
        of_shapes = [each for each in found if not diff.computes(each)]
        rest = [_shape_calculations(diff, of_shapes)] if of_shapes else []
    changes = [
        _change(diff, group, drawn=place < _MOST_DRAWN)
        for place, group in enumerate(groups[:_MOST_LISTED])
    ] + rest
    if texts := [change.text for change in changes]:
        more = len(texts) - _MOST_IN_SUMMARY
        brief = [*texts[:_MOST_IN_SUMMARY], count(more, "more change")] if more > 1 else texts
        yield step.passed(
            "static",
            f"Graph: {'; '.join(texts)}.",
            "graph",
            summary="; ".join(brief),
            role="difference",
            graph_changes=changes,
        )


def _has_other_layout(diff: GraphDiff, differences: Sequence[Difference]) -> bool:
    """Whether shapes are handled in another way, which a new opset alone does not bring."""
    nodes = (node for each in differences for side in diff.nodes(each) for node in side)
    return any(importance(node) == Importance.LAYOUT for node in nodes)


def _is_more_than_spelling(diff: GraphDiff, difference: Difference) -> bool:
    """Whether another exporter alone would not explain it."""
    old, new = diff.nodes(difference)
    if not diff.computes(difference):
        return False
    if difference.edits:
        stated = (edit.name != READS and not edit.is_computed for edit in difference.edits)
        is_sure = new[0].weights or importance(new[0]) <= Importance.LIMITED
        return bool(is_sure and not new[0].moves and any(stated))
    notable = (importance(node) <= Importance.DATA_DEPENDENT for node in (*old, *new))
    quantizers = ("QuantizeLinear" in node.kind for node in (*old, *new))
    return any(notable) or any(quantizers) or _heavy(old) != _heavy(new)


def _grouped(diff: GraphDiff, differences: Sequence[Difference]) -> list[_Group]:
    """Returns the differences with their repeats, the most important first."""

    def kind(each: Difference) -> Hashable:
        sides = (tuple(sorted(node.node.operator for node in side)) for side in diff.nodes(each))
        return *sides, *(edit.name for edit in each.edits)

    groups: list[_Group] = []
    for alike in grouped(differences, kind).values():
        by_values = grouped(alike, lambda each: tuple(e for e in each.edits if e.name != READS))
        if len(by_values) > 2:
            groups.append(_Group([e for same in by_values.values() for e in same], alike=False))
        else:
            groups += map(_Group, by_values.values())

    def rank(group: _Group) -> tuple[int, int, int]:
        first = group.members[0]
        old, new = diff.nodes(first)
        level = min(map(importance, [*old, *new])) if diff.computes(first) else Importance.SHAPES
        if any(edit.name == "type" for edit in first.edits):
            level = min(level, Importance.PRECISION)
        elif first.edits and level == Importance.ABSENT_FROM_RELEASES:
            # The operator itself is no news.
            level = Importance.LIMITED
        return level, -len(group.members), min(diff.place(first), default=0)

    return sorted(groups, key=rank)


def _change(diff: GraphDiff, group: _Group, *, drawn: bool) -> GraphChange:
    first, repeats = group.members[0], len(group.members)
    text = described(diff, first)
    if not group.alike:
        text += f", and likewise in {count(repeats - 1, 'more layer')}"
    elif repeats == 2 == _chances(diff, first):
        text += ", in both layers"
    elif repeats > 1:
        is_all = repeats == _chances(diff, first)
        text += f", in all {repeats:,} layers" if is_all else f", in {repeats:,} places"
    new = diff.nodes(first)[1]
    # What was removed has no line in head, but its consumer's is near.
    new = new or [diff.head.nodes[index] for index in diff.place(first)[:1]]
    return GraphChange(
        text=text,
        node=lead(new).node if new else None,
        excerpt=excerpt(diff, first) if drawn else None,
    )


def _chances(diff: GraphDiff, difference: Difference) -> float:
    """Returns how many places of base look like this difference's."""
    base = diff.base
    if old := diff.nodes(difference)[0]:
        label = lead(old).label
        return sum(n.label == label for n in base.nodes) / sum(n.label == label for n in old)
    feeding = (edge.node for index in difference.head for edge in diff.head.producers[index])
    known = [diff.in_base[index] for index in feeding if index in diff.in_base]
    return sum(node.label == base.nodes[known[0]].label for node in base.nodes) if known else 0


def _shape_calculations(diff: GraphDiff, differences: Sequence[Difference]) -> GraphChange:
    groups = _grouped(diff, differences)
    if len(groups) == 1:
        change = _change(diff, groups[0], drawn=False)
        return change.but(text=f"in shapes and constants, {change.text}")
    nodes = sum(max(len(each.base), len(each.head)) for each in differences)
    return GraphChange(text=f"{nodes:,} nodes that compute shapes and constants differ")


def _overview(diff: GraphDiff, opening: str) -> GraphChange:
    """Returns one line for all that is too much to list."""
    base, head = diff.base, diff.head
    old, new = _heavy(base.nodes), _heavy(head.nodes)
    facts = [f"{base.size:,} → {head.size:,} nodes"]
    if old or new:
        products = f"still {new:,}" if old == new else f"{old:,} → {new:,}"
        facts.append(f"convolutions and matrix products {products}")
    fresh, gone = _only_in(head, base), _only_in(base, head)
    for word, nodes in (("now with", fresh), ("without", gone)):
        names = dict.fromkeys(node.node.operator for node in sorted(nodes, key=importance))
        facts += [f"{word} {listing(list(names), 3)}"] if names else []
    return GraphChange(text=f"{opening}: {', '.join(facts)}")


def _heavy(nodes: Sequence[OutlineNode]) -> int:
    return sum(node.kind in HEAVY for node in nodes)


def _only_in(ours: Outline, theirs: Outline) -> list[OutlineNode]:
    """Returns the nodes that matter among those whose operator the other side lacks."""
    known = {node.node.operator for node in theirs.nodes}
    lone = (ours.nodes[index] for index in sorted(ours.computing))
    return [n for n in lone if n.node.operator not in known and importance(n) < Importance.LAYOUT]
