"""Stored runs as the operator's lists show them: each target's verdict, and its link."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session, contains_eager, selectinload

from trt_bot.context import Bot
from trt_bot.publish.checks import TITLES
from trt_bot.store.tables import ACTIVE, CONCLUDED, Job, Kind, Outcome, Run, State, Subject
from trt_ci.render import escape
from trt_ci.summary.summary import summarize

_TEXT_CHARACTERS = 200
_REMEMBERED_VERDICTS = 4096
_SHORTEST_COMMIT = 4
_TONES = {
    State.FAILED: "bad",
    State.TIMED_OUT: "bad",
    State.UNAPPROVED: "warning",
    State.NOT_NEEDED: "good",
} | dict.fromkeys(ACTIVE, "info")
PASSED, FAILED, NOT_CHECKED, UNDER_WAY = VERDICTS = "passed", "failed", "not checked", "under way"
"""What a list of runs can be filtered by."""
_OUTCOMES = {
    PASSED: (Outcome.PASSED, Outcome.UNCHANGED),
    FAILED: (Outcome.FAILED, Outcome.INVALID_CONFIG),
    NOT_CHECKED: (Outcome.INCOMPLETE,),
}
_STATES = {
    PASSED: (State.NOT_NEEDED,),
    NOT_CHECKED: (State.FAILED, State.TIMED_OUT, State.HELD, State.UNAPPROVED),
    UNDER_WAY: ACTIVE,
}


@dataclass(frozen=True)
class JobRow:
    job: Job
    verdict: str | None
    """One of ``VERDICTS``, or None if the job was cancelled."""
    word: str
    tone: str
    text: str
    path: str


@dataclass(frozen=True)
class RunRow:
    run: Run
    jobs: list[JobRow]

    @property
    def verdicts(self) -> set[str | None]:
        return {job.verdict for job in self.jobs}

    @property
    def branch_state(self) -> tuple[str, str]:
        """What a baseline says of its branch, and in which tone."""
        if FAILED in self.verdicts:
            return "failing", "bad"
        if self.verdicts == {PASSED}:
            return "passing", "good"
        return ("checked in part", "quiet") if PASSED in self.verdicts else (NOT_CHECKED, "warning")


def mentions(text: str) -> ColumnElement[bool]:
    """Returns the condition that this is in a run's title, or is its number, commit or branch."""
    is_pull = Subject.kind == Kind.PULL
    return or_(
        Subject.newest_pull["title"].as_string().icontains(text, autoescape=True),
        is_pull & (Subject.key == text.removeprefix("#")),
        ~is_pull & (Run.base_ref == text),
        Run.head_sha.istartswith(text, autoescape=True) & (len(text) >= _SHORTEST_COMMIT),
    )


def may_have(verdict: str) -> ColumnElement[bool]:
    """Returns a condition that each run with this verdict meets. ``RunRow.verdicts`` is exact."""
    unknown = Job.outcome.is_(None) | Job.problem.is_not(None)
    reported = (Job.state == State.REPORTED) & (
        unknown | Job.outcome.in_(_OUTCOMES.get(verdict, ()))
    )
    return Run.jobs.any(Job.state.in_(_STATES.get(verdict, ())) | reported)


def tone_of(job: Job) -> str:
    """Returns the color class of a job that has no report."""
    return _TONES.get(job.state, "quiet")


class RunRows:
    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        # A stored report never changes, and a page that reloads itself lists dozens.
        self._verdict = functools.lru_cache(_REMEMBERED_VERDICTS)(self._read_verdict)

    def newest(
        self, session: Session, repository_id: int, limit: int, *only: ColumnElement[bool]
    ) -> Sequence[RunRow]:
        runs = session.scalars(
            select(Run)
            .join(Subject)
            .where(Subject.repository_id == repository_id, *only)
            .options(contains_eager(Run.subject), selectinload(Run.jobs))
            .order_by(Run.id.desc())
            .limit(limit)
        )
        return [RunRow(run, [self._job_row(job) for job in run.jobs]) for run in runs.all()]

    def baseline(self, session: Session, repository_id: int) -> RunRow | None:
        """Returns the newest baseline on which a target ended without being cancelled."""
        ended = Run.jobs.any(Job.state.in_(CONCLUDED))
        rows = self.newest(session, repository_id, 1, Subject.kind == Kind.BASELINE, ended)
        return rows[0] if rows else None

    def path(self, job: Job) -> str:
        """Returns the job's page, below the bot's address: the one to share, while that works."""
        path = self._bot.details_url(job).removeprefix(f"{self._bot.settings.public_url}/")
        return f"operator/{path}" if self._bot.link_expired(job) else path

    def _job_row(self, job: Job) -> JobRow:
        word, tone, text = job.state.replace("_", " "), tone_of(job), TITLES[job.state]
        verdict = next((name for name, states in _STATES.items() if job.state in states), None)
        if job.state == State.REPORTED:
            outcome, text = self._verdict(job.id)
            found = next(name for name, outcomes in _OUTCOMES.items() if outcome in outcomes)
            word = verdict = NOT_CHECKED if job.problem else found
            tone = "good" if verdict == PASSED else "bad"
            if verdict == PASSED and job.run.partial:
                word, tone = "passed in part", "info"
        elif job.state == State.FAILED:
            word = NOT_CHECKED
        if job.over and job.problem:
            text = escape.clip(job.problem.partition("\n")[0], _TEXT_CHARACTERS)
        return JobRow(job, verdict, word, tone, text, self.path(job))

    def _read_verdict(self, job_id: str) -> tuple[Outcome, str]:
        with self._bot.database.session() as session:
            job = session.get(Job, job_id)
            if not job or not (report := job.report):
                return Outcome.INCOMPLETE, "The report is deleted."
            return Outcome.of(report), summarize(report).title
