"""Words one difference between two graphs."""

from collections import Counter
from collections.abc import Hashable, Sequence

from trt_ci.wording import listing
from trt_runner.models.graph_diff import READS, Difference, Edit, GraphDiff
from trt_runner.models.outline import Outline, OutlineNode
from trt_runner.suites.drift.graph.importance import importance

_OF_SHAPE = "of shape "
_OPEN_END = 2**31 - 1
_LONGEST_VALUE, _MOST_OPERATORS = 60, 3


def described(diff: GraphDiff, difference: Difference) -> str:
    """Returns a phrase such as ``stem (Conv): strides 2 → 1``."""
    old, new = diff.nodes(difference)
    if difference.edits:
        return f"{new[0]}: {listing([_edited(edit) for edit in difference.edits], 3)}"
    if not (old or new):
        side, own = (
            (diff.head, difference.head) if difference.head else (diff.base, difference.base)
        )
        node = side.nodes[own[0]]
        return f"{'added' if difference.head else 'removed'} the {node.kind} {node.node.name}"
    if old and new:
        return f"{lead(new).node.name}: {_operators(old)} → {_operators(new)}"
    if new:
        return f"added {_nodes(new)}{_where(diff.head, difference.head)}"
    return f"removed {_nodes(old)}{_where(diff.base, difference.base)}"


def lead(nodes: Sequence[OutlineNode]) -> OutlineNode:
    """Returns the node that stands for these: the last of the most important."""
    return min(reversed(nodes), key=importance)


def _operators(nodes: Sequence[OutlineNode]) -> str:
    """Returns a list such as ``2 MatMul, Softmax and 3 more``, the most important first."""
    counts = Counter(node.node.operator for node in sorted(nodes, key=importance))
    names = [f"{number:,} {name}" if number > 1 else name for name, number in counts.items()]
    rest = sum(list(counts.values())[_MOST_OPERATORS:])
    return listing([*names[:_MOST_OPERATORS], *([f"{rest:,} more"] if rest else [])])


def shown(value: Hashable) -> str:
    """Returns a setting's value as text."""
    if isinstance(value, tuple):
        text = f"[{', '.join(map(shown, value))}]"
    elif isinstance(value, float):
        text = f"{value:g}"
    elif isinstance(value, int) and value in (_OPEN_END, 2**63 - 1):
        text = "end"
    else:
        text = "none" if value is None else " ".join(str(value).removeprefix(_OF_SHAPE).split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"


def _edited(edit: Edit) -> str:
    if edit.name == READS:
        return f"reads {edit.after} instead of {edit.before}"
    by_shape = any(str(value).startswith(_OF_SHAPE) for value in (edit.before, edit.after))
    name = f"{edit.name} shape" if by_shape and not edit.is_computed else edit.name
    return f"{name} {shown(edit.before)} → {shown(edit.after)}"


def _nodes(nodes: Sequence[OutlineNode]) -> str:
    first = lead(nodes)
    rest = [node for node in nodes if node is not first]
    return f"{first} with {_operators(rest)}" if rest else str(first)


def _where(outline: Outline, own: Sequence[int]) -> str:
    """Returns the neighbor by which a reader finds these nodes."""
    inside = set(own)
    for word, edges in (("after", outline.producers), ("before", outline.consumers)):
        near = (edge.node for index in own for edge in edges[index] if edge.node not in inside)
        if found := [index for index in near if index in outline.computing]:
            return f" {word} {outline.nodes[found[0]].node.name}"
    return ""
