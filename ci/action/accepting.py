"""Binds an acceptance to the change that the check had shown when it was given.

Runs share nothing that a merge group can read, except what GitHub shows on the pull request. So
each job keeps a ``Ledger`` there: hidden in its comment or, where it writes none, in a notice.
"""

import base64
import contextlib
import hashlib
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from github import Github

from action import workflow
from action.pull_request import LivePull
from action.workflow import Event, Pull
from trt_ci.acceptance import accept, bindable
from trt_ci.report import Note, Report
from trt_ci.results import Record

BY_INPUT = "the input accept"
_USUAL_LABEL = "accepted"
"""The label that the input ``accept`` is taken to stand for, if the pull request has had it."""
_NOTICE_TITLE = "trtbot's record of job "


class Grant(Record):
    """One act of accepting: an addition of the label, or the input's turning true."""

    label: str = ""
    id: int
    """Of the label's event or, for the input, the pull request's number."""
    by: str


class Ledger(Record):
    """What one job has shown and accepted, as digests of a failure's id and its model's content."""

    grant: Grant | None = None
    in_force: bool = False
    """False where the label is on, but the workflow did not ask for it to count."""
    accepted: list[str] = []
    shown: list[str] = []
    """What its last run found, which the next grant accepts."""

    @property
    def text(self) -> str:
        """The ledger, compressed, since GitHub keeps only 4,096 characters of a notice."""
        content = self.model_dump_json(exclude_defaults=True).encode()
        return base64.b64encode(zlib.compress(content)).decode()


@dataclass(frozen=True)
class Terms:
    """What the workflow's inputs say."""

    label: str
    accept: bool
    comment: bool

    @classmethod
    def of_step(cls) -> "Terms":
        return cls(
            label=os.environ["INPUT_ACCEPT_LABEL"].strip(),
            accept=os.environ["INPUT_ACCEPT"].strip().lower() == "true",
            comment=os.environ["COMMENT"].strip().lower() != "false",
        )


def on_pull(
    report: Report, live: LivePull, event: Event, terms: Terms
) -> tuple[Report, Ledger | None]:
    """Returns the report with what is accepted, and the ledger to keep, if it has changed."""
    assert event.pull_request
    # With no ledger, the input would later accept a change that no run has shown.
    if not (found := _digests(report)) and not terms.accept:
        return report, None
    # The label is read now, not from the event. A run that began before it was added then sees
    # it too, and cannot pass off its own findings as those that the reviewer saw.
    grant, remark = _grant(live, terms)
    accepted: list[str] = []
    if grant:
        ledgers = _ledgers(live, event.pull_request, terms, event.before)
        before = next((each for job, each in ledgers if job == workflow.job_digest()), None)
        if before is None:
            accepted = list(found.values()) if _is_for_this_commit(grant, event, live) else []
        else:
            accepted = before.accepted if before.grant == grant else before.shown
    ledger = Ledger(
        grant=grant,
        in_force=bool(terms.label or terms.accept),
        accepted=accepted,
        shown=list(found.values()),
    )
    if not ledger.in_force:
        return report, ledger
    if grant:
        report = accept(report, {name: grant.by for name, d in found.items() if d in accepted})
        remark = _too_early(grant) if _digests(report) else ""
    notes = [Note(message=remark)] if remark else []
    return report.but(notes=notes + report.notes), ledger


def in_queue(report: Report, github: Github, numbers: list[int], terms: Terms) -> Report:
    """Returns a merge group's report with what is accepted on the pull requests in it."""
    for number in numbers:
        if not (found := _digests(report)):
            break
        live, seen = LivePull(github, number), set()
        for job, ledger in _ledgers(live, live.state, terms):
            newest, grant = job not in seen, ledger.grant
            seen.add(job)
            names = [name for name, digest in found.items() if digest in ledger.accepted]
            if newest and names and grant and ledger.in_force and _still_holds(grant, live):
                report = accept(report, dict.fromkeys(names, grant.by))
                if not (found := _digests(report)):
                    break
    return report


def leave_notice(ledger: Ledger) -> None:
    """Keeps the ledger where it takes no write permission."""
    workflow.annotate("notice", ledger.text, title=_NOTICE_TITLE + workflow.job_digest())


def _digests(report: Report) -> dict[str, str]:
    """Returns the digest of each failure that can be accepted, by its id."""
    target = f"{report.target} {report.environment.backend}"
    return {
        result.id: base64.b64encode(
            hashlib.sha256(f"{content}\0{result.id}".encode()).digest()[:18]
        ).decode()
        for result, content in bindable(report, target)
    }


def _grant(live: LivePull, terms: Terms) -> tuple[Grant | None, str]:
    """Returns the grant that stands now or, without one, what to tell the author."""
    label = terms.label or _USUAL_LABEL
    last = live.last_labeling(label)
    if last and last.added:
        if live.may_write(last.login):
            return Grant(label=label, id=last.id, by=last.login), ""
        return None, f"The label `{label}` does not count: {last.login} lacks write permission."
    if terms.accept and (terms.label or last is None):
        return Grant(id=live.number, by=BY_INPUT), ""
    return None, f"To accept, someone with write permission can add the label `{label}`."


def _still_holds(grant: Grant, live: LivePull) -> bool:
    if not grant.label:
        return grant.id == live.number
    last = live.last_labeling(grant.label)
    return bool(last and last.id == grant.id)


def _is_for_this_commit(grant: Grant, event: Event, live: LivePull) -> bool:
    """Whether the event shows that no push came after the grant. It decides without a ledger."""
    assert event.pull_request
    # A fork's author could push just before the label comes, so there a ledger is required.
    unseen = event.pull_request.from_fork and not live.notices_denied
    if unseen or os.environ["AT_HEAD"] != "true":
        return False
    added = {event.label.name.lower()} if event.label and event.action == "labeled" else set()
    labels = {label.name.lower() for label in event.pull_request.labels}
    if grant.label:
        return grant.label.lower() in (labels if event.action == "opened" else added)
    # The input may stand for any label that was there before.
    return event.action == "opened" or labels <= added


def _too_early(grant: Grant) -> str:
    if grant.label:
        return (
            f"The label `{grant.label}` was added before the check had shown this change. "
            "To accept it, remove the label and add it again."
        )
    return (
        "The input `accept` turned true before the check had shown this change. To accept it, "
        "let one run finish with the input false, or use `accept-label`."
    )


def _ledgers(
    live: LivePull, pull: Pull, terms: Terms, before: str | None = None
) -> Iterator[tuple[str, Ledger]]:
    """Yields the ledgers that can be trusted, each with its job, a job's newest first."""
    for job, text in _ledger_texts(live, pull, terms, before):
        # One that GitHub cut short accepts nothing, and still hides the older ones.
        ledger = Ledger()
        with contextlib.suppress(ValueError, zlib.error):
            ledger = Ledger.model_validate_json(zlib.decompress(base64.b64decode(text)))
        yield job, ledger


def _ledger_texts(
    live: LivePull, pull: Pull, terms: Terms, before: str | None
) -> Iterator[tuple[str, str]]:
    # Workflows that post a fork's text for it have the same login as this one.
    if terms.comment and not pull.from_fork:
        yield from ((job, text) for job, text in live.hidden_texts().items() if text)
    yield from _in_notices(live, pull.head.sha)
    if live.notices_denied:
        if pull.from_fork or not terms.comment:
            message = "An acceptance lasts for one run, unless the workflow has `checks: read`."
            workflow.annotate("notice", message)
    # A fork's earlier commit ran code that the reviewer no longer sees.
    elif not pull.from_fork:
        for commit in dict.fromkeys(filter(None, [before, *live.latest_commits()])):
            if commit != pull.head.sha:
                yield from _in_notices(live, commit)


def _in_notices(live: LivePull, commit: str) -> Iterator[tuple[str, str]]:
    for title, message in live.notices(commit):
        if title.startswith(_NOTICE_TITLE):
            yield title.removeprefix(_NOTICE_TITLE), message
