"""Decides whether two outputs agree."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci import wording
from trt_ci.vocabulary import Precision
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.ties import is_as_good, rounds
from trt_runner.execution.comparison.tolerance import Tolerance, typical_peak
from trt_runner.execution.runnable import Runnable
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.graph import Choice, Graph, shown_as

GROSS_COSINE = 0.9
"""Quantization alone leaves an output's cosine above this."""
TAIL_LENGTH = 4.0
"""How far the tail of the rounding error reaches, as a multiple of the tolerance."""
_TAIL_SHARE, _WIDEST_GAP = 1 / 400, 8.0
_CLUSTER_COUNT, _CLUSTER_SHARE = 8, 0.05
# Rounding moves a few values across any threshold, and so flips a few integer results.
_FLIPS: dict[Precision, float] = {"fp32": 1e-4, "fp16": 0.01, "bf16": 0.05, "int8": 0.1}
# Calibration clips the rare value beyond what it has seen.
_OUTLIERS: dict[Precision, float] = {"int8": 1e-3}
_LABELS = frozenset({"ArgMax", "ArgMin", "TopK"})
_FEW_LEVELS = 8
"""Bytes that span no more than this are a mask or classes."""


@dataclass(frozen=True)
class Difference:
    """How far one output lies from the reference's."""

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
    reference_sum: float = 0.0

    def describe(self) -> str:
        measurable = 0 < self.max_abs_error < np.inf
        return f"{self.name} {self.problem}" + (f" ({self.figures()})" if measurable else "")

    def figures(self) -> str:
        return (
            f"max absolute error {wording.figure(self.max_abs_error)}, max relative error "
            f"{wording.figure(self.max_rel_error)}, cosine {wording.cosine(self.cosine)}"
        )


@dataclass(frozen=True)
class Comparison:
    """Compares a candidate's outputs with a reference's. A tie is no mismatch."""

    candidate: Runnable
    reference: Runnable
    tolerance: Tolerance
    graph: Graph
    """Names the inner tensors. Where one of the two cannot show them, only outputs count."""
    left_out: Collection[str] = ()
    """Outputs that cannot be compared, such as random ones."""

    def differences(self, batch: Batch, expected: Tensors) -> list[Difference]:
        """Runs the candidate, and measures it against ``expected``. Raises ``RunError``."""
        names = [name for name in expected if name not in self.left_out]
        found = self._measured(names, self.candidate.run(batch), expected)
        wrong = [difference.name for difference in found if difference.problem]
        # A share of the integers is forgiven unseen, but not behind a node that rounds to them.
        flipped = [each.name for each in found if each.is_integer and each.beyond]
        wrong += [name for name in flipped if any(map(rounds, self.graph.choices_before([name])))]
        if not (wrong and (choices := self.graph.choices_before(wrong))):
            return found
        try:
            actual, expected, unfair = self._with_same_choices(batch, choices)
        except (RunError, NotRunError):
            return found
        if not unfair:
            return self._measured(names, actual, expected)
        miscounted = self.graph.flow.carrying(choice.output for choice in unfair if rounds(choice))
        return [
            replace(each, problem=_beyond_tolerance(each.beyond, each.size))
            if each.name in flipped and each.name in miscounted
            else each
            for each in found
        ]

    def _measured(self, names: list[str], actual: Tensors, expected: Tensors) -> list[Difference]:
        return [measure(name, actual[name], expected[name], self.tolerance) for name in names]

    def _with_same_choices(
        self, batch: Batch, choices: list[Choice]
    ) -> tuple[Tensors, Tensors, list[Choice]]:
        """Returns both sides' outputs with the candidate's choices, and those that are no tie."""
        shown = [name for choice in choices for name in (*choice.operands, choice.own)]
        actual = self.candidate.run(batch, [choice.output for choice in choices])
        chosen = {choice.given: actual[shown_as(choice.output)] for choice in choices}
        following = self.reference.following(choices)
        expected, unfair = following.run(Batch(batch.feed | chosen, batch.sizes), shown), []
        for choice in choices:
            own, *values = (expected[shown_as(name)] for name in (choice.own, *choice.operands))
            if not is_as_good(choice, chosen[choice.given], own, values, self.tolerance):
                unfair.append(choice)
        return actual, expected, unfair


def _beyond_tolerance(count: float, size: int) -> str:
    return f"has {count:,} of {size:,} values beyond the tolerance"


def measure(name: str, actual: Any, expected: Any, tolerance: Tolerance) -> Difference:
    """Compares one output with the reference's. They agree if the result has no ``problem``."""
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
    has_tail = tolerance.precision != "fp32" and not (tolerance.given or is_integer)
    if has_tail and wrong > forgiven and _is_tail(ratios.reshape(expected.shape)):
        forgiven = wrong
    actual_norm, reference_norm = float(np.linalg.norm(ours)), float(np.linalg.norm(theirs))
    norms = actual_norm * reference_norm
    return Difference(
        name,
        _beyond_tolerance(int(wrong), error.size) if wrong > forgiven else "",
        float(error.max()),
        float((error / np.maximum(np.abs(theirs), 1e-6 * np.abs(theirs).max() or 1e-12)).max()),
        float(ours @ theirs / norms) if norms else float(not error.any()),
        is_integer,
        0.0 if is_integer else float(ratios.max()),
        size=error.size,
        beyond=int(wrong),
        reference_peak=typical_peak(np.abs(theirs)),
        error_norm=float(np.linalg.norm(error)),
        actual_norm=actual_norm,
        reference_norm=reference_norm,
        reference_sum=float(theirs.sum()),
    )


def _is_tail(ratios: NDArray[Any]) -> bool:
    """Whether the values beyond the tolerance are only the tail of the rounding error.

    The more values an output has, the surer that one lies beyond any fixed tolerance. A tail is
    thin, short, joined to the other errors, and scattered. ``ratios`` has the output's shape, and
    holds each error as a multiple of its tolerance.
    """
    beyond = ratios > 1
    worst, worst_within = ratios.max(), ratios.max(initial=0, where=~beyond)
    return bool(
        np.count_nonzero(beyond) <= round(_TAIL_SHARE * ratios.size)
        and worst <= min(TAIL_LENGTH, _WIDEST_GAP * worst_within)
        and not _is_clustered(beyond)
    )


def _is_clustered(beyond: NDArray[np.bool_]) -> bool:
    """Whether the values gather in one row or column, or in one sample or channel."""
    axes = range(beyond.ndim)
    lines = [(axis,) for axis in axes]
    slices = [tuple(other for other in axes if other != axis) for axis in axes]
    for along in {*lines, *slices}:
        counts = np.asarray(beyond.sum(axis=along))
        if counts.max() >= max(_CLUSTER_COUNT, _CLUSTER_SHARE * beyond.size / counts.size):
            return True
    return False


def onnx_test_difference(
    actual: Any, expected: Any, rtol: float, atol: float
) -> tuple[str, str] | None:
    """Returns the first difference's kind and details, by the rules of ONNX's own test runner.

    Unlike ``measure`` it forgives no value, and takes sequences, optionals and complex numbers.
    """
    if type(actual) is not type(expected):
        return "wrong type", f"a {type(actual).__name__}, not a {type(expected).__name__}"
    if expected is None:
        return None
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return "wrong shape", f"a length of {len(actual)}, not {len(expected)}"
        pairs = zip(actual, expected, strict=True)
        found = (onnx_test_difference(*pair, rtol, atol) for pair in pairs)
        return next(filter(None, found), None)
    if actual.shape != expected.shape:
        return "wrong shape", f"the shape {list(actual.shape)}, not {list(expected.shape)}"
    if actual.dtype != expected.dtype:
        return "wrong type", f"the type {actual.dtype}, not {expected.dtype}"
    if expected.dtype == object:
        same = actual == expected
    else:
        if expected.dtype.name == "bfloat16":
            rtol = max(rtol, 2**-6)
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        same = np.isclose(actual.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True)
    wrong = np.size(same) - np.count_nonzero(same)
    return ("wrong values", f"{wrong} of {np.size(same)} values wrong") if wrong else None
