"""What a metric is: it takes a dataset batch by batch, and gives one score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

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
        """The first axis of both counts samples. Raises ``UnscorableError``."""

    @abstractmethod
    def score(self, samples: int) -> Score:
        """Raises ``UnscorableError``."""


def squeezed(array: Array) -> Array:
    """Without its axes of size 1, but for the first."""
    return array.reshape(len(array), *(size for size in array.shape[1:] if size != 1))


def shapes_differ(output: Array, labels: Array) -> str:
    return (
        f"one sample's output has the shape {list(output.shape[1:])}, and its labels "
        f"{list(labels.shape[1:])}"
    )
