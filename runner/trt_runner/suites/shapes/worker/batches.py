"""Does one sample's output depend on the other samples in its batch?

The model runs on a batch, on the same with the other samples replaced, and on the same with the
first sample replaced. A value that changes both times depends on both, whatever a tensor's layout.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.results import Result
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import measure
from trt_runner.execution.comparison.search import first_bad_tensor
from trt_runner.execution.comparison.tolerance import rounding_of
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.facts import TensorSpec
from trt_runner.suites import unknown_nodes
from trt_runner.suites.shapes import messages
from trt_runner.suites.step import Step

_NOISE = 1e-4
# Dynamic quantization takes its scales from the whole batch, which mixes every later tensor a
# little. A node that mixes samples does so grossly, and all at once.
_GROSS, _JUMP = 0.3, 3


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    if parts := session.parts:
        results = check(parts.before, step) if parts.before else ()
        yield from (unknown_nodes.before(result, parts) for result in results)
        return
    # The probes report a model that does not run.
    with suppress(RunError, NotRunError):
        for index, profile in enumerate(session.profiles):
            axis = batch_dimension(profile)
            if axis and profile.dims[axis].max > 1:
                dim = profile.dims[axis]
                sizes = profile.corner("opt") | {axis: max(2, dim.min, dim.multiple_of)}
                plain = session.inputs.generated(sizes, index)
                if _is_the_same_whole(session, plain):
                    yield messages.samples_are_independent(step, quantized=False)
                else:
                    yield from _check(session, step, axis, _batches(session, plain, axis))
                return


def _is_the_same_whole(session: ModelSession, batch: Batch) -> bool:
    """False for a batch that is not run one sample at a time."""
    reference, rounding = session.reference, rounding_of(session)
    if not (split := reference.split_of(batch)):
        return False
    alone, together = reference.run(batch), reference.run(batch, again=True)
    found = [measure(n, together[n], alone[n], rounding) for n in alone if n in split.axes]
    return bool(found) and not any(difference.problem for difference in found)


def _check(
    session: ModelSession, step: Step, axis: str, batches: Sequence[Batch]
) -> Iterator[Result]:
    first, second = (session.reference.run(batch, again=True) for batch in batches[:2])
    facts, size = session.task.facts, batches[0].sizes[axis]
    rounding = rounding_of(session)
    found = [
        measure(spec.name, own[1], own[0], rounding)
        for spec in facts.outputs
        if spec.name not in session.random_nodes
        if (own := _first_samples(spec, axis, size, first, second))
    ]
    if not found:
        return
    quantized = any(operator.startswith("DynamicQuantize") for operator in facts.operators)
    moved = [difference for difference in found if difference.problem]
    names = [difference.name for difference in moved]
    tag = _mixer(session, batches, names, quantized=quantized) if moved else None
    if not moved or (quantized and not tag):
        yield messages.samples_are_independent(step, quantized=bool(moved))
        return
    error = max(difference.max_abs_error for difference in moved)
    yield messages.samples_mix(step, names, error, axis, session.graph.origins.get(tag or ""))


def _batches(session: ModelSession, plain: Batch, axis: str) -> list[Batch]:
    profile, sizes = session.profiles[plain.profile_index], plain.sizes
    other = session.inputs.generated(sizes, plain.profile_index, seed=1)
    feeds = [dict(plain.feed) for _ in range(3)]
    for spec in profile.inputs:
        axes, domain = profile.axes[spec.name], session.graph.domain(spec)
        # Padding stays as it is: what a model gives for it may well depend on the longest sample.
        if axes.count(axis) != 1 or domain.is_length or spec.is_shape:
            continue
        own, new = plain.feed[spec.name], other.feed[spec.name]
        if domain.is_mask:
            # The full row goes first, since padding would hide a change or show a harmless one.
            for feed in feeds:
                feed[spec.name] = np.roll(own, -1, axes.index(axis))
            continue
        if own.dtype.kind == "f" and own.size:
            # Two samples of noise have the same mean and range, which real ones do not.
            own = ((own + own.min()) / 2).astype(own.dtype)
        is_first = (np.arange(sizes[axis]) == 0).reshape([-1 if a == axis else 1 for a in axes])
        variants = own, np.where(is_first, own, new), np.where(is_first, new, own)
        for feed, values in zip(feeds, variants, strict=True):
            feed[spec.name] = values
    return [replace(plain, feed=feed) for feed in feeds]


def _first_samples(spec: TensorSpec, axis: str, size: int, *runs: Tensors) -> list[NDArray[Any]]:
    """Nothing for an output that has no row for each sample, such as a loss or a list of boxes."""
    values, dims = [run[spec.name] for run in runs], spec.true_dims
    if not all(isinstance(v, np.ndarray) and v.shape == values[0].shape for v in values):
        return []
    shape = values[0].shape
    places = [place for place, dim in enumerate(dims) if dim == axis]
    if not places and len(dims) == len(shape):
        # Exporters often give an output's axes names of their own.
        places = [p for p, dim in enumerate(dims) if not isinstance(dim, int) and shape[p] == size]
    if len(places) != 1 or shape[places[0] : places[0] + 1] != (size,):
        return []
    return [value.take([0], places[0]) for value in values]


def _mixer(
    session: ModelSession, batches: Sequence[Batch], outputs: list[str], *, quantized: bool
) -> str | None:
    """Returns the tag of the node in which the samples first meet."""
    flow, before = session.graph.flow, 0.0

    def mixes(_: str, values: list[NDArray[Any]]) -> bool:
        nonlocal before
        share = 0 if quantized and values[0].size == 1 else _mixed_share(*values)
        limit = max(_GROSS, _JUMP * before) if quantized else _NOISE
        before = max(before, share)
        return share > limit

    runs = [(session.reference, batch) for batch in batches]
    if tensor := first_bad_tensor(runs, flow.floats_before(outputs), mixes):
        return flow.producer(tensor)
    return None if quantized else flow.producer(outputs[0])


def _mixed_share(plain: NDArray[Any], *others: NDArray[Any]) -> float:
    """Of all that changes in a tensor, the share that changes with either sample."""
    if any(other.shape != plain.shape for other in others):
        return 0
    with np.errstate(invalid="ignore", over="ignore"):
        a, b = (np.nan_to_num(np.abs(other - plain), posinf=0).astype(float) for other in others)
    whole = np.linalg.norm(np.maximum(a, b))
    return float(np.linalg.norm(np.minimum(a, b)) / whole) if whole else 0
