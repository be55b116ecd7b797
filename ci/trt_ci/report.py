"""The report of one check: its results and fixes, and what they were found with."""

from typing import Literal

from pydantic import Field

from trt_ci.results import Record, Result, Suggestion, optional
from trt_ci.vocabulary import Evidence


class Rewrite(Record):
    """Replaces a committed model with a verified rewrite of its graph."""

    path: str
    title: str
    command: str
    """The shell line that does it, in the project's folder."""
    cost: str = optional("")
    evidence: Evidence | None = optional()
    basis: str = optional("")
    fixes: list[str] = []
    """The ids of the results that it fixes."""


class Environment(Record):
    backend: str
    version: str
    gpu: str | None = None
    tensorrt: str | None = optional()
    """The version of TensorRT beneath a backend that is not TensorRT itself."""
    torch: str | None = optional()
    """The version of PyTorch beneath Torch-TensorRT."""
    target_tensorrt: str | None = optional()
    """The version of standard TensorRT that the target deploys to, whatever ran here."""

    @property
    def library_version(self) -> str | None:
        """The version of the TensorRT or TensorRT-RTX that ran."""
        return self.version if self.backend.startswith("tensorrt") else self.tensorrt

    @property
    def is_rtx(self) -> bool:
        """Whether TensorRT-RTX ran. Beneath Torch-TensorRT, only it has a version below 10."""
        beneath = self.backend == "torch-tensorrt" and (self.tensorrt or "")[1:2] == "."
        return self.backend == "tensorrt-rtx" or beneath

    @property
    def has_precision_flags(self) -> bool:
        """Whether it can build weakly typed networks, which TensorRT 11 and RTX cannot."""
        return self.backend == "tensorrt" and self.version.startswith("10.")

    @property
    def tensorrt_version(self) -> str | None:
        """The version that the verdict is about, which rules see."""
        return self.library_version and (self.target_tensorrt or self.library_version)


class OperatorCount(Record):
    nodes: int
    unsupported: int = 0


class ModelSummary(Record):
    name: str
    path: str
    changed: bool = True
    """False when its bytes, data and settings are the same on base and head."""
    content: str = optional("")
    """A digest of its bytes, settings and data and of base's bytes, the same on every machine."""
    operators: dict[str, OperatorCount] = {}
    environment: Environment | None = optional()
    """What checked it, where that is another backend than the report's."""
    trtexec: dict[str, str] = optional({})
    """By precision, the shell line that builds the file which ``--save`` writes."""


class Note(Record):
    """A remark about the run as a whole."""

    kind: str = "info"
    message: str


Outcome = Literal["passed", "failed", "invalid_config", "incomplete"]
_EXIT_STATUS: dict[Outcome, int] = {"passed": 0, "failed": 1, "invalid_config": 2, "incomplete": 3}
CONFIG_RESULT_ID = "config"


class Report(Record):
    """All that one check of one target found. This is ``--format json``."""

    schema_version: Literal[1] = Field(1, alias="schema")
    environment: Environment
    results: list[Result]
    suggestions: list[Suggestion] = []
    rewrites: list[Rewrite] = optional([])
    notes: list[Note] = []
    models: list[ModelSummary] = []
    target: str | None = None
    head: str | None = None
    """The commit that was checked, if it is known."""
    base: str | None = None
    """The commit that it was judged against: base's tip, if head was merged into that."""
    base_tip: str | None = optional()
    """Base's tip, if head conflicts with it and so was judged against the merge base."""
    saved_in: str = optional("")
    """The folder that ``--save`` filled."""
    searching: bool = optional(False)
    """The verdict is final, and a search for repairs is under way. A later report has those."""

    def with_search_stopped(self, reason: str) -> "Report":
        """Returns the report as final, with a note on why its search gave nothing."""
        note = Note(message=f"The search for a repair did not finish. {reason}")
        return self.but(searching=False, notes=[*self.notes, note]) if self.searching else self

    @property
    def outcome(self) -> Outcome:
        errors = {result.id for result in self.results if result.status == "error"}
        if CONFIG_RESULT_ID in errors:
            return "invalid_config"
        if any(result.blocks for result in self.results):
            return "failed"
        return "incomplete" if errors else "passed"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.outcome]

    @property
    def executed(self) -> bool:
        return any(result.evidence == "executed" for result in self.results)

    @property
    def touches_models(self) -> bool:
        """Whether head differs from base in anything that a target checks."""
        return any(model.changed for model in self.models) or any(
            result.change != "unchanged" for result in self.results
        )

    @property
    def newsworthy(self) -> bool:
        """Whether the author has anything to learn from a comment."""
        return self.outcome != "passed" or self.touches_models
