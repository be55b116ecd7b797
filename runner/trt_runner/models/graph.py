"""What comparing and explaining outputs needs to know of a model, whatever its file's format.

A node goes by a tag, which is unique even where its author's name is not.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trt_ci.results import Node
from trt_ci.vocabulary import Precision
from trt_runner.models.dataflow import Dataflow
from trt_runner.models.domains import Domain
from trt_runner.models.facts import TensorSpec
from trt_runner.models.flops import Flops

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trt_runner.models.outline import Outline

Shape = tuple[int, ...]
FP16_MAX = 65504.0
HALF_PRECISIONS: tuple[Precision, ...] = ("fp16", "bf16")
KEPT_PREFIX = "keep_fp32/"
"""Starts the name of a node, and so of its layers, that a weakly typed build must keep in FP32."""


def shown_as(name: str) -> str:
    """Returns the name of the output that shows an inner tensor. A float comes as FP32."""
    return f"trtbot_shown_{name}"


def peak_of(name: str) -> str:
    """Returns the name of the output with a tensor's largest magnitude, or NaN if it has one."""
    return f"trtbot_peak_{name}"


def size_of(name: str) -> str:
    """Returns the name of the output, beside a tensor's peak, that counts its values."""
    return f"trtbot_size_{name}"


@dataclass(frozen=True)
class Origin:
    """A node as its author knows it. As text, it is how a message names the node."""

    node: Node
    inside: str = ""
    """The function or control-flow node that holds it, if any."""

    def __str__(self) -> str:
        inside = f", in {self.inside}" if self.inside else ""
        return f"{self.node.name} ({self.node.operator}{inside})"


@dataclass(frozen=True)
class Choice:
    """A node whose result jumps where two scores tie, or a value sits on a threshold."""

    tag: str
    kind: Literal["select", "compare", "round", "floor", "ceil", "sign", "trunc"]
    operands: list[str]
    """What it decides by."""
    output: str
    axis: int = 0
    sorted: bool = True

    @property
    def given(self) -> str:
        """The input that takes the place of its output in ``Network.following``."""
        return f"{self.tag}given"

    @property
    def own(self) -> str:
        """The tensor that holds what it would have chosen there."""
        return f"{self.tag}own"


class Network(ABC):
    """One form of a model that can be run: as exported, or at another precision."""

    @abstractmethod
    def save(
        self, shown: Sequence[str] = (), peaks: Sequence[str] = (), *, for_cpu: bool = False
    ) -> Path:
        """Writes it with these further outputs.

        ``for_cpu`` leaves out the outputs' declared shapes, which may be wrong, and has plain
        arithmetic for the quantization that only TensorRT has.
        """

    @abstractmethod
    def in_fp32(
        self, precision: Precision, *, rounding: bool, only: Collection[str] | None = None
    ) -> Network:
        """Returns it with its FP16 or BF16 nodes in FP32, or ``only`` those with these tags.

        ``rounding`` rounds each result as if it were stored.
        """

    @abstractmethod
    def following(self, choices: Sequence[Choice]) -> Network:
        """Returns it with each of these choices taken from a new input."""

    @abstractmethod
    def as_floats(self, names: Collection[str]) -> Network:
        """Returns it showing these tensors as FP32, and with no need to compute its outputs."""


@dataclass(frozen=True)
class Structure:
    """A graph apart from the names of its nodes and inner tensors, which an export may change."""

    operators: list[tuple[str, tuple[int, ...]]]
    """Each node's operator, and the positions at which it reads a constant."""
    constants: list[tuple[str, str]]
    """The name of each of those constants, with its reader's tag."""
    wiring: Hashable
    """With equal wiring and equal constants, two graphs compute the same. None if unknown."""
    weights: set[str]
    """The constants that hold several values, and no indices."""
    lookups: set[str]
    """The nodes that read rows of a table."""


class Graph(ABC):
    """What each format must tell of a model. The walks over its nodes are those of ``flow``."""

    origins: Mapping[str, Origin]
    """By tag, in an order in which the nodes can run."""

    def origin(self, tag: str | None) -> Origin | None:
        """Returns the node with this tag, if a search has found one."""
        return self.origins.get(tag or "")

    def origin_of(self, tensor: str | None) -> Origin | None:
        """Returns the node that gives a tensor, if any does."""
        return self.origin(self.flow.producer(tensor or ""))

    @property
    @abstractmethod
    def flow(self) -> Dataflow: ...

    @property
    @abstractmethod
    def original(self) -> Network:
        """The model as exported."""

    @abstractmethod
    def at_precision(self, precision: Precision, keep_fp32: set[str]) -> Network:
        """Converts it to FP16 or BF16, with the same interface and the same tensor names."""

    @abstractmethod
    def constants_beyond_fp16(self) -> list[str]:
        """Returns the constants that FP16 cannot hold, but for harmless ones such as a mask's."""

    @abstractmethod
    def domain(self, spec: TensorSpec) -> Domain:
        """Returns the values that an input may take."""

    @abstractmethod
    def choices_before(self, outputs: Sequence[str]) -> list[Choice]:
        """Returns the choices on the way to these outputs that depend on the inputs' values."""

    @abstractmethod
    def value(self, tensor: str, most: float = float("inf")) -> NDArray[Any] | None:
        """Returns a constant's values, unless it has more than ``most``."""

    @abstractmethod
    def structure(self) -> Structure: ...

    @abstractmethod
    def outline(self) -> Outline: ...

    @abstractmethod
    def count_parameters(self) -> int: ...

    @abstractmethod
    def flops(self, shapes: Mapping[str, Shape]) -> Flops:
        """Counts the FLOPs for inputs of these shapes."""

    @abstractmethod
    def seed(self, tags: Sequence[str]) -> None:
        """Makes these random nodes draw, in each new session, what their order decides."""

    @abstractmethod
    def shaper(self, output: str) -> str | None:
        """Returns the tag of the node that most likely gave this output its shape."""

    @abstractmethod
    def blamed(self, error: str) -> str | None:
        """Returns the tag of the node that a runtime's error is about."""

    @abstractmethod
    def untagged(self, text: str) -> str:
        """Returns a native library's words, with the author's names in place of the tags."""
