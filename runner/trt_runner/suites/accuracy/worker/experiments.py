"""Tests a suspected cause of a mismatch, by running again with its nodes in FP32."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from trt_ci.vocabulary import Precision
from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.comparison.agreement import Comparison, Difference
from trt_runner.execution.comparison.error_size import relative_error
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.suites.accuracy.worker.evidence import Run
from trt_runner.suites.accuracy.worker.globs import short_globs

Wrong = list[Difference]
"""The outputs of one run that are beyond the tolerance."""


@dataclass(frozen=True)
class Fix:
    """Nodes that were seen to lessen a mismatch when kept in FP32."""

    patterns: list[str]
    remaining: Wrong
    """What is still wrong with them kept, at the smallest shape where anything is."""


class Experiments:
    def __init__(
        self, session: ModelSession, comparison: Comparison, precision: Precision, *, estimate: bool
    ) -> None:
        self._session, self._comparison = session, comparison
        self._precision, self._estimate = precision, estimate
        self._known: dict[tuple[frozenset[str], int], Wrong] = {}

    @property
    def possible(self) -> bool:
        """Whether any node computes in less than FP32 where the reference does not."""
        facts = self._session.task.facts
        return self._precision != facts.precision or bool(facts.halves(self._precision))

    def keeping(self, tags: Collection[str], runs: Sequence[Run]) -> list[Wrong]:
        """For each of these runs, what is wrong with these nodes in FP32."""
        kept, comparison = frozenset(tags), None
        for run in (run for run in runs if (kept, id(run)) not in self._known):
            try:
                comparison = comparison or self._with(kept)
                found = comparison.differences(run.batch, run.expected)
            except (RunError, NotRunError):
                found = run.found
            self._known[kept, id(run)] = [each for each in found if each.problem]
        return [self._known[kept, id(run)] for run in runs]

    def fix(self, tags: Collection[str], misses: Sequence[Run]) -> Fix:
        """Tries the globs themselves, since they may match more than these nodes."""
        nodes = {tag: origin.node for tag, origin in self._session.graph.origins.items()}
        patterns = short_globs(tags, nodes)
        outcomes = self.keeping(self._session.variants.matching(patterns), misses)
        return Fix(patterns, next(filter(None, outcomes), []))

    def _with(self, kept: Collection[str]) -> Comparison:
        variants = self._session.variants
        convert = variants.keeping if self._estimate else variants.for_builder
        make = variants.estimate if self._estimate else variants.engine_of
        network = convert(self._precision, kept)
        return replace(self._comparison, candidate=make(self._precision, network))


def is_better(after: Wrong, before: Wrong) -> bool:
    """Whether some wrong output became right, became finite, or lost half of its error."""
    now = {each.name: each for each in after}
    return any(
        old.name not in now
        or 2 * now[old.name].non_finite < old.non_finite
        or 2 * relative_error([now[old.name]]) < relative_error([old])
        for old in before
    )
