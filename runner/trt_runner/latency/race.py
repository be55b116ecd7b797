"""What the latency suite asks of a worker, and what it gets back."""

from trt_ci.results import Node, Record
from trt_ci.vocabulary import Precision
from trt_runner.space import Sizes
from trt_runner.suites.base import Task


class Entrant(Record):
    task: Task
    precision: Precision
    sizes: Sizes


class Race(Record):
    head: Entrant
    base: Entrant | None = None


class Timing(Record):
    milliseconds: list[float]
    metrics: dict[str, float]
    """Of the build."""


class Finish(Record):
    head: Timing
    base: Timing | None = None
    """None if base was not entered, or does not run."""
    data_dependent: list[Node] = []
    """Head's nodes with data-dependent shapes, of the operators that base has fewer of."""
