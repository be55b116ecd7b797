"""The lease under which one thread, of all the bot's processes, works on a subject."""

import logging
import random
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import case, func, select, update
from sqlalchemy.orm import Session

from trt_bot import notices
from trt_bot.context import Bot
from trt_bot.github.client import Lagging, Rejected
from trt_bot.github.repository import Pull, RepositoryApi
from trt_bot.store.tables import Subject

log = logging.getLogger(__name__)

_LONGEST_BACKOFF = 64
"""In units of the first wait."""
_FEWEST_DOUBTS = 3
"""After an outage the waits are long, and a lag must still get some more tries."""
_UNSYNCED = {"synchronize_session": False}


class LeaseLost(Exception):
    """This thread stalled for so long that another took the subject over."""


def touch(session: Session, subject_id: int, now: float) -> None:
    """Marks the subject as having work, and locks it until the transaction ends.

    Whatever changes the state of a job does this first and reads afterwards. So such changes
    never interleave, on either database, and none goes unpublished.
    """
    marks = {"version": Subject.version + 1, "due_at": func.coalesce(Subject.due_at, now)}
    marking = update(Subject).filter_by(id=subject_id).values(marks).returning(Subject.id)
    session.execute(marking, execution_options=_UNSYNCED).one()


class Turn:
    """A held subject. Its ``api`` renews the lease, and stops once the lease is lost."""

    def __init__(self, bot: Bot, session: Session, subject: Subject, holder: str) -> None:
        self.bot = bot
        self.session = session
        self.subject = subject
        self.api = RepositoryApi(bot.github, subject.repository, self)
        self._mine = update(Subject).filter_by(id=subject.id, holder=holder)
        self._version = subject.version
        self._failures = subject.failures
        self._renewed_at = bot.now()

    @classmethod
    def take(cls, bot: Bot, session: Session) -> "Turn | None":
        """Takes the lease of a subject with work. Repositories take turns, each with its oldest."""
        now, holder = bot.now(), secrets.token_hex(8)
        free = (Subject.due_at.is_not(None), Subject.held_until <= now)
        turns = (Subject.repository_id <= bot.last_repository_id, Subject.repository_id)
        waiting = select(Subject.id).where(*free).order_by(*turns, Subject.due_at).limit(1)
        while (subject_id := session.scalar(waiting)) is not None:
            taken = session.scalar(
                update(Subject)
                .where(Subject.id == subject_id, *free)
                .values(holder=holder, held_until=now + bot.settings.lease_seconds)
                .returning(Subject.id)
            )
            session.commit()
            if taken is not None:
                subject = session.get_one(Subject, subject_id)
                bot.last_repository_id = subject.repository_id
                return cls(bot, session, subject, holder)
        return None

    @contextmanager
    def locked(self) -> Iterator[Session]:
        """Yields a transaction with fresh rows, in which the subject's jobs may change."""
        self._renew()
        self.session.expire_all()
        yield self.session
        self.session.commit()

    def doubt(self, what: str, cause: str) -> None:
        """Raises ``Lagging``, until ``what`` has gone on for too long to be a lag."""
        doubts, now = self.subject.doubts or {}, self.bot.now()
        since, times = doubts.get(what, (now, 0))
        if times < _FEWEST_DOUBTS or now - since < self.bot.settings.github_lag_seconds:
            self.subject.doubts = doubts | {what: (since, times + 1)}
            self.session.commit()
            raise Lagging(cause)

    def settle(self, what: str) -> None:
        """Ends the doubts that begin with ``what``."""
        doubts = self.subject.doubts or {}
        if (left := {k: v for k, v in doubts.items() if not k.startswith(what)}) != doubts:
            self.subject.doubts = left
            self.session.commit()

    def doubt_if(self, suspect: bool, cause: str) -> None:
        """Raises ``Lagging`` while ``suspect`` holds, until it has for too long to be a lag."""
        if suspect:
            self.doubt(cause, cause)
        self.settle(cause)

    def remember_pull(self, pull: Pull) -> bool:
        """Stores an event's state of the pull request, and returns whether none newer is known."""
        if (known := self._known_pull()) and known.updated_at > pull.updated_at:
            return False
        self._store_pull(pull)
        return True

    def read_pull(self, *, replaced_head: str | None = None) -> Pull:
        """Returns the pull request. Raises ``Lagging`` if it is older than one already seen."""
        pull, known = self.api.pull(self.subject.number), self._known_pull()
        # Times are whole seconds, so of two states with one time either may be the newer.
        behind = known and pull.updated_at <= known.updated_at and not pull.same_state(known)
        stale = behind or pull.head_sha == replaced_head
        self.doubt_if(stale, "The pull request does not show its newest change yet")
        self._store_pull(pull)
        return pull

    def _known_pull(self) -> Pull | None:
        stored = self.subject.newest_pull
        return Pull.model_validate(stored) if stored else None

    def _store_pull(self, pull: Pull) -> None:
        if pull != self._known_pull():
            self.subject.newest_pull = pull.model_dump(mode="json")
            self.session.commit()

    def give_up(self, what: str, rejection: Rejected, **where: object) -> None:
        self.session.commit()
        log.warning("Gave up on %s: %s", what, rejection, extra=where)
        detail = f"{what} in {self.subject.repository.full_name}: {rejection}"
        notices.record(self.bot, notices.Trouble.GAVE_UP, detail)

    def finish(self) -> None:
        """Releases the subject. If it was touched meanwhile, it goes to the back of the line."""
        due_at = case((Subject.version == self._version, None), else_=self.bot.now())
        self._release(held_until=0, failures=0, due_at=due_at, doubts=None, error=None)

    def retry_later(self, at_least: float = 0, error: str | None = None) -> None:
        self.session.rollback()
        steps = min(2 ** min(self._failures, 10), _LONGEST_BACKOFF)
        wait = max(at_least, self.bot.settings.retry_seconds * steps * random.uniform(0.75, 1))
        self._release(held_until=self.bot.now() + wait, failures=self._failures + 1, error=error)

    def _release(self, **values: object) -> None:
        self.session.execute(self._mine.values(holder=None, **values), execution_options=_UNSYNCED)
        self.session.commit()

    def keep(self) -> None:
        """Renews the lease ahead of a request. Raises ``LeaseLost``."""
        # A request takes at most half a lease, so three quarters of one are enough to start it.
        if self.bot.now() - self._renewed_at > self.bot.settings.lease_seconds / 4:
            self._renew()
            self.session.commit()

    def _renew(self) -> None:
        self._renewed_at = self.bot.now()
        renewal = self._mine.values(held_until=self._renewed_at + self.bot.settings.lease_seconds)
        if not self.session.scalar(renewal.returning(Subject.id), execution_options=_UNSYNCED):
            raise LeaseLost
