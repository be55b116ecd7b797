"""Does each sample of a batch get its own answer?

The model runs on a batch, and on the same moved up by one place. Each sample that is in both has
then another place and other neighbors, and must get the same answer. Only if one does not do
further runs tell which of the two it depends on.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.results import Result
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.search import Arrays, first_bad_tensor, start_of_bad_chain
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.dataflow import Dataflow
from trt_runner.models.domains import counted_axis
from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import Origin
from trt_runner.models.profiles import Sizes
from trt_runner.suites import unknown_nodes
from trt_runner.suites.shapes import properties
from trt_runner.suites.shapes.worker.property_runs import differ, misses_of, quantizes_dynamically
from trt_runner.suites.step import Step

_NOISE = 1e-4
# Dynamic quantization takes its scales from the whole batch, which mixes every later tensor a
# little. A node that mixes samples does so grossly, and all at once.
_GROSS, _JUMP = 0.3, 3
# One more than the batches that exports are usually traced with.
_SAMPLES, _SMALL_SAMPLES = 3, 5
_SMALL = 4096
"""The most values of a sample that costs next to nothing."""


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    if parts := session.parts:
        results = check(parts.before, step) if parts.before else ()
        yield from (unknown_nodes.before(result, parts) for result in results)
        return
    # Other checks report a model that does not run.
    with suppress(RunError, NotRunError):
        for index, profile in enumerate(session.profiles):
            if isinstance(axis := properties.sample_axis(profile), int):
                small = session.inputs.small
                yield from _judge(_Samples(session, small.profile_index, axis, small.sizes), step)
                return
            if axis and profile.dims[axis].max > 1:
                yield from _check(session, step, index, axis)
                return


def _check(session: ModelSession, step: Step, index: int, axis: str) -> Iterator[Result]:
    profile, inputs = session.profiles[index], session.inputs
    dim, opt = profile.dims[axis], profile.corner("opt")
    usual = inputs.generated(opt | {axis: dim.opt if dim.opt > 1 else dim.max}, index)
    if session.reference.split_of(usual):
        yield properties.samples_are_independent(step, "static")
        return
    one = inputs.small if index == inputs.small.profile_index else inputs.generated(opt, index)
    is_small = sum(values.size for values in one.feed.values()) <= _SMALL * one.sizes[axis]
    wanted = max(dim.min, _SMALL_SAMPLES if is_small else _SAMPLES)
    for size in dict.fromkeys(
        (min(dim.max, wanted + -wanted % dim.multiple_of), usual.sizes[axis])
    ):
        with suppress(RunError):
            yield from _judge(_Samples(session, index, axis, one.sizes | {axis: size}), step)
            return


@dataclass(frozen=True)
class _Samples:
    """Numbered samples to make batches of. Those up to ``size`` are the plain ones."""

    session: ModelSession
    profile_index: int
    axis: str | int
    """A dimension, or the size of a static first axis."""
    sizes: Sizes

    @property
    def size(self) -> int:
        return self.axis if isinstance(self.axis, int) else self.sizes[self.axis]

    @property
    def blocks(self) -> bool:
        """A static axis may as well count channels or frames, except before images or tokens."""
        inputs = self.session.task.facts.inputs
        return isinstance(self.axis, str) or any(s.table or len(s.dims or []) > 3 for s in inputs)

    @cached_property
    def _all(self) -> Tensors:
        inputs, profile = self.session.inputs, self.session.profiles[self.profile_index]
        feed, other = (inputs.generated(self.sizes, self.profile_index, s).feed for s in (0, 1))
        for spec in profile.inputs:
            if (along := self._axis_of(spec.name)) is None or spec.is_shape:
                continue
            own, new = (np.moveaxis(each[spec.name], along, 0) for each in (feed, other))
            domain = inputs.generator.domains[spec.name]
            rows = np.concatenate([own, new])
            # What a model gives at padded places may well depend on the other samples. So only the
            # two that are never compared have padding.
            if domain.is_mask and own.ndim > 1:
                rows[1 : self.size] = rows[self.size + 1 :] = own[1]
            elif counted_axis(spec, domain, profile):
                rows[:] = own.max()
                rows[0], rows[self.size] = own.min(), (own.min() + own.max()) // 2
            elif own.dtype.kind == "f" and own.size and not domain.tables:
                # Two samples of noise have the same mean and range, which real ones do not.
                rows[: self.size] = (own + own.min()) / 2
            feed[spec.name] = np.moveaxis(rows, 0, along)
        return feed

    def _axis_of(self, name: str) -> int | None:
        axes = self.session.profiles[self.profile_index].axes[name]
        if isinstance(self.axis, int):
            return 0 if axes else None
        return axes.index(self.axis) if axes.count(self.axis) == 1 else None

    def batch(self, numbers: Sequence[int]) -> Batch:
        feed = {
            name: values.take(numbers, along)
            if (along := self._axis_of(name)) is not None and values.shape[along] > self.size
            else values
            for name, values in self._all.items()
        }
        return Batch(feed, self.sizes, self.profile_index)

    def misses(self, first: list[int], second: list[int]) -> tuple[dict[str, float], float] | None:
        """Compares the answers to the samples that both batches have, as ``misses_of`` does.

        Returns None if no output has a row for each sample.
        """
        orders, session = (first, second), self.session
        runs = [session.reference.run(self.batch(order), again=True) for order in orders]
        pairs = {}
        for spec in session.task.facts.outputs:
            values = [run[spec.name] for run in runs]
            along = self._output_axis(spec, values)
            if along is not None and spec.name not in session.random_nodes:
                pairs[spec.name] = self.shared_rows(values, orders, along)
        return misses_of(session, pairs) if pairs else None

    @staticmethod
    def shared_rows(values: Arrays, orders: Sequence[list[int]], along: int) -> Arrays:
        _, *rows = np.intersect1d(orders[0], orders[1], return_indices=True)
        return [value.take(some, along) for value, some in zip(values, rows, strict=True)]

    def _output_axis(self, spec: TensorSpec, values: Sequence[Any]) -> int | None:
        """Returns an output's axis of samples. A loss or a list of boxes has none."""
        if not all(isinstance(v, np.ndarray) and v.shape == values[0].shape for v in values):
            return None
        shape, dims = values[0].shape, spec.true_dims
        places = [place for place, dim in enumerate(dims) if dim == self.axis]
        if isinstance(self.axis, int):
            places = [0]
        if not places and len(dims) == len(shape):
            # Exporters often give an output's axes names of their own.
            dynamic = (place for place, dim in enumerate(dims) if not isinstance(dim, int))
            places = [place for place in dynamic if shape[place] == self.size]
        if len(places) != 1 or shape[places[0] : places[0] + 1] != (self.size,):
            return None
        return places[0]


def _judge(samples: _Samples, step: Step) -> Iterator[Result]:
    session, size = samples.session, samples.size
    plain, moved = list(range(size)), list(range(1, size + 1))
    if (found := samples.misses(plain, moved)) is None:
        return
    misses, error = found
    axis = samples.axis if isinstance(samples.axis, str) else "the first axis"
    blocks = samples.blocks
    quantized = quantizes_dynamically(session)
    # Samples stay in their places here, and get another one before them or after them.
    for first, second in ((plain, [size, *plain[1:]]), (moved, [*moved[:-1], 0])) if misses else ():
        if (mixed := samples.misses(first, second)) and mixed[0]:
            origin = _mixer(samples, first, second, list(mixed[0]), quantized=quantized)
            if origin or not quantized:
                is_batch = bool(batch_dimension(session.profiles[samples.profile_index]))
                yield properties.samples_mix(
                    step, *mixed, axis, origin, is_batch=is_batch, blocks=blocks
                )
                return
    if misses and not quantized:
        origin = _source(samples, plain, moved, next(iter(misses))) if step.explains() else None
        yield properties.place_matters(step, misses, error, axis, origin, blocks=blocks)
    else:
        yield properties.samples_are_independent(step, "cpu", quantized=bool(misses))


def _mixer(
    samples: _Samples, first: list[int], second: list[int], outputs: list[str], *, quantized: bool
) -> Origin | None:
    """Returns the node in which the samples first meet.

    A third batch replaces the samples that the two share. A value that changes both times depends
    on several samples, whatever a tensor's layout.
    """
    session, before = samples.session, 0.0
    flow = session.graph.flow

    def mixes(values: Arrays) -> bool:
        nonlocal before
        share = _mixed_share(*values)
        limit = max(_GROSS, _JUMP * before) if quantized else _NOISE
        before = max(before, share)
        return share > limit

    third = (first + samples.size * np.isin(first, second)).tolist()
    runs = [(session.reference, samples.batch(order)) for order in (first, second, third)]
    left_out = _still_quantized(flow)
    names = [name for name in flow.floats_before(outputs) if name not in left_out]
    if tensor := first_bad_tensor(runs, names, mixes, every=True):
        return session.graph.origin_of(tensor)
    return None if quantized else _source(samples, first, second, outputs[0])


def _still_quantized(flow: Dataflow) -> set[str]:
    """Returns dynamic quantization's steps and scales, which only together give back a value."""
    steps, scales = set[str](), set[str]()
    for node in flow.nodes.values():
        if node.operator == "DynamicQuantizeLinear":
            steps.update(node.outputs[::2])
            scales.add(node.outputs[1])
        elif data := flow.data.intersection(node.reads):
            for kind in (steps, scales):
                kind.update(node.outputs if data <= kind else ())
    return steps | scales


def _mixed_share(plain: NDArray[Any], *others: NDArray[Any]) -> float:
    """Returns the share, of all that changes in a tensor, that changes with either sample."""
    if any(other.shape != plain.shape for other in others):
        return 0
    with np.errstate(invalid="ignore", over="ignore"):
        a, b = (np.nan_to_num(np.abs(other - plain), posinf=0).astype(float) for other in others)
    whole = np.linalg.norm(np.maximum(a, b))
    return float(np.linalg.norm(np.minimum(a, b)) / whole) if whole else 0


def _source(samples: _Samples, first: list[int], second: list[int], output: str) -> Origin | None:
    """Returns the node from which the samples that two batches share have other values."""
    orders, size = (first, second), samples.size

    def is_bad(values: Arrays) -> bool:
        if (shape := values[0].shape) != values[1].shape:
            return False
        # Any axis may hold the samples, and each may have several rows of it.
        axes = [axis for axis, length in enumerate(shape) if length and length % size == 0]
        blocks = ([v.reshape(*shape[:axis], size, -1) for v in values] for axis in axes)
        pairs = (samples.shared_rows(each, orders, each[0].ndim - 2) for each in blocks)
        return differ(*values) and all(differ(*pair) for pair in pairs)

    runs = [(samples.session.reference, samples.batch(order)) for order in orders]
    return start_of_bad_chain(runs, samples.session.graph, output, is_bad)
