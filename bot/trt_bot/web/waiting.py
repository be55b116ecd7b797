"""Says in words why jobs wait. No runner is named, since a check's link shows this too."""

from dataclasses import dataclass

from trt_bot.context import Bot
from trt_bot.scheduling.fleet import Member, Presence, obstacle
from trt_bot.store.tables import Job, State
from trt_ci.wording import listing

SAME_BROKER = "If it stays idle, check that it has the same TRTBOT_BROKER_URL as the bot."


@dataclass(frozen=True)
class Queues:
    bot: Bot
    members: list[Member]
    broker_answers: bool = True

    def reason(self, job: Job) -> str:
        if job.state == State.WAITING:
            return f"It waits for {listing(job.target.needs)} to pass."
        if job.problem:
            return "GitHub gave no token for the repository, and will be asked again."
        return self.label_reason(job.label, job.since)

    def label_reason(self, label: str | None, since: float) -> str:
        """``since`` is when the job in question was queued."""
        if not self.broker_answers:
            return "The broker is down, so no runner can be woken."
        if cause := obstacle(self.members, label):
            return cause
        if absence := self.absence(label):
            return f"{absence}."
        if self.is_ignored(label, since):
            return f"A runner is free. {SAME_BROKER}"
        if self._has_free_runner(label):
            return "A free runner is about to take it."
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
            (member.connected or member.presence == Presence.UNFIT) and member.serves(label)
            for member in self.members
        ):
            return None
        return f"No runner serves {label}" if label else "No runner is connected"
