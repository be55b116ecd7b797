"""Trouble that leaves no other trace in the database, kept for the operator's page."""

import logging

from sqlalchemy import delete
from sqlalchemy.exc import SQLAlchemyError

from trt_bot.context import Bot
from trt_bot.store.tables import Notice
from trt_bot.str_enum import StrEnum

log = logging.getLogger(__name__)

_QUIET_SECONDS = 10
"""Anyone can send a bad webhook, so not each may cost a write."""


class Trouble(StrEnum):
    WEBHOOK_REJECTED = "webhook_rejected"
    ACCOUNT_IGNORED = "account_ignored"
    APP_FAILS = "app_fails"
    GAVE_UP = "gave_up"
    EVENT_CRASHED = "event_crashed"


def record(bot: Bot, kind: Trouble, detail: str) -> None:
    """Keeps the last of each kind, and never raises."""
    now = bot.now()
    if now < bot.noticed_at.get(kind, 0) + _QUIET_SECONDS:
        return
    bot.noticed_at[kind] = now
    try:
        bot.database.write(bot.database.upsert(Notice, kind=kind.value, detail=detail, at=now))
    except SQLAlchemyError as error:
        log.warning("Could not store a notice: %s", error)


def clear(bot: Bot, kind: Trouble) -> None:
    bot.database.write(delete(Notice).filter_by(kind=kind.value))
