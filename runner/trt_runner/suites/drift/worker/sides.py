"""Base and head as two runnables with one interface, which is head's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trt_runner.backends.worker.backend import Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.inputs.generate import dtype_of
from trt_runner.execution.runnable import Runnable
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.calls import calls_of, joined
from trt_runner.models.correspondence import Names, sizes_on_base
from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import Choice, shown_as
from trt_runner.suites.drift.worker.batches import SharedInputs, neutral


class Repeatable(Runnable):
    """One side on the CPU. It keeps its last outputs, and its random nodes repeat their draws."""

    def __init__(self, model: Runnable, *, random: bool) -> None:
        self.title, self._model, self._random = model.title, model, random
        self._last: tuple[Batch, Tensors] | None = None

    def following(self, choices: Sequence[Choice]) -> Runnable:
        return self._model.following(choices)

    def run(self, batch: Batch, shown: Sequence[str] = ()) -> Tensors:
        # Only a new session starts from the seed.
        model = self._model.following([]) if self._random else self._model
        if shown:
            return model.run(batch, shown)
        if not (self._last and self._last[0] is batch):
            self._last = batch, model.run(batch)
        return self._last[1]


class BaseAsReference(Runnable):
    """Takes head's inputs, and answers with head's names and types."""

    title = "base"

    def __init__(
        self, shared: SharedInputs, model: Runnable, outputs: Names, inner: Names | None = None
    ) -> None:
        """``inner`` has base's names for the tensors by which ``following`` makes choices."""
        self._shared, self._head, self._base = shared, shared.head, shared.base
        self._model, self._inner = model, inner or {}
        self.inputs, self.outputs = shared.names, outputs

    def own_batch(self, batch: Batch) -> Batch:
        """Returns the same inputs under base's names and types."""
        calls = [self._own_call(replace(batch, feed=feed)) for feed in calls_of(batch.feed)]
        return replace(calls[-1], feed=joined([call.feed for call in calls]))

    def _own_call(self, batch: Batch) -> Batch:
        profile = self._base.profiles[0]
        ours = self._head.profiles[batch.profile_index]
        sizes = sizes_on_base(ours, profile, self.inputs, batch.sizes)
        names = {theirs: ours for ours, theirs in self.inputs.items()}
        feed = {
            s.name: _fitted(batch.feed[names[s.name]], s) for s in profile.inputs if s.name in names
        }
        # A decoder's sequence may be longer than head's profile can state.
        for name, values in feed.items():
            lengths = zip(profile.axes[name], values.shape, strict=False)
            sizes |= {str(axis): size for axis, size in lengths if axis in profile.dims}
        for spec in (spec for spec in profile.inputs if spec.name not in names):
            feed[spec.name] = neutral(self._base, spec, profile.shape_of(spec, sizes))
        if (decoder := self._shared.decoder) and decoder.session is self._base:
            feed = decoder.first_call(feed)
        chosen = {old: batch.feed[new] for new, old in self._inner.items() if new in batch.feed}
        return replace(batch, feed=chosen | feed, sizes=sizes, profile_index=0)

    def run(self, batch: Batch, shown: Sequence[str] = ()) -> Tensors:
        own = self._model.run(self.own_batch(batch), [self._inner[name] for name in shown])
        return self.as_heads(own) | {shown_as(n): own[shown_as(self._inner[n])] for n in shown}

    def as_heads(self, own: Tensors) -> Tensors:
        """Returns base's outputs under head's names and types."""
        specs = (spec for spec in self._head.task.facts.outputs if spec.name in self.outputs)
        return {spec.name: _fitted(own[self.outputs[spec.name]], spec) for spec in specs}

    def following(self, choices: Sequence[Choice]) -> Runnable:
        """Returns base with head's choices, if its own are of the same kinds in the same order."""
        names = list(self.outputs)
        ours = self._head.graph.choices_before(names)
        theirs = self._base.graph.choices_before([self.outputs[name] for name in names])
        if [choice.kind for choice in ours] != [choice.kind for choice in theirs]:
            raise NotRunError("base makes other choices than head")
        pairs = [(new, old) for new, old in zip(ours, theirs, strict=True) if new in choices]
        inner = {
            a: b for new, old in pairs for a, b in zip(_tensors(new), _tensors(old), strict=True)
        }
        model = self._model.following([old for _, old in pairs])
        return BaseAsReference(self._shared, model, self.outputs, inner)


def _tensors(choice: Choice) -> list[str]:
    return [choice.given, choice.own, *choice.operands]


def _fitted(value: Any, spec: TensorSpec) -> Any:
    """Returns it in the other side's type and axes of size one. The contract reports both."""
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OUS" or spec.dims is None:
        return value
    if ("float" in spec.dtype) == ("float" in value.dtype.name) or "float" in spec.dtype:
        with np.errstate(over="ignore"):
            value = value.astype(dtype_of(spec), copy=False)
    while value.ndim > len(spec.dims) and 1 in value.shape:
        value = value.squeeze(value.ndim - 1 - value.shape[::-1].index(1))
    ones = tuple(axis for axis, size in enumerate(spec.dims) if size == 1)
    missing = len(spec.dims) - value.ndim
    return np.expand_dims(value, ones[-missing:]) if 0 < missing <= len(ones) else value
