"""The operator's routes: the metrics, the overview, and each repository's page."""

import hmac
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
from trt_bot.web import problems
from trt_bot.web.pages import page
from trt_bot.web.reports import history_points
from trt_bot.web.run_rows import RunRows
from trt_ci.render import history
from trt_ci.render.origin import Origin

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
    rows = RunRows(bot)

    @blueprint.get("/metrics")
    def prometheus() -> Response:
        return Response(metrics.exposition(bot), content_type=CONTENT_TYPE_LATEST)

    @blueprint.get("/operator")
    def overview() -> Response:
        broker_answers = health.broker_answers(bot)
        with bot.database.session() as session:
            queues = Queues(bot, fleet.members(bot, session), broker_answers)
            return page(
                "operator.html",
                refresh=True,
                now=bot.now(),
                queues=queues,
                problems=problems.find(session, queues),
                **_unfinished_jobs(session),
                **_repositories(session, rows),
            )

    @blueprint.get(f"/operator/repositories/<int(max={_LARGEST_ID}):repository_id>")
    def repository_page(repository_id: int) -> Response:
        before = max(0, min(request.args.get("before", _LARGEST_ID, int), _LARGEST_ID))
        with bot.database.session() as session:
            if not (repository := session.get(Repository, repository_id)):
                abort(404, "The bot knows no such repository. The operator's page lists them.")
            runs = rows.newest(session, repository_id, _RUNS_A_PAGE + 1, Run.id < before)
            baseline = rows.baseline(session, repository_id)
            past = {}
            if baseline and before == _LARGEST_ID:
                target = request.args.get("target")
                past = _history(session, baseline.run, target)
            return page(
                "repository.html",
                now=bot.now(),
                repository=repository,
                baseline=baseline,
                runs=runs[:_RUNS_A_PAGE],
                has_older=len(runs) > _RUNS_A_PAGE,
                is_first=before == _LARGEST_ID,
                **past,
            )

    return blueprint


def _authenticate(bot: Bot) -> None:
    """The token comes as a bearer token or, from a browser, as any user's password."""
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


def _history(session: Session, baseline: Run, target: str | None) -> dict[str, Any]:
    """Returns each model's history on one of the baseline's targets: that, or else the first."""
    job = next((job for job in baseline.jobs if job.name == target), baseline.jobs[0])
    past = history_points(session, job)
    models = sorted({result.model for point in past for result in point.results})
    tracks = history.arrange(past, models)
    return {
        "target": job.name,
        # The worst now comes first.
        "history": dict(sorted(tracks.items(), key=lambda item: item[1][0].cells[-1].standing)),
        "legend": history.legend(tracks),
        "number": {model: number for number, model in enumerate(models)},
        "origin": Origin(baseline.subject.repository.web_url),
    }
