"""The one comment on a pull request, which always shows its latest run."""

import hashlib

from trt_bot.publish.fallback import UNSHOWN, rendered_or
from trt_bot.scheduling import runs, verdict
from trt_bot.scheduling.subjects import Turn
from trt_bot.store.tables import CONCLUDED, Job, Run, State
from trt_ci.render import escape
from trt_ci.render.comment import COMMENT_LIMIT, TargetView, render_comment
from trt_ci.results import Suggestion

MARKER = "<!-- trtbot:report -->"


def publish_comment(turn: Turn, run: Run) -> None:
    subject = turn.subject
    jobs = [job for job in run.jobs if job.state != State.NOT_NEEDED]
    views = [_view(job, turn.bot.page_url(job)) for job in jobs]
    body = _body(turn, run, views)
    news = any(_is_news(job, view) for job, view in zip(jobs, views, strict=True))
    digest = hashlib.sha256(f"{news} {body}".encode()).hexdigest()
    if digest == subject.comment_shown:
        return
    subject.comment_shown = ""
    turn.session.commit()
    # Looking each time finds a comment whose POST seemed to fail, and misses one that was deleted.
    if existing := turn.api.own_comments(subject.number, MARKER):
        if existing[0].body != body:
            turn.api.edit_comment(existing[0].id, body)
        for double in existing[1:]:
            turn.api.delete_comment(double.id)
    elif news:
        turn.api.create_comment(subject.number, body)
    subject.comment_shown = digest
    turn.session.commit()


def _view(job: Job, url: str | None) -> TargetView:
    if not job.over:
        return TargetView(job.name, pending=True)
    problem = job.problem
    if job.state == State.UNAPPROVED:
        problem = f"{problem} Its check run has a button for that."
    return TargetView(job.name, None if problem else job.report, problem, url=url)


def _is_news(job: Job, view: TargetView) -> bool:
    if view.report:
        return view.report.newsworthy or job.run.asked
    return job.state in CONCLUDED


def _full_run_passed(turn: Turn) -> bool:
    full = [
        job for r in runs.current(turn.session, turn.subject) if not r.partial for job in r.jobs
    ]
    return bool(full) and all(j.over and verdict.conclusion(j) == "success" for j in full)


def _body(turn: Turn, run: Run, views: list[TargetView]) -> str:
    lead = f"{MARKER}\n"
    if run.partial:
        chosen = escape.clip(" ".join([*run.selection.suites, *run.selection.models]), 200)
        caveat = "" if _full_run_passed(turn) else " **The full run has not passed.**"
        lead += f"> A partial run, of {escape.code(chosen)} only.{caveat}\n\n"
    return lead + rendered_or(
        f"{UNSHOWN} The checks of `{run.head_sha[:7]}` have the verdict.",
        render_comment,
        views,
        head_sha=run.head_sha,
        base_ref=run.base_ref,
        patches=[Suggestion.model_validate(patch) for patch in run.patches or ()],
        limit=COMMENT_LIMIT - len(lead.encode()),
    )
