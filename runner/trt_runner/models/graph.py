"""What comparing and explaining outputs needs to know of a model, whatever its file's format.

A node goes by a tag, which is unique even where its author's name is not.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from trt_ci.results import Node
from trt_ci.vocabulary import Precision
from trt_runner.models.domains import Domain
from trt_runner.models.facts import TensorSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

Shape = tuple[int, ...]
FP16_MAX = 65504.0
HALF_PRECISIONS: tuple[Precision, ...] = ("fp16", "bf16")
KEPT_PREFIX = "keep_fp32/"
"""Starts the name of a node, and so of its layers, that a weakly typed build must keep in FP32."""


def shown_as(name: str) -> str:
    """The output under which a network shows an inner tensor. A float comes as FP32."""
    return f"trtbot_shown_{name}"


def peak_of(name: str) -> str:
    """The output that holds a tensor's largest magnitude, or NaN if any value is."""
    return f"trtbot_peak_{name}"


def size_of(name: str) -> str:
    """The output, beside a tensor's peak, that holds how many values it has."""
    return f"{peak_of(name)}_size"


class Origin(Protocol):
    """A node as its author knows it. As text, it is how a message names the node."""

    @property
    def node(self) -> Node: ...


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
        self, shown: Sequence[str] = (), peaks: Sequence[str] = (), *, output_shapes: bool = True
    ) -> Path:
        """A file with these further outputs. ``output_shapes`` keeps those that it declares."""

    @abstractmethod
    def for_cpu(self) -> Network:
        """With the quantization operators that only TensorRT has as plain arithmetic."""

    @abstractmethod
    def in_fp32(
        self, precision: Precision, *, rounding: bool, only: Collection[str] | None = None
    ) -> Network:
        """Its FP16 or BF16 nodes in FP32, or ``only`` those with these tags.

        ``rounding`` rounds each result as if it were stored.
        """

    @abstractmethod
    def following(self, choices: Sequence[Choice], /) -> Network:
        """With each of these choices made by its caller."""

    @abstractmethod
    def as_floats(self, names: Collection[str]) -> Network:
        """It shows these tensors as FP32, whatever their types, and need compute nothing else."""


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


@dataclass(frozen=True)
class Flops:
    """The work of a model's convolutions and matrix products, as far as its graph tells."""

    total: int
    uncounted: set[str]
    """The operators that may do much work, and that the total lacks."""
    needs_run: bool = False
    """A run would tell more."""


@dataclass(frozen=True)
class Cut:
    """A model without some nodes that cannot be run."""

    tags: list[str]
    before: Graph
    """All that needs none of them. Its outputs are the model's that remain, and ``boundary``."""
    boundary: list[TensorSpec]
    lost_outputs: list[str]
    after: Graph
    """The whole model, with placeholder tensors for what they give."""
    has_nodes_after: bool
    certain: set[str]
    """The nodes whose running and shapes rest on no guessed shape and no invented value."""


class Graph(ABC):
    origins: Mapping[str, Origin]
    """By tag, in an order in which the nodes can run."""

    @property
    @abstractmethod
    def original(self) -> Network:
        """The model as exported."""

    @abstractmethod
    def at_precision(self, precision: Precision, keep_fp32: set[str]) -> Network:
        """In FP16 or BF16, with the same interface and the same names for its tensors."""

    def stacking_loop(self, output: str) -> str | None:
        """The last Loop that stacks its iterations into a tensor on the way to this output."""
        return None

    @abstractmethod
    def without_kernel(self, error: str) -> set[str]:
        """The node that the CPU's error says it cannot run, and those that are like it."""

    @abstractmethod
    def cut(self, tags: Collection[str]) -> Cut: ...

    @abstractmethod
    def marked(self, keep_fp32: set[str]) -> Network:
        """As exported, with ``KEPT_PREFIX`` before the names of these nodes."""

    @abstractmethod
    def write(self, network: Network, file: Path) -> None:
        """For use without trtbot. Its large tensors go into ``FILE.data`` beside it."""

    @abstractmethod
    def to_calibrate(self, keep_fp32: set[str]) -> list[str]:
        """The tensors whose peaks ``quantized`` needs."""

    @abstractmethod
    def quantized(self, keep_fp32: set[str], peaks: Mapping[str, float]) -> Network: ...

    @abstractmethod
    def constants_beyond(self, precision: Precision) -> list[str]:
        """Those with a finite value outside the precision's range."""

    @abstractmethod
    def is_harmless_beyond_fp16(self, constant: str) -> bool:
        """Whether it does the same clamped or infinite, as a mask before a Softmax does."""

    @abstractmethod
    def domain(self, spec: TensorSpec) -> Domain: ...

    @abstractmethod
    def random_nodes(self) -> dict[str, list[str]]:
        """For each output that is random, the tags of the nodes that make it so."""

    @abstractmethod
    def choices_before(self, outputs: Sequence[str]) -> list[Choice]:
        """Those on the way to these outputs that depend on the inputs' values."""

    @abstractmethod
    def floats_before(self, tensors: Sequence[str]) -> list[str]:
        """The computed float tensors on the way to these, in the order of computing."""

    @abstractmethod
    def float_sources(self, tensors: Sequence[str]) -> list[str]:
        """The float inputs and constants that these are computed from."""

    @abstractmethod
    def is_constant(self, tensor: str) -> bool: ...

    @abstractmethod
    def value(self, tensor: str, most: float = float("inf")) -> NDArray[Any] | None:
        """A constant's values, unless it has more than ``most``."""

    @abstractmethod
    def structure(self) -> Structure: ...

    @abstractmethod
    def count_parameters(self) -> int: ...

    @abstractmethod
    def flops(self, shapes: Mapping[str, Shape]) -> Flops:
        """With inputs of these shapes."""

    def sample_axes(
        self, one: Mapping[str, Shape], batch: Mapping[str, Shape], samples: int
    ) -> dict[str, int] | None:
        """Given the inputs' shapes for one sample and for a batch of so many.

        None, unless it is proven that the batch runs exactly if each sample does, and gives their
        outputs joined. Then the axis of each input and output that is not the same for all.
        """
        return None

    @abstractmethod
    def seed(self, tags: Sequence[str]) -> None:
        """Makes these random nodes draw, in each new session, what their order decides."""

    @abstractmethod
    def carrying(self, inputs: Iterable[str]) -> set[str]:
        """The tensors that depend on the values of these inputs, and not only on their shapes."""

    @abstractmethod
    def numbers_before(self, tensors: Collection[str]) -> list[str]:
        """The computed tensors of numbers on the way to these, in the order of computing."""

    @abstractmethod
    def operands(self, tensor: str) -> list[str]:
        """What the node that makes it reads."""

    @abstractmethod
    def producer(self, tensor: str) -> str | None: ...

    @abstractmethod
    def makers(self, tensor: str) -> frozenset[str]:
        """The operators that computed its values, behind those that only move or cast them."""

    @abstractmethod
    def halves_before(self, tensor: str) -> set[Precision]:
        """Which of FP16 and BF16 it, or anything that it is computed from, is stored in."""

    @abstractmethod
    def readers(self, tensor: str) -> list[str]: ...

    @abstractmethod
    def with_inner(self, tags: Collection[str]) -> set[str]:
        """These nodes, and those in their branches and bodies."""

    @abstractmethod
    def shaper(self, output: str) -> str | None:
        """The node that most likely gave this output its shape."""

    @abstractmethod
    def blamed(self, error: str) -> str | None:
        """The node that a runtime's error is about."""

    @abstractmethod
    def untagged(self, text: str) -> str:
        """A native library's words, with the author's names in place of the tags."""
