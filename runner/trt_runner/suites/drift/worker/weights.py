"""Which weights changed. A new name, type or layout is no change."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_runner.execution.comparison.sketch import Sketch, SketchSet, are_near, sketch_of
from trt_runner.execution.comparison.tolerance import Rounding
from trt_runner.models.graph import Graph, Structure
from trt_runner.suites.drift.findings import WeightChanges

_SAME = {"fp32": 1e-6, "fp16": 1e-3, "bf16": 8e-3}
_MOST_ROWS = 64


def weight_changes(head: Graph, base: Graph, rounding: Rounding) -> WeightChanges:
    ours, theirs = head.structure(), base.structure()
    compare = _by_place if ours.operators == theirs.operators else _by_value
    return compare(head, ours, base, theirs, _SAME[rounding.precision])


def _by_place(
    head: Graph, ours: Structure, base: Graph, theirs: Structure, share: float
) -> WeightChanges:
    weights, resized = set[str](), set[str]()
    changed, rows = dict[str, str](), dict[int, list[int]]()
    same_graph, exact = ours.wiring is not None and ours.wiring == theirs.wiring, True
    readers = {
        (new, old): tag
        for (new, tag), (old, _) in zip(ours.constants, theirs.constants, strict=True)
    }
    for (name, counterpart), tag in readers.items():
        new, old = _value(head, name), _value(base, counterpart)
        learned = name in ours.weights or "float" in new.dtype.name
        weights |= {name} if learned else set()
        same_form = (new.dtype, new.shape) == (old.dtype, old.shape)
        if same_form and (np.array_equal(new, old) or _same_bits(new, old)):
            continue
        exact = False
        near = _SAME["fp32"] if same_form else share
        if not learned:
            same_graph = False
        elif new.shape != old.shape or not are_near(new, old, near):
            changed.setdefault(name, _shown(head, name, tag))
            has_rows = new.ndim and old.ndim and new.shape[1:] == old.shape[1:]
            if has_rows and (len(new) != len(old) or tag in ours.lookups):
                if not (differing := _changed_rows(new, old)):
                    resized.add(name)
                elif tag in ours.lookups:
                    rows[len(new)] = differing
    return WeightChanges(
        len(weights),
        list(changed.values()),
        resized=len(resized),
        same_graph=same_graph,
        exact=exact,
        rows=rows,
        tensors=list(changed),
    )


def _by_value(
    head: Graph, ours: Structure, base: Graph, theirs: Structure, share: float
) -> WeightChanges:
    """Pairs the weights by value, less scalars: exporters spell a formula with different ones."""

    def each(
        graph: Graph, structure: Structure, sketch: Callable[[Any], list[Sketch]]
    ) -> dict[str, list[Sketch]]:
        readers = dict(reversed(structure.constants))
        names = dict.fromkeys(name for name, _ in structure.constants)
        return {
            _shown(graph, name, readers[name]): sketch(_value(graph, name))
            for name in names
            if name in structure.weights
        }

    old = each(base, theirs, lambda value: [sketch_of(value)])
    on_base = SketchSet((sketch for [sketch] in old.values()), share)

    def layouts(value: NDArray[Any]) -> list[Sketch]:
        """Gemm and MatMul store one layer's weights transposed."""
        plain = sketch_of(value)
        return [plain] if value.ndim != 2 or plain in on_base else [plain, sketch_of(value.T)]

    new = each(head, ours, layouts)
    on_head = SketchSet((sketch for sketches in new.values() for sketch in sketches), share)
    changed = [name for name, sketches in new.items() if not any(s in on_base for s in sketches)]
    lost = sum(sketch not in on_head for [sketch] in old.values())
    return WeightChanges(len(new), changed, max(0, lost - len(changed)))


def _value(graph: Graph, name: str) -> NDArray[Any]:
    return np.asarray(graph.value(name))


def _same_bits(new: NDArray[Any], old: NDArray[Any]) -> bool:
    """Whether two arrays with a NaN, which is not equal to itself, have the same bytes."""
    return bool((new != new).any()) and new.tobytes() == old.tobytes()


def _shown(graph: Graph, name: str, reader: str) -> str:
    """Names a weight, with its reader if the exporter has only numbered it."""
    own = graph.untagged(name)
    told = own.endswith(("weight", "bias"))
    return own if told else f"{own} (read by {graph.origins[reader].node.name})"


def _changed_rows(new: NDArray[Any], old: NDArray[Any]) -> list[int]:
    shared = min(len(new), len(old))
    differs = (new[:shared] != old[:shared]).any(axis=tuple(range(1, new.ndim)))
    return [int(row) for row in np.flatnonzero(differs)[:_MOST_ROWS]]
