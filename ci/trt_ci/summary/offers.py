"""The changes that a report offers: fixes of the config or the source, and rewritten models."""

from collections.abc import Sequence
from dataclasses import dataclass

from trt_ci.report import Rewrite
from trt_ci.results import Suggestion
from trt_ci.summary.selection import grouped
from trt_ci.vocabulary import Evidence
from trt_ci.wording import listing

_TRIALS: dict[Evidence, str] = {
    "static": "by reading the files",
    "cpu": "by running on the CPU",
    "built": "by building the engine",
    "executed": "by running the engine",
}


@dataclass(frozen=True)
class Offer:
    """One change: its edits, or the command that rewrites a model."""

    title: str
    cost: str
    trial: str
    """What it rests on. Empty for a formatter's, which claims nothing."""
    verified: bool
    fixes: Sequence[str]
    """The ids of the results that it fixes."""
    is_repair: bool
    """It changes the model, and keeps its answers."""
    places: Sequence[str]
    edits: Sequence[Suggestion] = ()
    command: str = ""

    @property
    def is_fix(self) -> bool:
        return self.verified and bool(self.fixes)

    @property
    def noun(self) -> str:
        return "repair" if self.is_repair else "fix"


def offers(suggestions: Sequence[Suggestion], rewrites: Sequence[Rewrite] = ()) -> list[Offer]:
    """Returns repairs first, then other fixes. Edits with one title and purpose are one offer."""
    found = [
        Offer(r.title, r.cost, _trial(r), True, r.fixes, True, [r.path], command=r.command)
        for r in rewrites
    ]
    alike = grouped(suggestions, lambda s: (s.title, s.verified, tuple(s.fixes) or id(s)))
    for edits in alike.values():
        first, places = edits[0], [f"{edit.path}:{edit.start_line}" for edit in edits]
        trial = _trial(first) if first.verified else "This change was not verified."
        title, is_repair = first.title or "Suggested change", bool(first.basis)
        found.append(
            Offer(title, first.cost, trial, first.verified, first.fixes, is_repair, places, edits)
        )
    return sorted(found, key=lambda offer: (not offer.is_fix, not offer.is_repair))


def _trial(change: Suggestion | Rewrite) -> str:
    if not change.fixes:
        return ""
    how = f" {_TRIALS[change.evidence]}" if change.evidence else ""
    fixed = listing(change.fixes, 3)
    return f"Verified{how}: it fixes {fixed} and breaks no other check. {change.basis}".rstrip()
