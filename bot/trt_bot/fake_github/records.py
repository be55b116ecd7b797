"""What the fake GitHub remembers, in the form in which a person would see it."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

Json = dict[str, Any]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


class Rejected(Exception):
    """Becomes an error response in GitHub's form."""

    def __init__(self, status: int, message: str = "Not Found") -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Call:
    """One request to the REST API. ``path`` lacks the API's root and the query."""

    method: str
    path: str
    body: Any
    status: int
    error: str | None = None
    injected: bool = False


@dataclass
class Comment:
    id: int
    author: str
    body: str
    earlier_bodies: list[str] = field(default_factory=list)
    reactions: list[str] = field(default_factory=list)


@dataclass
class CheckRun:
    id: int
    name: str
    head_sha: str
    status: str = "queued"
    conclusion: str | None = None
    external_id: str = ""
    details_url: str | None = None
    title: str = ""
    summary: str = ""
    text: str = ""
    annotations: list[Json] = field(default_factory=list)
    actions: list[Json] = field(default_factory=list)

    @property
    def passes(self) -> bool:
        """Whether, as a required check, it would let a merge through."""
        return self.conclusion in ("success", "neutral", "skipped")

    @property
    def buttons(self) -> list[str]:
        """The labels on show. GitHub hides them until the run is complete."""
        return [action["label"] for action in self.actions if self.status == "completed"]


@dataclass
class Review:
    id: int
    author: str
    body: str
    commit_id: str
    state: str


@dataclass
class ReviewComment:
    id: int
    review_id: int
    author: str
    body: str
    commit_id: str
    path: str
    line: int
    start_line: int | None = None
    side: str = "RIGHT"
    in_reply_to: int | None = None
