"""A job's life once it is claimed: kept alive, and ended by an upload or a clock."""

import hmac
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import or_, select, update

from trt_bot import metrics
from trt_bot.context import Bot
from trt_bot.scheduling import runs, searches
from trt_bot.scheduling.searches import HELD_BY_A_RUNNER
from trt_bot.scheduling.subjects import touch
from trt_bot.store.tables import Job, Outcome, Run, Runner, State
from trt_ci.protocol.messages import Upload
from trt_ci.protocol.version import PROTOCOL
from trt_ci.report import Report

log = logging.getLogger(__name__)


class Refused(Exception):
    """The bot will not do what a runner asks. ``status`` is that of the answer."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Stale(Refused):
    def __init__(self) -> None:
        super().__init__(
            409, "The job is unknown, over, not next in line, or with another attempt."
        )


@contextmanager
def changing(bot: Bot, job_id: str) -> Iterator[Job]:
    with bot.database.transaction() as session:
        subject_id = session.scalar(select(Run.subject_id).join(Job).where(Job.id == job_id))
        if subject_id is None:
            raise Stale
        touch(session, subject_id, bot.now())
        yield session.get_one(Job, job_id)
    bot.wake.subjects.set()
    bot.wake.jobs.set()


def extend_lease(bot: Bot, job_id: str, attempt: str) -> bool:
    """Returns whether the attempt should go on."""
    alive = update(Job).filter_by(id=job_id, attempt=attempt).where(HELD_BY_A_RUNNER)
    renewal = alive.values(due_at=bot.now() + bot.settings.lease_seconds)
    with bot.database.transaction() as session:
        if job := session.execute(renewal.returning(Job.runner_id)).first():
            session.execute(update(Runner).filter_by(id=job.runner_id).values(seen_at=bot.now()))
    return job is not None


def accept(bot: Bot, job_id: str, upload: Upload, protocol: int) -> None:
    with changing(bot, job_id) as job:
        if not (job.attempt and hmac.compare_digest(job.attempt.encode(), upload.attempt.encode())):
            raise Stale
        if searches.is_under_way(job):
            _end_search(job, upload)
        if job.state in (State.REPORTED, State.FAILED):
            return
        if job.state != State.RUNNING:
            raise Stale
        if protocol != PROTOCOL:
            # It was claimed before the bot's upgrade, and checked by the older release's rules.
            job.attempt, job.attempts = None, job.attempts - 1
            runs.move(job, State.QUEUED, bot.now())
            return
        if upload.report and (flaw := next(_flaws(upload.report, job), None)):
            raise Refused(422, flaw)
        metrics.RUN_SECONDS.observe(bot.now() - job.since)
        if upload.report:
            runs.finish(job, upload.report, upload.log, bot.now())
            if upload.report.searching:
                job.due_at = bot.now() + bot.settings.lease_seconds
            log.info("Ended", extra={"job": job.id, "state": job.state.value})
        else:
            job.keep(None, upload.log)
            job.outcome = Outcome.INVALID_CONFIG if upload.invalid_config else None
            end(bot, job, State.FAILED, upload.error or "The runner gave no reason.")


def _end_search(job: Job, upload: Upload) -> None:
    """Takes the upload that follows a job's verdict. A repeat of the first changes nothing."""
    if (report := upload.report) is None:
        searches.stop(job, upload.error or "", upload.log)
    elif flaw := next(_flaws(report, job), None):
        raise Refused(422, flaw)
    elif not report.searching:
        runs.add_repairs(job, report, upload.log)


def _flaws(report: Report, job: Job) -> Iterator[str]:
    """Yields each sign that the report is not of this job, or leaves its repository."""
    if report.head != job.run.head_sha:
        yield f"The report is of {report.head}, but the job of {job.run.head_sha}."
    if report.target not in (None, job.name):
        yield f"The report is of the target {report.target}, not {job.name}."
    wanted, used = job.target.backend, report.environment.backend
    built = any(result.evidence in ("built", "executed") for result in report.results)
    if built and wanted not in ("auto", used):
        yield f"The target asks for the backend {wanted}, but {used} was used."
    located = [result.location.path for result in report.results if result.location]
    for path in (*(suggestion.path for suggestion in report.suggestions), *located):
        if "\0" in path or {"", ".."} & set(path.split("/")):
            yield f"{path!r} is not a path inside the repository."
    for suggestion in report.suggestions:
        if suggestion.start_line > suggestion.end_line:
            yield f"A suggestion for {suggestion.path} ends before it starts."


def expire(bot: Bot) -> None:
    """Retries or ends the jobs whose runner went silent, and ends those that took too long."""
    settings, now = bot.settings, bot.now()
    # The runner enforces the time limit itself, and is given a while to say so.
    longest = settings.job_timeout_seconds + 2 * settings.lease_seconds
    overdue = or_(
        HELD_BY_A_RUNNER & ((Job.due_at < now) | (Job.since < now - longest)),
        (Job.state == State.QUEUED) & (Job.since < now - settings.queue_timeout_seconds),
    )
    with bot.database.session() as session:
        found = session.execute(select(Job.id, Job.since).where(overdue)).all()
    # A database that hangs raises nothing, and holds up heartbeats all the same.
    if bot.now() - now > settings.lease_seconds / 4:
        bot.spare_leases()
    for job_id, since in found:
        if bot.now() < bot.leases_stand_until:
            return
        with changing(bot, job_id) as job:
            if job.since != since:
                continue
            if job.state == State.REPORTED:
                if job.since < now - longest or (job.due_at and job.due_at < now):
                    searches.stop(job, "The runner stopped answering.")
            elif job.state == State.QUEUED:
                end(bot, job, State.TIMED_OUT, _untaken(job, settings.queue_timeout_seconds))
            elif job.since < now - longest:
                limit = _duration(settings.job_timeout_seconds)
                end(bot, job, State.TIMED_OUT, f"The job ran past its limit of {limit}.")
            elif job.due_at and job.due_at < now:
                _lose(bot, job)


def _lose(bot: Bot, job: Job) -> None:
    metrics.LEASES_LOST.inc()
    log.warning("The runner went silent", extra={"job": job.id, "runner": job.runner})
    job.attempt = None
    if job.attempts < bot.settings.max_attempts:
        runs.move(job, State.QUEUED, bot.now())
    else:
        problem = f"The runner stopped answering, on attempt {job.attempts} of {job.attempts}."
        end(bot, job, State.FAILED, f"{problem} It may have run out of memory.")


def end(bot: Bot, job: Job, state: State, problem: str | None) -> None:
    runs.end(job, state, bot.now(), problem)
    log.info("Ended", extra={"job": job.id, "state": state.value})


def _untaken(job: Job, seconds: float) -> str:
    runner = f"runner with the label {job.label}" if job.label else "runner"
    advice = job.obstacle or "Ask the operator to start one."
    return f"No {runner} took the job within {_duration(seconds)}. {advice}"


def _duration(seconds: float) -> str:
    return f"{seconds / 60:g} minutes" if seconds >= 120 else f"{seconds:g} seconds"
