"""Webhook payloads become typed events here. Only the fields that the bot uses are read."""

from typing import Annotated, ClassVar, Literal, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from trt_bot.github.repository import Pull, at
from trt_ci.protocol.messages import Sha

COMMAND = "/run-trt"
APPROVE_BUTTON, ACCEPT_BUTTON = "approve", "accept"

Id = Annotated[int, Field(ge=0, lt=2**63)]


class _Event(BaseModel):
    # A payload is read by GitHub's paths, and the stored event by the fields' own names.
    model_config = ConfigDict(frozen=True, validate_by_name=True)

    ACTIONS: ClassVar[tuple[str, ...]]
    """Those that may matter."""

    installation_id: Id = at("installation", "id")
    repository_id: Id = at("repository", "id")
    full_name: str = at("repository", "full_name")
    clone_url: str = at("repository", "clone_url")
    private: bool = at("repository", "private")
    action: str

    @property
    def account(self) -> str:
        return self.full_name.partition("/")[0].lower()

    @property
    def matters(self) -> bool:
        """Whether the bot acts on it, given that its name and action are among those it takes."""
        return True


class PullChanged(_Event):
    kind: Literal["pull_request"] = "pull_request"
    ACTIONS = ("opened", "reopened", "synchronize", "ready_for_review", "closed", "edited")
    number: Id
    pull_request: Pull | None = None
    """As the event describes it."""
    before: str | None = None
    """The head that a push replaced."""
    old_base: str | None = at("changes", "base", "ref", "from", default=None)

    @field_validator("pull_request", mode="wrap")
    @classmethod
    def _if_whole(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        """Drops an invalid pull request, which would only have helped to spot a stale read."""
        try:
            return validate(value)
        except ValidationError:
            return None

    @property
    def matters(self) -> bool:
        return self.action != "edited" or self.old_base is not None


class Commented(_Event):
    kind: Literal["issue_comment"] = "issue_comment"
    ACTIONS = ("created",)
    number: Id = at("issue", "number")
    pull_url: str | None = at("issue", "pull_request", "url", default=None)
    comment_id: Id = at("comment", "id")
    body: str = at("comment", "body")
    login: str = at("sender", "login")
    sender_type: str = at("sender", "type", default="User")

    @property
    def matters(self) -> bool:
        by_person = self.sender_type != "Bot"
        return by_person and self.pull_url is not None and COMMAND in self.body.lower()


class CheckClicked(_Event):
    """The re-run button of one check run, or a button of ours on it."""

    kind: Literal["check_run"] = "check_run"
    ACTIONS = ("rerequested", "requested_action")
    job_id: str | None = at("check_run", "external_id", default=None)
    button: str | None = at("requested_action", "identifier", default=None)
    login: str = at("sender", "login")

    @property
    def matters(self) -> bool:
        return self.action == "rerequested" or self.button in (APPROVE_BUTTON, ACCEPT_BUTTON)


class SuiteClicked(_Event):
    """The button that re-runs all checks."""

    kind: Literal["check_suite"] = "check_suite"
    ACTIONS = ("rerequested",)
    head_sha: Sha = at("check_suite", "head_sha")
    login: str = at("sender", "login")


class MergeGroupChanged(_Event):
    kind: Literal["merge_group"] = "merge_group"
    ACTIONS = ("checks_requested", "destroyed")
    head_sha: Sha = at("merge_group", "head_sha")
    base_ref: str = at("merge_group", "base_ref")
    head_ref: str = at("merge_group", "head_ref", default="")
    parent_sha: str = at("merge_group", "base_sha", default="")
    """The commit of the entry ahead, or else of the branch."""


class Pushed(_Event):
    kind: Literal["push"] = "push"
    ACTIONS = ("",)
    action: str = ""
    ref: str
    before: str | None = None
    after: Sha
    deleted: bool = False
    default_branch: str = at("repository", "default_branch")

    @property
    def matters(self) -> bool:
        return self.ref == f"refs/heads/{self.default_branch}" and not self.deleted


Event = PullChanged | Commented | CheckClicked | SuiteClicked | MergeGroupChanged | Pushed

_BY_NAME: dict[str, type[Event]] = {e.model_fields["kind"].default: e for e in get_args(Event)}
_STORED: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


def may_matter(name: str, action: str | None) -> bool:
    return name in _BY_NAME and (action or "") in _BY_NAME[name].ACTIONS


def from_webhook(name: str, payload: bytes) -> Event | None:
    """Returns the typed event, or None if it does not matter. Raises ``ValidationError``."""
    if name not in _BY_NAME:
        return None
    event = _BY_NAME[name].model_validate_json(payload)
    return event if event.action in event.ACTIONS and event.matters else None


def from_store(text: str) -> Event:
    return _STORED.validate_json(text)
