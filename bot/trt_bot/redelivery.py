"""Asks GitHub to repeat the deliveries that failed, which it never does unasked."""

import logging
import math
from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import delete, exists, or_, select, update

from trt_bot import chores, events, notices
from trt_bot.context import Bot
from trt_bot.github.client import RateLimited, Rejected, Unavailable
from trt_bot.notices import Trouble
from trt_bot.settings import DAY
from trt_bot.store.tables import Chore, Delivery, MissedDelivery

log = logging.getLogger(__name__)

_WINDOW = 3 * DAY
_LISTING_LAG = 300
_REQUESTS_A_SECOND = 1
"""GitHub allows one endpoint three POSTs a second."""
_LONGEST_GAP = 64
"""In leases."""
_MOST_FAILURES = 3


class _Attempt(BaseModel):
    id: int
    guid: str
    delivered_at: datetime
    status_code: int
    event: str
    action: str | None = None

    @property
    def settled(self) -> bool:
        """Whether it arrived, or the bot would reject it again."""
        return 200 <= self.status_code < 300 or self.status_code in (400, 413)


def fetch_missed_deliveries(bot: Bot) -> None:
    if not (chore := chores.begin(bot, "redeliver", bot.settings.lease_seconds)):
        return
    try:
        _find_missed(bot, chore)
    except (Rejected, Unavailable) as error:
        log.warning("Could not look for missed deliveries: %s", error)
        notices.record(bot, Trouble.APP_FAILS, str(error))
    else:
        notices.clear(bot, Trouble.APP_FAILS)
    _ask_again(bot)


def _find_missed(bot: Bot, chore: Chore) -> None:
    newest: dict[str, _Attempt] = {}
    settled = set()
    for attempt in _attempts(bot, max(chore.done_up_to - _LISTING_LAG, bot.now() - _WINDOW)):
        newest.setdefault(attempt.guid, attempt)
        if attempt.settled:
            settled.add(attempt.guid)
    with bot.database.session() as session:
        for guid in settled.intersection(session.scalars(select(MissedDelivery.guid))):
            session.execute(delete(MissedDelivery).filter_by(guid=guid))
        for guid, attempt in newest.items():
            if guid not in settled and events.may_matter(attempt.event, attempt.action):
                status = {"status": attempt.status_code}
                row = bot.database.insert(MissedDelivery).values(
                    guid=guid,
                    attempt_id=attempt.id,
                    event=attempt.event,
                    failed_at=attempt.delivered_at.timestamp(),
                    **status,
                )
                session.execute(row.on_conflict_do_update(index_elements=["guid"], set_=status))
        done = update(Chore).filter_by(name=chore.name).values(done_up_to=chore.started_at)
        session.execute(done)
        session.commit()


def _attempts(bot: Bot, since: float) -> Iterator[_Attempt]:
    """Yields GitHub's attempts at delivery since then, the newest first."""
    for page in bot.github.pages(None, "/app/hook/deliveries", retries=2):
        for attempt in map(_Attempt.model_validate, page):
            if attempt.delivered_at.timestamp() < since:
                return
            yield attempt


def _ask_again(bot: Bot) -> None:
    now, lease, failures = bot.now(), bot.settings.lease_seconds, 0
    arrived = exists().where(Delivery.guid == MissedDelivery.guid)
    due = (
        select(MissedDelivery)
        .where(MissedDelivery.due_at <= now)
        # Most pushes are to other branches, but the list of deliveries does not say which.
        .order_by(MissedDelivery.asked, MissedDelivery.event == "push", MissedDelivery.attempt_id)
        .limit(math.ceil(lease * _REQUESTS_A_SECOND))
    )
    with bot.database.transaction() as session:
        over = or_(arrived, MissedDelivery.failed_at < now - _WINDOW)
        session.execute(delete(MissedDelivery).where(over))
        missed = session.scalars(due).all()
    for delivery in missed:
        log.info("Asking for a missed delivery", extra={"delivery": delivery.guid})
        try:
            bot.github.request(None, "POST", f"/app/hook/deliveries/{delivery.attempt_id}/attempts")
        except Rejected as rejection:
            log.warning("GitHub will not repeat a delivery: %s", rejection)
        except Unavailable as error:
            log.warning("Could not ask for a missed delivery: %s", error)
            failures += 1
            if isinstance(error, RateLimited) or failures == _MOST_FAILURES:
                return
            continue
        asked = delivery.asked + 1
        later = {"asked": asked, "due_at": now + lease * min(2**asked, _LONGEST_GAP)}
        bot.database.write(update(MissedDelivery).filter_by(guid=delivery.guid).values(later))
