"""The one loop of every search for a fix: patch head's tree, assess it, and judge the outcome."""

import shutil
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from trt_ci.errors import TrtbotError
from trt_ci.results import Result, Suggestion
from trt_ci.summary.selection import passes
from trt_ci.vocabulary import Evidence
from trt_runner.check.judging import Assessment
from trt_runner.isolation.workers.pool import Pool
from trt_runner.workspace.tree import Tree

TROUBLE = ("failed", "error", "warned")
"""The statuses that a fix can be for."""
_RUNGS: list[Evidence | None] = [None, "static", "cpu", "built", "executed"]
_Offer = TypeVar("_Offer")


class NoRepairError(Exception):
    """A patch is no fix. The message says why, in words that follow its title."""


@dataclass(frozen=True)
class Trial(Generic[_Offer]):
    title: str
    patch: dict[str, bytes]
    """The new content of each file."""
    verify: Callable[[Assessment], _Offer]
    """Returns what to offer, given the patched tree's assessment. Raises ``NoRepairError``."""


@dataclass(frozen=True)
class Search:
    """Head's tree with its assessment, and the means to try patches to it."""

    tree: Tree
    found: Assessment
    assess: Callable[[Tree], Assessment]
    pool: Pool
    progress: Callable[[str], None]

    def verified(
        self,
        trials: Iterable[Trial[_Offer]],
        rejected: Callable[[str], None] = lambda sentence: None,
    ) -> Iterator[_Offer]:
        """Yields the offer of each trial that passes. A trial is drawn once the last has ended."""
        for trial in trials:
            after = None
            try:
                after = self.assess(self.tree.but(patch=trial.patch))
                offer = trial.verify(after)
            except (NoRepairError, TrtbotError, OSError) as reason:
                # The verdict stands without a fix, as on a disk with no room for a copy.
                rejected(f"{trial.title}: {str(reason).rstrip('.')}.")
                continue
            finally:
                self._remove_copy(after)
            yield offer

    def _remove_copy(self, after: Assessment | None) -> None:
        if not (after and after.sides and self.found.sides):
            return
        own, copy = self.found.sides.head.tree, after.sides.head.tree
        # All patches to the user's own tree share one copy.
        if own.disposable and copy.top != own.top:
            shutil.rmtree(copy.top, ignore_errors=True)
            # In a sandbox, each copy has workers of its own.
            if self.pool.isolation.sandbox:
                self.pool.end_idle()


def identity(result: Result) -> Hashable:
    """Returns what is equal for one trouble before and after a patch."""
    if (failure := result.failure) is None:
        # A key that already asks less must not be lowered further.
        return result.group, result.id, result.asks_less and result.content
    # A probe's id changes with the shapes, all but its profile's name.
    profile = result.parent_id if result.shape else ""
    return result.group, failure.kind, failure.subject, tuple(failure.places), profile


def evidence_for(cured: list[Result], after: Assessment) -> Evidence:
    """Returns the strongest evidence on which the checks that had failed now pass."""
    passed, ids = passes(after.results), {result.id for result in cured}
    same = {result.id for result in passed} & ids
    # A check that has no successor with its id, such as a probe, is answered by its group.
    groups = {result.group for result in cured if result.id not in same}
    # A model that did not load has now passed all of its checks.
    models = {result.model for result in cured if result.prerequisite}
    rungs = [r.evidence for r in passed if r.id in same or r.group in groups or r.model in models]
    return max(rungs, key=_RUNGS.index, default=None) or "static"


def without_overlaps(suggestions: list[Suggestion]) -> list[Suggestion]:
    """Returns the first of the suggestions for any one line. The next run offers the others."""
    kept: list[Suggestion] = []
    taken: set[tuple[str, int]] = set()
    for suggestion in suggestions:
        lines = {(suggestion.path, n) for n in suggestion.lines}
        if not lines & taken:
            kept.append(suggestion)
            taken |= lines
    return kept
