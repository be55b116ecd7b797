"""Files each stored delivery under its subject. Nothing here calls GitHub."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from trt_bot import events
from trt_bot.context import Bot
from trt_bot.scheduling.subjects import touch
from trt_bot.store.tables import Delivery, Job, Kind, Repository, Run, Subject


def file_next(bot: Bot) -> bool:
    """Returns whether there was a delivery to file."""
    unfiled = (Delivery.handled_at.is_(None), Delivery.subject_id.is_(None))
    with bot.database.transaction() as session:
        oldest = select(Delivery).where(*unfiled).order_by(Delivery.id).limit(1)
        if not (delivery := session.scalar(oldest)):
            return False
        event = events.from_store(delivery.event)
        _record_repository(bot, session, event)
        filing = update(Delivery).where(Delivery.id == delivery.id, *unfiled)
        if (subject_id := _subject_of(bot, session, event)) is None:
            session.execute(filing.values(handled_at=bot.now()))
        else:
            touch(session, subject_id, bot.now())
            session.execute(filing.values(subject_id=subject_id))
    bot.wake.subjects.set()
    return True


def _record_repository(bot: Bot, session: Session, event: events.Event) -> None:
    facts = event.model_dump(include={"installation_id", "full_name", "clone_url", "private"})
    known = session.get(Repository, event.repository_id)
    if not known or any(getattr(known, name) != value for name, value in facts.items()):
        session.execute(bot.database.upsert(Repository, id=event.repository_id, **facts))


def _subject_of(bot: Bot, session: Session, event: events.Event) -> int | None:
    # A check's payload names no pull request if that comes from a fork, so our rows have to.
    ours = select(Run.subject_id).join(Subject).filter_by(repository_id=event.repository_id)
    match event:
        case events.CheckClicked():
            return session.scalar(ours.join(Run.jobs).where(Job.id == event.job_id))
        case events.SuiteClicked():
            checked = ours.where(Run.head_sha == event.head_sha, Subject.kind != Kind.BASELINE)
            return session.scalar(checked.order_by(Run.current.desc(), Run.id.desc()).limit(1))
        case events.PullChanged() | events.Commented():
            kind, key = Kind.PULL, str(event.number)
        case events.MergeGroupChanged():
            kind, key = Kind.MERGE_GROUP, event.head_sha
        case events.Pushed():
            kind, key = Kind.BASELINE, ""
    identity = {"repository_id": event.repository_id, "kind": kind, "key": key}
    session.execute(bot.database.insert(Subject).on_conflict_do_nothing(), identity)
    return session.scalars(select(Subject.id).filter_by(**identity)).one()
