"""One review of suggested changes for each run, once all its targets and searches are over."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import Any

from trt_bot.github.client import Lagging, RateLimited, Rejected, Unavailable
from trt_bot.publish.fallback import rendered_or
from trt_bot.scheduling.subjects import Turn
from trt_bot.store.tables import Job, Run, State
from trt_ci.render.markdown import render_suggestion
from trt_ci.results import Suggestion
from trt_ci.wording import count

log = logging.getLogger(__name__)

MAX_SUGGESTIONS = 25
_MAX_SUGGESTION_BYTES = 20_000
_MAX_PATCHES = 100
_NO_FILES = "no list of files"
_MARKER = "<!-- trtbot:suggestion {} -->\n"
_HUNK = re.compile(r"^@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_FINGERPRINT = re.compile(_MARKER.format(r"(\w+)").strip())


def publish_review(turn: Turn, run: Run) -> None:
    if run.patches is not None or not run.over:
        return
    # There is only one review, so it waits for the repairs.
    if any((report := job.report) and report.searching for job in run.jobs):
        return
    wanted = _suggestions(run)
    inline: Collection[str] = ()
    if wanted or turn.subject.has_suggestions:
        try:
            inline = _bring_up_to_date(turn, run, wanted)
        except Rejected as rejection:
            log.warning("GitHub rejected a review: %s", rejection, extra={"run": run.id})
    rest = (suggestion for key, suggestion in wanted.items() if key not in inline)
    run.patches = [suggestion.model_dump(mode="json") for suggestion in islice(rest, _MAX_PATCHES)]
    turn.session.commit()


def _suggestions(run: Run) -> dict[str, Suggestion]:
    """Returns the verified suggestions of all targets by fingerprint, formatting last."""
    offered = (s for job in run.jobs if (report := job.report) for s in report.suggestions)
    distinct = {(s.path, s.start_line, s.end_line, s.replacement): s for s in offered if s.verified}
    found: dict[str, Suggestion] = {}
    repeats: Counter[tuple[str, ...]] = Counter()
    for suggestion in sorted(distinct.values(), key=lambda s: (not s.fixes, s.path, s.start_line)):
        # Line numbers are left out, since a push that only moves the lines changes nothing.
        change = (suggestion.path, suggestion.original, suggestion.replacement)
        repeats[change] += 1
        found[hashlib.sha256(ascii((change, repeats[change])).encode()).hexdigest()[:16]] = (
            suggestion
        )
    return found


def _bring_up_to_date(turn: Turn, run: Run, wanted: dict[str, Suggestion]) -> set[str]:
    """Returns the fingerprints of the suggestions that a reader now finds in the diff."""
    number = turn.subject.number
    patches = _patches(turn) if wanted else {}
    # The list of files follows the head, so it is this run's only if the head has not moved.
    if turn.read_pull().head_sha != run.head_sha:
        return set()
    live, discussed = _clear_outdated(turn, run, wanted)
    placeable = (
        (key, position | {"body": _MARKER.format(key) + body})
        for key, suggestion in wanted.items()
        if (position := anchor(suggestion, patches.get(suggestion.path, "")))
        and (body := rendered_or("", render_suggestion, suggestion))
        and len(body.encode()) <= _MAX_SUGGESTION_BYTES
    )
    # The cap counts those already posted, so a retry finds none left for a second review.
    chosen = islice(placeable, MAX_SUGGESTIONS)
    if new := {key: comment for key, comment in chosen if key not in live | discussed}:
        turn.subject.has_suggestions = True
        turn.session.commit()
        summary = _summary(len(new), len(wanted.keys() - live - new.keys()), run.head_sha)
        turn.api.create_review(number, run.head_sha, summary, list(new.values()))
    return live | new.keys()


def anchor(suggestion: Suggestion, patch: str) -> dict[str, Any] | None:
    """Returns the review comment's position, if all its lines lie in one hunk of ``patch``.

    One anchor outside the diff would lose the whole review.
    """
    first, last = suggestion.start_line, suggestion.end_line
    hunks = ((int(start), int(count or 1)) for start, count in _HUNK.findall(patch))
    if not any(start <= first and last < start + count for start, count in hunks):
        return None
    position = {"path": suggestion.path, "line": last, "side": "RIGHT"}
    # GitHub rejects a range that starts where it ends.
    return position if first == last else position | {"start_line": first, "start_side": "RIGHT"}


def _patches(turn: Turn) -> dict[str, str]:
    """Returns each file's diff, or none where GitHub keeps failing, as on some large ones."""
    try:
        patches = turn.api.patches(turn.subject.number)
    except Unavailable as failure:
        if isinstance(failure, (Lagging, RateLimited)):
            raise
        turn.doubt(_NO_FILES, str(failure))
        log.warning("Gave up on the list of files: %s", failure)
        return {}
    turn.settle(_NO_FILES)
    return patches


def _clear_outdated(turn: Turn, run: Run, wanted: Collection[str]) -> tuple[set[str], set[str]]:
    """Returns the fingerprints that still stand in the diff, and those that someone replied to."""
    comments = turn.api.review_comments(turn.subject.number)
    answered = {comment.in_reply_to_id for comment in comments}
    # A run that did not look at everything cannot tell that a suggestion is no longer needed.
    complete = not run.partial and all(map(_conclusive, run.jobs))
    live, discussed = set(), set()
    for comment in comments:
        marker = _FINGERPRINT.match(comment.body)
        if not marker or not turn.api.is_own(comment):
            continue
        key = marker[1]
        if comment.line is not None and key not in live and (key in wanted or not complete):
            live.add(key)
        elif comment.id in answered:
            discussed.add(key)
        else:
            with suppress(Rejected):
                turn.api.delete_review_comment(comment.id)
    return live, discussed


def _conclusive(job: Job) -> bool:
    if report := job.report:
        return report.outcome in ("passed", "failed")
    return job.state in (State.NOT_NEEDED, State.HELD)


def _summary(posted: int, others: int, sha: str) -> str:
    text = f"{count(posted, 'suggested change')} for `{sha[:7]}`."
    return f"{text} The check's details have {others} more." if others else text
