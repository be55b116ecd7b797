"""What GitHub accepts in a request's body. An unknown key is rejected here, to catch a typo."""

from typing import Annotated, Any, Literal, TypeVar

from flask import request
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from typing_extensions import Self

from tests.fake_github.strict.faults import Rejected


def _at_most_bytes(limit: int) -> AfterValidator:
    def check(text: str) -> str:
        if (size := len(text.encode())) > limit:
            raise ValueError(f"only {limit} bytes are allowed; {size} were supplied")
        return text

    return AfterValidator(check)


Long = Annotated[str, _at_most_bytes(65535)]
Prose = Annotated[str, Field(max_length=65536, pattern=r"\S")]
Time = Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$")]
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]
Line = Annotated[int, Field(ge=1)]
Side = Literal["LEFT", "RIGHT"]
Conclusion = Literal[
    "action_required", "cancelled", "failure", "neutral", "skipped", "success", "timed_out"
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


B = TypeVar("B", bound=Body)


def parse(model: type[B], data: Any) -> B:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        errors = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
        raise Rejected(422, f"Validation Failed: {'; '.join(errors)}") from None


def body(model: type[B]) -> B:
    data = request.get_json(force=True, silent=True) if request.get_data() else {}
    if data is None:
        raise Rejected(400, "Problems parsing JSON")
    return parse(model, data)


class TokenRequest(Body):
    repositories: Annotated[list[str], Field(max_length=500)] = []
    repository_ids: Annotated[list[int], Field(max_length=500)] = []
    permissions: dict[str, Literal["read", "write"]] = {}


class Hook(Body):
    url: Url
    active: bool = True


class Manifest(Body):
    name: Annotated[str, Field(max_length=34)] = "trtbot"
    url: Url
    hook_attributes: Hook
    redirect_url: Url
    setup_url: Url | None = None
    description: str = ""
    public: bool = False
    default_events: list[str] = []
    default_permissions: dict[str, Literal["read", "write"]] = {}


class Annotation(Body):
    path: Annotated[str, Field(min_length=1)]
    start_line: Line
    end_line: Line
    start_column: Line | None = None
    end_column: Line | None = None
    annotation_level: Literal["notice", "warning", "failure"]
    message: Annotated[Long, Field(min_length=1)]
    title: Annotated[str, Field(max_length=255)] = ""
    raw_details: Long = ""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.end_line < self.start_line:
            raise ValueError("end_line comes before start_line")
        if self.start_line != self.end_line and (self.start_column or self.end_column):
            raise ValueError("columns are allowed only on a single line")
        return self


class Output(Body):
    title: str
    summary: Long
    text: Long = ""
    annotations: Annotated[list[Annotation], Field(max_length=50)] = []


class Action(Body):
    label: Annotated[str, Field(max_length=20)]
    description: Annotated[str, Field(max_length=40)]
    identifier: Annotated[str, Field(max_length=20)]


class CheckUpdate(Body):
    name: str | None = None
    details_url: Url | None = None
    external_id: str | None = None
    status: Literal["queued", "in_progress", "completed"] | None = None
    conclusion: Conclusion | None = None
    started_at: Time | None = None
    completed_at: Time | None = None
    output: Output | None = None
    actions: Annotated[list[Action], Field(max_length=3)] | None = None

    @model_validator(mode="after")
    def _concludes(self) -> Self:
        if nulls := [name for name in self.model_fields_set if getattr(self, name) is None]:
            raise ValueError(f"{nulls[0]} may be left out, but not be null")
        if (self.status == "completed" or self.completed_at) and not self.conclusion:
            raise ValueError("a completed run needs a conclusion")
        return self


class NewCheck(CheckUpdate):
    name: Annotated[str, Field(min_length=1)]
    head_sha: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


class Text(Body):
    body: Prose


class Reaction(Body):
    content: Literal["+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes"]


class DraftComment(Body):
    path: str
    body: Prose
    line: Line
    side: Side = "RIGHT"
    start_line: Line | None = None
    start_side: Side | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.start_line is None:
            if self.model_fields_set & {"start_line", "start_side"}:
                raise ValueError("leave out start_line and start_side for a single line")
        elif self.start_line >= self.line:
            raise ValueError("start_line must precede line")
        elif self.start_side != self.side:
            raise ValueError("start_side must be given, and equal side")
        return self


class NewReview(Body):
    commit_id: str | None = None
    body: Annotated[str, Field(max_length=65536)] = ""
    event: Literal["APPROVE", "REQUEST_CHANGES", "COMMENT"] | None = None
    comments: list[DraftComment] = []

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.event in ("REQUEST_CHANGES", "COMMENT") and not self.body.strip():
            raise ValueError(f"{self.event} needs a body")
        return self
