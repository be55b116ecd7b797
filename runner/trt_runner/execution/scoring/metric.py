"""What a metric is, and the metrics whose labels are target values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trt_ci.config.dataset import Dataset

Array = NDArray[Any]


class UnscorableError(Exception):
    """The labels and the output do not give this metric. The message goes on from "because"."""


@dataclass(frozen=True)
class Score:
    value: float
    samples: int
    reading: str = ""
    """A sentence on how the output and the labels were read, where there is more than one way."""
    labels_are_inputs: Literal["shifted", "repeated"] | None = None
    """Whether such labels were moved to the next tokens, or the model gives its input back."""


class Metric(ABC):
    @abstractmethod
    def add(self, output: Array, labels: Array) -> None:
        """Scores a batch, whose first axis counts samples. Raises ``UnscorableError``."""

    @abstractmethod
    def score(self, samples: int) -> Score:
        """Returns the score over all batches. Raises ``UnscorableError``."""


def squeezed(array: Array) -> Array:
    """Returns it without its axes of size 1, but for the first."""
    return array.reshape(len(array), *(size for size in array.shape[1:] if size != 1))


def shapes_differ(output: Array, labels: Array) -> str:
    return (
        f"one sample's output has the shape {list(output.shape[1:])}, and its labels "
        f"{list(labels.shape[1:])}"
    )


class Regression(Metric):
    """The mean absolute error over all values, or the mean cosine over samples."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._sum, self._count = dataset, 0.0, 0

    def add(self, output: Array, labels: Array) -> None:
        ours, theirs = squeezed(output), squeezed(labels)
        # Flat rows can be read in only one order. Other shapes may be another layout.
        flat = ours.size == theirs.size and min(ours.ndim, theirs.ndim) <= 2
        if ours.shape != theirs.shape and not flat:
            raise UnscorableError(f"{shapes_differ(output, labels)}. Give them one shape")
        ours, theirs = (each.astype(np.float64).reshape(len(each), -1) for each in (ours, theirs))
        ignored = self._dataset.ignore_label
        kept = np.ones(theirs.shape, bool) if ignored is None else theirs != ignored
        ours, theirs = np.where(kept, ours, 0), np.where(kept, theirs, 0)
        if self._dataset.metric == "mae":
            self._sum += np.abs(ours - theirs).sum()
            self._count += int(kept.sum())
            return
        if ours.shape[1] < 2:
            raise UnscorableError("the cosine of one value is only its sign. Use `metric: mae`")
        norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        self._sum += ((ours * theirs).sum(axis=1) / np.where(norms > 0, norms, 1)).sum()
        self._count += int(kept.any(axis=1).sum())

    def score(self, samples: int) -> Score:
        if not self._count:
            raise UnscorableError("every label is `ignore_label`")
        return Score(float(self._sum / self._count), samples)
