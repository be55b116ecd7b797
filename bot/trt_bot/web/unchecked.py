"""Finds the recent jobs that got no verdict, and that nothing since has made up for.

A job goes through a label's queue and a runner, for a repository's target. Its failure stands until
a later job has had its models checked on the same way, or nothing takes that way any more.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from trt_bot.scheduling.fleet import Member
from trt_bot.store.tables import CONCLUDED, Job, Outcome, Run, State, Subject

_RECENT_JOBS = 2000
# An incomplete report is mostly the repository's own doing, unless this many have nothing else.
_INCOMPLETE_REPOSITORIES, _INCOMPLETE_SUBJECTS = 2, 3


class EndedJob(NamedTuple):
    id: str
    at: float
    state: State
    outcome: Outcome | None
    problem: str | None
    label: str | None
    runner: str | None
    target: str
    branch: str
    subject_id: int
    repository_id: int

    @property
    def failed(self) -> bool:
        """Whether something other than the repository's config kept it from a verdict."""
        return bool(self.problem) and self.outcome != Outcome.INVALID_CONFIG

    @property
    def checked(self) -> bool:
        """Whether it had models to check, and gave a verdict on them."""
        return not self.problem and self.outcome in (Outcome.PASSED, Outcome.FAILED, None)


@dataclass(frozen=True)
class Unchecked:
    """Each list has the newest job first."""

    by_lane: dict[tuple[str | None, str | None], list[EndedJob]]
    """By label and runner. The runner is None if there was none, or it has gone."""
    by_repository: dict[int, list[EndedJob]]
    """The failures whose label and runner have since worked, but not for that target."""


def recent_jobs(session: Session) -> list[EndedJob]:
    """Returns the last jobs that came to an end of their own, the newest first."""
    rows = session.execute(
        select(Job.id, Job.since, Job.state, Job.outcome, Job.problem, Job.label, Job.runner)
        .add_columns(Job.name, Run.base_ref, Run.subject_id, Subject.repository_id)
        .join_from(Job, Run)
        .join(Subject)
        # With `in`, SQLite would take the index of states, and sort every job.
        .where(Job.state.not_in([state for state in State if state not in CONCLUDED]))
        # A report that was taken over from an earlier run is no news of any runner.
        .where((Job.state != State.REPORTED) | Job.runner_id.is_not(None))
        .order_by(Job.since.desc())
        .limit(_RECENT_JOBS)
    )
    return list(map(EndedJob._make, rows))


def find(session: Session, recent: Iterable[EndedJob], members: Sequence[Member]) -> Unchecked:
    """Returns the jobs of ``recent`` whose lack of a verdict still stands."""
    present = {(label, m.runner.name) for m in members if m.expected for label in (*m.labels, None)}
    worked: set[Hashable] = set()
    labels_in_use: dict[tuple[int, str], set[str | None]] = {}
    by_lane, by_repository = defaultdict(list), defaultdict(list)

    def is_wanted(job: EndedJob) -> bool:
        if (branch := (job.repository_id, job.branch)) not in labels_in_use:
            labels_in_use[branch] = _newest_labels(session, *branch)
        return job.label in labels_in_use[branch]

    for job in recent:
        runner = job.runner if (job.label, job.runner) in present else None
        lane, target = (job.label, runner), (job.repository_id, job.target)
        rerun = (job.subject_id, job.target, runner)
        lacks_verdict = job.failed or job.outcome == Outcome.INCOMPLETE
        if lacks_verdict and rerun not in worked and is_wanted(job):
            if lane not in worked:
                by_lane[lane].append(job)
            elif job.failed and target not in worked:
                by_repository[job.repository_id].append(job)
        if job.checked:
            worked |= {lane, (job.label, None), target}
        if not job.failed:
            worked |= {rerun, (job.subject_id, job.target, None)}
    kept = {lane: _without_lone_incompletes(jobs) for lane, jobs in by_lane.items()}
    return Unchecked({lane: jobs for lane, jobs in kept.items() if jobs}, dict(by_repository))


def _newest_labels(session: Session, repository_id: int, branch: str) -> set[str | None]:
    newest = (
        select(Run.id)
        .join(Subject)
        .where(Subject.repository_id == repository_id, Run.base_ref == branch)
        .order_by(Run.id.desc())
        .limit(1)
    )
    return set(session.scalars(select(Job.label).filter_by(run_id=newest.scalar_subquery())))


def _without_lone_incompletes(jobs: list[EndedJob]) -> list[EndedJob]:
    widespread = (
        len({job.repository_id for job in jobs}) >= _INCOMPLETE_REPOSITORIES
        or len({job.subject_id for job in jobs}) >= _INCOMPLETE_SUBJECTS
    )
    return [job for job in jobs if widespread or job.failed]
