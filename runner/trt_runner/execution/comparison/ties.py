"""Tells whether a tie, or a value on a threshold, accounts for a mismatch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.config.schema import ToleranceConfig
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.tolerance import Tolerance
from trt_runner.execution.runnable import Runnable
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.graph import Choice, Graph, shown_as

Array = NDArray[Any]
_SHARE_OF_TOLERANCE = 0.1
"""Two scores this close count as tied."""
_FINEST_FRACTION = 16


def is_as_good(
    choice: Choice, chosen: Array, own: Array, values: list[Array], tolerance: Tolerance
) -> bool:
    """Whether an error within the tolerance in ``values`` could turn ``own`` into ``chosen``."""
    if chosen.shape != own.shape:
        return False
    first, *rest = (value.astype(np.float64) for value in values)
    if rounds(choice) and np.abs(first).max(initial=0) > 2 / np.finfo(np.float32).eps:
        # The operand is shown in FP32, whose steps are wider there than those of the integers.
        return False
    if tolerance.precision != "int8" and _are_counts(first, *rest):
        tolerance = Tolerance(tolerance.precision, ToleranceConfig(rtol=0, atol=0))
    if choice.kind == "select":
        return _selects_as_well(choice, chosen, own, first, tolerance)
    slack = tolerance.of(first)
    if choice.kind == "compare":
        fair = np.abs(first - rest[0]) <= slack
    else:
        rounded = getattr(np, choice.kind)
        # Only the edges of a value's own step count, however large the tolerance is.
        slack = slack if choice.kind == "sign" else np.minimum(slack, 1)
        fair = (rounded(first - slack) <= chosen) & (chosen <= rounded(first + slack))
    return bool(np.all((chosen == own) | fair))


def rounds(choice: Choice) -> bool:
    """Whether the node turns floats into whole numbers."""
    return choice.kind in ("round", "floor", "ceil", "trunc")


def _are_counts(*operands: Array) -> bool:
    """Whether these are whole numbers, or simple fractions of them, and so hold no rounding."""
    exact = all(
        (np.floor(each * _FINEST_FRACTION) == each * _FINEST_FRACTION).all() for each in operands
    )
    return exact and any(np.abs(each).max(initial=0) > 1 for each in operands)


def _selects_as_well(
    choice: Choice, chosen: Array, own: Array, scores: Array, tolerance: Tolerance
) -> bool:
    axis = choice.axis
    if chosen.min(initial=0) < 0 or chosen.max(initial=0) >= scores.shape[axis]:
        return False
    if own.ndim < scores.ndim:
        chosen, own = np.expand_dims(chosen, axis), np.expand_dims(own, axis)
    if (np.diff(np.sort(chosen, axis), axis=axis) == 0).any():
        return False
    theirs, best = (np.take_along_axis(scores, indices, axis) for indices in (chosen, own))
    if not choice.sorted:
        theirs, best = np.sort(theirs, axis), np.sort(best, axis)
    # Each of the two scores may be off by the tolerance.
    return bool(np.all((theirs == best) | (np.abs(theirs - best) <= 2 * tolerance.of(best))))


def tied_node(
    model: Runnable, graph: Graph, tolerance: Tolerance, batch: Batch, wrong: Tensors
) -> str | None:
    """Returns the tag of a node whose ties are as many as the values that differ behind it.

    It is for a reference that cannot be run again with ``model``'s choices, such as the user's own.
    ``wrong`` holds that reference's values for each output that differs.
    """
    selections = [choice for choice in graph.choices_before(list(wrong)) if choice.kind == "select"]
    if not selections:
        return None
    shown = list(dict.fromkeys(name for c in selections for name in (c.operands[0], c.output)))
    try:
        actual = model.run(batch, shown)
    except (RunError, NotRunError):
        return None
    tied = {choice.tag: _tied_share(choice, actual, tolerance) for choice in selections}
    for name, expected in wrong.items():
        if actual[name].shape != expected.shape or expected.dtype.kind in "OSU":
            return None
        error = np.abs(actual[name].astype(np.float64) - expected)
        allowed = 0 if expected.dtype.kind in "biu" else tolerance.for_output(name).of(expected)
        most = sum(tied.get(choice.tag, 0) for choice in graph.choices_before([name]))
        if not most or np.mean(~(error <= allowed)) > most:
            return None
    return max(tied, key=lambda tag: tied[tag])


def _tied_share(choice: Choice, inner: Tensors, tolerance: Tolerance) -> float:
    """Returns the share of the chosen scores that have another beside them."""
    scores, chosen = (inner[shown_as(name)] for name in (choice.operands[0], choice.output))
    if chosen.ndim < scores.ndim:
        chosen = np.expand_dims(chosen, choice.axis)
    if not chosen.size:
        return 0
    ranked = np.sort(np.moveaxis(scores, choice.axis, -1).astype(np.float64))
    best = np.moveaxis(np.take_along_axis(scores, chosen, choice.axis), choice.axis, -1)
    slack = _SHARE_OF_TOLERANCE * tolerance.of(ranked)
    is_tied = (np.diff(ranked, prepend=-np.inf) <= slack) | (
        np.diff(ranked, append=np.inf) <= slack
    )
    is_chosen = (ranked >= best.min(-1, keepdims=True)) & (ranked <= best.max(-1, keepdims=True))
    return float(np.minimum((is_tied & is_chosen).sum(-1), best.shape[-1]).sum() / best.size)
