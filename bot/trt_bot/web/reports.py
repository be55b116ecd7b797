"""The report page. Its address holds a random key, and a private repository's expires."""

from datetime import UTC, datetime

from flask import Blueprint, Response, abort
from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager, undefer

from trt_bot.context import Bot
from trt_bot.settings import DAY
from trt_bot.store.tables import Job, Kind, Run, State, Subject
from trt_ci.render.page import CONTENT_SECURITY_POLICY, HistoryPoint, render_page

_HISTORY_LENGTH = 30
PRIVATE_PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}


def routes(bot: Bot) -> Blueprint:
    blueprint = Blueprint("reports", __name__)

    @blueprint.get("/reports/<key>")
    def page(key: str) -> Response:
        with bot.database.session() as session:
            job = session.scalar(select(Job).filter_by(page_key=key)) if key.isalnum() else None
            if not job or not job.over:
                abort(
                    404, "There is no such report. Old ones are deleted; /run-trt makes a new one."
                )
            private = job.run.subject.repository.private
            if private and bot.now() > job.since + bot.settings.link_days * DAY:
                abort(410, "This link has expired. /run-trt makes a new report.")
            response = _render(session, job)
        response.headers.update(PRIVATE_PAGE_HEADERS)
        response.headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
        return response

    return blueprint


def _render(session: Session, job: Job) -> Response:
    subject = job.run.subject
    where = f"#{subject.key}" if subject.kind == Kind.PULL else f"@{job.run.head_sha[:7]}"
    title = f"{subject.repository.full_name}{where}: {job.name}"
    if not (report := job.report):
        return Response(f"{title}\n\n{job.problem}\n\n{job.log}", mimetype="text/plain")
    return Response(render_page(report, title=title, log=job.log, history=_history(session, job)))


def _history(session: Session, job: Job) -> list[HistoryPoint]:
    branch = select(Subject.id).filter_by(
        repository_id=job.run.subject.repository_id, kind=Kind.BASELINE
    )
    baselines = (
        select(Job)
        .join(Run)
        .where(Run.subject_id == branch.scalar_subquery())
        .where(Job.name == job.name, Job.state == State.REPORTED)
        .options(undefer(Job.packed_report), contains_eager(Job.run))
        .order_by(Run.id.desc())
        .limit(_HISTORY_LENGTH)
    )
    return [
        HistoryPoint(
            past.run.head_sha, datetime.fromtimestamp(past.run.created_at, UTC), report.results
        )
        for past in session.scalars(baselines)
        if (report := past.report)
    ]
