"""What comparing base with head found. It holds figures, and no tensors."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from trt_ci.vocabulary import Precision
from trt_runner.models.calls import CALL
from trt_runner.models.graph import Origin
from trt_runner.models.profiles import Sizes


@dataclass
class OutputDrift:
    """One output over all batches."""

    name: str
    values: int = 0
    """How many numbers were compared."""
    moved: bool = False
    """Beyond rounding."""
    mismatch: str = ""
    """How it differs, where no distance can say: another shape, say, or a NaN."""
    is_integer: bool = False
    cosine: float = 1.0
    """The lowest of any batch."""
    max_abs_error: float = 0.0
    top_classes: dict[Hashable, tuple[int, int]] = field(default_factory=dict)
    """How many were predicted and how many differ, for each batch that is no part of another."""

    @property
    def predictions(self) -> int:
        return sum(predicted for predicted, _ in self.top_classes.values())

    @property
    def agreeing(self) -> int:
        return sum(predicted - differing for predicted, differing in self.top_classes.values())

    @property
    def agreement(self) -> float:
        return self.agreeing / self.predictions if self.predictions else math.nan

    @property
    def shows_agreement(self) -> bool:
        """Whether its agreement is worth reporting. That of one prediction is all or nothing."""
        return self.predictions > 1

    def add_top_classes(self, draw: Hashable, predicted: int, differing: int) -> None:
        """Counts a batch's predictions. A difference in only the smaller of two still counts."""
        known = self.top_classes.get(draw, (0, 0))
        self.top_classes[draw] = max(predicted, known[0]), max(differing, known[1])


@dataclass
class Tally:
    """All outputs on inputs from one source."""

    source: str | None
    """The path of the user's own inputs. None for generated ones."""
    calls: int = 0
    """If the one side with a KV cache was given the tokens in parts, how many those were."""
    outputs: dict[str, OutputDrift] = field(default_factory=dict)
    batches: int = 0
    same_at: list[Sizes] = field(default_factory=list)
    moved_at: list[Sizes] = field(default_factory=list)

    @property
    def last_call(self) -> int:
        """How many calls in a row were compared."""
        return max((sizes.get(CALL, 1) for sizes in (*self.same_at, *self.moved_at)), default=1)

    @property
    def moved(self) -> list[OutputDrift]:
        """The worst first."""
        moved = (output for output in self.outputs.values() if output.moved)
        return sorted(moved, key=lambda output: (not output.mismatch, output.cosine))


@dataclass(frozen=True)
class WeightChanges:
    total: int
    """How many weights head has."""
    changed: Sequence[str] = ()
    """Head's, in the order of use, whose values base does not have."""
    removed: int = 0
    resized: int = 0
    """How many of the changed ones only gained or lost rows at their end."""
    same_graph: bool = False
    """Both have the same operators, connections, attributes and integer constants."""
    exact: bool = False
    """Each constant is the same as its counterpart, bit for bit."""
    rows: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """By the length of a changed embedding table, some of its rows that changed."""
    tensors: Sequence[str] = ()
    """The changed ones by their names in head's graph, if both sides have the same operators."""


@dataclass(frozen=True)
class Divergence:
    """On each side, the first node on the way to a moved output whose result the other lacks."""

    head: Origin | None = None
    base: Origin | None = None


@dataclass(frozen=True)
class LoneCache:
    """A KV cache that only one side has."""

    side: str
    not_filled: str = ""
    """Why the two were compared only with an empty cache."""


@dataclass(frozen=True)
class Findings:
    tallies: Sequence[Tally]
    """On real inputs if there are any; on generated ones unless the real ones show a change.

    With a ``cache``, the last is of calls that fill it.
    """
    weights: WeightChanges
    precisions: tuple[Precision, Precision]
    """Of base's file, and of head's."""
    rounding: Precision
    divergence: Divergence = Divergence()
    not_compared: Mapping[str, str] = field(default_factory=dict)
    """Why, for each of base's outputs that was not."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Base's name for each of head's inputs and outputs that has another."""
    unshared_inputs: Sequence[str] = ()
    seeded: bool = False
    cache: LoneCache | None = None
    written: Sequence[str] = ()
    """The buffers that either side's program writes."""

    @property
    def first_changed_tally(self) -> Tally:
        """The first tally that shows a change, or else the first of all."""
        return next((tally for tally in self.tallies if tally.moved), self.tallies[0])
