"""A version rule, and the vocabulary of its conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from trt_runner.backends.releases import KNOWN, Release, nearest_known

Effect = Literal["rejected", "wrong", "warning"]
Verdict = Effect | Literal["unsure"]
Kind = Literal["absent", "empty", "initializer", "computed", "run-time"]
"""How an input is given. ``empty`` is the name "" in its place.

A Constant node counts as an ``initializer``, but the parser folds no other node, not even Identity.
An output is ``run-time`` if it depends on the values of the model's inputs, else ``computed``.
"""
OMITTED: tuple[Kind, ...] = ("absent", "empty")
TENSOR: tuple[Kind, ...] = ("computed", "run-time")
GIVEN: tuple[Kind, ...] = ("initializer", *TENSOR)


@dataclass(frozen=True)
class Attribute:
    """The node has this attribute, with one of ``values`` if any are listed."""

    name: str
    values: Sequence[object] = ()
    other_than: Sequence[object] = ()


@dataclass(frozen=True)
class NoAttribute:
    name: str


@dataclass(frozen=True)
class Input:
    """The input at ``index`` is as described. What is not known of it does not match."""

    index: int
    kinds: Sequence[Kind] = GIVEN
    types: Sequence[str] = ()
    """By the names in ``onnx.TensorProto``."""
    ranks: Sequence[int] = ()


@dataclass(frozen=True)
class Dynamic:
    """The input at ``index`` has a dynamic size: at ``axis``, or else at any."""

    index: int
    axis: int | None = None


@dataclass(frozen=True)
class Output:
    """The node lists an output at ``index``, named or not, and of one of ``types``."""

    index: int
    types: Sequence[str] = ()


@dataclass(frozen=True)
class Uses:
    """An input or an output has this type."""

    type: str


@dataclass(frozen=True)
class Opset:
    since: int


@dataclass(frozen=True)
class Form:
    """A relation among a node's attributes and operands, which ``worker/matching`` computes."""

    name: str


@dataclass(frozen=True)
class Either:
    conditions: Sequence["Condition"]


Condition = Attribute | NoAttribute | Input | Dynamic | Output | Uses | Opset | Form | Either


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    """What some releases do with one operator, or with one form of it."""

    id: str
    """Ends a result's id, so it never changes."""
    operators: Sequence[str]
    """Empty for all. The parser goes by an operator's name, whatever its domain."""
    when: Sequence[Condition] = ()
    """All of them must hold."""
    title: str
    releases: Sequence[Release]
    unsure: Sequence[Release] = ()
    """Where the sources do not tell whether it still holds."""
    effect: Effect = "rejected"
    does: str = ""
    """Unless it is rejected: what TensorRT does, to follow the word "it"."""
    instead: str
    source: str
    """A file of onnx-tensorrt or TensorRT, and the releases at which it was read."""
    rtx: Literal["lacks", "same"] | None = None
    """TensorRT-RTX 1.7 ``lacks`` what the other releases take, or has the ``same`` fault."""
    strongly_typed: bool = False
    """It holds only in a strongly typed build."""
    deprecated: Release | None = None

    def verdict(self, release: Release) -> Verdict | None:
        """Returns None where that release takes the node as ONNX means it."""
        known = nearest_known(release)
        if known in self.releases:
            return self.effect if known == release or self.effect == "warning" else "unsure"
        return "unsure" if known in self.unsure else None

    def names_type(self, name: str) -> bool:
        """Whether one of its conditions asks for an input of this type."""
        return any(isinstance(each, Input) and name in each.types for each in self.when)

    def first_without(self, release: Release) -> Release | None:
        """Returns the first later release for which the rule is known not to hold."""
        return next((known for known in KNOWN if known > release and not self.verdict(known)), None)

    @property
    def removed(self) -> Release | None:
        """The release from which on it is rejected, if an earlier one took it."""
        taken = [known for known in KNOWN if not self.verdict(known)]
        return next((known for known in KNOWN if known > taken[-1]), None) if taken else None
