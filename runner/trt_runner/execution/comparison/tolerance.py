"""How far each value of an output may lie from the reference's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.config.schema import DEFAULT_TOLERANCE, ToleranceConfig
from trt_ci.rules import glob_matches
from trt_ci.vocabulary import Precision, family

if TYPE_CHECKING:
    from trt_runner.execution.session import ModelSession

FEW_VALUES = 64
"""Fewer than this do not show an output's scale."""
_PROBABILITIES = frozenset({"Sigmoid", "Softmax"})
_SHARES: dict[Precision, float] = {"fp32": 5e-5, "fp16": 4e-3, "bf16": 3e-2}
_MASKED = {"fp32": 1e8, "fp16": 6e4, "bf16": 1e8}


@dataclass(frozen=True)
class Tolerance:
    """The tolerance for an engine: a precision's default, or what the config gives."""

    precision: Precision
    given: ToleranceConfig | None = None
    peaks: Mapping[str, float] = field(default_factory=dict)
    """Each output's largest magnitude over other runs, for judging a run with few values."""
    peak: float = 0.0
    """That of the one output which ``for_output`` chose."""
    producers: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each output, the operators that computed its values."""
    own_producers: frozenset[str] = frozenset()
    """Those of the one output."""

    def for_output(self, name: str) -> Tolerance:
        """Returns one output's tolerance: the config's entry for it, laid over that for all."""
        own = replace(
            self, peak=self.peaks.get(name, 0), own_producers=self.producers.get(name, frozenset())
        )
        if not (self.given and self.given.outputs):
            return own
        entries = (entry for glob, entry in self.given.outputs.items() if glob_matches(glob, name))
        figures = self.given.model_dump(include={"rtol", "atol"}, exclude_none=True)
        if entry := next(entries, None):
            figures |= entry.model_dump(exclude_none=True)
        return replace(own, given=ToleranceConfig(**figures) if figures else None)

    def of(self, reference: NDArray[Any]) -> NDArray[Any]:
        """Returns the error that each element may have."""
        rtol, share = DEFAULT_TOLERANCE[family(self.precision)]
        magnitude = np.where(np.isfinite(reference), np.abs(reference), 0)
        peak = max(typical_peak(magnitude), self.peak if reference.size < FEW_VALUES else 0)
        # The floor is for an output that should be zero, and holds only rounding noise.
        atol = share * self._scale(reference, max(peak, 1e-2 if self.precision == "fp32" else 1e-4))
        if self.given:
            rtol = rtol if self.given.rtol is None else self.given.rtol
            atol = atol if self.given.atol is None else self.given.atol
        return np.asarray(atol + rtol * magnitude)

    def _scale(self, reference: NDArray[Any], peak: float) -> Any:
        """Returns the peak, or 1 for probabilities that share an output with larger values."""
        if peak <= 1 or not self.own_producers & _PROBABILITIES:
            return peak
        inside, axes = (reference >= 0) & (reference <= 1), set(range(reference.ndim))
        # A whole row or channel, since a box too can have a small coordinate.
        whole = np.zeros_like(inside)
        for axis in axes:
            whole |= inside.all(tuple(axes - {axis}), keepdims=True)
        return np.where(whole, 1.0, peak)


def typical_peak(magnitude: NDArray[Any]) -> float:
    """Returns the largest magnitude, without the huge values that mark masked elements."""
    return float(magnitude.max(initial=0, where=magnitude < 1e8) or magnitude.max(initial=0))


@dataclass(frozen=True)
class Rounding(Tolerance):
    """The tolerance for two computations that differ only in the order of their sums.

    It is far tighter than an engine's, and has no floor: a tiny output can change too.
    """

    given: ToleranceConfig | None = ToleranceConfig()  # noqa: RUF009 - it is frozen
    """With one, no share of the values is forgiven."""
    by_output: Mapping[str, Precision] = field(default_factory=dict)

    def for_output(self, name: str) -> Tolerance:
        return replace(super().for_output(name), precision=self.by_output.get(name, self.precision))

    def of(self, reference: NDArray[Any]) -> NDArray[Any]:
        magnitude = np.where(np.isfinite(reference), np.abs(reference), 0)
        peak = magnitude.max(initial=0, where=magnitude < _MASKED[self.precision])
        return np.asarray(
            _SHARES[self.precision] * np.maximum(magnitude, self._scale(reference, peak))
        )


def rounding_of(*sides: ModelSession) -> Rounding:
    """Returns the rounding of the coarsest type that any side has on the way to each output."""

    def coarsest(output: str | None) -> Precision:
        # Quantization is no rounding.
        held = (each for side in sides for each in _precisions(side, output) if each in _SHARES)
        return max(["fp32", *held], key=_SHARES.__getitem__)

    producers = sides[0].producers
    by_output = {name: coarsest(name) for name in producers}
    return Rounding(coarsest(None), producers=producers, by_output=by_output)


def _precisions(side: ModelSession, output: str | None) -> set[Precision]:
    """Returns the file's own precision, and the reduced ones on the way to an output."""
    facts, mixed = side.task.facts, set(side.task.facts.mixed)
    if mixed and output and output in side.producers:
        flow = side.graph.flow
        mixed = mixed.intersection(map(flow.kind, flow.upstream([output])))
    return {facts.precision, *mixed}
