"""Finds the sizes of a profile that an engine was not built for.

Torch-TensorRT applies a profile only to an axis that is a symbol of its own. For one such as
``batch * length`` it takes each symbol as at least 2, and the max, if none was exported, as 4096
times the min. The engine builds, and then rejects its input at run time.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

Corners = dict[str, dict[Any, int]]
"""Each symbol's value at ``min`` and at ``max``."""


def corners_of(program: Any, shapes: dict[str, list[list[int]]]) -> Corners:
    corners: Corners = {"min": {}, "max": {}}
    for node in program.graph.find_nodes(op="placeholder"):
        if node.name not in shapes:
            continue
        low, _, high = shapes[node.name]
        for size, least, most in zip(node.meta["val"].shape, low, high, strict=True):
            if isinstance(size, torch.SymInt) and len(size.node.expr.free_symbols) == 1:
                # An input's axis is at most `scale * symbol + offset`.
                [symbol] = size.node.expr.free_symbols
                offset, at_one = (int(size.node.expr.subs(symbol, n)) for n in (0, 1))
                for name, end in (("min", least), ("max", most)):
                    corners[name].setdefault(symbol, (end - offset) // (at_one - offset))
    return corners


def uncovered(part: Any, inputs: Any, corners: Corners) -> Iterator[tuple[Any, str, str]]:
    """Yields the placeholder, corner and reason for each axis that leaves the engine's range."""
    for node, given in zip(part.graph.find_nodes(op="placeholder"), inputs, strict=True):
        fake = node.meta.get("val")
        if not (isinstance(given.shape, dict) and isinstance(fake, (torch.Tensor, torch.SymInt))):
            continue
        sizes = fake.shape if isinstance(fake, torch.Tensor) else [fake]
        # A complex tensor is bound with one more axis.
        ranges = zip(sizes, given.shape["min_shape"], given.shape["max_shape"], strict=False)
        for size, low, high in ranges:
            for corner, values in corners.items() if isinstance(size, torch.SymInt) else ():
                needed = size.node.expr.subs(values)
                if needed.is_Integer and not low <= needed <= high:
                    reason = f"an axis of {node.name} is {needed}, and the engine that reads it"
                    yield node, corner, f"{reason} takes {low} to {high}"
