"""What reading a model's graph tells, in a form that needs no model library."""

import itertools
from pathlib import Path
from typing import Any

from trt_ci.config.schema import Dim
from trt_ci.results import Record
from trt_ci.vocabulary import QUANTIZED, Precision

DATA_DEPENDENT = ("NonZero", "NonMaxSuppression", "RoiAlign")
"""The operators whose output shape depends on their input's values."""


class TensorSpec(Record):
    name: str
    dtype: str
    """NumPy's name for the element type, or the kind of a value that is no tensor."""
    dims: list[int | str | None] | None
    """A size, a name, or None for an unnamed dynamic axis. None as a whole: unknown rank."""
    is_shape: bool = False
    """An input whose values, not only its size, decide the shape of other tensors."""
    table: int | None = None
    """For an input that indexes embedding tables, the size of the smallest."""
    inferred: list[int | None] = []
    """For an output, the sizes that follow from the graph, whatever it declares."""
    cache: str | None = None
    """For an input of a KV cache, the output that returns it extended, and the other way round."""

    @property
    def true_dims(self) -> list[int | str | None]:
        """The declared dimensions, with a size wherever the graph fixes one."""
        sizes = (
            self.inferred if len(self.inferred) == len(self.dims or []) else itertools.repeat(None)
        )
        return [size or dim for dim, size in zip(self.dims or [], sizes, strict=False)]

    def describe(self) -> str:
        if self.dims is None:
            return self.dtype
        return f"{self.dtype}[{', '.join('?' if d is None else str(d) for d in self.dims)}]"


class AxisRange(Record):
    """The sizes that a program was exported for, along one dynamic axis."""

    min: int
    max: int | None
    example: int
    step: int = 1

    def __str__(self) -> str:
        steps = f" in steps of {self.step}" if self.step > 1 else ""
        low = max(1, self.min)
        if low == self.max:
            return f"only {low}"
        return (f"{low} or more" if self.max is None else f"{low}–{self.max}") + steps

    @property
    def least(self) -> int:
        """The least size that it takes. PyTorch records 2 where it only assumed it is not 1."""
        return self.step if self.min == 2 * self.step != self.max else self.min

    def lacks(self, dim: Dim) -> int:
        """Counts the sizes from the dimension's min to its max that lie outside."""
        above = 0 if self.max is None else max(0, dim.max - self.max)
        return above + max(0, self.least - dim.min)

    def allows(self, dim: Dim) -> bool:
        ends = (dim.min, dim.opt, dim.max)
        return not self.lacks(dim) and not any((size - self.min) % self.step for size in ends)

    def covers(self, other: "AxisRange") -> bool:
        above = self.max is None or (other.max is not None and other.max <= self.max)
        return above and self.least <= max(1, other.least) and other.step % self.step == 0


class ModelFacts(Record):
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    precision: Precision
    """The precision that the file mostly computes in."""
    mixed: list[Precision] = []
    """The other reduced precisions that some of its nodes compute in."""
    ir_version: int
    opsets: dict[str, int]
    metadata: dict[str, str]
    operators: dict[str, int]
    size: int
    """In bytes, with external data."""
    ranges: dict[str, AxisRange] = {}
    """A program's own, for each of its independent dynamic axes."""
    call: str = ""
    """How a program takes and returns its tensors, with the constants that its export fixed."""
    arguments: dict[str, Any] | None = None
    """A program's ``positional`` ones with their ``names``, and its ``keywords``.

    Each is a kind and its content: an input's name, a constant, or a container's items.
    """
    custom_operators: bool = False
    """A program calls operators that other code must register."""
    written: list[str] = []
    """The buffers that a program writes, so that one call may change the next one's answer."""
    topology: str = ""
    """A digest of all in an ONNX graph that decides shapes. Retraining leaves it the same."""

    @property
    def axes(self) -> dict[str, int | str | None]:
        """Each axis of each input as declared, by a key such as ``x:0``."""
        return {f"{s.name}:{i}": dim for s in self.inputs for i, dim in enumerate(s.dims or [])}

    @property
    def has_cache(self) -> bool:
        return any(spec.cache for spec in self.inputs)

    @property
    def node_count(self) -> int:
        return sum(self.operators.values())

    def halves(self, precision: Precision) -> list[Precision]:
        """Returns which of FP16 and BF16 its nodes have, once converted to ``precision``."""
        return sorted({precision, *self.mixed} - {"fp32", *QUANTIZED}, reverse=True)


class ModelFile(Record):
    root: Path
    file: Path
    shown: str
    """Its path as messages give it."""


class Inspection(Record):
    """The outcome of loading a model: its facts, or the one reason why there are none."""

    facts: ModelFacts | None = None
    kind: str = ""
    """Of the failure."""
    problem: str = ""
    identity: str = ""
    """A digest to go by in place of the file's, for a format whose bytes vary with each export."""
    external_files: list[str] = []
    """As the model names them, relative to its folder."""


class Relocation(Record):
    """The paths to replace in a model file, so that it is the same wherever it was exported."""

    file: Path
    folders: dict[str, str]
    """What each folder becomes."""
