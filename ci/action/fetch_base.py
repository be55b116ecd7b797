"""Finds the commit to compare with, and fetches what a shallow checkout lacks of it."""

import os
import re
from pathlib import Path

from action import lfs, workflow
from action.workflow import Event, MergeGroup, Pull, read_event
from trt_ci.errors import UsageError
from trt_runner.workspace.git.merging import merge
from trt_runner.workspace.git.mirror import authorization
from trt_runner.workspace.git.program import Git, GitError

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")


def main() -> None:
    if os.environ["GITHUB_EVENT_NAME"] == "pull_request_target":
        raise UsageError(
            "pull_request_target would run a fork's export commands beside this repository's "
            "secrets. Start the workflow on pull_request instead."
        )
    remote, git = workflow.remote_url(), _open_workspace()
    if git.ask("config", "--get-urlmatch", "http.extraheader", remote):
        # GitHub rejects a request with a second such header, so this one is used as it is.
        workflow.annotate(
            "warning",
            "The checkout left its token where export commands can read it. "
            "Give actions/checkout `persist-credentials: false`.",
        )
    else:
        git = Git(git.folder, authorization(remote, os.environ["TOKEN"]))
    event, head = read_event(), git.run("rev-parse", "HEAD")
    pull, group = event.pull_request, event.merge_group
    # Before base's tip: an entry that merges in between must be part of one or the other.
    entries = _queue_entries(git, remote, group, head) if group else {}
    tip = _fetch_base(git, remote, event, head)
    in_group = git.run("rev-list", f"{tip}..{head}").split() if group else []
    if pull and not pull.merged and git.ask("merge-base", pull.head.sha, head) != pull.head.sha:
        raise UsageError(
            f"The checkout lacks the pull request's commit {pull.head.sha[:7]}, so nothing would "
            "check it. Give actions/checkout no `ref`, or that commit."
        )
    others = _other_commits(git, tip, head, merges=bool(pull)) if tip else []
    # The workflow sets the variables and installs the packages that an export may depend on.
    workflows = git.ask("rev-parse", "--verify", "--quiet", "HEAD:.github/workflows") or ""
    # A cache cannot be overwritten, so each run saves under a key of its own.
    results = f"trtbot-results-{workflow.job_digest()}{workflows[:12]}-"
    workflow.set_outputs(
        other_commits=" ".join(others),
        tip=tip or "",
        queued=" ".join(number for number, commit in entries.items() if commit in in_group),
        at_head=str(bool(pull and (head == pull.head.sha or _is_trial_merge(git, pull)))).lower(),
        lfs_folder=lfs.cache_folder(),
        lfs_key=lfs.cache_key(git, others),
        results_folder=workflow.temp_path("trtbot-cache"),
        results_prefix=results,
        results_key=f"{results}{os.environ['GITHUB_RUN_ID']}-{os.environ['GITHUB_RUN_ATTEMPT']}",
    )


def _open_workspace() -> Git:
    git = Git(Path.cwd())
    try:
        _trust(git)
        git.run("rev-parse", "--verify", "HEAD")
    except GitError as error:
        raise UsageError(
            "git cannot read the workspace. Run actions/checkout first, with git already "
            f"installed. git says: {error.reason}"
        ) from None
    return git


def _trust(git: Git) -> None:
    """Makes the workspace a safe directory, since in a container it is another user's.

    actions/checkout does so only while it runs. Before 2.38, git reads that from its files alone.
    """
    try:
        git.run("rev-parse", "--git-dir")
    except GitError as error:
        if "safe.directory" not in error.reason:
            raise
        git.run("config", "--global", "--add", "safe.directory", str(git.folder))


def _queue_entries(git: Git, remote: str, group: MergeGroup, head: str) -> dict[str, str]:
    """Returns the commit of each entry of the merge queue, by its pull request's number."""
    queue = group.base_ref.replace("refs/heads/", "refs/heads/gh-readonly-queue/", 1)
    listed = f"{git.run('ls-remote', remote, f'{queue}/pr-*')}\n{head}\t{group.head_ref}"
    entries = re.findall(rf"(?m)^(\w+)\t{re.escape(queue)}/pr-(\d+)-\w+$", listed)
    return {number: commit for commit, number in entries}


def _is_trial_merge(git: Git, pull: Pull) -> bool:
    """Whether the checkout is GitHub's merge of the pull request, as it is by default."""
    # In a shallow checkout, only the commit's own text has its parents.
    header = git.run("cat-file", "commit", "HEAD").partition("\n\n")[0]
    return not pull.merged and re.findall(r"(?m)^parent (\w+)", header)[1:] == [pull.head.sha]


def _fetch_base(git: Git, remote: str, event: Event, head: str) -> str | None:
    if group := event.merge_group:
        return _tip(git, remote, group.base_ref, group.base_sha, head)
    if (pull := event.pull_request) is None:
        return None
    branch = f"refs/heads/{pull.base.ref}"
    if not _is_trial_merge(git, pull):
        return _tip(git, remote, branch, pull.base.sha, head)
    if git.commit("HEAD^1") is None:
        git.run(*_FETCH, "--depth=2", remote, head)
    # GitHub's merge is as old as the event, even in a re-run, and the branch may have moved since.
    parent = git.run("rev-parse", "HEAD^1")
    if git.run("ls-remote", remote, branch).split()[:1] in ([], [parent]):
        return parent
    git.run(*_FETCH, remote, branch)
    tip = git.run("rev-parse", "FETCH_HEAD")
    if git.ask("merge-base", tip, pull.head.sha) == pull.head.sha:
        return parent  # It has merged meanwhile.
    if git.ask("merge-base", "--all", tip, head) == parent:
        return tip
    tip = _tip(git, remote, branch, parent, head)
    if git.ask("merge-base", parent, tip) != parent:
        raise UsageError(
            f"{pull.base.ref} was rewritten after GitHub merged this pull request into it for this "
            "run. Push again, or close and reopen the pull request."
        )
    return tip


def _other_commits(git: Git, tip: str, head: str, *, merges: bool) -> list[str]:
    """Returns the commits whose files the check reads, apart from the checkout's."""
    merge_base = git.ask("merge-base", tip, head) or tip
    merged = merge(git, tip, head) if merges and merge_base != tip else None
    return [tip, merged] if merged else [merge_base]


def _tip(git: Git, remote: str, branch: str, recorded: str, head: str) -> str:
    """Returns the branch's tip or, for a commit that has merged already, the event's own base.

    That base lags, or is the queue's entry before it, which may merge without having passed.
    """
    tip = _fetch_with_history(git, remote, branch, head)
    merged = git.ask("merge-base", tip, head) == head
    return _fetch_with_history(git, remote, recorded, head) if merged else tip


def _fetch_with_history(git: Git, remote: str, revision: str, head: str) -> str:
    # A part of the history may hold a common commit that is not the latest one.
    if git.run("rev-parse", "--is-shallow-repository") == "true":
        git.run(*_FETCH, "--unshallow", remote, revision, head)
    elif git.commit(revision) == revision:
        return revision
    else:
        git.run(*_FETCH, remote, revision)
    return git.run("rev-parse", "FETCH_HEAD")
