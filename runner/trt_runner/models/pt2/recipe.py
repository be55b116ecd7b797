"""One form of a program. No form but the exported one is ever a file of its own."""

from pathlib import Path

from trt_ci.results import Record
from trt_ci.vocabulary import Precision

SUFFIX = ".recipe"


class Host(Record):
    """Where a program is loaded."""

    executable: Path
    env: dict[str, str]
    root: Path
    reference: str = ""
    """The file of the model's ``reference``, which may register its own operators."""


class Form(Record):
    converted: Precision | None = None
    """The precision that its FP32 nodes compute in."""
    kept: list[str] = []
    """The nodes that compute in FP32 all the same."""
    unrounded: list[Precision] = []
    """The program's own precisions that the CPU computes as FP32."""
    following: dict[str, int] = {}
    """The choices that its caller makes, each with its axis."""


class Recipe(Record):
    """All that the child needs to run or compile one form."""

    host: Host
    file: Path
    namespaces: list[str]
    """Of the operators that must be registered before it loads."""
    form: Form
    seeded: bool
    written: list[str]
    """The stored tensors that a call may change."""
    outputs: dict[str, int]
    """Each one's place among all that ``forward`` returns."""
    shown: dict[str, str]
    """The node of each further output."""
    peaks: dict[str, str]
    returned: dict[str, str]
    """The output that holds the same values, for those further outputs that have one."""
