"""Scores a language model whose labels are its own input, as Hugging Face's collators save them."""

from dataclasses import replace

import numpy as np

from trt_ci.config.dataset import Dataset
from trt_runner.backends.worker.backend import Tensors
from trt_runner.execution.scoring.classification import PADDING, TopK
from trt_runner.execution.scoring.metric import Array, Score

_FEWEST_TOKENS = 3
"""With fewer different values, tags may equal a mask or the token types by chance."""
_REPEATS = 0.5


class NextToken:
    """Scores each position against the next one's label, while the labels equal an input."""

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
    """The feed may have further rows that pad the batch, or be one sequence with no batch axis."""
    rows = np.atleast_2d(values)[: len(labels)]
    alike = rows.shape == labels.shape and rows.dtype.kind in "iu"
    return alike and bool((rows == labels)[kept].all())
