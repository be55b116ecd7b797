"""The operator's routes: the metrics, the overview, each repository's page, and any report."""

import hmac
from collections.abc import Sequence
from typing import Any

from flask import Blueprint, Response, abort, request
from prometheus_client import CONTENT_TYPE_LATEST
from sqlalchemy import func, select
from sqlalchemy.orm import Session
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from trt_bot import health, metrics
from trt_bot.context import Bot
from trt_bot.scheduling import dispatch, fleet
from trt_bot.scheduling.waiting import Queues
from trt_bot.store.tables import Job, Repository, Run, State, Subject
from trt_bot.web import problems, reports, run_rows, unchecked
from trt_bot.web.pages import page
from trt_bot.web.run_rows import RunRows
from trt_ci.render import history
from trt_ci.render.origin import Origin

_PARTS = {"": "Overview", "jobs": "Jobs", "runners": "Runners", "repositories": "Recent runs"}
_NEXT_JOBS = 10
_ACTIVE_REPOSITORIES = 10
_RUNS_OF_EACH = 5
_RUNS_A_PAGE = 50
_RECENT_RUNS = 2000
"""How far back to look for the active repositories."""
_LARGEST_ID = 2**63 - 1


def routes(bot: Bot) -> Blueprint:
    blueprint = Blueprint("operator", __name__)
    blueprint.before_request(lambda: _authenticate(bot))
    blueprint.register_blueprint(reports.routes(bot), url_prefix="/operator")
    rows = RunRows(bot)

    @blueprint.get("/metrics")
    def prometheus() -> Response:
        return Response(metrics.exposition(bot), content_type=CONTENT_TYPE_LATEST)

    @blueprint.get("/operator")
    def overview() -> Response:
        broker_answers = health.broker_answers(bot)
        with bot.database.session() as session:
            queues = Queues(bot, fleet.members(bot, session), broker_answers)
            recent = unchecked.recent_jobs(session)
            return page(
                "operator.html",
                refresh=True,
                now=bot.now(),
                queues=queues,
                parts=_PARTS,
                shown=part if (part := request.args.get("part")) in _PARTS else "",
                problems=problems.find(session, queues, recent),
                last_verdict=next((job.at for job in recent if job.checked), None),
                path_of=rows.path,
                job_title=reports.job_title,
                **_unfinished_jobs(session),
                **_repositories(session, rows),
            )

    @blueprint.get(f"/operator/repositories/<int(max={_LARGEST_ID}):repository_id>")
    def repository_page(repository_id: int) -> Response:
        before = max(0, min(request.args.get("before", _LARGEST_ID, int), _LARGEST_ID))
        with bot.database.session() as session:
            if not (repository := session.get(Repository, repository_id)):
                abort(404, "The bot knows no such repository. The operator's page lists them.")
            baseline = rows.baseline(session, repository_id)
            listed, past = _runs(session, rows, repository_id, before), {}
            if baseline and before == _LARGEST_ID and not listed["filtered"]:
                past = _history(session, baseline.run, request.args.get("target"))
            return page(
                "repository.html",
                now=bot.now(),
                repository=repository,
                baseline=baseline,
                is_first=before == _LARGEST_ID,
                **listed,
                **past,
            )

    return blueprint


def _authenticate(bot: Bot) -> None:
    """Requires the operator's token, as a bearer token or as any user's password."""
    if not (token := bot.settings.operator_token):
        abort(404, "Set TRTBOT_OPERATOR_TOKEN and restart the bot to turn this route on.")
    credentials = request.authorization
    given = (credentials.token or credentials.password or "") if credentials else ""
    if not hmac.compare_digest(given.encode(), token.get_secret_value().encode()):
        raise Unauthorized(
            "Reload, and type the value of TRTBOT_OPERATOR_TOKEN as the password, with any user "
            "name. A program sends it as a bearer token.",
            www_authenticate=WWWAuthenticate("basic", {"realm": "trtbot"}),
        )


def _unfinished_jobs(session: Session) -> dict[str, Any]:
    def oldest(state: State) -> Any:
        return select(Job).filter_by(state=state).order_by(Job.since)

    upcoming = [session.get(Job, job_id) for job_id in dispatch.first_of_all(session, _NEXT_JOBS)]
    upcoming += session.scalars(oldest(State.WAITING).limit(_NEXT_JOBS - len(upcoming)))
    not_begun = select(func.count()).where(Job.state.in_((State.QUEUED, State.WAITING)))
    return {
        "running": session.scalars(oldest(State.RUNNING)).all(),
        "labels": dispatch.queue_lengths(session),
        "upcoming": list(filter(None, upcoming)),
        "not_begun": session.scalar(not_begun),
    }


def _repositories(session: Session, rows: RunRows) -> dict[str, Any]:
    recent = select(Subject.repository_id).join(Run).order_by(Run.id.desc()).limit(_RECENT_RUNS)
    active = list(dict.fromkeys(session.scalars(recent)))[:_ACTIVE_REPOSITORIES]
    known = {r.id: r for r in session.scalars(select(Repository).order_by(Repository.full_name))}
    return {
        "active": [
            (known[each], rows.baseline(session, each), rows.newest(session, each, _RUNS_OF_EACH))
            for each in active
        ],
        "others": [repository for repository in known.values() if repository.id not in active],
    }


def _runs(session: Session, rows: RunRows, repository_id: int, before: int) -> dict[str, Any]:
    """Returns one page of the repository's runs that match the request's filter."""
    text = request.args.get("q", "").replace("\0", "").strip()
    verdict = asked if (asked := request.args.get("verdict", "")) in run_rows.VERDICTS else ""
    only = [Run.id < before]
    only += [run_rows.mentions(text)] if text else []
    only += [run_rows.may_have(verdict)] if verdict else []
    runs = rows.newest(session, repository_id, _RUNS_A_PAGE + 1, *only)
    return {
        "runs": [row for row in runs[:_RUNS_A_PAGE] if not verdict or verdict in row.verdicts],
        "older": runs[_RUNS_A_PAGE - 1].run.id if runs[_RUNS_A_PAGE:] else None,
        "search": {"q": text, "verdict": verdict},
        "filtered": bool(text or verdict),
        "verdicts": run_rows.VERDICTS,
    }


def _history(session: Session, baseline: Run, target: str | None) -> dict[str, Any]:
    """Returns each model's history on that target of the baseline, or the first that has one."""
    jobs = [job for job in baseline.jobs if job.name == target] or baseline.jobs
    for job in jobs:
        past = reports.history_points(session, job)
        if models := _present_models(past):
            break
    else:
        return {"target": jobs[0].name, "history": {}}
    tracks = history.arrange(past, models)
    return {
        "target": job.name,
        # The worst now comes first.
        "history": dict(sorted(tracks.items(), key=lambda item: item[1][0].cells[-1].standing)),
        "legend": history.legend(tracks),
        "number": {model: number for number, model in enumerate(models)},
        "origin": Origin(baseline.subject.repository.web_url),
    }


def _present_models(past: Sequence[history.HistoryPoint]) -> list[str]:
    """Returns the models of the last commit that was checked in full, and of those after it."""
    models: set[str] = set()
    for point in reversed(past):
        models |= {result.model for result in point.results if result.model}
        if not point.obstacle:
            break
    return sorted(models)
