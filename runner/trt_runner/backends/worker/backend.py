"""What every backend offers. Only worker processes make one."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trt_ci.config.schema import Target
from trt_ci.errors import TrtbotError
from trt_ci.report import Environment
from trt_ci.results import EngineLayer, Node
from trt_runner.backends.error_texts import is_out_of_memory
from trt_runner.models.graph import Shape
from trt_runner.models.profiles import OptimizationProfile

if TYPE_CHECKING:
    from numpy.typing import NDArray

Tensors = dict[str, "NDArray[Any]"]
"""-1 stands for a dynamic axis."""


class BackendUnavailableError(TrtbotError):
    """The backend cannot start here."""


class RunError(Exception):
    """An engine or session rejected an input, or failed while it ran."""


class OutOfMemoryError(TrtbotError):
    """The device is too small or too full. This says nothing against the model."""


def raise_if_out_of_memory(complaint: str, doing: str) -> None:
    if is_out_of_memory(complaint):
        raise OutOfMemoryError(
            f"Ran out of memory while {doing}. Lower the largest sizes in `dims`, or free the GPU "
            "or use a larger one."
        )


@dataclass(frozen=True)
class Rejection:
    """One complaint of a parser or builder, in its own words."""

    stage: Literal["parse", "build", "profile"]
    text: str
    node: str = ""
    origin: Node | None = None
    """The node, where the backend knows more of it than its name."""


class Engine(ABC):
    @abstractmethod
    def run(self, feed: Tensors, profile: int = 0) -> Tensors:
        """The outputs, as arrays of the caller's own. Raises ``RunError``."""

    def timer(self, feed: Tensors, profile: int = 0) -> Callable[[], float]:
        """A function that runs once more and gives the milliseconds that it took."""

        def once() -> float:
            start = time.perf_counter()
            self.run(feed, profile)
            return (time.perf_counter() - start) * 1000

        return once


@dataclass(frozen=True)
class Placement:
    """How a backend divided a model between what it was asked to run on, and its fallback."""

    inside: int
    partitions: int
    outside: Sequence[Node]
    converted: Mapping[str, int] = field(default_factory=dict)
    """How many nodes of each operator are inside, if the backend tells."""


@dataclass(frozen=True)
class Bindings:
    """The inputs and outputs of a parsed network, under the names that its engine will bind."""

    types: Mapping[str, str]
    """By NumPy's names."""
    inputs: Mapping[str, Shape] = field(default_factory=dict)
    outputs: Mapping[str, Shape] = field(default_factory=dict)


@dataclass(frozen=True)
class Build:
    rejections: Sequence[Rejection] = ()
    inconsistencies: Sequence[str] = ()
    """Warnings that some size of a profile contradicts the model."""
    bindings: Bindings | None = None
    """None if the model does not parse, or the backend keeps the model's own interface."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    load: Callable[[], Engine] | None = None
    """None where the model was rejected, or where nothing can run it."""
    placement: Placement | None = None
    layers: Sequence[EngineLayer] = ()
    """The engine's, or none if they are unknown."""


class Backend(ABC):
    environment: Environment
    gpu_problem = ""
    """Why it only builds, although the machine has a GPU."""
    tf32 = False
    """Lets TensorRT's later builds use TF32, as deployments do. It has only FP16's precision."""

    @abstractmethod
    def __init__(self, name: str, target: Target, plugins: Sequence[Path]) -> None:
        """Raises ``BackendUnavailableError``."""

    @abstractmethod
    def build(self, model: Path, profiles: Sequence[OptimizationProfile]) -> Build: ...

    def build_weakly(
        self, model: Path, profiles: Sequence[OptimizationProfile], flags: Sequence[str]
    ) -> Build:
        """Lets the builder choose among FP32 and these precisions for each layer."""
        raise BackendUnavailableError(f"{self.environment.backend} has no precision flags.")

    def parse(self, model: Path) -> Sequence[Rejection]:
        """The rejections that can be had without the cost of a build."""
        return self.build(model, []).rejections

    def tensor_shapes(self, model: Path) -> dict[str, Sequence[int]]:
        """Returns each tensor's shape as parsed, up to the first rejected node. -1 is dynamic."""
        return {}
