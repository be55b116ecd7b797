"""Gives a queued job to the runner that asks for it, if it is that job's turn."""

import logging
import secrets

from sqlalchemy import update

from trt_bot import metrics
from trt_bot.context import Bot
from trt_bot.github.client import Lagging, Rejected, Unavailable
from trt_bot.scheduling import dispatch, fleet, jobs, runs
from trt_bot.store.tables import Job, Kind, LastClaim, Repository, RunnerToken, State
from trt_ci.protocol.messages import Assignment, Claim
from trt_ci.protocol.version import PROTOCOL, mismatch

log = logging.getLogger(__name__)

_HEARTBEATS_A_LEASE = 6


def claim(bot: Bot, job_id: str, token: RunnerToken, runner: Claim, protocol: int) -> Assignment:
    runner_id = fleet.heard_from(bot, token, runner, protocol)
    upgrade = mismatch(bot=PROTOCOL, runner=protocol)
    if upgrade or runner.sandbox_problem:
        # It has used up the message, which another runner needs.
        _update_queued(bot, job_id, due_at=bot.now() + bot.settings.retry_seconds)
        raise jobs.Refused(426, upgrade) if upgrade else jobs.Stale
    job, repository = _in_turn(bot, job_id, token, runner)
    git_token = _git_token(bot, job, repository)
    with jobs.changing(bot, job_id) as job:
        if job.state != State.QUEUED:
            raise jobs.Stale
        metrics.WAIT_SECONDS.observe(bot.now() - job.since)
        runs.move(job, State.RUNNING, bot.now())
        job.due_at = bot.now() + bot.settings.lease_seconds
        job.attempt, job.attempts = secrets.token_hex(16), job.attempts + 1
        job.runner, job.runner_id = runner.runner, runner_id
        run, subject = job.run, job.run.subject
        log.info("Claimed", extra={"job": job.id, "runner": job.runner, "attempt": job.attempts})
        return Assignment(
            attempt=job.attempt,
            heartbeat_seconds=bot.settings.lease_seconds / _HEARTBEATS_A_LEASE,
            time_limit_seconds=bot.settings.job_timeout_seconds,
            repository_id=subject.repository_id,
            repository=repository.full_name,
            clone_url=subject.repository.clone_url,
            git_token=git_token,
            head_sha=run.head_sha,
            base_sha=run.base_sha,
            pull_number=subject.number if subject.kind == Kind.PULL else None,
            from_fork=run.from_fork,
            target_name=job.name,
            target=job.target,
            selection=run.selection,
        )


def _in_turn(bot: Bot, job_id: str, token: RunnerToken, runner: Claim) -> tuple[Job, Repository]:
    now = bot.now()
    with bot.database.session() as session:
        job = session.get(Job, job_id)
        if not job or job.state != State.QUEUED:
            raise jobs.Stale
        if job.label and job.label not in token.labels:
            raise jobs.Refused(403, f"The token {token.name} lacks the label {job.label}.")
        repository = job.run.subject.repository
        served = set(runner.labels) & set(token.labels)
        first = dispatch.first_for(session, job_id, served, now) or job_id
    if first != job_id:
        # The first job's message may be lost, and this one's is now used up.
        for waiting in (first, job_id):
            _update_queued(bot, waiting, due_at=now)
        raise jobs.Stale
    turn = bot.database.upsert(
        LastClaim, repository_id=repository.id, label=job.label or "", at=now
    )
    bot.database.write(turn)
    # The next in line need not wait while GitHub mints this one's token.
    _pass_over(bot, job_id, bot.settings.lease_seconds / 2)
    return job, repository


def _git_token(bot: Bot, job: Job, repository: Repository) -> str:
    """Mints the job's token ahead of the claim, so that GitHub's failures cost no attempt."""
    scope = {"repository_ids": [repository.id], "permissions": {"contents": "read"}}
    try:
        return bot.github.mint_token(repository.installation_id, **scope)
    except Unavailable as error:
        failure = error
    except Rejected as rejection:
        # An installation may not list a repository for some seconds after it was added.
        if bot.now() - job.since >= bot.settings.github_lag_seconds:
            log.warning("No access to the repository: %s", rejection, extra={"job": job.id})
            with jobs.changing(bot, job.id) as fresh:
                if fresh.state == State.QUEUED:
                    jobs.end(
                        bot, fresh, State.FAILED, "The App may no longer read this repository."
                    )
            raise jobs.Stale from None
        failure = Lagging(str(rejection))
    _pass_over(bot, job.id, max(failure.wait, bot.settings.retry_seconds), str(failure))
    log.warning("No git token for a claim: %s", failure, extra={"job": job.id})
    raise jobs.Refused(503, "GitHub gave no token for the repository. The job stays queued.")


def _pass_over(bot: Bot, job_id: str, seconds: float, problem: str | None = None) -> None:
    until = bot.now() + seconds
    _update_queued(bot, job_id, passed_over_until=until, due_at=until, problem=problem)


def _update_queued(bot: Bot, job_id: str, **values: object) -> None:
    bot.database.write(update(Job).filter_by(id=job_id, state=State.QUEUED).values(**values))
    bot.wake.jobs.set()
