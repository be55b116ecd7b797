"""What is wrong with the bot and around it, for its operator: one function a kind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trt_bot import health
from trt_bot.context import Bot
from trt_bot.notices import Trouble
from trt_bot.scheduling import dispatch
from trt_bot.scheduling.fleet import Presence
from trt_bot.scheduling.waiting import SAME_BROKER, Queues
from trt_bot.settings import DAY
from trt_bot.store.tables import Delivery, Job, MissedDelivery, Notice, Repository, State, Subject
from trt_bot.web import unchecked
from trt_bot.web.pages import duration
from trt_bot.web.unchecked import EndedJob
from trt_ci.render import escape
from trt_ci.wording import count, listing

_LINKED_JOBS = 3
_QUOTED_CHARACTERS = 600
_NOTICES = {
    Trouble.WEBHOOK_REJECTED: (
        "Webhooks are rejected",
        "None was accepted since. Check that TRTBOT_WEBHOOK_SECRET is the secret in the App's "
        "settings on GitHub.",
    ),
    Trouble.APP_FAILS: (
        "GitHub does not answer the App",
        "The list of deliveries cannot be read. If the status is 401, check TRTBOT_APP_ID, "
        "TRTBOT_PRIVATE_KEY and this host's clock.",
    ),
    Trouble.GAVE_UP: (
        "The bot gave up on something that GitHub kept rejecting",
        "Check the App's permissions, and that it is still installed. /run-trt starts over.",
    ),
    Trouble.EVENT_CRASHED: (
        "The bot dropped an event that it could not handle",
        "Its log has the traceback. /run-trt starts over.",
    ),
    Trouble.ACCOUNT_IGNORED: (
        "An account's events are dropped",
        "It has installed the App, but is not in TRTBOT_ALLOWED_ACCOUNTS.",
    ),
}


@dataclass(frozen=True)
class Problem:
    title: str
    advice: str
    quote: str = ""
    """What another program said."""
    tone: str = "bad"
    jobs: Sequence[Job] = ()
    """The newest of those that it struck."""


def find(session: Session, queues: Queues, recent: Sequence[EndedJob]) -> list[Problem]:
    """Returns the causes that the bot knows of, and then the jobs that got no verdict."""
    return [
        *_services(queues),
        *_github(session),
        *_backlog(session, queues.bot),
        *_notices(session, queues.bot.now()),
        *_missed_deliveries(session, queues.bot.settings.public_url),
        *_unfit_runners(queues),
        *_runners(session, queues),
        *_unchecked_jobs(session, queues, recent),
    ]


def _services(queues: Queues) -> Iterator[Problem]:
    if cause := health.database_problem(queues.bot):
        yield Problem("The database cannot store anything", "Webhooks and results fail.", cause)
    if not queues.broker_answers:
        yield Problem(
            "The broker does not answer",
            "Jobs stay queued until it is back. Check it, and TRTBOT_BROKER_URL.",
        )


def _github(session: Session) -> Iterator[Problem]:
    updates = select(Subject.error).where(Subject.due_at.is_not(None), Subject.error.is_not(None))
    claims = select(Job.problem).where(Job.state == State.QUEUED, Job.problem.is_not(None))
    if errors := [*session.scalars(updates), *session.scalars(claims)]:
        yield Problem(
            "GitHub is failing, or limits the App",
            f"That holds up {count(len(errors), 'update')}. The bot tries again until it works.",
            errors[-1] or "",
        )


def _backlog(session: Session, bot: Bot) -> Iterator[Problem]:
    """Finds work that is long overdue, though neither GitHub nor a runner holds it up."""
    # Time for a killed process's lease to run out, and for several of GitHub's lags in a row.
    patience = 2 * bot.settings.lease_seconds + 3 * bot.settings.github_lag_seconds
    unfiled = (Delivery.handled_at.is_(None), Delivery.subject_id.is_(None))
    stages = {
        "A webhook has waited to be read": select(func.min(Delivery.received_at)).where(*unfiled),
        "A check or comment has waited to be updated": select(func.min(Subject.due_at)).where(
            Subject.error.is_(None)
        ),
        "A silent runner's job has waited to be queued again": select(func.min(Job.due_at)).where(
            Job.state == State.RUNNING
        ),
    }
    late = [
        f"{stage} for {duration(bot.now() - since)}."
        for stage, oldest in stages.items()
        if (since := session.scalar(oldest)) and bot.now() - since > patience
    ]
    if late:
        advice = "Look for errors in the bot's log. If there are none, restart it."
        yield Problem("The bot is behind with its own work", " ".join([*late, advice]))


def _notices(session: Session, now: float) -> Iterator[Problem]:
    newest = select(Delivery.received_at).order_by(Delivery.id.desc()).limit(1)
    for notice in session.scalars(select(Notice).where(Notice.at > now - DAY).order_by(Notice.at)):
        # Then the secret is right, and the rejected request was not GitHub's.
        if notice.kind == Trouble.WEBHOOK_REJECTED and (session.scalar(newest) or 0) > notice.at:
            continue
        title, advice = _NOTICES[Trouble(notice.kind)]
        quote = f"{duration(now - notice.at)} ago: {notice.detail}"
        yield Problem(title, advice, quote, "warning")


def _missed_deliveries(session: Session, public_url: str) -> Iterator[Problem]:
    by_status = select(MissedDelivery.status, func.count()).group_by(MissedDelivery.status)
    if found := session.execute(by_status).all():
        answers = [f"status {status}" if status else "no answer" for status, _ in found]
        yield Problem(
            f"GitHub could not deliver {count(sum(number for _, number in found), 'webhook')}",
            f"It got {listing(answers)}. The bot asks for them again. If that does not help, "
            f"check that the App's webhook is {public_url}/webhook, and that GitHub can reach it.",
            tone="warning",
        )


def _unfit_runners(queues: Queues) -> Iterator[Problem]:
    for member in queues.members:
        if member.presence != Presence.UNFIT:
            continue
        name = member.runner.name
        if member.mismatch:
            yield Problem(f"{name} speaks another protocol, and gets no job", member.mismatch)
        else:
            yield Problem(
                f"{name} cannot start its sandbox, and takes no job",
                "It takes jobs again once the sandbox works. TRTBOT_SANDBOX=false makes it run "
                "repositories' code without one, as the runner's user.",
                member.runner.sandbox_problem or "",
            )


def _runners(session: Session, queues: Queues) -> Iterator[Problem]:
    settings, now = queues.bot.settings, queues.bot.now()
    longest_wait = min(settings.job_timeout_seconds, settings.queue_timeout_seconds / 2)
    if absence := queues.absence(None):
        yield Problem(absence, "Start one with trtbot runner. Until then, every job waits.")
    for label, number, since in dispatch.queue_lengths(session):
        held_up = f"That holds up {count(number, 'job')}."
        if label and (absence := queues.absence(label)):
            yield Problem(
                absence,
                f"{held_up} Start a runner with TRTBOT_LABELS={label}, and a token that was made "
                f"with --label {label}.",
            )
        elif queues.is_ignored(label, max(since, dispatch.last_claim(session, label))):
            yield Problem("A free runner takes no job", f"{held_up} {SAME_BROKER}", tone="warning")
        elif now - since > longest_wait and queues.broker_answers and not queues.absence(label):
            yield Problem(
                f"Jobs{_for(label)} wait too long",
                f"The oldest of {count(number, 'job')} has waited for {duration(now - since)}, and "
                f"times out at {duration(settings.queue_timeout_seconds)}. "
                f"{queues.label_reason(label, now)}",
                tone="warning",
            )
    for member in queues.members:
        if member.connected and member.denied:
            yield Problem(
                "A runner's token lacks a label",
                f"{member.runner.name} asks for {listing(member.denied)}, which the token "
                f"{member.runner.token_name} does not allow. Make a new token, or change "
                "TRTBOT_LABELS.",
                tone="warning",
            )


def _unchecked_jobs(
    session: Session, queues: Queues, recent: Sequence[EndedJob]
) -> Iterator[Problem]:
    found, now = unchecked.find(session, recent, queues.members), queues.bot.now()

    def problem(title: str, advice: str, ended: Sequence[EndedJob], tone: str) -> Problem:
        jobs = [job for each in ended[:_LINKED_JOBS] if (job := session.get(Job, each.id))]
        cause = escape.clip(_cause(jobs[0]), _QUOTED_CHARACTERS) if jobs else ""
        return Problem(title, advice, f"{duration(now - ended[0].at)} ago: {cause}", tone, jobs)

    for (label, runner), ended in found.by_lane.items():
        fate = "got no verdict" if ended[0].runner else "reached no runner"
        yield problem(
            f"{count(len(ended), 'job')}{_for(label)} {fate}{f' on {runner}' if runner else ''}",
            f"No job{_for(label)} has had its models checked{' there' if runner else ''} since. "
            "Once the cause is fixed, re-run a check or push a commit.",
            ended,
            "bad" if ended[1:] else "warning",
        )
    for repository_id, ended in found.by_repository.items():
        if ended[1:] and ended[0].at > now - DAY:
            name = session.get_one(Repository, repository_id).full_name
            yield problem(
                f"{count(len(ended), 'job')} of {name} got no verdict",
                "The same runners have checked other jobs since, so look at what this repository "
                "needs: access, time or memory.",
                ended,
                "warning",
            )


def _cause(job: Job) -> str:
    results = report.results if not job.problem and (report := job.report) else []
    return job.problem or next((r.message for r in results if r.status == "error"), "")


def _for(label: str | None) -> str:
    return f" for {label}" if label else ""
