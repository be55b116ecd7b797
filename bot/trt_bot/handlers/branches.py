"""Commits that are checked outside a pull request: a merge queue's, and the default branch's."""

import re

from sqlalchemy import select

from trt_bot.events import MergeGroupChanged, Pushed
from trt_bot.handlers.repository_config import plan
from trt_bot.scheduling import runs
from trt_bot.scheduling.subjects import Turn
from trt_bot.store.tables import Kind, Run, Subject

_STALE = "stale branch"
_UNKNOWN_PARENT = "unknown entry"


def merge_group_changed(turn: Turn, event: MergeGroupChanged) -> runs.Decision:
    if event.action == "destroyed":
        return runs.Stop("The merge group left the queue.", retire=True)
    if runs.current(turn.session, turn.subject):
        return None
    branch = event.base_ref.removeprefix("refs/heads/")
    # The event's own base is the entry before this one, which need not pass for both to merge.
    run = Run(head_sha=event.head_sha, base_sha=turn.api.branch_tip(branch), base_ref=branch)
    if _holds_a_fork(turn, event, run.base_sha):
        # Only someone with write permission can queue a pull request.
        run.from_fork, run.approved_by = True, "the merge queue"
    return plan(turn.api, run)


def _holds_a_fork(turn: Turn, event: MergeGroupChanged, tip: str | None) -> bool:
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


def pushed(turn: Turn, event: Pushed) -> runs.Decision:
    """A baseline gives the report page its history, and warms the runner's cache."""
    # Deliveries come out of order, and a late one must not replace a newer commit's baseline.
    tip = turn.api.branch_tip(event.default_branch)
    if tip == event.before:
        turn.doubt(_STALE, "The branch does not show its newest push yet")
    turn.settle(_STALE)
    seen = select(Run.id).filter_by(head_sha=tip, subject_id=turn.subject.id, current=True)
    if turn.session.scalar(seen.limit(1)):
        return None
    return plan(turn.api, Run(head_sha=tip, base_ref=event.default_branch))
