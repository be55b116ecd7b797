"""Wakes runners for queued jobs: pull requests before baselines, and repositories take turns.

A broker hands out messages in the order in which they came, and a runner claims the very job that
its message names. So only the front of each label's line is announced, and a claim that comes out
of turn is sent back. Announcements are repeated, since a broker or a runner may lose one.
"""

import functools
import logging
from collections.abc import Collection
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Double,
    Select,
    Subquery,
    bindparam,
    case,
    func,
    or_,
    select,
    update,
)
from sqlalchemy.orm import Session

from trt_bot.context import Bot
from trt_bot.store.tables import Job, Kind, LastClaim, Run, State, Subject
from trt_ci.protocol import broker

log = logging.getLogger(__name__)

_LONGEST_GAP = 10
"""In leases."""
_FRONT = 16
_FRONT_OF_A_REPOSITORY = 2
"""Also of all baselines. More than one, so that a lost message leaves no runner idle."""


def announce_next(bot: Bot) -> bool:
    """Returns whether a job was announced."""
    now, lease = bot.now(), bot.settings.lease_seconds
    due = (Job.state == State.QUEUED, Job.due_at <= now)
    with bot.database.transaction() as session:
        if not (job_id := session.scalar(_next_to_announce(), {"now": now})):
            return False
        job = session.get_one(Job, job_id)
        # The gaps widen, so that a long queue does not fill the broker with repeats.
        again = now + min(max(lease, (now - job.since) / 2), _LONGEST_GAP * lease)
        this_job = update(Job).filter_by(id=job.id, state=State.QUEUED)
        if not session.scalar(this_job.where(*due).values(due_at=again).returning(Job.id)):
            return True
    try:
        broker.announce(bot.broker, job.id, job.label)
    except Exception as error:  # Each transport has errors of its own.
        log.warning("The broker will be tried again: %s", error, extra={"job": job.id})
        bot.database.write(this_job.values(due_at=now + bot.settings.retry_seconds))
        return False
    return True


@functools.cache
def _next_to_announce() -> Select[Any]:
    """Returns the query, which takes longer to build than to run."""
    now = bindparam("now", type_=Double)
    line = _line(Job.passed_over_until <= now)
    place = func.row_number().over(partition_by=line.c.label, order_by=_order(line))
    front = select(line, place.label("place")).subquery()
    due = select(front.c.id).where(
        front.c.due_at <= now,
        front.c.round <= _FRONT_OF_A_REPOSITORY,
        front.c.place <= case((front.c.baseline == 1, _FRONT_OF_A_REPOSITORY), else_=_FRONT),
    )
    return due.order_by(front.c.place, front.c.due_at).limit(1)


def first_for(session: Session, claimed: str, labels: Collection[str], now: float) -> str | None:
    """Returns the next job for a runner which serves ``labels`` and asks for ``claimed``."""
    line = _line(
        or_(Job.passed_over_until <= now, Job.id == claimed),
        func.coalesce(Job.label, "").in_([*labels, ""]),
    )
    job_id: str | None = session.scalar(select(line.c.id).order_by(*_order(line)).limit(1))
    return job_id


def first_of_all(session: Session, number: int) -> list[str]:
    line = _line()
    return list(session.scalars(select(line.c.id).order_by(*_order(line)).limit(number)))


def queue_lengths(session: Session) -> list[tuple[str | None, int, float]]:
    """Returns each label, how many jobs are queued for it, and since when the oldest is."""
    lengths = select(Job.label, func.count(), func.min(Job.since)).filter_by(state=State.QUEUED)
    rows = session.execute(lengths.group_by(Job.label).order_by(Job.label))
    return [(label, number, since) for label, number, since in rows]


def last_claim(session: Session, label: str | None) -> float:
    return session.scalar(select(func.max(LastClaim.at)).filter_by(label=label or "")) or 0


def _line(*conditions: ColumnElement[bool]) -> Subquery:
    baseline = case((Subject.kind == Kind.BASELINE, 1), else_=0)
    round_ = func.row_number().over(
        partition_by=(Job.label, Subject.repository_id, baseline),
        order_by=(Job.since, Job.run_id, Job.position),
    )
    same_line = (LastClaim.repository_id == Subject.repository_id) & (
        LastClaim.label == func.coalesce(Job.label, "")
    )
    return (
        select(Job.id, Job.label, Job.due_at, Job.since, Job.position)
        .add_columns(baseline.label("baseline"), round_.label("round"))
        .add_columns(func.coalesce(LastClaim.at, 0).label("served_at"))
        .select_from(Job)
        .join(Run)
        .join(Subject)
        .outerjoin(LastClaim, same_line)
        .where(Job.state == State.QUEUED, *conditions)
        .subquery()
    )


def _order(line: Subquery) -> list[ColumnElement[Any]]:
    return [line.c[name] for name in ("baseline", "round", "served_at", "since", "position", "id")]
