"""Has a queued job's check say so when the only runners for it can take no job."""

from sqlalchemy import select, update

from trt_bot.context import Bot
from trt_bot.scheduling import fleet
from trt_bot.scheduling.subjects import touch
from trt_bot.store.tables import Job, Run, State

# No thread is publishing such a job, so none can mark it as shown with the older words.
_SHOWN_AS_QUEUED = (Job.state == State.QUEUED, Job.check_shown == State.QUEUED.value)


def explain_waits(bot: Bot) -> None:
    """Stores each queued job's obstacle, and has its check published again if that changed."""
    waiting = select(Job.id, Job.label, Job.obstacle, Run.subject_id).join(Run)
    with bot.database.session() as session:
        queued = session.execute(waiting.where(*_SHOWN_AS_QUEUED)).all()
        members = fleet.members(bot, session) if queued else []
    found = {label: fleet.obstacle(members, label) for label in {job.label for job in queued}}
    for job_id, label, shown, subject_id in queued:
        if found[label] != shown:
            this_job = update(Job).where(Job.id == job_id, *_SHOWN_AS_QUEUED)
            with bot.database.transaction() as session:
                touch(session, subject_id, bot.now())
                session.execute(this_job.values(obstacle=found[label], check_shown=None))
            bot.wake.subjects.set()
