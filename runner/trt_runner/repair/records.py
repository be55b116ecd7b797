"""What the search for a repair tells its workers, and what they answer."""

from typing import Literal

from trt_ci.results import Record
from trt_runner.backends.task import Task

Symptom = Literal["sizes", "frozen", "export", "invalid", "rejected", "mismatch", "traced"]
"""The model fails at some sizes, an axis that should be dynamic is fixed, the export fails, it
leaves no file that runs, TensorRT rejects the graph, the model differs from its `reference` at
every size, or the tracer warns of a line for the first time.
"""


class Axis(Record):
    """An axis that should be dynamic."""

    tensor: str
    position: int | None
    """Of the tensor among the inputs. None for an output."""
    index: int
    name: str
    frozen_at: int | None = None
    """The size that head has fixed it at."""
    fails: bool = False
    """The model fails at some of its sizes."""
    is_batch: bool = False


class File(Record):
    """One of the repository's Python files."""

    path: str
    text: str
    changed: list[int] = []
    """The pull request's own lines."""
    blamed: list[int] = []
    """The lines that a failing node, a tracer's warning or an exception's frame names."""


class GraphRewrite(Record):
    """What ``trtbot rewrite`` does to make an exported file build."""

    title: str
    cost: str
    tensorrt: str | None


class Clues(Record):
    """All that is known of where one model's failure comes from."""

    symptoms: list[Symptom]
    files: list[File]
    model_path: str
    command: str = ""
    config: File | None = None
    output: str = ""
    """What the export printed, if it failed."""
    error: str = ""
    """The messages of the exceptions that ended it, or why its file is invalid."""
    by_dynamo: bool | None = None
    """Whether it went through ``torch.export`` and not the tracer, if that shows."""
    base_by_dynamo: bool | None = None
    operators: list[str] = []
    """Of the failing nodes."""
    axes: list[Axis] = []
    opset: int | None = None
    base_opset: int | None = None
    rewrite: GraphRewrite | None = None


class Candidate(Record):
    """A patch that may be a repair."""

    title: str
    texts: dict[str, str]
    """The new text of each file that it edits."""
    rank: float
    """The lowest is tried first."""
    cost: str = ""
    guess: bool = False
    """It changes what the Python code does at the failing sizes, so it needs more proof."""
    needs_code: bool = False
    """It may make the trace differ from the Python code, so only that code's answers prove it."""
    alone: bool = False
    """It must cure the failure alone. Beside another edit, it might only silence a warning."""
    freezes: bool = False
    """It makes a size a constant on purpose, of which the tracer then warns."""
    argument: str = ""
    """The one of the export call that it sets. A later edit of its patch may not set it again."""


class Proposal(Record):
    candidates: list[Candidate]
    unparsed: dict[str, str] = {}
    """Why, for each file that could not be searched."""
    examples: list[list[int]] = []
    """The shapes of the export's example inputs, where the source states them."""


class Versions(Record):
    """A model with a patch, and without it."""

    patched: Task
    head: Task | None
    """None if head has no model file."""
    meant: Task | None
    """The patched file with head's own code, if the config has a `reference`."""
    command: str
    """Head's export. The patched file's tree has head's code again, and may be written to."""
    examples: list[list[int]] = []
    named_sizes: list[int] = []
    """The numbers in the lines that the tracer warned of, at which a baked branch may show."""
    texts: dict[str, str] = {}
    """The patch, if the module must be shown to run with it too."""
    guess: bool = False
    needs_code: bool = False
    needs_file: bool = False
    """Other code may now be traced, so head's file, if there is one, must run on some input."""


class Agreement(Record):
    """At how many shapes the patched model answers as each witness does."""

    as_head: int = 0
    as_code: int = 0
    """Head's `reference`, or with none the module that its export call is given."""
    by_sample: bool = False
    """Head does not run there, and gives the same answers for the samples in smaller batches."""
    head_errs: str = ""
    """Where head's file answers otherwise than both its code and the patched model."""
    objection: str = ""
