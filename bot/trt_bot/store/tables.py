"""The tables. Times are seconds since the epoch. A change here needs a migration."""

import secrets
import zlib
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Double,
    Enum,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    UniqueConstraint,
    false,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from trt_bot.str_enum import StrEnum
from trt_ci.config.schema import Target
from trt_ci.protocol.messages import Selection
from trt_ci.report import Report


class Kind(StrEnum):
    PULL = "pull"
    MERGE_GROUP = "merge_group"
    BASELINE = "baseline"


class State(StrEnum):
    WAITING = "waiting"
    """For the targets that it needs."""
    QUEUED = "queued"
    RUNNING = "running"
    REPORTED = "reported"
    FAILED = "failed"
    """There is no report."""
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    UNAPPROVED = "unapproved"
    HELD = "held"
    """A target that it needs did not pass."""
    NOT_NEEDED = "not_needed"
    """The targets that it needs found that no model changed."""


class Outcome(StrEnum):
    """What a job found, so that lists need not open its report."""

    PASSED = "passed"
    UNCHANGED = "unchanged"
    """It passed, with no changed model to check."""
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    INVALID_CONFIG = "invalid_config"

    @classmethod
    def of(cls, report: Report) -> "Outcome":
        return cls(report.outcome) if report.newsworthy else cls.UNCHANGED


ACTIVE = (State.WAITING, State.QUEUED, State.RUNNING)
CONCLUDED = (State.REPORTED, State.FAILED, State.TIMED_OUT)
"""It came to an end of its own. A cancelled job says nothing about its commit."""


def _names_of(choices: type[StrEnum]) -> Enum:
    return Enum(choices, native_enum=False, length=20, values_callable=lambda e: list(map(str, e)))


def _unguessable() -> str:
    return secrets.token_hex(16)


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {
        # SQLite numbers rows only in a column whose type is spelled INTEGER.
        int: BigInteger().with_variant(Integer, "sqlite"),
        float: Double,
        str: Text,
        dict[str, Any]: JSON,
        list[Any]: JSON,
        Kind: _names_of(Kind),
        State: _names_of(State),
        Outcome: _names_of(Outcome),
    }


class Repository(Table):
    __tablename__ = "repositories"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    installation_id: Mapped[int]
    full_name: Mapped[str]
    clone_url: Mapped[str]
    private: Mapped[bool]

    @property
    def web_url(self) -> str:
        return self.clone_url.removesuffix(".git")


class Subject(Table):
    """What runs are about: a pull request, a merge group, or the default branch.

    One thread at a time holds a subject, handles its deliveries and brings GitHub up to date.
    """

    __tablename__ = "subjects"
    __table_args__ = (UniqueConstraint("repository_id", "kind", "key"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    kind: Mapped[Kind]
    key: Mapped[str]
    """A pull request's number, or a merge group's commit."""
    version: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float | None] = mapped_column(index=True)
    """Since when GitHub may be behind the rows."""
    holder: Mapped[str | None]
    held_until: Mapped[float] = mapped_column(default=0)
    """The end of the holder's lease, or of the wait after a failure."""
    failures: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    """How GitHub failed the last turn."""
    comment_shown: Mapped[str | None]
    """The digest of the comment. Empty while a write may or may not have arrived."""
    has_suggestions: Mapped[bool] = mapped_column(default=False)
    doubts: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """For each answer of GitHub's that may be a lag: when it first came, and how often."""
    newest_pull: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The newest state of the pull request that an event or a read has shown."""

    repository: Mapped[Repository] = relationship(lazy="joined", innerjoin=True)

    @property
    def number(self) -> int:
        return int(self.key)

    @property
    def title(self) -> str:
        """A pull request's title, as last read."""
        return str((self.newest_pull or {}).get("title", ""))


class Delivery(Table):
    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "handled_at", "subject_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    guid: Mapped[str] = mapped_column(unique=True)
    event: Mapped[str]
    """The typed event, as JSON."""
    received_at: Mapped[float]
    subject_id: Mapped[int | None]
    handled_at: Mapped[float | None]
    crashes: Mapped[int] = mapped_column(server_default="0")


class MissedDelivery(Table):
    """One that GitHub could not deliver, until a repeat of it arrives."""

    __tablename__ = "missed_deliveries"

    guid: Mapped[str] = mapped_column(primary_key=True)
    attempt_id: Mapped[int]
    event: Mapped[str]
    status: Mapped[int]
    """What GitHub was last answered. 0 if nothing answered."""
    failed_at: Mapped[float]
    asked: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float] = mapped_column(default=0)


class Run(Table):
    """One check of one commit, on every target."""

    __tablename__ = "runs"
    __table_args__ = (Index(None, "subject_id", "id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    subject_id: Mapped[int] = mapped_column(ForeignKey("subjects.id"))
    created_at: Mapped[float] = mapped_column(index=True)
    head_sha: Mapped[str] = mapped_column(index=True)
    base_sha: Mapped[str | None]
    base_ref: Mapped[str]
    from_fork: Mapped[bool] = mapped_column(default=False)
    approved_by: Mapped[str | None]
    asked: Mapped[bool] = mapped_column(default=False)
    """Someone typed a command, and expects an answer even if there is no news."""
    has_tests: Mapped[bool] = mapped_column(default=False, server_default=false())
    """The config that decides the targets has tests, which any file can break."""
    config_changed: Mapped[bool] = mapped_column(default=False)
    """Head's config is not base's. Looked into only where one target needs another."""
    selection_json: Mapped[dict[str, Any]] = mapped_column(default=dict)
    current: Mapped[bool] = mapped_column(default=True)
    """False once it is replaced, or its pull request has moved on."""
    patches: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))
    """The suggestions that the review could not carry. None until the review is dealt with."""

    subject: Mapped[Subject] = relationship()
    jobs: Mapped[list["Job"]] = relationship(back_populates="run", order_by="Job.position")

    @property
    def selection(self) -> Selection:
        return Selection.model_validate(self.selection_json or {})

    @property
    def awaits_approval(self) -> bool:
        return self.from_fork and not self.approved_by

    @property
    def partial(self) -> bool:
        return bool(self.selection.suites or self.selection.models)

    @property
    def over(self) -> bool:
        return all(job.over for job in self.jobs)


class Job(Table):
    """One target of a run, and its check run."""

    __tablename__ = "jobs"
    __table_args__ = (Index(None, "state", "due_at"),)

    id: Mapped[str] = mapped_column(primary_key=True, default=_unguessable)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), index=True)
    position: Mapped[int]
    name: Mapped[str]
    label: Mapped[str | None]
    target_json: Mapped[dict[str, Any]]
    state: Mapped[State]
    since: Mapped[float] = mapped_column(index=True)
    """When it entered its state."""
    due_at: Mapped[float | None]
    """Queued: when to wake a runner again. Running: when the lease ends."""
    passed_over_until: Mapped[float] = mapped_column(server_default="0")
    """Queued: until when later jobs need not wait for it."""
    attempts: Mapped[int] = mapped_column(default=0)
    attempt: Mapped[str | None]
    runner: Mapped[str | None]
    runner_id: Mapped[str | None]
    problem: Mapped[str | None]
    """In plain text, what kept it from a verdict."""
    outcome: Mapped[Outcome | None]
    """None without a report, unless the config is to blame, and for an earlier release's."""
    obstacle: Mapped[str | None]
    """Queued: why none of the connected runners can take it."""
    page_key: Mapped[str] = mapped_column(unique=True, default=_unguessable)
    check_id: Mapped[int | None]
    check_shown: Mapped[str | None]
    """The state that the check run shows. Empty while a write may or may not have arrived."""
    packed_report: Mapped[bytes | None] = mapped_column(deferred=True)
    packed_log: Mapped[bytes | None] = mapped_column(deferred=True)

    run: Mapped[Run] = relationship(back_populates="jobs")

    @property
    def target(self) -> Target:
        return Target.model_validate(self.target_json)

    @property
    def over(self) -> bool:
        return self.state not in ACTIVE

    @property
    def report(self) -> Report | None:
        if self.state != State.REPORTED or self.packed_report is None:
            return None
        return Report.model_validate_json(zlib.decompress(self.packed_report))

    @property
    def log(self) -> str:
        return zlib.decompress(self.packed_log).decode() if self.packed_log else ""

    def keep(self, report: Report | None, log: str) -> None:
        self.packed_report = zlib.compress(report.model_dump_json().encode()) if report else None
        self.outcome = Outcome.of(report) if report else None
        self.packed_log = zlib.compress(log.encode())


class Acceptance(Table):
    """Someone's word that one failure of a model with this very content is intended."""

    __tablename__ = "acceptances"

    subject_id: Mapped[int] = mapped_column(primary_key=True)
    result_id: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[str] = mapped_column(primary_key=True, index=True)
    login: Mapped[str]


class LastClaim(Table):
    """When a repository last had its turn at the runners of a label."""

    __tablename__ = "last_claims"

    repository_id: Mapped[int] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    """Empty for the jobs with none."""
    at: Mapped[float]


class RunnerToken(Table):
    __tablename__ = "runner_tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    labels: Mapped[list[Any]]
    created_at: Mapped[float]


class Runner(Table):
    """One runner process."""

    __tablename__ = "runners"

    id: Mapped[str] = mapped_column(primary_key=True)
    token_name: Mapped[str]
    name: Mapped[str]
    started_at: Mapped[float] = mapped_column(server_default="0")
    """When the bot first heard from it."""
    seen_at: Mapped[float]
    labels: Mapped[list[Any]]
    """Those that it asks for."""
    protocol: Mapped[int] = mapped_column(server_default="0")
    sandbox_problem: Mapped[str | None]
    stopped: Mapped[bool] = mapped_column(default=False)


class Notice(Table):
    """The last case of one kind of trouble."""

    __tablename__ = "notices"

    kind: Mapped[str] = mapped_column(primary_key=True)
    detail: Mapped[str]
    at: Mapped[float]


class Chore(Table):
    """Periodic work that one bot process does for all."""

    __tablename__ = "chores"

    name: Mapped[str] = mapped_column(primary_key=True)
    started_at: Mapped[float]
    done_up_to: Mapped[float]
    """When its last successful round began."""
