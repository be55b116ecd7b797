"""Turns a change of text into GitHub suggestions, and applies them.

Lines end at LF or CRLF only, as in git. A suggestion replaces whole lines that exist and says
nothing of their ends, so these parts of a change are left out, and the rest is still suggested:

- a change of line ends: new lines end as the lines that they replace do;
- taking away the final newline (adding one works);
- any change to an empty file, which has no line to stand on;
- making the file one blank line, since an empty suggestion means a deletion.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from trt_ci.errors import TrtbotError
from trt_ci.results import Suggestion


class _Hunk(NamedTuple):
    """``old[start:stop]`` becomes ``new[new_start:new_stop]``."""

    start: int
    stop: int
    new_start: int
    new_stop: int

    def through(self, later: "_Hunk") -> "_Hunk":
        return _Hunk(self.start, later.stop, self.new_start, later.new_stop)


def suggestions_between(path: str, old: str, new: str) -> list[Suggestion]:
    """Returns the smallest suggestions that turn ``old`` into ``new``, in order."""
    before, after = _lines(old), _lines(new)
    open_ended = not old.endswith("\n")
    if open_ended and new.endswith("\n"):
        after.append("")
    return [
        Suggestion(
            path=path,
            start_line=hunk.start + 1,
            end_line=hunk.stop,
            original="\n".join(before[hunk.start : hunk.stop]),
            replacement="\n".join(after[hunk.new_start : hunk.new_stop]),
            verified=True,
        )
        for hunk in _with_context(before, after, open_ended)
    ]


def apply_suggestions(text: str, suggestions: Iterable[Suggestion]) -> str:
    """Applies one file's suggestions together, keeping its line ends as GitHub does."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    usual_end = _line_end(lines[0]) if lines else ""
    free_until = len(lines)
    for suggestion in sorted(suggestions, key=lambda each: each.start_line, reverse=True):
        start, stop = suggestion.start_line - 1, suggestion.end_line
        if not start < stop <= free_until:
            raise TrtbotError(
                f"The suggestion for lines {start + 1} to {stop} of {suggestion.path} overlaps "
                "another or lies outside the file. Run the check again."
            )
        inner_end = _line_end(lines[start]) or usual_end or "\n"
        replacement = suggestion.replacement.replace("\n", inner_end)
        lines[start:stop] = [replacement + _line_end(lines[stop - 1])] if replacement else []
        free_until = start
    return "".join(lines)


def touched_lines(old: str, new: str) -> set[int]:
    """Returns the lines of ``new``, counted from 1, that were added or changed."""
    hunks = _hunks(_lines(old), _lines(new))
    return {line + 1 for hunk in hunks for line in range(hunk.new_start, hunk.new_stop)}


def kept_lines(old: str, new: str) -> dict[int, int]:
    """Returns the number in ``new`` of each line of ``old`` that it still has.

    Lines count from 1. Line 0 stands for the start of a text, and one past the last for its end.
    """
    before, after = _lines(old), _lines(new)
    hunks = _hunks(before, after)
    removed = {line + 1 for hunk in hunks for line in range(hunk.start, hunk.stop)}
    added = {line + 1 for hunk in hunks for line in range(hunk.new_start, hunk.new_stop)}
    olds = (line for line in range(len(before) + 2) if line not in removed)
    news = (line for line in range(len(after) + 2) if line not in added)
    return dict(zip(olds, news, strict=True))


def as_patch(suggestion: Suggestion) -> str:
    """Returns the suggestion as a diff, for a reader or ``git apply --unidiff-zero``."""
    start = suggestion.start_line
    removed = suggestion.original.split("\n")
    added = suggestion.replacement.split("\n") if suggestion.replacement else []
    # A suggestion that only inserts has to replace a line beside the new ones with itself.
    before = removed if added[: len(removed)] == removed else []
    after = removed if added[-len(removed) :] == removed and not before else []
    path = suggestion.path.replace("\n", "\\n")
    lines = [
        f"--- a/{path}",
        f"+++ b/{path}",
        f"@@ -{start},{len(removed)} +{start if added else start - 1},{len(added)} @@",
        *(f" {line}" for line in before),
        *(f"-{line}" for line in removed if not (before or after)),
        *(f"+{line}" for line in added[len(before) : len(added) - len(after)]),
        *(f" {line}" for line in after),
    ]
    return "\n".join(lines) + "\n"


def _lines(text: str) -> list[str]:
    lines = re.split(r"\r?\n", text)
    return lines if lines[-1] else lines[:-1]


def _line_end(line: str) -> str:
    return next((end for end in ("\r\n", "\n") if line.endswith(end)), "")


def _hunks(old: list[str], new: list[str]) -> list[_Hunk]:
    """Returns the runs of lines outside a longest common subsequence."""
    # Imported here, since few checks compute a diff. Of its alternatives, patiencediff gives one
    # huge hunk on repeated lines, and git needs a process.
    from rapidfuzz.distance import Indel

    # RapidFuzz compares strings by their hashes, which can collide.
    numbers = {line: number for number, line in enumerate(dict.fromkeys(old + new))}
    edits = Indel.opcodes([numbers[line] for line in old], [numbers[line] for line in new])
    hunks = []
    for same, run in groupby(edits, lambda edit: edit.tag == "equal"):
        if not same:
            parts = [_Hunk(e.src_start, e.src_end, e.dest_start, e.dest_end) for e in run]
            hunks.append(parts[0].through(parts[-1]))
    return hunks


def _with_context(old: list[str], new: list[str], open_ended: bool) -> list[_Hunk]:
    """Takes neighboring lines into each hunk that a suggestion could not state without them."""

    def is_clear(hunk: _Hunk) -> bool:
        added = new[hunk.new_start : hunk.new_stop]
        # Deleting a last line that has no end would leave open whether the one before keeps its.
        deletes_open_end = open_ended and not added and hunk.start > 0 and hunk.stop == len(old)
        return hunk.start < hunk.stop and added != [""] and not deletes_open_end

    done: list[_Hunk] = []
    waiting = _hunks(old, new)[::-1]
    while waiting:
        hunk = waiting.pop()
        if is_clear(hunk):
            done.append(hunk)
        elif done and done[-1].stop == hunk.start:
            waiting.append(done.pop().through(hunk))
        elif hunk.start > 0:
            waiting.append(hunk._replace(start=hunk.start - 1, new_start=hunk.new_start - 1))
        elif waiting and waiting[-1].start == hunk.stop:
            waiting.append(hunk.through(waiting.pop()))
        elif hunk.stop < len(old):
            waiting.append(hunk._replace(stop=hunk.stop + 1, new_stop=hunk.new_stop + 1))
    return done
