"""The unit of scheduling, caching, skipping and crashing."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from trt_ci.results import EngineLayer, Failure, Record, Result
from trt_ci.vocabulary import Evidence, Precision, Role, Status, SuiteName
from trt_runner.backends.task import KeptOutputs, Task
from trt_runner.isolation.tracing import Use
from trt_runner.isolation.workers.process import Worker, WorkerEnv

WorkerGroup = Literal["engine", "reference"]
"""Only ``engine`` sees the GPU."""
WORKER_DIED = Failure(kind="worker-died")


class Step(Record):
    """What to check. It also makes its results, which inherit the fields that they share."""

    model: str = ""
    suite: SuiteName
    precision: Precision | None = None
    name: str = ""
    role: Role = "check"
    own_precision: bool = False
    function: str = ""
    """``module:name`` in the suite's package, of a generator whose arguments ``Suite`` states."""
    group: WorkerGroup = "reference"
    """A model's steps of one group run in turn in one worker, and share its builds and sessions."""
    first: bool = False
    """It leads its group, and so takes the blame if what they share crashes."""
    reads: list[str] = []
    """Further files of the repository, whose content is part of its key."""
    runs_python: bool = False
    """It runs the repository's own code in ``Task.python``. What that reads is in its key."""
    measured: bool = False
    """Its outcome varies from run to run. It is never cached, and a failure must repeat."""
    repeated: bool = False
    """Set by the scheduler: this is the second run of a measured step that failed."""
    to_explain: list[str] = []
    """Set by the planner for a second run: the ids of the guarantees that head has lost.

    Healthy models lack many, so only then is it worth the time to find their nodes.
    """
    base_layers: list[EngineLayer] = []
    head_layers: list[EngineLayer] = []
    """For a step that follows up on both sides' builds, the layers of their engines."""

    @classmethod
    def as_exported(cls, task: Task, suite: SuiteName) -> "Step":
        """Returns a step on the file itself, at whatever precision that has."""
        return cls(model=task.name, suite=suite, precision=task.facts.precision, own_precision=True)

    @property
    def id(self) -> str:
        return "/".join(filter(None, [self.model, self.suite, self.precision, self.name]))

    @property
    def entry_point(self) -> str:
        return f"{__package__}.{self.suite}.{self.function}"

    def result(
        self, status: Status, evidence: Evidence | None, message: str, *detail: str, **more: Any
    ) -> Result:
        shared = self.model_dump(include={"model", "suite", "precision", "role", "own_precision"})
        return Result.of(
            id="/".join(filter(None, [self.id, *detail])),
            detail=[part for part in (self.name, *detail) if part],
            status=status,
            evidence=evidence,
            message=message,
            **shared | more,
        )

    def passed(self, evidence: Evidence, message: str, *detail: str, **more: Any) -> Result:
        return self.result("passed", evidence, message, *detail, **more)

    def warned(self, evidence: Evidence, message: str, *detail: str, **more: Any) -> Result:
        return self.result("warned", evidence, message, *detail, **more)

    def failed(self, evidence: Evidence, message: str, *detail: str, **more: Any) -> Result:
        return self.result("failed", evidence, message, *detail, **more)

    def explains(self, *detail: str) -> bool:
        """Whether this run is to find the node for the result with this detail."""
        return "/".join([self.id, *detail]) in self.to_explain

    def owns(self, result: Result) -> bool:
        """Whether ``result`` is one that this step could make."""
        below = result.detail[bool(self.name) :]
        ours = self.result("skipped", None, "", *below)
        return (result.id, result.group, result.detail) == (ours.id, ours.group, ours.detail)

    def not_run(self, reason: str, *detail: str) -> Result:
        return self.result("not_run", None, f"Not run: {reason}.", *detail, summary="not run")

    def needs_gpu(self, what: str, *detail: str) -> Result:
        message = f"Not run, no GPU available: {what}."
        return self.result("not_run", None, message, *detail, summary=what, needs_gpu=True)

    def error(self, message: str) -> Result:
        return self.result("error", None, message, summary="could not be checked")

    def died(self, message: str) -> Result:
        return self.error(message).but(failure=WORKER_DIED)


class ModelCall(Record):
    step: Step
    task: Task


class PairCall(Record):
    step: Step
    head: Task
    base: Task | None
    base_outputs: KeptOutputs | None = None


class SideFolder(Record):
    path: Path


class CodeUses(Record):
    """What the repository's code has used of one side's folder, in all of a worker's steps."""

    uses: list[Use]
    complete: bool


@dataclass(frozen=True)
class Call:
    """How a worker performs a step."""

    function: str
    argument: Record
    env: WorkerEnv
    time_limit: float


@dataclass(frozen=True)
class Work:
    """A step of any scope, as the scheduler takes it."""

    step: Step
    key: str
    """A digest of all that decides its results. Work with one key is done once."""
    call: Callable[[Step], Call]
    """Asked only if the results are not known, so it may be costly."""
    label: str
    """For the progress display, which counts the work that shares one."""
    trusted: bool
    """Whether its results may enter the cache."""
    cache_key: Callable[[Worker], str | None] | None = None
    """Given the worker that has just done it, where that replaces ``key`` in the cache."""
    together: Hashable = None
    """Work with an equal value here runs in turn, in one worker if it can."""
    after: Hashable = None
    """It runs next in the worker of the work that is ``together`` so, whatever crashed there."""
    finish: Callable[[Worker], None] | None = None
    """Given the worker once all the work ``together`` with it is done, unless some crashed."""
    weight: float = 0
    """The heaviest starts first, so that no core waits for it at the end."""
    small: bool = False
    """One of many, which may use every core and share a GPU."""
    crashed: Callable[[str], Result] | None = None
    """Words a crash or a hang, where that is a verdict and not an error."""
    intact: Callable[[], bool] = lambda: True
    """Whether the files are still those that ``key`` stands for."""


Plan = Sequence[Work | Result]
