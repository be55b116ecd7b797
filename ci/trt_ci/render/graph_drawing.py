"""Draws the changed part of a graph as SVG, base beside head.

The page's policy admits no further style or script, so the drawing has only presentation
attributes. Marks and dashes repeat what its colors say, for print.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from markupsafe import Markup

from trt_ci.render.escape import clip, visible_lines
from trt_ci.results import ExcerptNode, GraphExcerpt
from trt_ci.wording import count

# Two panels of this width fit a phone at about their own size.
_PANEL, _GUTTER, _TITLE = 174, 6, 24
_LANE, _MOST_LANES = 7, 4
_LINE, _PADDING, _GAP = 14, 9, 16
_CHARACTER = 6.65
"""The width of one at 11 px, in a monospaced font."""
_LOOKS = {
    "same": ("#8b949e", ""),
    "changed": ("#c98a00", "~ "),
    "added": ("#2da44e", "+ "),
    "removed": ("#e5484d", "- "),
}
_Edges = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class _Row:
    """A node has one row in both panels, so the two sides line up."""

    node: ExcerptNode
    top: int
    height: int

    @property
    def bottom(self) -> int:
        return self.top + self.height


def drawing(excerpt: GraphExcerpt) -> Markup:
    """Returns a figure as wide as its container."""
    rows = _rows(excerpt.nodes)
    width, height = 2 * _PANEL + _GUTTER, max((row.bottom for row in rows), default=_TITLE) + 2
    panels = Markup('<g>{}</g><g transform="translate({} 0)">{}</g>').format(
        Markup().join(_panel("Base", rows, excerpt.base_edges, excerpt.base_paths)),
        _PANEL + _GUTTER,
        Markup().join(_panel("Head", rows, excerpt.head_edges, excerpt.head_paths)),
    )
    rest = f"Not drawn: {count(excerpt.omitted, 'more node')}."
    if excerpt.base_paths or excerpt.head_paths:
        rest += " A dotted edge passes through what is not drawn."
    return Markup(
        '<figure class="graph-excerpt"><svg role="img" aria-label="{}" viewBox="0 0 {} {}" '
        'width="100%" font-size="11" '
        'font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace" '
        'fill="currentColor">{}</svg>{}</figure>'
    ).format(
        visible_lines(_description(excerpt)),
        width,
        height,
        panels,
        Markup("<figcaption>{}</figcaption>").format(rest) if excerpt.omitted else "",
    )


def _rows(nodes: Sequence[ExcerptNode]) -> list[_Row]:
    """Returns each node's row. What was added lies beside what was removed."""
    rows, free = [], {"removed": _TITLE, "added": _TITLE}
    for node in nodes:
        sides = [node.state] if node.state in free else list(free)
        lines = 2 + max(len(_wrapped(node.before)), len(_wrapped(node.after)))
        rows.append(_Row(node, max(free[side] for side in sides), _PADDING + _LINE * lines))
        free |= dict.fromkeys(sides, rows[-1].bottom + _GAP)
    return rows


def _description(excerpt: GraphExcerpt) -> str:
    own = (f"{n.name} ({n.operator}) {n.state}" for n in excerpt.nodes if n.state != "same")
    return f"Base's graph beside head's: {', '.join(own)}"


def _panel(side: str, rows: Sequence[_Row], edges: _Edges, paths: _Edges) -> Iterator[Markup]:
    absent = "added" if side == "Base" else "removed"
    shown = [place for place, row in enumerate(rows) if row.node.state != absent]
    following = dict(pairwise(shown))
    known = [(a, b) for a, b in (*edges, *paths) if a in shown and b in shown]
    lanes = _lanes([(a, b) for a, b in known if following.get(a) != b])
    left = 4 + _LANE * max(lanes.values(), default=0)
    yield Markup('<text x="{}" y="14" font-size="13" font-weight="bold">{}</text>').format(
        left, side
    )
    for a, b in known:
        dashes = "2 2" if (a, b) in paths else "none"
        if lane := lanes.get((a, b)):
            start, end, x = rows[a].bottom - 8, rows[b].top + 10, left - 2 - _LANE * lane + 1
            yield _arrow(f"M{left} {start}H{x}V{end}H{left}", f"M{left} {end}l-5 -3v6z", dashes)
        else:
            x, end = (left + _PANEL) // 2, rows[b].top
            yield _arrow(f"M{x} {rows[a].bottom}V{end}", f"M{x} {end}l-3.5 -6h7z", dashes)
    yield from (_box(rows[place], left, on_base=side == "Base") for place in shown)


def _lanes(edges: _Edges) -> dict[tuple[int, int], int]:
    """Returns a lane beside the boxes, from 1, for each edge that passes other nodes."""
    lanes: dict[tuple[int, int], int] = {}
    for edge in sorted(edges, key=lambda edge: abs(edge[1] - edge[0])):
        taken = Counter(
            lane
            for other, lane in lanes.items()
            # Edges that carry one node's result may share a lane.
            if other[0] != edge[0] and min(other) < max(edge) and min(edge) < max(other)
        )
        lanes[edge] = min(range(1, _MOST_LANES + 1), key=taken.__getitem__)
    return lanes


def _arrow(line: str, tip: str, dashes: str) -> Markup:
    return Markup(
        '<g opacity="0.6"><path d="{}" fill="none" stroke="currentColor" stroke-dasharray="{}"/>'
        '<path d="{}"/></g>'
    ).format(line, dashes, tip)


def _box(row: _Row, left: int, *, on_base: bool) -> Markup:
    node, width = row.node, _PANEL - left - 1
    color, mark = _LOOKS[node.state]
    most = int((width - 10) / _CHARACTER)
    name = (node.base_name if on_base else "") or node.name
    settings = _wrapped(node.before if on_base else node.after)
    lines = [
        (clip(mark + node.operator.removeprefix("aten."), most), "bold"),
        # The end of a name tells the most.
        (name if len(name) <= most else f"…{name[1 - most :]}", "normal"),
        *((clip(text, most), "bold") for text in settings),
    ]
    texts = (
        Markup('<text x="{}" y="{}" font-weight="{}">{}</text>').format(
            left + 5, row.top + 1 + _LINE * number, weight, visible_lines(text)
        )
        for number, (text, weight) in enumerate(lines, 1)
    )
    is_own = node.state != "same"
    return Markup(
        '<g><title>{} ({})</title><rect x="{}" y="{}" width="{}" height="{}" rx="5" stroke="{}" '
        'stroke-width="{}" stroke-dasharray="{}" fill="{}" fill-opacity="{}"/>{}</g>'
    ).format(
        *(
            visible_lines(name),
            visible_lines(node.operator),
            left,
            row.top,
            width,
            row.height,
            color,
        ),
        2 if is_own else 1,
        "5 3" if node.state == "removed" else "none",
        color,
        0.16 if is_own else 0.06,
        Markup().join(texts),
    )


def _wrapped(settings: Sequence[str]) -> list[str]:
    """Returns each setting as one line or, if it is long, as its name and its value."""
    lines = []
    for text in settings:
        cut = text.find("[") if "[" in text else text.rfind(" ") + 1
        lines += [text[:cut].rstrip(), text[cut:]] if len(text) > 20 and cut else [text]
    return lines
