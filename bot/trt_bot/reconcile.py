"""One turn on one subject: handle its deliveries in order, then bring GitHub up to date."""

import logging
from functools import partial

from sqlalchemy import select

from trt_bot import events, metrics, notices
from trt_bot.context import Bot
from trt_bot.github.client import Lagging, Rejected, Unavailable
from trt_bot.handlers import commands, commits
from trt_bot.publish.checks import publish_checks
from trt_bot.publish.comment import publish_comment
from trt_bot.publish.review import publish_review
from trt_bot.scheduling import runs
from trt_bot.scheduling.subjects import LeaseLost, Turn
from trt_bot.store.database import OUTAGES
from trt_bot.store.tables import Delivery, Kind, Run

log = logging.getLogger(__name__)

_MAX_CRASHES = 5


def reconcile_next(bot: Bot) -> bool:
    """Returns whether a subject had work."""
    with bot.database.session() as session:
        if not (turn := Turn.take(bot, session)):
            return False
        subject = turn.subject
        where = {"repository": subject.repository.full_name, subject.kind.value: subject.key}
        try:
            _handle_deliveries(turn)
            _publish(turn)
        except LeaseLost:
            log.warning("Another process took over", extra=where)
        except Unavailable as error:
            metrics.GITHUB_RETRIES.inc()
            log.warning("GitHub will be tried again: %s", error, extra=where)
            turn.retry_later(error.wait, None if isinstance(error, Lagging) else str(error))
        except Exception:
            log.exception("The turn failed, and will be tried again", extra=where)
            turn.retry_later()
        else:
            turn.finish()
    return True


def _handle_deliveries(turn: Turn) -> None:
    pending = select(Delivery).filter_by(handled_at=None, subject_id=turn.subject.id)
    for delivery in turn.session.scalars(pending.order_by(Delivery.id)).all():
        decision = _decide_or_give_up(turn, delivery)
        with turn.locked() as session:
            runs.apply(session, turn.subject, decision, turn.bot.now())
            delivery.handled_at = turn.bot.now()
        if decision:
            turn.bot.wake.jobs.set()


def _decide_or_give_up(turn: Turn, delivery: Delivery) -> runs.Decision:
    try:
        return _decide(turn, events.from_store(delivery.event))
    except (Unavailable, LeaseLost, *OUTAGES):
        raise
    except Rejected as rejection:
        turn.give_up("an event", rejection, delivery=delivery.guid)
    except Exception as error:
        # One event that the bot cannot digest must not block those behind it for ever.
        turn.session.rollback()
        delivery.crashes += 1
        turn.session.commit()
        if delivery.crashes < _MAX_CRASHES:
            raise
        log.exception("Gave up on a delivery", extra={"delivery": delivery.guid})
        detail = f"{type(error).__name__} in {turn.subject.repository.full_name}"
        notices.record(turn.bot, notices.Trouble.EVENT_CRASHED, f"{detail}, on {delivery.guid}")
    return None


def _decide(turn: Turn, event: events.Event) -> runs.Decision:
    match event:
        case events.PullChanged():
            return commits.pull_changed(turn, event)
        case events.Commented():
            return commands.commented(turn, event)
        case events.CheckClicked():
            return commands.check_clicked(turn, event)
        case events.SuiteClicked():
            return commands.suite_clicked(turn, event)
        case events.MergeGroupChanged():
            return commits.merge_group_changed(turn, event)
        case events.Pushed():
            return commits.pushed(turn, event)


def _publish(turn: Turn) -> None:
    """Publishes the checks, reviews and comment. A part that fails holds back no other."""
    if turn.subject.kind == Kind.BASELINE:
        return
    parts = [partial(publish_checks, turn)]
    if turn.subject.kind == Kind.PULL and (latest := runs.latest(turn.session, turn.subject)):
        standing = runs.current(turn.session, turn.subject)
        parts += [partial(publish_review, turn, run) for run in standing]
        parts.append(partial(_comment, turn, latest))
    failures = []
    for part in parts:
        try:
            part()
        except Unavailable as failure:
            failures.append(failure)
    if failures:
        raise max(failures, key=lambda failure: failure.wait)


def _comment(turn: Turn, run: Run) -> None:
    try:
        publish_comment(turn, run)
    except Rejected as rejection:
        turn.give_up("a comment", rejection, run=run.id)
