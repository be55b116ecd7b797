"""Stored runs as the operator's lists show them: each target's verdict, and its link."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, contains_eager, selectinload

from trt_bot.context import Bot
from trt_bot.publish.checks import TITLES
from trt_bot.scheduling import verdict
from trt_bot.store.tables import ACTIVE, CONCLUDED, Job, Kind, Run, State, Subject
from trt_ci.render import escape
from trt_ci.summary.summary import summarize

_TEXT_CHARACTERS = 200
_REMEMBERED_VERDICTS = 4096
_TONES = {
    State.FAILED: "bad",
    State.TIMED_OUT: "bad",
    State.UNAPPROVED: "warning",
    State.NOT_NEEDED: "good",
} | dict.fromkeys(ACTIVE, "info")


@dataclass(frozen=True)
class Outcome:
    job: Job
    word: str
    tone: str
    text: str
    path: str | None
    """Below the bot's address. None once the link has expired."""


@dataclass(frozen=True)
class RunRow:
    run: Run
    outcomes: list[Outcome]

    @property
    def tone(self) -> str:
        tones = {outcome.tone for outcome in self.outcomes}
        return "bad" if "bad" in tones else "good" if tones == {"good"} else "quiet"


def tone_of(job: Job) -> str:
    """For a job with no report."""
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
        return [RunRow(run, [self._outcome(job) for job in run.jobs]) for run in runs.all()]

    def baseline(self, session: Session, repository_id: int) -> RunRow | None:
        """The newest on which a target came to an end of its own."""
        ended = Run.jobs.any(Job.state.in_(CONCLUDED))
        rows = self.newest(session, repository_id, 1, Subject.kind == Kind.BASELINE, ended)
        return rows[0] if rows else None

    def _outcome(self, job: Job) -> Outcome:
        word, tone, text = job.state.replace("_", " "), tone_of(job), TITLES[job.state]
        if job.state == State.REPORTED:
            passed, text = self._verdict(job.id)
            word, tone = ("passed", "good") if passed else ("failed", "bad")
            if passed and job.run.partial:
                word, tone = "passed in part", "info"
        if job.over and job.problem:
            text = escape.clip(job.problem.partition("\n")[0], _TEXT_CHARACTERS)
        path = self._bot.details_url(job).removeprefix(f"{self._bot.settings.public_url}/")
        return Outcome(job, word, tone, text, None if self._bot.link_expired(job) else path)

    def _read_verdict(self, job_id: str) -> tuple[bool, str]:
        with self._bot.database.session() as session:
            job = session.get(Job, job_id)
            if not job or not (report := job.report):
                return False, "The report is deleted."
            return verdict.conclusion(job, report) == "success", summarize(report).title
