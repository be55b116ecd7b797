"""A refactoring that broke the export: one function or statement gets base's form back.

This is a repair only if head's own code answers as the result does, and the rest of the pull
request still changes a model.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate

import libcst as cst

from trt_ci.wording import listing
from trt_runner.repair.worker.source import ELSEWHERE, Edit, Source, Splice
from trt_runner.repair.worker.suspects import Suspects

_RANK = ELSEWHERE - 0.2
_COST = "It takes back these lines of the pull request, which may matter outside the export."
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_SETTING = re.compile(r"(?<![\w.])\d[\w.]*|#.*|\s")
"""A change to nothing else is one of a seed, a size or a threshold, and is meant."""
_RARELY_SHOWS = re.compile(
    r"\b(?:if|while|raise|assert|try|training|detach|no_grad|clamp\w*|clip\w*|nan_to_num|where|eps"
    r"|\w*[dD]rop\w*|checkpoint|hardtanh|relu6)\b|\d\.\d*[1-9]|\de-?\d"
)
"""What may matter only in training, or for inputs that no comparison meets."""
_ALWAYS_SHOWS = re.compile(r"#.*|\bif (?=[^<>\n]*(%|\.(shape|size)\b.*!=.*\.(shape|size)\b))")
"""A comment, or a branch on whether sizes fit, of which the sizes that are compared take both."""
_DEFINES = re.compile(r"^\s*(?:def|class) (\w+)|^(?:\s*self\.)?(\w+) =|import ([\w, (\n]+)", re.M)


@dataclass(frozen=True)
class _Hunk:
    undo: Splice
    now: str
    scope: tuple[str, ...]
    """Its file, and then its class and function if it lies in any."""
    line: int
    is_blamed: bool


def edits(suspects: Suspects) -> Iterator[Edit]:
    hunks = [hunk for each in suspects.sources if each.file.on_base for hunk in _hunks(each)]
    calls = [(call.source.file.path, *call.source.span(call.node)) for call in suspects.exports]
    groups: dict[tuple[float, tuple[str, ...]], list[_Hunk]] = defaultdict(list)
    for hunk in hunks:
        undo, path = hunk.undo, hunk.undo.path
        # A definition that the pull request removed comes back only with what uses it.
        if not hunk.now.strip() and re.match(r"\s*(def|class|@)\b", undo.text):
            continue
        if hunk.is_blamed:
            groups[0, ()].append(hunk)
        if hunk.scope[1:]:
            groups[0.02, hunk.scope].append(hunk)
            groups[0.04, hunk.scope[:2]].append(hunk)
        elif any(p == path and start < undo.stop and undo.start < stop for p, start, stop in calls):
            groups[0.02, (path,)].append(hunk)
    for (rank, _), group in groups.items():
        places = listing([f"{hunk.undo.path}:{hunk.line}" for hunk in group], 3)
        is_near = any(hunk.is_blamed or "__init__" not in hunk.scope for hunk in group)
        yield Edit(
            f"Keep base's form at {places}",
            [hunk.undo for hunk in _with_definitions(group, hunks)],
            _RANK + rank + 0.05 * (not is_near) + 0.05 * (not any(h.is_blamed for h in group)),
            cost=_COST,
            needs_code=True,
            alone=True,
            reverts=True,
        )


def _hunks(source: Source) -> Iterator[_Hunk]:
    file = source.file
    new, old = _LINE.findall(file.text), _LINE.findall(file.on_base)
    starts = list(accumulate(map(len, new), initial=0))
    scopes = [node for node in source.parents if isinstance(node, cst.ClassDef | cst.FunctionDef)]
    for tag, start, stop, first, last in SequenceMatcher(None, new, old).get_opcodes():
        now, before = "".join(new[start:stop]), "".join(old[first:last])
        if tag == "equal" or _is_meant(now, before):
            continue
        undo = Splice(file.path, starts[start], starts[stop], before)
        around = [n for n in scopes if source.span(n)[0] <= undo.start <= source.span(n)[1] + 1]
        names = [node.name.value for node in sorted(around, key=source.span)]
        is_blamed = any(start < line <= stop for line in file.blamed)
        yield _Hunk(undo, now, (file.path, *names[:2]), start + 1, is_blamed)


def _is_meant(now: str, before: str) -> bool:
    """Whether a change may be more than a refactoring, though the answers do not show it."""
    new, old = (
        Counter(_RARELY_SHOWS.findall(_ALWAYS_SHOWS.sub("", code))) for code in (now, before)
    )
    return bool(new - old) or _SETTING.sub("", now) == _SETTING.sub("", before)


def _with_definitions(group: list[_Hunk], hunks: list[_Hunk]) -> list[_Hunk]:
    """Adds the hunks that took away an import, a function or an attribute that base's form uses."""
    used = set(re.findall(r"\w+", " ".join(hunk.undo.text for hunk in group)))
    needed = [h for h in hunks if h not in group and used & (_names(h.undo.text) - _names(h.now))]
    return _with_definitions(group + needed, hunks) if needed else group


def _names(code: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join(map(" ".join, _DEFINES.findall(code)))))
