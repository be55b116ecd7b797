"""A quantized model beside its float form: how far apart they are, and through which layers."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from trt_ci.summary.selection import grouped
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import Comparison, measure
from trt_runner.execution.comparison.error_size import by_output, error_in_spread, relative_error
from trt_runner.execution.comparison.tolerance import Tolerance
from trt_runner.execution.reference import OnCpu
from trt_runner.execution.runnable import Runnable
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.graph import Graph, shown_as

if TYPE_CHECKING:
    from trt_runner.models.onnx.network import OnnxNetwork
    from trt_runner.models.onnx.quantizers import Quantizer, Quantizers

_CHANNELS = 8
_ROUNDING_ERROR = 0.35
"""In steps. Rounding alone has a standard deviation of 0.29."""


@dataclass(frozen=True)
class LayerHarm:
    tag: str
    quantizers: list[Quantizer]
    error: float
    """Of the worst output, with only this layer quantized."""


@dataclass(frozen=True)
class Fit:
    peak: float
    """The largest magnitude of the tensor."""
    error: float
    """What quantizing changes, as a share of its norm."""


class FloatForm:
    def __init__(
        self, session: ModelSession, quantizers: Quantizers, original: OnCpu | None = None
    ) -> None:
        """``original`` stands in for the float form of a file that has no Q/DQ to take out."""
        self.session, self.quantizers = session, quantizers
        self.model: Runnable = (
            _Switched(original, {})
            if original
            else session.variants.like_reference("the float form", quantizers.float_form())
        )
        tolerance = Tolerance("int8", producers=session.producers)
        self.comparison = Comparison(
            session.reference, self.model, tolerance, session.graph, set(session.random_nodes)
        )
        """Of the file as it is with its float form."""

    @cached_property
    def switched(self) -> OnCpu:
        """Takes each quantizer's ``switch`` as an input, so that one session serves all runs."""
        form = self.quantizers.float_form(switched=True)
        return self.session.variants.like_reference("the partly quantized form", form, split=False)

    def with_only(self, quantizers: Collection[Quantizer]) -> Runnable:
        """Returns the model with these quantizers, and all else in float."""
        on = set(quantizers)
        return _Switched(self.switched, {q.switch: np.array(q in on) for q in self.quantizers.all})


def in_int8(session: ModelSession) -> ModelSession:
    """Returns a session of trtbot's INT8 conversion as if it were a file, with the same tags."""
    model = cast("OnnxNetwork", session.variants.network("int8")).model
    return session.of_part(session.onnx.working.derived(model), session.task.facts.outputs)


@dataclass
class _Switched(Runnable):
    """A model with some inputs set, which makes its own choices."""

    model: OnCpu
    switches: Tensors

    def run(self, batch: Batch, shown: Sequence[str] = ()) -> Tensors:
        return self.model.run(replace(batch, feed=batch.feed | self.switches), shown, again=True)


class Ranking:
    """Measures what any set of quantizers costs on some inputs, with all else in float.

    An error is the worst output's ``error_in_spread``. Each takes one run a batch.
    """

    def __init__(self, form: FloatForm, batches: Sequence[Batch], outputs: Collection[str]) -> None:
        self._form, self._outputs = form, outputs
        self._runs = [(batch, form.model.run(batch)) for batch in batches]
        self._errors: dict[frozenset[Quantizer], float] = {}
        self._layers = grouped(form.quantizers.all, lambda quantizer: quantizer.layer)

    def worst_first(self, least: float = 0) -> Iterator[LayerHarm]:
        """Yields the layers whose own error is at ``least`` so large.

        It halves the worst group of layers until one is left, so a layer that stands out takes
        about twice the logarithm of their number in runs. All take twice their number.
        """
        groups = [self._measured(list(self._layers))] if self._layers else []
        while groups and -groups[0][0] >= least:
            error, tags = heapq.heappop(groups)
            if len(tags) == 1:
                yield LayerHarm(tags[0], self._layers[tags[0]], -error)
                continue
            for half in (tags[: len(tags) // 2], tags[len(tags) // 2 :]):
                heapq.heappush(groups, self._measured(half))

    def error_without(self, layers: Collection[str]) -> float:
        """Returns the error with these layers left in float."""
        return self.error([each for each in self._form.quantizers.all if each.layer not in layers])

    def error(self, quantized: Collection[Quantizer]) -> float:
        """Returns the error with only these quantizers."""
        if (on := frozenset(quantized)) not in self._errors:
            tolerance, found = self._form.comparison.tolerance, []
            try:
                for batch, expected in self._runs if on else ():
                    actual = self._form.with_only(on).run(batch)
                    found += [measure(n, actual[n], expected[n], tolerance) for n in self._outputs]
                self._errors[on] = max(map(error_in_spread, by_output(found).values()), default=0)
            except RunError:
                self._errors[on] = np.inf
        return self._errors[on]

    def fit(self, quantizer: Quantizer) -> Fit | None:
        """Returns what a quantizer does to its own tensor. None inside a subgraph."""
        batch, shown = self._runs[0][0], [quantizer.result]
        try:
            rounded, exact = (
                self._form.with_only(on).run(batch, shown)[shown_as(quantizer.result)]
                for on in ([quantizer], [])
            )
        except (RunError, NotRunError):
            return None
        found = measure("", rounded, exact, self._form.comparison.tolerance)
        return Fit(found.reference_peak, relative_error([found]))

    def _measured(self, tags: list[str]) -> tuple[float, list[str]]:
        return -self.error([each for tag in tags for each in self._layers[tag]]), tags


def has_rounded_weights_of(graph: Graph, original: Graph) -> bool:
    """Returns whether it stores 8-bit weights, and each is one of the original's, rounded."""
    stored = [each for each in _matrices(graph) if each.dtype in (np.int8, np.uint8)]
    floats = [
        form for each in _matrices(original) if each.dtype.kind == "f" for form in (each, each.T)
    ]
    return bool(stored) and all(
        any(each.shape == steps.shape and _is_rounded(steps, each) for each in floats)
        for steps in stored
    )


def _matrices(graph: Graph) -> Iterator[NDArray[Any]]:
    values = map(graph.value, dict(graph.structure().constants))
    return (each for each in values if each is not None and each.ndim > 1 and each.size > 4)


def _is_rounded(steps: NDArray[Any], floats: NDArray[Any]) -> bool:
    """Fits a scale and a zero point to each of the first channels, along the first or last axis."""
    for axis in (0, -1):
        channels = (
            np.moveaxis(each, axis, 0)[:_CHANNELS].astype(float) for each in (steps, floats)
        )
        rows = (each.reshape(len(each), -1) for each in channels)
        ours, theirs = (each - each.mean(1, keepdims=True) for each in rows)
        slopes = (ours * theirs).sum(1) / np.maximum((theirs * theirs).sum(1), 1e-30)
        # A line fits any two values.
        if ours.shape[1] > 2 and np.std(ours - slopes[:, None] * theirs) <= _ROUNDING_ERROR:
            return True
    return False
