"""What a step reads from GitHub's runner, such as the workflow's event, and says to it."""

import hashlib
import os
from pathlib import Path

from trt_ci.render.escape import visible, visible_lines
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


def remote_url() -> str:
    return f"{os.environ['GITHUB_SERVER_URL']}/{os.environ['GITHUB_REPOSITORY']}.git"


def temp_path(name: str) -> Path:
    """Returns a path in the job's temporary folder. ``runner.temp`` is wrong in a container."""
    return Path(os.environ["RUNNER_TEMP"], name)


def job_digest() -> str:
    """Returns a name for this job, or this job of a matrix, that is the same in each run."""
    parts = [os.environ[name] for name in ("GITHUB_WORKFLOW", "GITHUB_JOB", "VARIANT")]
    matrix = [] if os.environ["MATRIX"] in ("", "null") else [os.environ["MATRIX"]]
    return hashlib.sha256("\n".join(parts + matrix).encode()).hexdigest()[:12]


def set_outputs(**outputs: object) -> None:
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as file:
        file.writelines(f"{name.replace('_', '-')}={value}\n" for name, value in outputs.items())


def annotate(level: str, message: str, *, title: str = "trtbot", **place: str) -> None:
    properties = {**place, "title": title}
    pairs = (f"{key}={_escaped(visible(value), '%:,')}" for key, value in properties.items())
    print(f"::{level} {','.join(pairs)}::" + _escaped(visible_lines(message), "%\n"))


def _escaped(text: str, special: str) -> str:
    return text.translate({ord(each): f"%{ord(each):02X}" for each in special})
