"""Finds the pull requests and merge groups that have the same head commit.

GitHub keeps checks by commit and name, so these share one required check.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from trt_bot.store.tables import Job, Kind, Run, Subject


def shared_commits(session: Session, subject: Subject) -> list[str]:
    """Returns the commits that have a run of this subject, and one of another."""
    other = aliased(Run)
    query = (
        select(Run.head_sha)
        .join(other, other.head_sha == Run.head_sha)
        .join(Subject, Subject.id == other.subject_id)
        .where(Run.subject_id == subject.id, other.subject_id != subject.id)
        .where(Subject.repository_id == subject.repository_id, Subject.kind != Kind.BASELINE)
    )
    return sorted(set(session.scalars(query)))


def jobs_on(session: Session, subject: Subject, sha: str) -> list[Job]:
    """Returns the jobs of all full runs of a commit in the subject's repository, oldest first."""
    query = (
        select(Job)
        .join(Run)
        .join(Subject)
        .where(Run.head_sha == sha, Subject.repository_id == subject.repository_id)
        .where(Subject.kind != Kind.BASELINE)
        .order_by(Run.id, Job.position)
    )
    return [job for job in session.scalars(query) if not job.run.partial]


def rivals(session: Session, job: Job) -> list[Job]:
    """Returns the other subjects' jobs that the same check has to answer for."""
    run = job.run
    return [
        other
        for other in ([] if run.partial else jobs_on(session, run.subject, run.head_sha))
        if other.run.current and other.name == job.name and other.run.subject_id != run.subject_id
    ]
