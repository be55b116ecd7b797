"""Fits Markdown into a number of bytes by leaving out whole items, the least important first."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any

from trt_ci.render import escape

# A flood of one kind must not wash away every other, so each first shrinks only to this many.
_FEW = 10


class Weight(IntEnum):
    DETAIL = 1
    BACKGROUND = 2
    ROW = 3
    ADVICE = 4
    PROBLEM = 5


@dataclass(frozen=True)
class Section:
    """Items that may be cut from the end. With no items it shows nothing."""

    weight: Weight
    items: Sequence[Any]
    layout: Callable[[Sequence[Any]], str] = "\n".join
    lead: str = ""
    folded: bool = False
    """Shows only ``lead`` until it is opened. ``lead`` is then HTML."""
    most: int | None = None
    url: str | None = None
    """Where a reader finds what was cut."""

    def render(self, room: int) -> str:
        shown = self.items[: min(room, self.most or room)]
        if not shown:
            return ""
        parts = [self.layout(shown)]
        if missing := len(self.items) - len(shown):
            parts.append(f"… and {missing:,} more {_where(self.url)}.")
        if self.folded:
            parts = [f"<details><summary>{self.lead}</summary>", *parts, "</details>"]
        elif self.lead:
            parts.insert(0, self.lead)
        return "\n\n".join(parts)


Block = Section | str


def fit(blocks: Sequence[Block], limit: int, url: str | None) -> str:
    """Joins the blocks in at most ``limit`` bytes of UTF-8. Plain strings are cut last."""
    sections = [block for block in blocks if isinstance(block, Section)]
    room = {
        weight: max((len(each.items) for each in sections if each.weight == weight), default=0)
        for weight in Weight
    }
    notice = f"Cut to fit: the rest is {_where(url)}."

    def join(kept: Sequence[Block]) -> str:
        parts = [b if isinstance(b, str) else b.render(room[b.weight]) for b in kept]
        if len(kept) < len(blocks) or any(s.items and not room[s.weight] for s in sections):
            parts.append(notice)
        return "\n\n".join(filter(None, parts)) + "\n"

    def fits(text: str) -> bool:
        return len(text.encode()) <= limit

    def overflows(weight: Weight, items: int) -> bool:
        room[weight] = items
        return not fits(join(blocks))

    if fits(whole := join(blocks)):
        return whole
    for least in (_FEW, 0):
        for weight in Weight:
            sizes = range(least, room[weight])
            if sizes and not overflows(weight, least):
                too_many = bisect_left(sizes, True, key=partial(overflows, weight))
                room[weight] = sizes[too_many - 1]
                return join(blocks)
    shorter = (join(blocks[:stop]) for stop in reversed(range(len(blocks))))
    return next(filter(fits, shorter), "")


def _where(url: str | None) -> str:
    return f"in the [full report]({escape.url(url)})" if url else "in `trtbot check --format html`"
