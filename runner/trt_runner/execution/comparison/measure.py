"""How far one tensor lies from another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.config.schema import DEFAULT_TOLERANCE, ToleranceConfig
from trt_ci.rules import glob_matches
from trt_ci.vocabulary import Precision, family
from trt_runner.execution.comparison.tail import is_tail

FEW_VALUES = 64
"""Fewer than this do not show an output's scale."""
# Rounding moves a few values across any threshold, and so flips a few integer results.
_FLIPS: dict[Precision, float] = {"fp32": 1e-4, "fp16": 0.01, "bf16": 0.05, "int8": 0.1}
# Calibration clips the rare value beyond what it has seen.
_OUTLIERS: dict[Precision, float] = {"int8": 1e-3}
_PROBABILITIES = frozenset({"Sigmoid", "Softmax"})
_LABELS = frozenset({"ArgMax", "ArgMin", "TopK"})
_FEW_LEVELS = 8
"""Bytes that span no more than this are a mask or classes."""


@dataclass(frozen=True)
class Tolerance:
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

    def for_output(self, name: str) -> "Tolerance":
        """With the config's entry for this output, if any, laid over that for all."""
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
        """The error that each element may have."""
        rtol, share = DEFAULT_TOLERANCE[family(self.precision)]
        magnitude = np.where(np.isfinite(reference), np.abs(reference), 0)
        peak = max(_typical_peak(magnitude), self.peak if reference.size < FEW_VALUES else 0)
        # The floor is for an output that should be zero, and holds only rounding noise.
        atol = share * self._scale(reference, max(peak, 1e-2 if self.precision == "fp32" else 1e-4))
        if self.given:
            rtol = rtol if self.given.rtol is None else self.given.rtol
            atol = atol if self.given.atol is None else self.given.atol
        return np.asarray(atol + rtol * magnitude)

    def _scale(self, reference: NDArray[Any], peak: float) -> Any:
        """Probabilities that share an output with larger values, such as boxes, keep their own."""
        if peak <= 1 or not self.own_producers & _PROBABILITIES:
            return peak
        inside, axes = (reference >= 0) & (reference <= 1), set(range(reference.ndim))
        # A whole row or channel, since a box too can have a small coordinate.
        whole = np.zeros_like(inside)
        for axis in axes:
            whole |= inside.all(tuple(axes - {axis}), keepdims=True)
        return np.where(whole, 1.0, peak)


def _typical_peak(magnitude: NDArray[Any]) -> float:
    """The largest magnitude, without the huge values that mark masked elements."""
    return float(magnitude.max(initial=0, where=magnitude < 1e8) or magnitude.max(initial=0))


@dataclass(frozen=True)
class Difference:
    name: str
    problem: str = ""
    """Empty when the two agree."""
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0
    cosine: float = 1.0
    is_integer: bool = False
    """Indices, counts or booleans."""
    tolerance_ratio: float = 0.0
    """The largest error as a multiple of what its element may have."""
    size: int = 0
    """How many values were compared: none, if the types or the shapes differ."""
    beyond: int = 0
    """How many of them lie beyond the tolerance."""
    non_finite: int = 0
    """How many are NaN or infinite on one side only."""
    error_norm: float = 0.0
    actual_norm: float = 0.0
    reference_norm: float = 0.0
    reference_peak: float = 0.0

    def describe(self) -> str:
        measurable = 0 < self.max_abs_error < np.inf
        return f"{self.name} {self.problem}" + (f" ({self.figures()})" if measurable else "")

    def figures(self) -> str:
        return (
            f"max absolute error {self.max_abs_error:.2g}, max relative error "
            f"{self.max_rel_error:.2g}, cosine {self.cosine:.6f}"
        )


def metrics_of(differences: Sequence[Difference]) -> dict[str, float]:
    """The worst of each figure. The distance between two indices would drown the others."""
    differences = [d for d in differences if not d.is_integer] or differences
    return {
        "max_abs_error": max((d.max_abs_error for d in differences), default=0),
        "max_rel_error": max((d.max_rel_error for d in differences), default=0),
        "cosine": min((d.cosine for d in differences), default=1),
        "tolerance_ratio": max((d.tolerance_ratio for d in differences), default=0),
    }


def measure(name: str, actual: Any, expected: Any, tolerance: Tolerance) -> Difference:
    actual, expected = np.asarray(actual), np.asarray(expected)
    tolerance = tolerance.for_output(name)
    if actual.dtype != expected.dtype:
        return Difference(name, f"is {actual.dtype}, and the reference's is {expected.dtype}")
    if actual.shape != expected.shape:
        return Difference(
            name,
            f"has the shape {list(actual.shape)}, and the reference's is {list(expected.shape)}",
        )
    if expected.dtype.kind in "OUS" or not expected.size:
        return Difference(
            name, "" if np.array_equal(actual, expected) else "differs from the reference's"
        )
    ours, theirs = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    same = (actual == expected).ravel() | (np.isnan(ours) & np.isnan(theirs))
    if tolerance.precision != "fp32":
        # A masked element is as good at FP16's lowest value as at FP32's.
        same |= (theirs <= -1e8) & (ours <= -6e4)
    ours[same & ~(np.abs(theirs) < 1e8)] = 0
    theirs[same & ~(np.abs(theirs) < 1e8)] = 0
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not finite.all():
        kind = "NaN" if np.isnan(ours).any() else "infinite" if np.isinf(ours).any() else "finite"
        problem = (
            f"has {np.count_nonzero(~finite):,} of {finite.size:,} values {kind} where the "
            "reference's are not"
        )
        ours[~finite], theirs[~np.isfinite(theirs)] = 0, 0
        return Difference(
            name,
            problem,
            max_abs_error=np.inf,
            max_rel_error=np.inf,
            cosine=np.nan,
            tolerance_ratio=np.inf,
            size=finite.size,
            non_finite=int(np.count_nonzero(~finite)),
            error_norm=float(np.linalg.norm(ours - theirs)),
            reference_norm=float(np.linalg.norm(theirs)),
        )
    error = np.abs(ours - theirs)
    is_integer = expected.dtype.kind in "biu"
    allowed = tolerance.of(theirs.reshape(expected.shape)).ravel()
    wrong = np.count_nonzero(~same if is_integer else error > allowed)
    is_byte = expected.dtype.kind in "iu" and expected.dtype.itemsize == 1
    if (
        is_byte
        and not tolerance.own_producers & _LABELS
        and theirs.max() - theirs.min() > _FEW_LEVELS
    ):
        # Pixels and quantized values are measurements, where one step is rounding.
        wrong = np.count_nonzero(error > np.maximum(1, allowed))
    share = _FLIPS[tolerance.precision] if is_integer else _OUTLIERS.get(tolerance.precision, 0)
    forgiven = 0 if tolerance.given else share * error.size
    ratios = error / np.maximum(allowed, 1e-30)
    rounds = tolerance.precision != "fp32" and not (tolerance.given or is_integer)
    if rounds and wrong > forgiven and is_tail(ratios.reshape(expected.shape)):
        forgiven = wrong
    actual_norm, reference_norm = float(np.linalg.norm(ours)), float(np.linalg.norm(theirs))
    norms = actual_norm * reference_norm
    return Difference(
        name,
        f"has {wrong:,} of {error.size:,} values beyond the tolerance" if wrong > forgiven else "",
        float(error.max()),
        float((error / np.maximum(np.abs(theirs), 1e-6 * np.abs(theirs).max() or 1e-12)).max()),
        float(ours @ theirs / norms) if norms else float(not error.any()),
        is_integer,
        0.0 if is_integer else float(ratios.max()),
        size=error.size,
        beyond=int(wrong),
        reference_peak=_typical_peak(np.abs(theirs)),
        error_norm=float(np.linalg.norm(error)),
        actual_norm=actual_norm,
        reference_norm=reference_norm,
    )
