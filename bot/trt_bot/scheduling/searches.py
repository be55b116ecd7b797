"""A job that has reported its verdict, and whose runner still searches for a repair.

Such a job is over for all that depends on its verdict. It keeps only its lease, in ``due_at``.
"""

from trt_bot.store.tables import Job, State

HELD_BY_A_RUNNER = (Job.state == State.RUNNING) | (
    (Job.state == State.REPORTED) & Job.due_at.is_not(None)
)
"""The condition for a job with a lease: it is being checked, or searched for a repair."""


def is_under_way(job: Job) -> bool:
    return job.state == State.REPORTED and job.due_at is not None


def stop(job: Job, reason: str, log: str = "") -> None:
    """Ends the job's search, if it has one, and leaves its verdict as it is."""
    if is_under_way(job) and (report := job.report):
        job.keep(report.with_search_stopped(reason), log or job.log)
        job.due_at = None
