"""What the worker that rewrites a model is asked, and what it answers."""

from pathlib import Path

from trt_ci.results import Node, Record
from trt_runner.backends.task import Task

REWRITE = "trt_runner.rewriting.worker.run:rewrite"
"""Takes a ``RewriteCall``, and yields one ``Rewritten``. It needs an ``engine`` worker."""


class RewriteCall(Record):
    task: Task
    folder: Path
    """An empty folder that the worker may write to."""


class Applied(Record):
    """One rule, and the nodes that it replaced."""

    id: str
    title: str
    nodes: list[Node]
    caveat: str = ""
    """What the rewrite costs, if anything."""


class Rewritten(Record):
    file: Path | None = None
    """The model's own file if it needs no rewrite. None if no file could be verified.

    It names the same external data as the model, and so can take that file's place.
    """
    applied: list[Applied] = []
    left: list[str] = []
    """A message for each thing that still stands in the way."""
    basis: list[str] = []
    """A sentence for each thing that was verified."""
    data_files: list[str] = []
    """The model's external data, relative to its folder."""
    wrong_sizes: bool = False
    """The model itself fails at the profile's sizes, so other sizes may succeed."""


class DataMove(Record):
    """A model to write again with other names for its external data files."""

    source: Path
    file: Path
    locations: dict[str, str]
