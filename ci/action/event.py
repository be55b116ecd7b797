"""The event that started the workflow, as far as the Action reads it."""

import os
from pathlib import Path

from trt_ci.results import Record


class Repository(Record):
    id: int
    private: bool = False


class Branch(Record):
    ref: str
    sha: str
    repo: Repository | None
    """None for a fork that has been deleted."""


class Label(Record):
    name: str


class Pull(Record):
    number: int
    head: Branch
    base: Branch
    merged: bool | None = False
    labels: list[Label] = []

    @property
    def from_fork(self) -> bool:
        return self.head.repo != self.base.repo


class MergeGroup(Record):
    base_ref: str
    base_sha: str
    head_ref: str = ""


class Event(Record):
    action: str = "opened"
    label: Label | None = None
    before: str | None = None
    """The branch's commit before a push."""
    pull_request: Pull | None = None
    merge_group: MergeGroup | None = None
    repository: Repository | None = None

    @property
    def has_public_cache(self) -> bool:
        """Whether anyone's pull request may read this run's cache, as it may a base branch's."""
        private = self.repository and self.repository.private
        # A merged pull request's later events run on the base branch.
        own_scope = (self.pull_request and not self.pull_request.merged) or self.merge_group
        return not (private or own_scope)


def read_event() -> Event:
    """Returns the event of this run."""
    return Event.model_validate_json(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
