"""Says in words why jobs wait. No runner is named, since a check and its link show this too."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import select, update

from trt_bot.context import Bot
from trt_bot.scheduling import fleet
from trt_bot.scheduling.fleet import Member, Presence
from trt_bot.scheduling.subjects import touch
from trt_bot.store.tables import Job, Run, State
from trt_ci.wording import listing

SAME_BROKER = "If it stays idle, check that it has the same TRTBOT_BROKER_URL as the bot."
# No thread is publishing such a job, so none can mark it as shown with the older words.
_SHOWN_AS_QUEUED = (Job.state == State.QUEUED, Job.check_shown == State.QUEUED.value)


@dataclass(frozen=True)
class Queues:
    bot: Bot
    members: list[Member]
    broker_answers: bool

    def reason(self, job: Job) -> str:
        if job.state == State.WAITING:
            return f"It waits for {listing(job.target.needs)} to pass."
        if job.problem:
            return "GitHub gave no token for the repository, and will be asked again."
        return self.label_reason(job.label, job.since)

    def label_reason(self, label: str | None, since: float) -> str:
        """Returns why a job that was queued for the label at ``since`` still waits."""
        if not self.broker_answers:
            return "The broker is down, so no runner can be woken."
        if cause := _obstacle(self.members, label):
            return cause
        if absence := self.absence(label):
            return f"{absence}."
        if self.is_ignored(label, since):
            return f"A runner is free. {SAME_BROKER}"
        if self._has_free_runner(label):
            return "A free runner is about to take it."
        if not any(member.connected and member.serves(label) for member in self.members):
            return "The bot has only just come back, and waits for its runners to report in."
        return "Each runner that could take it is busy."

    def is_ignored(self, label: str | None, since: float) -> bool:
        """Whether a runner is free, though the broker has had long enough to wake it."""
        overdue = self.bot.now() - since > self.bot.settings.lease_seconds
        return overdue and self.broker_answers and self._has_free_runner(label)

    def _has_free_runner(self, label: str | None) -> bool:
        return any(m.presence == Presence.IDLE and m.serves(label) for m in self.members)

    def absence(self, label: str | None) -> str | None:
        """Returns that no runner for the label reports in, or None if one does."""
        if any(
            (member.expected or member.presence == Presence.UNFIT) and member.serves(label)
            for member in self.members
        ):
            return None
        return f"No runner serves {label}" if label else "No runner is connected"


def explain_waits(bot: Bot) -> None:
    """Stores each queued job's obstacle, and has its check published again if that changed."""
    waiting = select(Job.id, Job.label, Job.obstacle, Run.subject_id).join(Run)
    with bot.database.session() as session:
        queued = session.execute(waiting.where(*_SHOWN_AS_QUEUED)).all()
        members = fleet.members(bot, session) if queued else []
    found = {label: _obstacle(members, label) for label in {job.label for job in queued}}
    for job_id, label, shown, subject_id in queued:
        if found[label] != shown:
            this_job = update(Job).where(Job.id == job_id, *_SHOWN_AS_QUEUED)
            with bot.database.transaction() as session:
                touch(session, subject_id, bot.now())
                session.execute(this_job.values(obstacle=found[label], check_shown=None))
            bot.wake.subjects.set()


def _obstacle(members: Iterable[Member], label: str | None) -> str | None:
    """Returns why the label's runners take no job, if it has some and none of them does.

    A check shows these words, so they name no runner and quote none.
    """
    serving = [member for member in members if member.serves(label)]
    causes = {
        member.mismatch or "Fix the runner's sandbox, which cannot start."
        for member in serving
        if member.presence == Presence.UNFIT
    }
    if not causes or any(member.connected for member in serving):
        return None
    return " ".join(["The operator has to act.", *sorted(causes)])
