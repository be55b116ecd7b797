"""The one result type, which flows from suite to judgment to report."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from typing_extensions import Self

from trt_ci.vocabulary import Change, Evidence, Precision, Role, Status, SuiteName

MAX_REPRODUCER_BYTES = 256 * 1024

Key = str | int
"""One step of the way to an entry of the config."""


class Record(BaseModel):
    """Immutable data that travels as JSON. Unknown keys are ignored, so releases can add some."""

    model_config = ConfigDict(
        frozen=True,
        serialize_by_alias=True,
        validate_by_name=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        defer_build=True,
    )

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Constructs one from fields that mypy cannot see. An unknown one is an error."""
        if unknown := fields.keys() - cls.model_fields.keys():
            raise TypeError(f"{cls.__name__} has no field {', '.join(sorted(unknown))}")
        return cls(**fields)

    def but(self, **changes: Any) -> Self:
        """Returns a changed copy, validated as a new one is."""
        return self.of(**self.__dict__ | changes)


def optional(default: Any = None, **constraints: Any) -> Any:
    """Returns a field that is left out of the JSON while it has its default."""
    return Field(default, exclude_if=lambda value: value == default, **constraints)


class Location(Record):
    """A line of a file, by its path from the repository's root."""

    path: str
    line: Annotated[int, Field(ge=1)]


class Node(Record):
    name: str
    operator: str
    frames: list[Location] = optional([])
    """The exporter's stack trace, outermost first. Resolved and cleared before reporting."""
    source: Location | None = optional()


class Raised(Record):
    """A Python exception that one of the repository's commands printed."""

    type: str
    message: str
    frames: list[Location]
    """Those in the repository's own files, outermost first."""
    uncaught: bool
    """False if the command printed it and went on, and so may have failed for another reason."""


class Reproducer(Record):
    """The smallest model that is confirmed to fail in the same way."""

    file_name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,120}\.onnx$")]
    command: str
    content: Annotated[bytes, Field(max_length=MAX_REPRODUCER_BYTES)]


class AppliedRule(Record):
    reason: str
    link: str | None = optional(pattern=r"^https?://\S+$")


class ConfigChange(Record):
    """A change to the config that may fix a failure. It is offered only once it is verified."""

    title: str
    cost: str = ""
    """What the change gives up, with the proper fix named first."""
    values: list[tuple[list[Key], Any]] = []
    """Each entry's keys from the top of the config, and its new value. None removes it."""
    renames: list[tuple[list[Key], str]] = []


class ModelChange(Record):
    """A new file for a committed model that may fix a failure. It is offered once verified."""

    title: str
    cost: str
    file: str
    """In the check's scratch folder."""


class Suggestion(Record):
    """Replaces whole lines of a file in head."""

    path: str
    start_line: Annotated[int, Field(ge=1)]
    end_line: Annotated[int, Field(ge=1)]
    replacement: str
    """The new lines joined by LF, without the last line end. Empty deletes the lines."""
    verified: bool
    title: str = optional("")
    cost: str = optional("")
    evidence: Evidence | None = optional()
    basis: str = optional("")
    """For a repair: in sentences, what the patched model's answers were compared with."""
    fixes: list[str] = optional([], alias="mends")
    """The ids of the results that it fixes. Empty for a formatter's."""
    original: str = optional("")
    """The lines that it replaces, in the form of ``replacement``."""

    @property
    def lines(self) -> range:
        return range(self.start_line, self.end_line + 1)


class BaseOutcome(Record):
    """How the same check went on the base commit."""

    status: Status
    summary: str
    metrics: dict[str, float] = optional({})


EVERYWHERE = 1e12
"""The extent of a failure at every shape."""


class Failure(Record):
    """What makes two failures the same one. It never holds a node's name, which exports change."""

    kind: str
    subject: str = optional("")
    """What fails, such as an operator or an output. Another subject is another failure."""
    places: list[int] = optional([])
    """The dimensions that it depends on, by position. A further place is a regression."""
    sizes: list[int] = optional([])
    """The least 1,024 at which it occurs, hashed if it has several places. A new one regresses."""
    extent: float = optional(0.0)
    """How many nodes, outputs or shapes it affects. More than on base is a regression."""
    errors: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = optional({})
    """How wrong each output or score is. One that grew by more than half is a regression."""


class SizeRange(Record):
    """The sizes of one dimension."""

    min: int
    max: int
    multiple_of: int = optional(1, ge=1)


class ExcerptNode(Record):
    """A node of base's graph, of head's, or of both. An input or an output has no operator."""

    name: str
    operator: str
    state: Literal["same", "changed", "added", "removed"]
    base_name: str = optional("")
    """Its name on base, if that is another."""
    before: list[str] = optional([], max_length=3)
    """The attributes that changed, as base has them: ``strides 2``."""
    after: list[str] = optional([], max_length=3)


class GraphExcerpt(Record):
    """The nodes of one change and their neighbors, each after those that it reads."""

    nodes: Annotated[list[ExcerptNode], Field(max_length=24)]
    base_edges: Annotated[list[tuple[int, int]], Field(max_length=72)]
    """The producer and the consumer, by their places in ``nodes``."""
    head_edges: Annotated[list[tuple[int, int]], Field(max_length=72)]
    base_paths: list[tuple[int, int]] = optional([], max_length=72)
    """The same for two nodes that are connected only through omitted ones."""
    head_paths: list[tuple[int, int]] = optional([], max_length=72)
    omitted: int = optional(0)
    """How many further nodes the change has."""


class GraphChange(Record):
    """One difference between base's graph and head's, with its repeats."""

    text: str
    """Stands alone, as in ``stem (Conv): strides 2 → 1, in all 12 layers``."""
    node: Node | None = optional()
    """Head's node that it is about, for its source line."""
    excerpt: GraphExcerpt | None = optional()
    """Only the first few changes have one."""


class EngineLayer(Record):
    """A layer of a built engine, after fusion."""

    kind: Literal["heavy", "attention", "other"]
    """``heavy`` is a convolution or a matrix product, and ``attention`` is a fused one."""
    precision: Precision | None
    """That of its data input."""
    nodes: list[str]
    """By their names in the file that was built."""


_WHICH_CHECK = (
    *("id", "model", "suite", "precision", "detail"),
    *("role", "own_precision", "prerequisite"),
)


class Result(Record):
    id: str
    """``model/suite[/precision][/detail]``, for people and rules. Code reads the other fields."""
    model: str
    """Empty for a result about the whole repository."""
    suite: SuiteName
    status: Status
    evidence: Evidence | None
    change: Change | None = None
    message: str
    """Stands alone: names the node, tensor, dimension or file, and says what to do."""
    summary: str = optional("")
    """A few words for a table cell."""
    precision: Precision | None = optional()
    detail: list[str] = []
    """The id's parts below the suite and precision. A result sums up those that extend them."""
    role: Role = optional("check")
    own_precision: bool = optional(False)
    """It checks the file as exported, and so asks the same whatever that file's precision."""
    prerequisite: bool = optional(False)
    """Unless it passes, the model, or with none what lies below its id, gets no other check."""
    acceptable: bool = optional(False)
    """The failure is a difference from base that its author may intend, and so may accept."""
    intended_if_on_base: bool = optional(False)
    """What it found is a fault only where it is new, since some models are meant to have it."""
    asks_less: bool = optional(False)
    """The failure is no fault of a model: head checks less than base does."""
    content: str = optional("")
    """A digest of what an acceptance covers, beyond the content of the model if there is one."""
    accepted_by: str = optional("")
    base: BaseOutcome | None = optional()
    failure: Failure | None = optional()
    """Without one, a failure is the same as another with its ``detail``."""
    nodes: list[Node] = optional([])
    raised: list[Raised] = optional([])
    """Of a command that failed: the exception that ended it, and then those chained to it."""
    config_keys: list[Key] = optional([])
    """The entry of the config that it is about, where that is not its model's."""
    location: Location | None = optional()
    """Where an annotation belongs: the source line, or else the model's entry in the config."""
    shape: dict[str, int] = optional({})
    profile: dict[str, SizeRange] = optional({})
    """The ranges of the profile whose shapes were searched."""
    works_at: dict[str, SizeRange] = optional({})
    """For each dimension that a failure limits, the sizes that do not have it."""
    metrics: dict[str, float] = optional({})
    estimate: bool = optional(False)
    """The figure is the CPU's estimate of what a lower precision would lose."""
    needs_gpu: bool = optional(False)
    """The check is ``not_run`` because no GPU is available. ``summary`` says what is left out."""
    rtx_only: bool = optional(False)
    """TensorRT-RTX's rejection says nothing about standard TensorRT."""
    reused: bool = optional(False)
    rule: AppliedRule | None = optional()
    reproducer: Reproducer | None = optional()
    graph_changes: list[GraphChange] = optional([], max_length=12)
    """How head's graph differs from base's, the most important to TensorRT first."""
    layers: list[EngineLayer] = optional([])
    """Those of the engine that it built, or none if they are unknown. Cleared before reporting."""
    constant_operands: bool | None = optional()
    candidate_fixes: list[ConfigChange] = optional([])
    """Candidates for suggestions. Cleared before reporting."""
    model_fixes: list[ModelChange] = optional([])
    """Candidates that replace the model's file. Cleared before reporting."""
    line_fixes: list[Suggestion] = optional([])
    """Candidates that edit other files than the config. Cleared before reporting."""

    @field_validator("metrics")
    @classmethod
    def _finite(cls, metrics: dict[str, float]) -> dict[str, float]:
        return {name: value for name, value in metrics.items() if math.isfinite(value)}

    @model_validator(mode="after")
    def _claims_only_what_happened(self) -> Self:
        if self.status == "not_run" and self.evidence is not None:
            raise ValueError("a check that was not run has no evidence")
        if self.status == "passed" and self.evidence is None:
            raise ValueError("a pass needs evidence")
        return self

    @property
    def group(self) -> tuple[str, SuiteName, Precision | None]:
        """Returns the model, suite and precision, by which results are grouped."""
        return self.model, self.suite, self.precision

    @property
    def parent_id(self) -> str:
        """The id that this result shares with its siblings, such as the other probes."""
        return "/".join(filter(None, [self.model, self.suite, self.precision, *self.detail[:-1]]))

    def with_outcome(
        self, status: Status, evidence: Evidence | None, message: str, **more: Any
    ) -> "Result":
        """Returns the same check with another outcome, and none of this one's findings."""
        check = {name: getattr(self, name) for name in _WHICH_CHECK}
        return Result.of(**check | more, status=status, evidence=evidence, message=message)

    def with_remark(self, remark: str, **changes: Any) -> Self:
        """Returns a changed copy whose message goes on with a remark."""
        return self.but(message=f"{self.message} {remark}", **changes)

    @property
    def brief(self) -> str:
        return self.summary or self.message

    @property
    def blocks(self) -> bool:
        """Whether this is a regression or, with no base, any failure."""
        return self.status == "failed" and self.change in ("regressed", None)
