"""A pull request, a merge group or the default branch changed, and may have a commit to check.

Deliveries come late, twice and out of order. So an event only says where to look, and what GitHub
shows now decides.
"""

import functools
import re

from sqlalchemy import select

from trt_bot.events import MergeGroupChanged, PullChanged, Pushed
from trt_bot.github.repository import Pull, RepositoryApi
from trt_bot.scheduling import runs
from trt_bot.scheduling.subjects import Turn
from trt_bot.store.tables import Kind, Run, State, Subject
from trt_ci.config.file import CONFIG_PATHS, models_found, read_config
from trt_ci.config.schema import Config
from trt_ci.errors import ConfigError, UsageError


def pull_changed(turn: Turn, event: PullChanged) -> runs.Decision:
    is_newest = event.pull_request is None or turn.remember_pull(event.pull_request)
    pull = turn.read_pull(replaced_head=event.before if is_newest else None)
    if pull.state != "open":
        return runs.Stop("The pull request was closed.", retire=True)
    standing = [
        run
        for run in runs.current(turn.session, turn.subject)
        if (run.head_sha, run.base_ref) == (pull.head_sha, pull.base_ref)
    ]
    if pull.draft:
        return None if standing else runs.Stop("The draft has changed since.", retire=True)
    if event.action in ("ready_for_review", "reopened"):
        standing = [run for run in standing if all(j.state != State.CANCELLED for j in run.jobs)]
    if any(not run.partial for run in standing):
        return None
    return start(turn, pull, Run())


def start(turn: Turn, pull: Pull, run: Run) -> runs.Start:
    """Plans ``run`` for the pull request's head. An earlier approval of that commit counts."""
    run.head_sha, run.base_ref = pull.head_sha, pull.base_ref
    # The pull request's own `base.sha` lags behind the branch.
    run.base_sha = turn.api.branch_tip(pull.base_ref)
    run.from_fork = from_fork(turn, pull)
    run.approved_by = run.approved_by or approver(turn, pull)
    return plan(turn.api, run)


def from_fork(turn: Turn, pull: Pull) -> bool:
    return pull.head_repository_id != turn.subject.repository_id


def approver(turn: Turn, pull: Pull) -> str | None:
    approvals = select(Run.approved_by).filter_by(
        subject_id=turn.subject.id, head_sha=pull.head_sha
    )
    return turn.session.scalar(approvals.where(Run.approved_by.is_not(None)).limit(1))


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
    turn.doubt_if(not ahead, "The merge queue's entry ahead has not been announced yet")
    return all(ahead)


def pushed(turn: Turn, event: Pushed) -> runs.Decision:
    """Plans a baseline, which gives the report page its history and warms the runner's cache."""
    # Deliveries come out of order, and a late one must not replace a newer commit's baseline.
    tip = turn.api.branch_tip(event.default_branch)
    turn.doubt_if(tip == event.before, "The branch does not show its newest push yet")
    seen = select(Run.id).filter_by(head_sha=tip, subject_id=turn.subject.id, current=True)
    if turn.session.scalar(seen.limit(1)):
        return None
    return plan(turn.api, Run(head_sha=tip, base_ref=event.default_branch))


def plan(api: RepositoryApi, run: Run) -> runs.Start:
    """Returns the run with the targets of base's config, or for a baseline of its own."""
    # A broken config gives the default target, so that the pull request that fixes it can run.
    config = _config_at(api, run.base_sha or run.head_sha) or Config()
    targets = config.all_targets()
    run.has_tests = bool(config.tests)
    if run.base_sha and not run.awaits_approval and any(t.needs for t in targets.values()):
        run.config_changed = (_config_at(api, run.head_sha) or Config()) != config
    return runs.Start(run, targets)


def model_names_at(api: RepositoryApi, sha: str) -> list[str] | None:
    """Returns the names of a commit's models, or None if only a runner can tell."""
    if (config := _config_at(api, sha)) is None:
        return None
    if config.models:
        return list(config.models)
    try:
        paths = api.paths(sha)
        return None if paths is None else list(models_found(paths))
    except UsageError:
        return None


def _config_at(api: RepositoryApi, sha: str) -> Config | None:
    """Returns a commit's config, or None if it is invalid."""
    found = api.first_file(CONFIG_PATHS, sha)
    return _parse(*found) if found else Config()


@functools.lru_cache(maxsize=64)
def _parse(path: str, content: bytes) -> Config | None:
    """Returns the config, or None if it is invalid. Cached, since most commits share one."""
    try:
        return read_config(content, path).config
    except ConfigError:
        return None
