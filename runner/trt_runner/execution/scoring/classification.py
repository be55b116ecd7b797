"""Top-k accuracy, of samples, pixels or tokens, or of a language model's next tokens."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

import numpy as np

from trt_ci.config.dataset import Dataset
from trt_ci.wording import count
from trt_runner.backends.worker.backend import Tensors
from trt_runner.execution.scoring.metric import (
    Array,
    Metric,
    Score,
    UnscorableError,
    shapes_differ,
    squeezed,
)

PADDING = -100
"""The label that PyTorch's losses and Hugging Face's collators leave out."""
_SLACK = 0.01
"""How far rounding may take a probability out of 0–1, or a row of them away from a sum of 1."""
_OWN_METRIC = "give your own function as `metric`"
_FEWEST_TOKENS = 3
"""With fewer different values, tags may equal a mask or the token types by chance."""
_REPEATS = 0.5


class TopK(Metric):
    """The share of all labels that are among the model's k best classes."""

    def __init__(self, dataset: Dataset, k: int, dynamic_axes: Collection[int]) -> None:
        """``dynamic_axes`` of the output, counted from its end, follow the inputs' shapes."""
        self._dataset, self._k, self._dynamic_axes = dataset, k, dynamic_axes
        self._labels = self._ignored = self._hits = 0
        self._readings: set[Literal["scores", "binary", "predictions"]] = set()
        # Whether one value is a logit or a probability shows only once all have been seen.
        self._hits_as_probability, self._all_probabilities = 0, True
        self._largest_label, self._has_8_bit_values = 0, False

    def add(self, output: Array, labels: Array) -> None:
        same_size = output.size == labels.size
        one_hot = self._one_hot_axes(output, labels) if same_size else []
        if output.dtype.kind in "biu":
            # A quantized model's scores are 8-bit integers, but so may a mask of classes be.
            quantized = output.dtype.kind != "b" and output.itemsize == 1 and not same_size
            if not (quantized or (squeezed(output).ndim == 2 and self._static(output, one_hot))):
                self._add_predictions(output, labels)
                return
        if not same_size:
            self._add_scores(output, self._class_axis(output, labels), labels)
        elif one_hot:
            self._add_one_hot(output, self._only_axis(output, one_hot), labels)
        else:
            self._add_binary(output, labels)

    def score(self, samples: int) -> Score:
        if not self._labels:
            raise UnscorableError("every label is padding")
        if len(self._readings) > 1:
            raise UnscorableError(
                f"some rows of labels are one-hot and some not. Set `class_axis`, or {_OWN_METRIC}"
            )
        if self._has_8_bit_values and self._largest_label <= 1:
            raise UnscorableError(f"a quantized logit has no known threshold; {_OWN_METRIC}")
        hits, readings = self._hits, []
        if "binary" in self._readings and self._all_probabilities:
            hits = self._hits_as_probability
            readings.append("The output is read as the probability of class 1, from 0.5.")
        elif "binary" in self._readings:
            readings.append("The output is read as the logit of class 1, from 0.")
        if self._labels != samples:
            padding = f", without {self._ignored:,} that are padding" if self._ignored else ""
            readings.append(f"It counts {count(self._labels, 'label')}{padding}.")
        return Score(hits / self._labels, samples, " ".join(readings))

    def _add_scores(self, output: Array, axis: int, labels: Array) -> None:
        classes = output.shape[axis]
        self._require_more_classes_than_k(classes)
        kept, wanted = self._classes(labels, classes)
        scores = np.moveaxis(output, axis, -1).reshape(-1, classes)[kept]
        own = np.take_along_axis(scores, wanted[:, None], axis=1)
        # Of equal scores the first wins, as in ArgMax.
        ahead = (scores > own) | ((scores == own) & (np.arange(classes) < wanted[:, None]))
        self._hits += int(((ahead.sum(axis=1) < self._k) & ~np.isnan(scores).any(axis=1)).sum())
        self._readings.add("scores")

    def _add_one_hot(self, output: Array, axis: int, labels: Array) -> None:
        rows = labels.reshape(output.shape)
        wanted = np.where(rows.any(axis=axis), rows.argmax(axis=axis), PADDING)
        self._add_scores(output, axis, wanted)

    def _add_predictions(self, output: Array, labels: Array) -> None:
        """Scores classes that the model has chosen itself, or ranked along its last axis."""
        ours, theirs = squeezed(output), squeezed(labels)
        if theirs.shape not in (ours.shape, ours.shape[:-1]):
            raise UnscorableError(
                f"the output holds classes, and {shapes_differ(output, labels)}. Give one class "
                "for each"
            )
        ranked = ours.reshape(theirs.size, -1)
        if ranked.shape[1] < self._k:
            raise UnscorableError(
                f"the output ranks only {ranked.shape[1]} of the classes. Score the logits with "
                "`output`, or lower k"
            )
        in_order = np.sort(ranked.astype(np.int64))
        if ((np.diff(in_order) == 0) & (in_order[:, 1:] >= 0)).any():
            raise UnscorableError(f"the output's integers are no ranking of classes; {_OWN_METRIC}")
        kept, wanted = self._classes(labels, 2 if output.dtype.kind == "b" else None)
        self._readings.add("predictions")
        self._largest_label = max(self._largest_label, int(wanted.max(initial=0)))
        self._has_8_bit_values |= output.itemsize == 1 and not np.isin(output, (0, 1)).all()
        self._hits += int((ranked[kept, : self._k] == wanted[:, None]).any(axis=1).sum())

    def _add_binary(self, output: Array, labels: Array) -> None:
        if squeezed(output).shape != squeezed(labels).shape:
            raise UnscorableError(f"{shapes_differ(output, labels)}. Give them one layout")
        if squeezed(output).ndim > 1 and not self._has_one_channel(output):
            raise UnscorableError(
                "the labels have the output's shape and are not one-hot. For target values use "
                f"`metric: mae`; for several labels a sample, {_OWN_METRIC}"
            )
        self._require_more_classes_than_k(2)
        kept, wanted = self._classes(labels, 2)
        values = output.reshape(-1)[kept]
        known = ~np.isnan(values)
        self._readings.add("binary")
        self._all_probabilities &= bool((np.abs(values[known] - 0.5) <= 0.5 + _SLACK).all())
        self._hits += int((((values > 0) == wanted) & known).sum())
        self._hits_as_probability += int((((values > 0.5) == wanted) & known).sum())

    def _classes(self, labels: Array, classes: int | None) -> tuple[Array, Array]:
        """Returns which of the labels count, and those as integers."""
        flat, ignored = labels.reshape(-1).astype(np.float64), self._dataset.ignore_label
        kept = ~np.isin(flat, [PADDING] if ignored is None else [PADDING, ignored])
        wanted = flat[kept]
        if (fractions := wanted[wanted != np.round(wanted)]).size:
            raise UnscorableError(
                f"the label {fractions[0]:g} is no class. For target values use `metric: mae`"
            )
        if (outside := wanted[(wanted < 0) | (wanted >= (classes or np.inf))]).size:
            known = f"are 0 to {classes - 1}" if classes else "start at 0"
            raise UnscorableError(
                f"there is a label {outside[0]:g}, and the output's classes {known}. Correct the "
                f"labels or, if it marks padding, set `ignore_label: {outside[0]:g}`"
            )
        self._labels += wanted.size
        self._ignored += flat.size - wanted.size
        return kept, wanted.astype(np.int64)

    def _require_more_classes_than_k(self, classes: int) -> None:
        if classes <= self._k:
            raise UnscorableError(
                f"any model scores 100% in top-{self._k} of {classes} classes. Use a lower k"
            )

    def _possible_axes(self, output: Array) -> list[int]:
        axes, given = range(1, output.ndim), self._dataset.class_axis
        return [axis for axis in axes if given in (None, axis, axis - output.ndim)]

    def _static(self, output: Array, axes: list[int]) -> list[int]:
        return [axis for axis in axes if axis - output.ndim not in self._dynamic_axes]

    def _has_one_channel(self, output: Array) -> bool:
        """Whether it is like [N, 1, H, W] or [N, T, 1]. [N, 1, C] may be a lone token."""
        axes = [
            a for a in self._static(output, self._possible_axes(output)) if output.shape[a] == 1
        ]
        sure = output.ndim > 3 or self._dataset.class_axis is not None
        trailing = output.shape[2:] == (1, 1)
        return bool(axes) and not trailing and (sure or axes[-1] == output.ndim - 1)

    def _class_axis(self, output: Array, labels: Array) -> int:
        def fits(axis: int) -> bool:
            rest = [size for size in np.delete(output.shape, [0, axis]) if size != 1]
            return rest == list(squeezed(labels).shape[1:])

        if not (axes := list(filter(fits, self._possible_axes(output)))):
            raise UnscorableError(
                f"{shapes_differ(output, labels)}. Give labels in the output's shape without its "
                f"class axis, or {_OWN_METRIC}"
            )
        return self._only_axis(output, axes)

    def _one_hot_axes(self, output: Array, labels: Array) -> list[int]:
        """Returns the axes along which the labels sum to 1. A sequence's zero rows are padding."""
        if squeezed(output).shape != squeezed(labels).shape or (labels < 0).any():
            return []
        rows, found = labels.reshape(output.shape), []
        axes = [axis for axis in self._possible_axes(output) if output.shape[axis] > 1]
        # A sparse binary mask must not pass for one-hot rows.
        may_be_mask = self._has_one_channel(output)
        for axis in self._static(output, axes) if may_be_mask else axes:
            sums = rows.sum(axis=axis, dtype=np.float64)
            padding = (sums == 0) & (squeezed(sums).ndim > 1 and not may_be_mask)
            if ((np.abs(sums - 1) <= _SLACK) | padding).all():
                found.append(axis)
        return found

    def _only_axis(self, output: Array, axes: list[int]) -> int:
        axes = self._static(output, axes) or axes
        if len(axes) > 1:
            raise UnscorableError(
                f"the classes could lie along axis {' or '.join(map(str, axes))} of "
                f"{list(output.shape)}. Set `class_axis`"
            )
        return axes[0]


class NextToken:
    """Scores each position against the next one's label, while the labels equal an input.

    Hugging Face's collators save a language model's labels that way.
    """

    def __init__(self, dataset: Dataset, metric: TopK) -> None:
        self._metric = metric
        self._ignored = [label for label in (PADDING, dataset.ignore_label) if label is not None]
        self._inputs: list[str] | None = None
        """Those that the labels have equaled in every batch."""
        self._tokens: set[int] = set()
        self._has_next = False

    def add(self, output: Array, labels: Array, feed: Tensors) -> None:
        names = list(feed) if self._inputs is None else self._inputs
        if not names or labels.ndim != 2:
            self._inputs = []
            return
        kept = ~np.isin(labels, self._ignored)
        self._inputs = [name for name in names if _equals(feed[name], labels, kept)]
        if self._inputs:
            self._tokens.update(np.unique(labels[kept])[:_FEWEST_TOKENS].tolist())
            self._has_next |= bool(kept[:, 1:].any())
            following = labels[:, 1:].astype(np.int64)
            self._metric.add(output, np.pad(following, [(0, 0), (0, 1)], constant_values=PADDING))

    def in_place_of(self, unshifted: Score, shifts: bool | None) -> Score:
        """Returns the score that counts. If ``shifts`` is None, the model's answers decide."""
        if not (self._inputs and self._has_next) or len(self._tokens) < _FEWEST_TOKENS:
            return unshifted
        shifted, said = self._metric.score(unshifted.samples), f"The labels equal {self._inputs[0]}"
        if shifts is None:
            shifts = unshifted.value <= max(_REPEATS, shifted.value)
        if shifts:
            reading = f"{said}, so each position is scored on the next token. {shifted.reading}"
            return replace(shifted, reading=reading, labels_are_inputs="shifted")
        reading = f"{said}, which the model gives back. {unshifted.reading}"
        return replace(unshifted, reading=reading, labels_are_inputs="repeated")


def _equals(values: Array, labels: Array, kept: Array) -> bool:
    """Whether an input equals the labels. It may have padding rows, or no batch axis."""
    rows = np.atleast_2d(values)[: len(labels)]
    alike = rows.shape == labels.shape and rows.dtype.kind in "iu"
    return alike and bool((rows == labels)[kept].all())
