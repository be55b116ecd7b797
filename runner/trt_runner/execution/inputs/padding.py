"""One sample, padded in several ways, and the part of an output that belongs to its real places."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.batch import Batch, has_nan
from trt_runner.execution.comparison.agreement import measure
from trt_runner.execution.comparison.tolerance import Rounding
from trt_runner.execution.inputs.generate import Generator
from trt_runner.execution.runnable import Runnable
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.domains import HIDING_SCORE, Domain, counted_axis
from trt_runner.models.facts import TensorSpec
from trt_runner.models.profiles import ShapeProfile, Sizes

Axis = int | str
Side = Literal["left", "right"]
_SUM = re.compile(r"\s*([\w:]+)\s*\+\s*([\w:]+)\s*")
_FAR = 3


@dataclass(frozen=True)
class Padded:
    batch: Batch
    real: dict[Axis, NDArray[np.bool_]]
    """For each padded axis, which of its places hold the sample."""
    side: Side
    rows: int
    """How many samples the batch has. Only the first one counts."""


@dataclass(frozen=True)
class Padding:
    """A mask, a length or a padding token, with the inputs whose padded places it tells."""

    marker: TensorSpec
    axis: Axis
    parts: Sequence[Axis]
    """What makes up ``axis``: itself, or a decoder's past tokens and then its new ones."""
    generator: Generator
    profile: ShapeProfile
    sample: Batch
    reference: Runnable
    one_hides: bool = False
    """The mask is 1 at the padded places, as in PyTorch's own attention."""
    reads_mask: bool = False
    """Runs have shown which value of the mask hides a place."""
    token: int | None = None
    """The marker holds tokens, and this one at the padded places."""
    is_guess: bool = False
    """Neither the graph nor a run says that the model knows of padding."""

    @property
    def is_mask(self) -> bool:
        return self._domain.is_mask

    @property
    def _domain(self) -> Domain:
        return self.generator.domains[self.marker.name]

    @property
    def is_length(self) -> bool:
        return not self.is_mask and self.token is None

    @property
    def has_cache(self) -> bool:
        return len(self.parts) > 1

    @property
    def is_possible(self) -> bool:
        """Whether the sample has room for padding."""
        return self._size(self.parts[0]) > 1 and any(map(self._padded_axes, self.profile.axes))

    @property
    def usual_side(self) -> Side:
        """Where callers put padding. That of a prompt ends up at the start of the cache."""
        return "left" if self.has_cache else "right"

    @property
    def room(self) -> int:
        """How many places ``padded`` is to add: half as many again, within the profile."""
        if (dim := self.profile.dims.get(str(self.parts[0]))) is None:
            return 0
        return min(self.count + -self.count % dim.multiple_of, dim.max - self._size(self.parts[0]))

    @property
    def count(self) -> int:
        """How many places of the first part are real."""
        return (self._size(self.parts[0]) + 1) // 2

    def _size(self, axis: Axis) -> int:
        return self.profile.size_of(axis, self.sample.sizes) or 0

    def padded(self, side: Side, *, more: int = 0, noise: bool = False) -> Padded:
        """Returns the sample with ``more`` places. Its padding holds zeros, or else ``noise``."""
        first, *rest = self.parts
        sizes = self.sample.sizes | ({str(first): self._size(first) + more} if more else {})
        start = np.arange(self._size(first) + more) < self.count
        real = {first: start[::-1] if side == "left" else start}
        real |= {part: np.ones(self._size(part), bool) for part in rest}
        return self._placed(real, sizes, side, noise=noise)

    def prompt(self, *, noise: bool = False) -> Padded:
        """Returns the sample padded on the left, as in a decoder's first call, with no past."""
        *cache, new = self.parts
        size = self._size(new)
        if size < 2:
            return self.padded("left", noise=noise)
        real = {part: np.zeros(self._size(part), bool) for part in cache}
        real[new] = np.arange(size) >= size // 2
        return self._placed(real, self.sample.sizes, "left", noise=noise)

    def _placed(
        self, real: dict[Axis, NDArray[np.bool_]], sizes: Sizes, side: Side, *, noise: bool
    ) -> Padded:
        real[self.axis] = np.concatenate([real[part] for part in self.parts])
        filler, feed = self.generator.feed(self.profile, sizes, seed=1), dict(self.sample.feed)
        for name, values in self.sample.feed.items():
            if axes := self._padded_axes(name):
                feed[name] = filler[name] if noise else _nearest_to_zero(filler[name])
                to = [np.arange(size) for size in feed[name].shape]
                for index, axis in axes.items():
                    to[index] = np.flatnonzero(real[axis])
                feed[name][np.ix_(*to)] = values[tuple(slice(len(each)) for each in to)]
        like = (filler if self.token is None else feed)[self.marker.name]
        feed[self.marker.name] = self._marking(like, real[self.axis])
        batch = replace(self.sample, feed=feed, sizes=sizes)
        return Padded(batch, real, side, len(like) if self._has_rows else 1)

    @property
    def _has_rows(self) -> bool:
        return len(self.marker.dims or []) > (not self.is_length)

    def all_masked(self) -> Batch:
        """Returns the sample with no real place in its first row."""
        marks = self._unmasked(self.sample)
        marks[(0,) if self._has_rows else ...] = self.token or self._domain.marks(self.one_hides)
        return replace(self.sample, feed=self.sample.feed | {self.marker.name: marks})

    def _unmasked(self, batch: Batch) -> NDArray[Any]:
        """Returns the marker's values for a batch of the sample's shape, with no padding."""
        return self._marking(batch.feed[self.marker.name], np.ones(self._size(self.axis), bool))

    def _marking(self, like: NDArray[Any], real: NDArray[np.bool_]) -> NDArray[Any]:
        if self.is_length:
            # Some models take the axis's size from the longest sample.
            lengths = np.full_like(like, len(real))
            lengths.flat[0] = real.sum()
            return lengths
        along = _last_long_axis(self.profile.axes[self.marker.name])
        line = np.broadcast_to(real.reshape(-1, *[1] * (like.ndim - 1 - along)), like.shape)
        if self.token is None:
            return np.asarray(self._domain.marks(line ^ self.one_hides), like.dtype)
        others = np.where(like == self.token, abs(self.token - 1), like)
        return np.where(line, others, self.token).astype(like.dtype)

    def _padded_axes(self, name: str) -> dict[int, Axis]:
        if name == self.marker.name and self.token is None:
            return {}
        axes = dict(enumerate(self.profile.axes[name]))
        found = {index: axis for index, axis in axes.items() if axis in (self.axis, *self.parts)}
        if isinstance(self.axis, str):
            return found
        # Of several static axes of one size, tokens usually have the first after the batch.
        later = [index for index in found if index or len(axes) == len(self.marker.dims or [0])]
        return dict.fromkeys(sorted(later, key=lambda index: not index)[:1], self.axis)

    @cached_property
    def is_causal(self) -> bool:
        """Whether no place sees a later one, as in a decoder, whose callers pad on the left."""
        if self.has_cache:
            return True
        name = self.marker.name
        pair = [self.padded("right", noise=noise) for noise in (False, True)]
        feeds = [one.batch.feed | {name: self._unmasked(one.batch)} for one in pair]
        if self.token is not None:
            feeds[1][name] = self._unmasked(self.sample)
        try:
            plain, other = (self.reference.run(replace(self.sample, feed=feed)) for feed in feeds)
        except RunError:
            return False
        moved = [name for name in plain if _distance(plain[name], other[name])]
        return bool(moved) and not any(
            _distance(*real_parts([plain[name], other[name]], pair)) for name in moved
        )

    def leaks(self, *, unmasked: bool = False) -> list[float]:
        """Returns how far each output moves that changes with what the padded places hold.

        With ``unmasked`` the marker shows them, and they come first, where a decoder sees them too.
        """
        side = "left" if unmasked else self.usual_side
        pair = [self.padded(side, noise=noise) for noise in (False, True)]
        marks = {self.marker.name: self._unmasked(self.sample)} if unmasked else {}
        try:
            batches = (replace(one.batch, feed=one.batch.feed | marks) for one in pair)
            plain, other = map(self.reference.run, batches)
        except RunError:
            return [np.inf] * len(self.reference.run(self.sample))
        answers = (real_parts([plain[name], other[name]], pair) for name in plain)
        return [distance for two in answers if (distance := _distance(*two))]


def paddings(
    generator: Generator, profile: ShapeProfile, sample: Batch, reference: Runnable
) -> list[Padding]:
    """Returns those for which ``sample`` has room.

    An input that only has a mask's form is tried as one, on an axis that nothing else marks.
    """
    found = [
        p for s in profile.inputs if (p := _marked_by(s, generator, profile, sample, reference))
    ]
    marked = {padding.axis for padding in found}
    for spec in (s for s in profile.inputs if _may_be_mask(s, generator.domains[s.name])):
        mask = replace(generator.domains[spec.name], is_mask=True)
        as_mask = replace(generator, domains=generator.domains | {spec.name: mask})
        is_free = _marked_axis(spec, as_mask, profile) not in marked
        if padding := is_free and _marked_by(spec, as_mask, profile, sample, reference):
            # A factor or a divisor of zero only wipes out its own place's answer.
            hides = padding.reads_mask and bool(padding.leaks(unmasked=True))
            found.append(replace(padding, reads_mask=hides, is_guess=not hides))
    return found if marked else [*found, *_by_tokens(generator, profile, sample, reference)]


def _may_be_mask(spec: TensorSpec, domain: Domain) -> bool:
    """Whether it has a mask's form. Any zero weight hides, so a float needs the name too."""
    dims, is_known = spec.dims or [], domain.is_mask or domain.is_length or domain.tables
    has_form = len(dims) > 1 and sum(dim != 1 for dim in dims[1:]) == 1
    return has_form and not is_known and ("int" in spec.dtype or "mask" in spec.name.lower())


def _marked_by(
    spec: TensorSpec,
    generator: Generator,
    profile: ShapeProfile,
    sample: Batch,
    reference: Runnable,
) -> Padding | None:
    """Returns the padding that an input tells, if any. Runs decide which value of a mask hides."""
    if (axis := _marked_axis(spec, generator, profile)) is None:
        return None
    padding = Padding(spec, axis, _parts(axis, profile), generator, profile, sample, reference)
    low, high = generator.stated_range(spec.name) or (0, np.inf)
    if not padding.is_possible:
        return None
    if generator.domains[spec.name].is_added:
        return padding if low <= HIDING_SCORE or high == np.inf else None
    if not padding.is_mask:
        return padding if low <= padding.count < high else None
    if (low, high) not in ((0, 1), (0, np.inf)):
        return None
    usual, inverted = (replace(padding, one_hides=way).leaks() for way in (False, True))
    if len(inverted) != len(usual):
        return replace(padding, one_hides=len(inverted) < len(usual), reads_mask=True)
    # Padding that leaks still matters far less than the sample does.
    return replace(
        padding, one_hides=generator.style.one_hides or sum(usual) > _FAR * sum(inverted)
    )


def _by_tokens(
    generator: Generator, profile: ShapeProfile, sample: Batch, reference: Runnable
) -> Iterator[Padding]:
    """Yields the padding of the first sequence of tokens, for a model that takes no mask."""
    for spec in profile.inputs:
        domain, axes = generator.domains[spec.name], profile.axes[spec.name]
        if domain.smallest_table and len(axes) == 2 and axes[1] != batch_dimension(profile):
            token = domain.usage.padding_token()
            low, high = generator.stated_range(spec.name) or domain.index_range(sample.sizes)
            padding = Padding(spec, axes[1], axes[1:], generator, profile, sample, reference)
            padding = replace(padding, token=token or 0, is_guess=token is None)
            if low <= (token or 0) <= high and padding.is_possible:
                yield padding
            return


def real_parts(
    values: Sequence[Any], runs: Sequence[Padded], dims: Sequence[Axis | None] = ()
) -> list[NDArray[Any]]:
    """Returns the part of one tensor in each run that belongs to the first sample's real places.

    ``dims`` are an output's. Of a dynamic axis that a strided layer has scaled, only the half of
    the real places that lies far from the padding is taken.
    """
    parts = [np.asarray(value) for value in values]
    if len({part.ndim for part in parts}) > 1:
        return parts
    for index, sizes in enumerate(zip(*(part.shape for part in parts), strict=True)):
        dim = dims[index] if len(dims) == parts[0].ndim else 0
        if places := _places(index, sizes, runs, dim):
            parts = [part.take(some, index) for part, some in zip(parts, places, strict=True)]
    return parts


def _places(
    index: int, sizes: Sequence[int], runs: Sequence[Padded], dim: Axis | None
) -> list[NDArray[Any]] | None:
    """Returns the places to take from one axis in each run, or None for all."""
    if not index and set(sizes) == {runs[0].rows}:
        return [np.arange(1) for _ in runs]
    # Where past and new tokens are equally many, an output's axis counts the new ones.
    for axis in reversed(runs[0].real):
        is_other = dim and isinstance(dim, int) and isinstance(axis, str)
        if not is_other and list(sizes) == [len(run.real[axis]) for run in runs]:
            return [np.flatnonzero(run.real[axis]) for run in runs]
    if isinstance(dim, int) or not min(sizes):
        return None
    count = max(1, min(sizes) // 4)
    return [np.arange(count) - (count if run.side == "left" else 0) for run in runs]


def _distance(first: Any, second: Any) -> float:
    """Returns how far apart two answers are, or 0 if only by rounding. A NaN is no answer."""
    found = measure("", second, first, Rounding("fp32"))
    return (found.max_abs_error or 1) if found.problem or has_nan({"": first}) else 0


def _nearest_to_zero(values: NDArray[Any]) -> NDArray[Any]:
    """Returns zeros, or the nearest value that the input is known to take."""
    return np.full_like(values, np.clip(0, values.min(), values.max()) if values.size else 0)


def _last_long_axis(axes: Sequence[Axis]) -> int:
    return max((index for index, axis in enumerate(axes) if axis != 1), default=0)


def _marked_axis(spec: TensorSpec, generator: Generator, profile: ShapeProfile) -> Axis | None:
    domain, axes = generator.domains[spec.name], profile.axes[spec.name]
    if spec.is_shape:
        return None
    batch = batch_dimension(profile)
    if domain.is_mask:
        axis = axes[_last_long_axis(axes)] if axes else None
        return None if axis == batch else axis
    at = counted_axis(spec, domain, profile)
    if at is None or any(isinstance(axis, str) and batch not in (None, axis) for axis in axes):
        return None
    return profile.axes[at[0]][at[1]]


def _parts(axis: Axis, profile: ShapeProfile) -> list[Axis]:
    """Returns a sum's two dimensions, that of the cache first: its inputs have the most axes."""
    terms = _SUM.fullmatch(profile.formulas.get(str(axis), ""))
    if not terms:
        return [axis]
    parts: list[Axis] = [int(term) if term.isdigit() else term for term in terms.groups()]

    def rank(part: Axis) -> int:
        return max((len(axes) for axes in profile.axes.values() if part in axes), default=0)

    return sorted(parts, key=lambda part: (isinstance(part, int), -rank(part)))
