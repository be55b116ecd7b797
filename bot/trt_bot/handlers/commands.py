"""Someone asked for a run or an acceptance, with ``/run-trt`` or with a check's button."""

from contextlib import suppress

from trt_bot import replies, slash_command
from trt_bot.events import ACCEPT_BUTTON, APPROVE_BUTTON, CheckClicked, Commented, SuiteClicked
from trt_bot.github.client import Rejected, Unavailable
from trt_bot.github.repository import Pull
from trt_bot.handlers import commits
from trt_bot.handlers.commits import model_names_at, plan
from trt_bot.scheduling import runs, searches
from trt_bot.scheduling.subjects import Turn
from trt_bot.slash_command import Command, Mistake
from trt_bot.store.tables import Acceptance, Job, Kind, Run
from trt_ci.acceptance import bindable
from trt_ci.protocol.messages import Selection


def commented(turn: Turn, event: Commented) -> runs.Decision:
    if (words := slash_command.find_words(event.body)) is None:
        return None
    if not turn.api.can_write(event.login):
        # Once a person, or anyone could spend the App's hourly limit of comments.
        _reply_once(turn, f"rejection {event.login}", replies.not_allowed(event.login))
        return None
    outcome = _obey(turn, event, words)
    if isinstance(outcome, str):
        _reply_once(turn, f"reply {event.comment_id}", outcome)
        return None
    with suppress(Rejected, Unavailable):
        turn.api.react(event.comment_id, "+1")
    return outcome


def _obey(turn: Turn, event: Commented, words: list[str]) -> runs.Start | runs.Stop | str:
    """Returns what the command starts or stops, or else the reply to it."""
    pull, login = turn.read_pull(), event.login
    models = model_names_at(turn.api, pull.head_sha) if slash_command.may_name_models(words) else []
    command = slash_command.interpret(words, models)
    if isinstance(command, Mistake):
        return replies.mistyped(command, models or [])
    if command.verb == "help":
        return replies.HELP
    if command.verb == "accept":
        known = model_names_at(turn.api, pull.head_sha) or []
        if slash_command.may_mean_less(event.body, command.selection, known):
            return replies.UNCLEAR_ACCEPTANCE
    if command.verb != "cancel":
        return _run(turn, login, pull, command)
    jobs = [job for run in runs.current(turn.session, turn.subject) for job in run.jobs]
    if all(job.over and not searches.is_under_way(job) for job in jobs):
        return replies.NOTHING_TO_CANCEL
    return runs.Stop(f"Cancelled by {login}.", retire=False)


def _run(turn: Turn, login: str, pull: Pull, command: Command) -> runs.Start | str:
    if pull.state != "open":
        return replies.CLOSED
    approves = command.sha == pull.head_sha
    if command.sha and not pull.head_sha.startswith(command.sha):
        return replies.wrong_commit(command.sha, pull.head_sha)
    if command.verb == "accept":
        return _accept(turn, login, pull, command.selection) or replies.NOTHING_TO_ACCEPT
    if commits.from_fork(turn, pull) and not approves and not commits.approver(turn, pull):
        if command.sha:
            return replies.wrong_commit(command.sha, pull.head_sha)
        return replies.approval_needed(pull.head_sha)
    run = Run(asked=True, selection_json=command.selection.model_dump())
    run.approved_by = login if approves else None
    return commits.start(turn, pull, run)


def _reply_once(turn: Turn, key: str, text: str) -> None:
    marker = f"<!-- trtbot:{key} -->"
    if not turn.api.own_comments(turn.subject.number, marker):
        turn.api.create_comment(turn.subject.number, f"{marker}\n{text}")


def check_clicked(turn: Turn, event: CheckClicked) -> runs.Decision:
    job = turn.session.get(Job, event.job_id)
    if not job or not turn.api.can_write(event.login):
        return None
    if event.button == ACCEPT_BUTTON:
        pull = turn.read_pull() if turn.subject.kind == Kind.PULL else None
        if not (pull and pull.state == "open" and pull.head_sha == job.run.head_sha):
            return None
        return _accept(turn, event.login, pull, Selection())
    if event.button != APPROVE_BUTTON:
        return _again(turn, job.run.head_sha, Run(selection_json=job.run.selection_json))
    # The button stands for the commit that its check is on, whatever was pushed since.
    standing = runs.current(turn.session, turn.subject)
    if any(run.approved_by and not run.partial for run in standing):
        return None
    return _again(turn, job.run.head_sha, Run(approved_by=event.login))


def suite_clicked(turn: Turn, event: SuiteClicked) -> runs.Decision:
    return _again(turn, event.head_sha, Run()) if turn.api.can_write(event.login) else None


def _again(turn: Turn, sha: str, run: Run) -> runs.Decision:
    if turn.subject.kind == Kind.PULL:
        pull = turn.read_pull()
        still_head = pull.state == "open" and pull.head_sha == sha
        return commits.start(turn, pull, run) if still_head else None
    standing = runs.current(turn.session, turn.subject)
    return plan(turn.api, _aim_as(standing[0], run)) if standing else None


def _accept(turn: Turn, login: str, pull: Pull, chosen: Selection) -> runs.Start | None:
    """Returns a run that keeps the commit's reports, or None if there is nothing to accept.

    Only what a finished check of the newest commit has shown can be accepted.
    """
    standing = runs.current(turn.session, turn.subject)
    last = next((r for r in standing if r.head_sha == pull.head_sha and not r.partial), None)
    reported = {job.name: job for job in last.jobs if job.report} if last else {}
    given = {
        (result.id, content): Acceptance(
            subject_id=turn.subject.id, result_id=result.id, content=content, login=login
        )
        for job in reported.values()
        if (report := job.report)
        for result, content in bindable(report, job.name)
        if result.model in (chosen.models or [result.model])
        and result.suite in (chosen.suites or [result.suite])
    }
    if not (last and given):
        return None
    run = _aim_as(
        last, Run(asked=True, config_changed=last.config_changed, has_tests=last.has_tests)
    )
    targets = {job.name: job.target for job in last.jobs}
    return runs.Start(run, targets, kept=reported, accepted=list(given.values()))


def _aim_as(last: Run, run: Run) -> Run:
    """Returns ``run`` with the commits and the approval of ``last``."""
    run.head_sha, run.base_sha, run.base_ref = last.head_sha, last.base_sha, last.base_ref
    run.from_fork, run.approved_by = last.from_fork, last.approved_by
    return run
