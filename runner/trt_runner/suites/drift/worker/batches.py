"""Inputs that are valid for both base and head."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_runner.execution.batch import Batch, later_calls, smallest_filled
from trt_runner.execution.inputs.generate import dtype_of
from trt_runner.execution.recent_outputs import digest_of_feed
from trt_runner.execution.session import ModelSession
from trt_runner.models.correspondence import Names, batch_dimension, shared_sizes
from trt_runner.models.facts import TensorSpec
from trt_runner.models.profiles import Sizes, distinct
from trt_runner.suites.drift.worker.decoder import Decoder, lone_decoder

_MOST_REAL_BATCHES = 32
_SMALL_MODEL = 5_000_000
_MORE_SAMPLES = 8


@dataclass(frozen=True)
class SharedInputs:
    head: ModelSession
    base: ModelSession
    names: Names

    @cached_property
    def decoder(self) -> Decoder | None:
        """The side with a KV cache, if the other has none."""
        return lone_decoder(self.head, self.base, self.names)

    @property
    def written(self) -> list[str]:
        """The buffers that either of two programs writes."""
        sides = self.head.task, self.base.task
        names = (name for side in sides for name in side.facts.written)
        return list(dict.fromkeys(names)) if all(side.is_program for side in sides) else []

    def real(self, path: str) -> Iterator[Batch]:
        def batches() -> Iterator[Batch]:
            return map(self._for_both, self.head.inputs.from_archive(path, _MOST_REAL_BATCHES))

        return chain(batches(), later_calls(batches()) if self.written else ())

    def generated(self, rows: Mapping[int, Sequence[int]]) -> Iterator[Batch]:
        """Yields batches at each profile's corners, and one that reads the tables' ``rows``."""
        for index in range(len(self.head.profiles)):
            corners = [self._sizes(index, which) for which in ("opt", "min", "max")]
            batch_axis = batch_dimension(self.head.profiles[index])
            if batch_axis and self.head.task.facts.size > _SMALL_MODEL:
                # More samples of the largest shape cost much, and tell little.
                corners[2][batch_axis] = corners[1][batch_axis]
            for sizes in distinct(corners):
                batch = self._for_both(self.head.inputs.generated(sizes, index))
                yield from self.head.inputs.both_ways(batch)
        if any(spec.table in rows for spec in self.head.task.facts.inputs):
            yield self._for_both(self._reading(rows, self.another(1)))
        if self.written:
            filled = smallest_filled(self.head.profiles[0])
            sizes = {name: size or filled[name] for name, size in self._sizes(0, "min").items()}
            draws = (self.head.inputs.generated(sizes, 0, seed) for seed in count())
            yield from later_calls(map(self._for_both, draws))

    def wider(self) -> Iterator[Batch]:
        """Yields the opt shape with more samples, if the profile allows any."""
        profile, sizes = self.head.profiles[0], self._sizes(0, "opt")
        if axis := batch_dimension(profile):
            step = profile.dims[axis].multiple_of
            wide = min(self._sizes(0, "max")[axis], sizes[axis] + _MORE_SAMPLES // step * step)
            if wide > sizes[axis]:
                yield self._for_both(self.head.inputs.generated(sizes | {axis: wide}))

    def first_sample(self, batch: Batch) -> str:
        """Returns a digest of the batch's first sample."""
        profile = self.head.profiles[batch.profile_index]
        axis = batch_dimension(profile)
        places = {
            name: tuple(slice(1 if each == axis else None) for each in axes)
            for name, axes in profile.axes.items()
        }
        return digest_of_feed({name: batch.feed[name][place] for name, place in places.items()})

    def another(self, seed: int) -> Batch:
        return self._for_both(self.head.inputs.generated(self._sizes(0, "opt"), 0, seed))

    def sequence(self, decoder: Decoder, length: int) -> Batch:
        """Returns a batch of so many tokens with no padding, whatever head takes in one call."""
        sizes, own = self._sizes(0, "min"), self._decoders_names(decoder)
        tokens = next(name for name in own if own[name] == decoder.tokens)
        dim = self.head.profiles[0].axes[tokens][decoder.token_axes[decoder.tokens]]
        if isinstance(dim, str):
            sizes[dim] = length
        seeds = range(1 if isinstance(dim, str) else -(-length // dim))
        draws = [self._for_both(self.head.inputs.generated(sizes, 0, seed)) for seed in seeds]
        feed = dict(draws[0].feed)
        for name in (name for name in own if own[name] in decoder.token_axes):
            axis = decoder.token_axes[own[name]]
            joined = np.concatenate([draw.feed[name] for draw in draws], axis)
            feed[name] = joined.take(range(length), axis)
        return self._from_empty_cache(replace(draws[0], feed=feed), decoder, padded=False)

    def _sizes(self, index: int, which: str) -> Sizes:
        ours = self.head.profiles[index]
        namesakes = (profile for profile in self.base.profiles if profile.name == ours.name)
        sizes = shared_sizes(ours, next(namesakes, self.base.profiles[0]), self.names, which)
        if self.decoder and self.decoder.session is self.head:
            sizes |= dict.fromkeys(sizes.keys() & self.decoder.past_dims, 0)
        return sizes

    def _reading(self, rows: Mapping[int, Sequence[int]], batch: Batch) -> Batch:
        feed = dict(batch.feed)
        for spec in self.head.task.facts.inputs:
            if indices := rows.get(spec.table or 0):
                low, high = self.head.graph.domain(spec).index_range(batch.sizes)
                values = np.resize(np.clip(indices, low, high), feed[spec.name].shape)
                feed[spec.name] = values.astype(feed[spec.name].dtype)
        return replace(batch, feed=feed)

    def _for_both(self, batch: Batch) -> Batch:
        feed = dict(batch.feed)
        theirs = {spec.name: spec for spec in self.base.task.facts.inputs}
        for spec in self.head.task.facts.inputs:
            values = feed[spec.name]
            if spec.name not in self.names:
                if not spec.is_shape:
                    feed[spec.name] = neutral(self.head, spec, values.shape)
            elif (old := theirs[self.names[spec.name]]).table and old.table != spec.table:
                domain = self.base.graph.domain(old)
                fixed = tuple(table for table in domain.tables if isinstance(table.size, int))
                low, high = replace(domain, tables=fixed).index_range({})
                inside = np.where(values > high, low + values % (high - low + 1), values)
                feed[spec.name] = inside.astype(values.dtype)
        batch = replace(batch, feed=feed)
        return self._from_empty_cache(batch, self.decoder) if self.decoder else batch

    def _from_empty_cache(self, batch: Batch, decoder: Decoder, *, padded: bool = True) -> Batch:
        names = self._decoders_names(decoder)
        call = decoder.first_call({own: batch.feed[n] for n, own in names.items()}, padded=padded)
        return replace(batch, feed=batch.feed | {name: call[own] for name, own in names.items()})

    def _decoders_names(self, decoder: Decoder) -> Names:
        """Returns the decoder's name for each of head's inputs that it has."""
        inputs = self.head.task.facts.inputs
        return {s.name: s.name for s in inputs} if decoder.session is self.head else self.names


def neutral(session: ModelSession, spec: TensorSpec, shape: Sequence[int]) -> NDArray[Any]:
    """Returns an input that the other side lacks: a mask that hides nothing, or else zeros."""
    domain, zeros = session.graph.domain(spec), np.zeros(shape, dtype_of(spec))
    return domain.unpadded(zeros) if domain.is_mask else zeros
