"""Calls a model with a KV cache as its users do, so that it can be compared with one without."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import measure
from trt_runner.execution.comparison.tolerance import rounding_of
from trt_runner.execution.runnable import Runnable
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.correspondence import Names
from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import Choice

Span = range
"""The places in the sequence of one call's tokens."""

_STEPS = (3, 1, 2)
"""A prompt, one token, and several that follow a cache, which need a causal mask with an offset."""
_FEWEST_POSITIONS = 17
"""A smaller table holds something like token types."""
_POSITIONS = re.compile(r"position|(?<![a-z])pos(?![a-z])", re.I)


def lone_decoder(head: ModelSession, base: ModelSession, inputs: Names) -> "Decoder | None":
    """Returns the side with a KV cache, if the other takes the same tokens and no cache."""
    for side, other, names in (
        (head, base, inputs),
        (base, head, {old: new for new, old in inputs.items()}),
    ):
        specs = side.task.facts.inputs
        shared = [spec for spec in specs if spec.name in names]
        if any(spec.cache for spec in specs) and not any(spec.cache for spec in shared):
            data = [spec for spec in shared if spec.dims and not side.graph.domain(spec).is_mask]
            tokens = [spec for spec in data if not _POSITIONS.search(spec.name)]
            if tokens and not other.task.facts.has_cache:
                likeliest = max(tokens, key=lambda s: ("decoder" in s.name.lower(), s.table or 0))
                return Decoder(side, other, names, likeliest)
    return None


class Decoder(Runnable):
    def __init__(
        self, session: ModelSession, other: ModelSession, names: Names, tokens: TensorSpec
    ) -> None:
        """``names`` has the ``other`` side's name for each input that both have."""
        self.session, self._other, self._names, self.tokens = session, other, names, tokens.name
        self.title = session.reference.title
        specs, axes = session.task.facts.inputs, session.profiles[0].axes
        self._axes, self._cache = axes, [spec for spec in specs if spec.cache]
        of_cache = {axis for spec in self._cache for axis in axes[spec.name]}
        own = list(enumerate(axes[tokens.name]))
        dynamic = (place for place, axis in own if isinstance(axis, str) and axis not in of_cache)
        # Only a batch comes before the tokens, and the cache has that axis too.
        self._place = max(dynamic, default=min(1, len(own) - 1), key=lambda place: place == 1)
        self._length = axes[tokens.name][self._place]
        batch = {axis for place, axis in own if place != self._place}
        self._growing = {spec.name: _growing(axes[spec.name], batch) for spec in self._cache}

        rest = [spec for spec in specs if not spec.cache and spec is not tokens]
        masks = [spec for spec in rest if self._is_mask(spec)]
        self._positions = [s.name for s in rest if s not in masks and self._is_position(s)]
        self._flags = [s.name for s in masks if s.name not in names and axes[s.name] in ([], [1])]
        data = [spec for spec in rest if spec not in masks and spec.name not in self._positions]
        # The mask of an encoder's states is as long as they are.
        foreign = {axis for spec in data for axis in axes[spec.name]} - {self._length}
        self._masks = [
            s.name for s in masks if axes[s.name][1:] and axes[s.name][-1] not in foreign
        ]
        self.token_axes = {
            spec.name: self._place
            for spec in (tokens, *data)
            if axes[spec.name][self._place : self._place + 1] == [self._length]
        }
        """For each input with data for each token, the axis that counts them."""

    @property
    def driven(self) -> list[str]:
        """The inputs whose values follow from the tokens and the earlier calls."""
        return [*self._growing, *self._positions, *self._flags, *self._masks]

    @property
    def past_dims(self) -> set[int | str]:
        """The dimensions that count the cached tokens."""
        return {self._axes[name][axis] for name, axis in self._growing.items() if axis is not None}

    def first_call(self, feed: Tensors, *, padded: bool = True) -> Tensors:
        """Returns the feed with an empty cache, and with positions and masks that suit one."""
        # Where one side counts the positions itself, it may or may not count the padding.
        padded = padded and all(name in self._names for name in self._positions)
        span = range(feed[self.tokens].shape[self._place])
        call = self._call(feed, span)
        for name in (name for name in self._masks if name in feed and name in self._names):
            if padded and feed[name].ndim == 2 and feed[name].shape[1] >= len(span):
                call[name] = feed[name][:, : call[name].shape[1]]
        return call

    def spans(self) -> list[Span]:
        """Returns the calls for a short sequence that both sides take. Raises ``NotRunError``."""
        if not (self._positions or self.past_dims):
            raise NotRunError("nothing tells the model how much of it is filled")
        if any("DynamicQuantize" in operator for operator in self.session.task.facts.operators):
            raise NotRunError("dynamic quantization rounds in another way in each call")
        dim = self.session.profiles[0].dims.get(str(self._length))
        most = self._length if isinstance(self._length, int) else dim.max if dim else 1
        fixed = isinstance(self._length, int)
        steps = [most if fixed else min(step, most) for step in _STEPS]
        theirs = self._other.profiles[0].axes[self._names[self.tokens]][self._place :]
        if theirs and isinstance(whole := theirs[0], int):
            if fixed or whole < 2:
                raise NotRunError("the other side takes no more tokens than one call does")
            steps = [whole - 1, 1]
        return [range(start, stop) for start, stop in pairwise([0, *accumulate(steps)])]

    def following(self, choices: Sequence[Choice]) -> Runnable:
        return self.session.reference.following(choices)

    def run(self, batch: Batch, shown: Sequence[str] = ()) -> Tensors:
        """Runs a call. A model that rejects an empty cache gets one that its mask hides.

        That stands for an empty one only if neither its length nor its values change the answer.
        """
        try:
            return self.session.reference.run(batch, shown)
        except RunError:
            empty = {name: axis for name, axis in self._growing.items() if axis is not None}
            if self._masks and not any(batch.feed[name].size for name in empty):
                one, two = (self._behind(places, empty, batch, shown) for places in (1, 2))
                rounding, names = rounding_of(self.session), self.session.producers
                if not any(measure(n, two[n], one[n], rounding).problem for n in names):
                    return one
            raise

    def _behind(
        self, places: int, cache: dict[str, int], batch: Batch, shown: Sequence[str]
    ) -> Tensors:
        """Runs a call behind so many hidden places, and takes them out of the new cache."""
        feed = dict(batch.feed)
        for name, axis in cache.items():
            feed[name] = np.insert(feed[name], [0] * places, places, axis)
        for name in self._masks:
            hidden = self._marks(name, feed[name], np.zeros((), bool))
            feed[name] = np.insert(feed[name], [0] * places, hidden, -1)
        outputs = self.session.reference.run(replace(batch, feed=feed), shown)
        return outputs | {
            str(spec.cache): np.split(outputs[str(spec.cache)], [places], cache[spec.name])[1]
            for spec in self._cache
            if spec.name in cache
        }

    def calls(self, whole: Batch, spans: Sequence[Span]) -> Iterator[Tensors]:
        """Yields the outputs of each call, whose cache goes to the next. Raises ``RunError``."""
        cache: Tensors = {}
        for span in spans:
            feed = self._call(whole.feed, span) | cache
            outputs = self.run(replace(whole, feed=feed))
            # A merged decoder returns the cache of its cross-attention only from the first call.
            cache |= {s.name: new for s in self._cache if (new := outputs[str(s.cache)]).size}
            yield outputs

    def _call(self, feed: Tensors, span: Span) -> Tensors:
        """Returns those of the inputs that the feed has, for these tokens and with no cache."""
        call = dict(feed)
        for name, values in feed.items():
            if name in self._growing:
                shape = [0 if n == self._growing[name] else s for n, s in enumerate(values.shape)]
                call[name] = np.zeros(shape, values.dtype)
            elif name in self._flags:
                call[name] = np.full_like(values, span.start > 0)
            elif name in self._positions:
                call[name] = self._positions_of(name, values, span)
            elif name in self._masks:
                call[name] = self._mask_of(name, values, span)
            elif name in self.token_axes and name in self._names:
                call[name] = values.take(span, self.token_axes[name])
            elif name in self.token_axes:
                call[name] = values.take([0] * len(span), self.token_axes[name])
        return call

    def _positions_of(self, name: str, like: NDArray[Any], span: Span) -> NDArray[Any]:
        """Returns the tokens' positions or, for an input with no axis for them, the first."""
        axes = self._axes[name]
        if self._length not in axes:
            return np.full_like(like, span.start)
        place = len(axes) - 1 - axes[::-1].index(self._length)
        others = np.moveaxis(like, place, -1).shape[:-1]
        positions = np.broadcast_to(np.array(span, like.dtype), (*others, len(span)))
        return np.ascontiguousarray(np.moveaxis(positions, -1, place))

    def _mask_of(self, name: str, like: NDArray[Any], span: Span) -> NDArray[Any]:
        """Returns a mask of all tokens so far, which is causal if it has a row for each."""
        last = self._axes[name][-1]
        is_static_cache = isinstance(last, int) and not self.past_dims
        keys = np.arange(like.shape[-1] if is_static_cache else span.stop)
        if like.ndim == 2:
            return self._marks(name, like, np.tile(keys < span.stop, (len(like), 1)))
        causal = keys <= np.array(span)[:, None]
        return self._marks(name, like, np.tile(causal, (*like.shape[:-2], 1, 1)))

    def _marks(self, name: str, like: NDArray[Any], shown: NDArray[np.bool_]) -> NDArray[Any]:
        if like.ndim == 2:
            shown = self.session.inputs.plain_generator.domains[name].marks(shown)
        elif like.dtype.kind == "f":
            shown = np.where(shown, 0, np.finfo("float16").min)
        return np.asarray(shown, like.dtype)

    def _is_mask(self, spec: TensorSpec) -> bool:
        added = len(spec.dims or []) > 2 and "mask" in spec.name.lower()
        return added or self.session.graph.domain(spec).is_mask

    def _is_position(self, spec: TensorSpec) -> bool:
        """Whether it holds positions, as an integer input that came with the cache must."""
        came = (
            spec.name not in self._names and (spec.table or _FEWEST_POSITIONS) >= _FEWEST_POSITIONS
        )
        return "int" in spec.dtype and (came or bool(_POSITIONS.search(spec.name)))


def _growing(axes: Sequence[int | str], batch: set[int | str]) -> int | None:
    """Returns the axis along which a cache grows, or None for one of a fixed size."""
    open_axes = [n for n, axis in enumerate(axes) if isinstance(axis, str) and axis not in batch]
    # Keys and values usually end with their length and a head's size.
    return max(open_axes, key=lambda n: (n == len(axes) - 2, n), default=None)
