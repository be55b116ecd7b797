"""Periodic work that one of the bot's processes does for all."""

from sqlalchemy import delete, exists, select, update

from trt_bot.context import Bot
from trt_bot.scheduling.verdict import has_failed
from trt_bot.settings import DAY
from trt_bot.store.tables import ACTIVE, Acceptance, Chore, Delivery, Job, Run, Runner, Subject

_DELIVERY_MEMORY = 8 * DAY
"""GitHub Enterprise Server can repeat a delivery for seven days."""
_PRUNE_EVERY = 3600
_PRUNE_BATCH = 200


def begin(bot: Bot, name: str, every: float) -> Chore | None:
    """Starts the chore and returns it, if it is due and no other process has just done so."""
    now = bot.now()
    with bot.database.transaction() as session:
        if (chore := session.get(Chore, name)) and chore.started_at > now - every:
            return None
        insert = bot.database.insert(Chore).values(name=name, started_at=0, done_up_to=0)
        session.execute(insert.on_conflict_do_nothing())
        due = update(Chore).where(Chore.name == name, Chore.started_at <= now - every)
        return session.scalar(due.values(started_at=now).returning(Chore))


def prune(bot: Bot) -> None:
    """Deletes what is older than the retention, unless work on it is still owed."""
    if not begin(bot, "prune", _PRUNE_EVERY):
        return
    cutoff = bot.now() - bot.settings.retention_days * DAY
    old_runs = (
        select(Run.id)
        .join(Subject)
        .where(Run.created_at < cutoff, Subject.due_at.is_(None))
        .where(~Run.jobs.any(Job.state.in_(ACTIVE)))
        .limit(_PRUNE_BATCH)
    )
    with bot.database.session() as session:
        # Forgotten, a failure would not keep another pull request from passing the same commit.
        is_open = Subject.newest_pull["state"].as_string() == "open"
        standing = select(Job).join(Run).join(Subject).where(Run.created_at < cutoff, Run.current)
        red = {job.run_id for job in session.scalars(standing.where(is_open)) if has_failed(job)}
        old_runs = old_runs.where(Run.id.not_in(red))
        # In batches, since webhooks wait while SQLite deletes.
        while batch := session.scalars(old_runs).all():
            session.execute(delete(Run).where(Run.id.in_(batch)))
            session.commit()
        for stale in (
            delete(Delivery).where(Delivery.handled_at < bot.now() - _DELIVERY_MEMORY),
            delete(Runner).where(Runner.seen_at < cutoff),
            delete(Subject).where(
                Subject.due_at.is_(None), ~exists().where(Run.subject_id == Subject.id)
            ),
            delete(Acceptance).where(Acceptance.subject_id.not_in(select(Subject.id))),
        ):
            session.execute(stale)
            session.commit()
