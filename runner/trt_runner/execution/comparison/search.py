"""Finds the first bad tensor inside a model, whose tensors do not fit in memory together."""

import math
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.errors import TrtbotError
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch, has_nan
from trt_runner.execution.comparison.agreement import Comparison, measure
from trt_runner.execution.comparison.tolerance import Tolerance
from trt_runner.execution.reference import OnCpu
from trt_runner.execution.runnable import Runnable
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.graph import Graph, Origin, shown_as

Arrays = Sequence[NDArray[Any]]
Runs = Sequence[tuple[Runnable, Batch]]
_FIRST_SHARE, _BYTES_AT_ONCE = 32, 400_000_000
_MOST_SHARES = 4
_VALUES_AT_ONCE = 2**25
"""128 MiB in FP32."""


def first_bad_tensor(
    runs: Runs, names: Sequence[str], is_bad: Callable[[Arrays], object], *, every: bool = False
) -> str | None:
    """Returns the first of the ``inner_tensors`` whose values in these runs are bad."""
    return next(
        (n for n, values in inner_tensors(runs, names, every=every) if is_bad(values)), None
    )


def start_of_bad_chain(
    runs: Runs, graph: Graph, output: str, is_bad: Callable[[Arrays], bool]
) -> Origin | None:
    """Returns the node that starts the unbroken chain of bad tensors which ends in ``output``.

    A tensor that is bad and then masked does no harm, so the search runs backwards.
    """
    flow = graph.flow
    names = [name for name in flow.numbers_before([output]) if name in flow.data]
    try:
        bad = {name: is_bad(values) for name, values in inner_tensors(runs, names)}
    except (RunError, NotRunError):
        return None
    # The largest tensors are passed over, and the chain goes on through them.
    chain, first = {flow.resolved(output)}, output
    for name in reversed(names):
        if name in chain and bad.get(name, True):
            chain.update(flow.operands(name))
            first = name if name in bad else first
    return graph.origin_of(first)


def inner_tensors(
    runs: Runs, names: Sequence[str], *, every: bool = False
) -> Iterator[tuple[str, Arrays]]:
    """Yields each tensor's name and its value in each run. Raises ``RunError``, ``NotRunError``.

    Unless ``every`` one is needed, it keeps to a fixed budget of runs and memory, and passes over
    the largest tensors of the last run: their consumers show the same.
    """
    if not every:
        last, its_batch = runs[-1]
        for some in _shares(names, last.tensor_sizes(its_batch, names)):
            yield from _taken(some, [_copied(model, batch, some) for model, batch in runs])
        return
    done, share = 0, _FIRST_SHARE
    while further := names[done : done + share]:
        held = 1
        for name, values in _taken(further, [model.run(batch, further) for model, batch in runs]):
            held += sum(value.nbytes for value in values)
            yield name, values
        done += share
        # Each share costs a session and a run. Later tensors may be larger, so it grows by steps.
        share = max(_FIRST_SHARE, min(8 * share, share * _BYTES_AT_ONCE // held))


def first_divergence(
    comparison: Comparison,
    batch: Batch,
    outputs: list[str],
    harmless: Collection[str] = (),
    is_bad: Callable[[Arrays], object] | None = None,
) -> str | None:
    """Returns the first float on the way to these outputs that is bad, or beyond the tolerance."""
    names = [name for name in comparison.graph.flow.floats_before(outputs) if name not in harmless]
    usual = Tolerance(comparison.tolerance.precision)
    is_bad = is_bad or (lambda values: measure("", values[0], values[1], usual).problem)
    runs = [(comparison.candidate, batch), (comparison.reference, batch)]
    try:
        return first_bad_tensor(runs, names, is_bad)
    except (RunError, NotRunError, TrtbotError):
        # The mismatch stands, even if the GPU has no room to show where it starts.
        return None


@dataclass(frozen=True)
class NonFinite:
    kind: str
    outputs: list[str]
    tag: str | None
    """The first node on the way to them that gives such a value."""


def non_finite(reference: OnCpu, graph: Graph, batch: Batch, outputs: Tensors) -> NonFinite | None:
    """Finds the outputs with a NaN or else an infinity that is no mask, and where that begins."""
    floats = {n: v for n, v in outputs.items() if isinstance(v, np.ndarray) and v.dtype.kind == "f"}
    if not (bad := [name for name, values in floats.items() if not np.isfinite(values).all()]):
        return None
    nans = has_nan(outputs)
    names, is_bad = graph.flow.floats_before(nans or bad), math.isnan if nans else math.isinf
    # The graph itself reduces each tensor to its peak, so one run shows them all.
    peaks = reference.peaks([batch], names)
    first = next((name for name in names if is_bad(peaks[name])), "")
    tag = graph.flow.producer(first) if first else None
    # Minus infinity is how a model masks a score, unless arithmetic on data made it.
    made = tag is not None and graph.flow.producing_operators(first) & {"Div", "Log", "Reciprocal"}
    if not (nans or made or any(np.isposinf(floats[name]).any() for name in bad)):
        return None
    return NonFinite("NaN" if nans else "infinity", nans or bad, tag)


def _taken(names: Sequence[str], outputs: list[Tensors]) -> Iterator[tuple[str, Arrays]]:
    """Takes each tensor out of the runs' outputs, so that it is freed once it has been seen."""
    return ((name, [run.pop(shown_as(name)) for run in outputs]) for name in names)


def _copied(model: Runnable, batch: Batch, names: list[str]) -> Tensors:
    """Returns copies of these tensors, since an engine's own arrays keep all its memory alive."""
    try:
        outputs = model.run(batch, names)
        return {name: outputs[name].copy() for name in map(shown_as, names)}
    finally:
        model.release()


def _shares(names: Sequence[str], sizes: Mapping[str, int]) -> list[list[str]]:
    """Returns the tensors to show in each run, within the budget."""
    # Without their sizes, all are taken to just fit.
    even = _MOST_SHARES * _VALUES_AT_ONCE // (len(names) + _MOST_SHARES)
    size = {name: sizes.get(name, even) for name in names}
    room, chosen = _MOST_SHARES * _VALUES_AT_ONCE, set()
    # Among those of one size the order is scattered, so that all parts of the model are seen.
    for name in sorted(names, key=lambda name: (size[name], zlib.crc32(name.encode()))):
        if size[name] <= min(room, _VALUES_AT_ONCE):
            room -= size[name]
            chosen.add(name)
    shares: dict[int, list[str]] = {}
    before = 0
    for name in filter(chosen.__contains__, names):
        shares.setdefault(before // _VALUES_AT_ONCE, []).append(name)
        before += size[name]
    return list(shares.values())
