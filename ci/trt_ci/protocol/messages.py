"""What the bot and a runner say to each other.

The broker carries only a job's id. The rest goes by ``POST /api/v1/jobs/<id>/<verb>``, with the
runner's token as a bearer token:

=========  =============  =====================================================================
claim      ``Claim``      200 ``Assignment``; 409 if the job is taken, over or unknown, or is not
                          next for the claim's ``labels``; 403 if the token lacks the job's label;
                          426 if the runner speaks another protocol
heartbeat  ``Heartbeat``  200 ``HeartbeatReply``
result     ``Upload``     204, also for a repeat; 409 for a stale attempt; 413; 422 if invalid
=========  =============  =====================================================================

With or without a job, a runner also sends ``CheckIn`` to ``POST /api/v1/runners/check-in``, and
gets ``CheckInReply``. Each request and answer has the header of ``trt_ci.protocol.version``.

A bad or revoked token gets 401, and the runner stops.
"""

from typing import Annotated

from pydantic import AfterValidator, Field, model_validator
from typing_extensions import Self

from trt_ci.config.schema import Label, Target
from trt_ci.report import Report
from trt_ci.results import Record
from trt_ci.vocabulary import SuiteName

MAX_UPLOAD_BYTES = 32 * 1024 * 1024
MAX_LOG_CHARACTERS = 1024 * 1024
MAX_PROBLEM_CHARACTERS = 2000
_STORABLE = AfterValidator(lambda text: text.replace("\0", ""))

Sha = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]


class Selection(Record):
    """What ``/run-trt`` or the command line asked for. An empty list means the default."""

    suites: list[SuiteName] = []
    models: list[str] = []
    fresh: bool = False


class Claim(Record):
    """Every protocol can read this one, so that the bot can name a runner that speaks another."""

    runner: Annotated[str, Field(max_length=200), _STORABLE]
    """A name for the operator's view."""
    instance: Annotated[str, Field(pattern=r"^[0-9a-f]{0,32}$")] = ""
    """Tells apart the processes that share a name and a token."""
    labels: list[Label] = []
    """Those whose queues it consumes."""
    sandbox_problem: Annotated[str, Field(max_length=MAX_PROBLEM_CHARACTERS), _STORABLE] = ""
    """Why its sandbox cannot start. It gets no job meanwhile."""


class CheckIn(Claim):
    stopping: bool = False


class CheckInReply(Record):
    seconds: Annotated[float, Field(gt=0)]
    """Until the next one."""


class Assignment(Record):
    attempt: str
    """The secret of this attempt, which its heartbeats and its upload repeat."""
    heartbeat_seconds: float
    time_limit_seconds: float
    repository_id: int
    repository: str
    """As ``owner/name``, from the newest event of the installation that gave ``git_token``."""
    clone_url: str
    git_token: str
    """Can read this one repository's contents, and nothing else."""
    head_sha: Sha
    base_sha: Sha | None
    """The base branch's tip, from which the runner finds the merge base. None for a baseline."""
    pull_number: int | None
    from_fork: bool
    target_name: str
    target: Target
    """From the base branch's config."""
    selection: Selection


class Heartbeat(Record):
    attempt: str


class HeartbeatReply(Record):
    cancel: bool
    """The job was cancelled or given to another attempt: stop, and upload nothing."""


class Upload(Record):
    attempt: str
    report: Report | None = None
    error: Annotated[str, Field(max_length=10_000), _STORABLE] | None = None
    """Why there is no report."""
    invalid_config: bool = False
    """The error lies in what the repository asks for, so its operator need not act."""
    log: Annotated[str, Field(max_length=MAX_LOG_CHARACTERS)] = ""

    @model_validator(mode="after")
    def _report_or_error(self) -> Self:
        if (self.report is None) == (self.error is None):
            raise ValueError("an upload has either a report or an error")
        return self
