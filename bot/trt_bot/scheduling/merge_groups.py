"""Finds out whether a merge group holds a fork's commits, and so gets no more trust than they."""

import re

from sqlalchemy import select

from trt_bot.events import MergeGroupChanged
from trt_bot.scheduling.subjects import Turn
from trt_bot.store.tables import Kind, Run, Subject

_UNKNOWN_PARENT = "unknown entry"


def holds_a_fork(turn: Turn, event: MergeGroupChanged, tip: str | None) -> bool:
    """Returns whether its pull request or one ahead of it is a fork's. If unknown, it is."""
    # The event names its pull request only in the branch: gh-readonly-queue/BASE/pr-NUMBER-SHA.
    if not (found := re.search(r"/pr-([0-9]+)-[0-9a-f]+$", event.head_ref)):
        return True
    repository_id = turn.subject.repository_id
    if turn.api.pull(int(found[1])).head_repository_id != repository_id:
        return True
    if event.parent_sha == tip:
        return False
    ahead = turn.session.scalars(
        select(Run.from_fork)
        .join(Subject)
        .where(Subject.repository_id == repository_id, Subject.kind != Kind.PULL)
        .where(Run.head_sha == event.parent_sha)
    ).all()
    if not ahead:
        turn.doubt(_UNKNOWN_PARENT, "The merge queue's entry ahead has not been announced yet")
    turn.settle(_UNKNOWN_PARENT)
    return all(ahead)
