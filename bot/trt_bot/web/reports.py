"""A job's pages. Their address holds a random key, and a private repository's expires.

The same pages lie below ``/operator``, behind the operator's token, and do not expire there.
"""

from datetime import datetime, timezone

from flask import Blueprint, Response, abort, redirect, request
from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager, undefer
from werkzeug.wrappers import Response as AnyResponse

from trt_bot import health
from trt_bot.context import Bot
from trt_bot.publish.checks import TITLES
from trt_bot.scheduling import fleet, waiting
from trt_bot.store.tables import CONCLUDED, Job, Kind, Run, State, Subject
from trt_bot.web.errors import from_browser
from trt_bot.web.pages import PRIVATE_HEADERS, page
from trt_bot.web.run_rows import tone_of
from trt_ci.render import escape
from trt_ci.render.history import MOST_COMMITS, HistoryPoint
from trt_ci.render.origin import FullRun, Origin
from trt_ci.render.page import CONTENT_SECURITY_POLICY, render_page
from trt_ci.summary.summary import BY_COMMAND

_PROBLEM_CHARACTERS = 2000
_RUN_AGAIN = {
    Kind.PULL: "For a new report, comment /run-trt on the pull request.",
    Kind.MERGE_GROUP: "For a new report, add the pull request to the merge queue again.",
    Kind.BASELINE: "The next push to the default branch makes a new report.",
}
_ENDINGS = {State.TIMED_OUT: "it timed out", State.CANCELLED: "it was cancelled"}


def routes(bot: Bot) -> Blueprint:
    blueprint = Blueprint("reports", __name__)

    @blueprint.get("/reports/<key>")
    def report_page(key: str) -> Response:
        with bot.database.session() as session:
            job = _finished_job(bot, session, key)
            if not (report := job.report):
                if from_browser():
                    return _status_page(bot, session, job, 404)
                abort(404, _no_report(bot, job))
            history, origin = history_points(session, job), _origin(bot, session, job)
            html = render_page(
                report, title=job_title(job), log=job.log, history=history, origin=origin
            )
        return Response(html, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})

    @blueprint.get("/reports/<key>/log")
    def log(key: str) -> Response:
        with bot.database.session() as session:
            job = _finished_job(bot, session, key)
            parts = filter(None, [job_title(job), job.problem, job.log])
            return Response("\n\n".join(parts), mimetype="text/plain")

    @blueprint.get("/reports/<key>/status")
    def status(key: str) -> AnyResponse:
        """Shows a job that has no report, and redirects to the report once there is one."""
        with bot.database.session() as session:
            job = _job_at(session, key)
            if not job or bot.page_url(job):
                return redirect(f"../{key if key.isalnum() else 'unknown'}")
            if _has_expired(bot, job):
                abort(410, "A private repository's links expire. /run-trt makes a new one.")
            return _status_page(bot, session, job)

    @blueprint.after_request
    def keep_private(response: Response) -> Response:
        response.headers.update(PRIVATE_HEADERS)
        return response

    return blueprint


def _job_at(session: Session, key: str) -> Job | None:
    return session.scalar(select(Job).filter_by(page_key=key)) if key.isalnum() else None


def _finished_job(bot: Bot, session: Session, key: str) -> Job:
    if not (job := _job_at(session, key)):
        abort(
            404,
            "There is no report at this address. Check that the link is whole. Reports are "
            f"deleted after {_days(bot.settings.retention_days)}. {_RUN_AGAIN[Kind.PULL]}",
        )
    if not job.over:
        abort(404, "This run has not finished. Reload the page once its check has a result.")
    if _has_expired(bot, job):
        abort(
            410,
            "This link has expired: one to a private repository's report lasts "
            f"{_days(bot.settings.link_days)}. {_RUN_AGAIN[job.run.subject.kind]}",
        )
    return job


def _has_expired(bot: Bot, job: Job) -> bool:
    return bot.link_expired(job) and not _for_operator()


def _for_operator() -> bool:
    return "operator" in request.blueprints


def _page_url(bot: Bot, job: Job) -> str | None:
    """Returns the address of the job's report, for the reader of this request."""
    url = bot.page_url(job)
    if url and _for_operator():
        return f"{bot.settings.public_url}/operator/reports/{job.page_key}"
    return url


def _status_page(bot: Bot, session: Session, job: Job, status: int = 200) -> Response:
    reason = _problem(job)
    if job.state in (State.WAITING, State.QUEUED):
        broker_answers = job.state == State.WAITING or health.broker_answers(bot)
        reason = waiting.Queues(bot, fleet.members(bot, session), broker_answers).reason(job)
    return page(
        "status.html",
        status,
        refresh=not job.over,
        job=job,
        title=TITLES[job.state],
        tone=tone_of(job),
        reason=reason,
        now=bot.now(),
        max_attempts=bot.settings.max_attempts,
        run_again=_RUN_AGAIN[job.run.subject.kind],
        log_url=job.log and f"{job.page_key}/log",
    )


def _problem(job: Job) -> str:
    return escape.clip(escape.visible_lines(job.problem or ""), _PROBLEM_CHARACTERS)


def _days(days: float) -> str:
    return f"{days:g} day{'' if days == 1 else 's'}"


def _no_report(bot: Bot, job: Job) -> str:
    ending = _ENDINGS.get(job.state, "the check could not be done")
    log = f"The runner's log is at {_page_url(bot, job)}/log" if job.log else ""
    opening = f"{job_title(job)} has no report, since {ending}."
    return "\n".join(filter(None, [opening, _problem(job), _RUN_AGAIN[job.run.subject.kind], log]))


def job_title(job: Job) -> str:
    subject = job.run.subject
    where = f"#{subject.key}" if subject.kind == Kind.PULL else f"@{job.run.head_sha[:7]}"
    return f"{subject.repository.full_name}{where}: {job.name}"


def _origin(bot: Bot, session: Session, job: Job) -> Origin:
    run, subject = job.run, job.run.subject
    return Origin(
        repository_url=subject.repository.web_url,
        pull_number=subject.number if subject.kind == Kind.PULL else None,
        problem=job.problem,
        suites=run.selection.suites,
        models=run.selection.models,
        full_run=_full_run(bot, session, job) if run.partial else None,
        accepting=BY_COMMAND,
    )


def _full_run(bot: Bot, session: Session, partial: Job) -> FullRun | None:
    same_commit = (
        select(Job)
        .join(Run)
        .where(Run.subject_id == partial.run.subject_id, Run.head_sha == partial.run.head_sha)
        .where(Job.name == partial.name, Job.state == State.REPORTED)
        .options(contains_eager(Job.run))
        .order_by(Run.id.desc())
    )
    for job in session.scalars(same_commit).all():
        if not job.run.partial and (report := job.report) and (url := _page_url(bot, job)):
            return FullRun(url, report, job.problem)
    return None


def history_points(session: Session, job: Job) -> list[HistoryPoint]:
    """Returns the default branch's last results on the job's target, the oldest first."""
    branch = select(Subject.id).filter_by(
        repository_id=job.run.subject.repository_id, kind=Kind.BASELINE
    )
    baselines = (
        select(Job)
        .join(Run)
        .where(Run.subject_id == branch.scalar_subquery())
        .where(Job.name == job.name, Job.state.in_(CONCLUDED))
        .options(undefer(Job.packed_report), contains_eager(Job.run))
        .order_by(Run.id.desc())
        .limit(MOST_COMMITS)
    )
    return [
        HistoryPoint(
            past.run.head_sha,
            datetime.fromtimestamp(past.run.created_at, timezone.utc),
            report.results if (report := past.report) else [],
            past.problem,
        )
        for past in reversed(session.scalars(baselines).all())
    ]
