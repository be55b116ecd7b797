"""Commits that are checked outside a pull request: a merge queue's, and the default branch's."""

from sqlalchemy import select

from trt_bot.events import MergeGroupChanged, Pushed
from trt_bot.handlers.repository_config import plan
from trt_bot.scheduling import merge_groups, runs
from trt_bot.scheduling.subjects import Turn
from trt_bot.store.tables import Run

_STALE = "stale branch"


def merge_group_changed(turn: Turn, event: MergeGroupChanged) -> runs.Decision:
    if event.action == "destroyed":
        return runs.Stop("The merge group left the queue.", retire=True)
    if runs.current(turn.session, turn.subject):
        return None
    branch = event.base_ref.removeprefix("refs/heads/")
    # The event's own base is the entry before this one, which need not pass for both to merge.
    run = Run(head_sha=event.head_sha, base_sha=turn.api.branch_tip(branch), base_ref=branch)
    if merge_groups.holds_a_fork(turn, event, run.base_sha):
        # Only someone with write permission can queue a pull request.
        run.from_fork, run.approved_by = True, "the merge queue"
    return plan(turn.api, run)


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
