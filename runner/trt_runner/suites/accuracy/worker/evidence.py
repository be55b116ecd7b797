"""Runs a candidate on the trial inputs, and weighs how much its misses prove."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch, has_nan
from trt_runner.execution.comparison.agreement import (
    GROSS_COSINE,
    TAIL_LENGTH,
    Comparison,
    Difference,
)
from trt_runner.execution.comparison.error_size import (
    by_output,
    error_sizes,
    lowest_cosine,
    metrics_of,
)
from trt_runner.execution.comparison.tolerance import FEW_VALUES
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError

_REDRAWS, _REDRAWS_OF_FEW_VALUES = 3, 7
_FIRST_SEED = 100
"""Beyond those of INT8's calibration."""
_WIDESPREAD_COUNT, _WIDESPREAD_SHARE = 32, 0.01

Verdict = Literal["matches", "unrepeated", "slight", "wrong"]


@dataclass(frozen=True)
class Run:
    batch: Batch
    found: list[Difference]
    expected: Tensors
    """The reference's outputs. They may be large, so only a miss keeps them."""

    @property
    def wrong(self) -> list[Difference]:
        return [difference for difference in self.found if difference.problem]


@dataclass
class Evidence:
    comparison: Comparison
    runs: list[Run] = field(default_factory=list)
    redrawn: list[Run] = field(default_factory=list)
    """Further generated inputs, at the shape of a miss that may have been chance."""
    crashes: list[tuple[Batch, RunError]] = field(default_factory=list)
    verdict: Verdict = "matches"

    @property
    def misses(self) -> list[Run]:
        """The smallest first."""
        missed = (run for run in (*self.runs, *self.redrawn) if run.wrong)
        return sorted(missed, key=lambda run: sum(v.size for v in run.batch.feed.values()))

    @property
    def wrong_outputs(self) -> list[str]:
        return list(dict.fromkeys(each.name for run in self.misses for each in run.wrong))

    @property
    def differences(self) -> list[Difference]:
        """Of every output in every run."""
        return [each for run in (*self.runs, *self.redrawn) for each in run.found]

    @property
    def metrics(self) -> dict[str, float]:
        return metrics_of(self.differences)

    @property
    def errors(self) -> dict[str, float]:
        return error_sizes(self.differences)

    def run(self, batch: Batch, expected: Tensors) -> list[Run]:
        """Returns the candidate's run, or nothing if it fails."""
        try:
            found = self.comparison.differences(batch, expected)
        except RunError as error:
            self.crashes.append((batch, error))
            return []
        if not found:
            raise NotRunError("every output is random, so there is nothing to compare")
        return [Run(batch, found, expected if any(each.problem for each in found) else {})]


def compared_on(comparison: Comparison, trials: Iterable[tuple[Batch, Tensors]]) -> Evidence:
    """Returns the candidate's runs on these inputs, with no verdict yet."""
    evidence = Evidence(comparison)
    for batch, expected in trials:
        evidence.runs += evidence.run(batch, expected)
    _judge_few_values_by_all(evidence)
    return evidence


def gather(session: ModelSession, comparison: Comparison) -> Evidence:
    evidence = compared_on(comparison, session.inputs.trials())
    by_chance = not (session.inputs.real or _is_conclusive(evidence))
    if evidence.misses and by_chance:
        _redraw(session, evidence)
        _judge_few_values_by_all(evidence)
    if not evidence.misses:
        return evidence
    if by_chance and not (_is_conclusive(evidence) or _repeats(evidence)):
        evidence.verdict = "unrepeated"
    else:
        evidence.verdict = "slight" if _is_slight(evidence) else "wrong"
    return evidence


def _judge_few_values_by_all(evidence: Evidence) -> None:
    """Judges small outputs at the scale of all runs: two logits may be near zero by chance."""
    outputs = by_output(evidence.differences)
    peaks = {name: max(each.reference_peak for each in runs) for name, runs in outputs.items()}
    tolerance = replace(evidence.comparison.tolerance, peaks=peaks)
    evidence.comparison = replace(evidence.comparison, tolerance=tolerance)

    def again(run: Run) -> list[Run]:
        few = any(0 < d.size < FEW_VALUES and d.reference_peak < peaks[d.name] for d in run.wrong)
        return evidence.run(run.batch, run.expected) if few else [run]

    evidence.runs = [new for run in evidence.runs for new in again(run)]
    evidence.redrawn = [new for run in evidence.redrawn for new in again(run)]


def _is_conclusive(evidence: Evidence) -> bool:
    """Whether some miss needs no second look: chance cannot explain it, or the user forbids it."""
    return any(
        not each.size
        or each.non_finite
        or each.beyond >= max(_WIDESPREAD_COUNT, _WIDESPREAD_SHARE * each.size)
        or evidence.comparison.tolerance.for_output(each.name).given
        for run in evidence.misses
        for each in run.wrong
    )


def _redraw(session: ModelSession, evidence: Evidence) -> None:
    worst = max(evidence.misses, key=lambda run: max(d.tolerance_ratio for d in run.wrong))
    few = any(each.size < FEW_VALUES for each in worst.wrong)
    for draw in range(_REDRAWS_OF_FEW_VALUES if few else _REDRAWS):
        sizes, profile = worst.batch.sizes, worst.batch.profile_index
        batch = session.inputs.generated(sizes, profile, _FIRST_SEED + draw)
        try:
            expected = session.reference.run(batch)
        except RunError:
            continue
        if not has_nan(expected):
            evidence.redrawn += evidence.run(batch, expected)


def _repeats(evidence: Evidence) -> bool:
    """Whether a large error shows twice, or one near the tolerance in half of the redraws."""
    large = [
        run for run in evidence.misses if any(d.tolerance_ratio > TAIL_LENGTH for d in run.wrong)
    ]
    missed_again = sum(bool(run.wrong) for run in evidence.redrawn)
    return len(large) > 1 or 2 * missed_again >= len(evidence.redrawn)


def _is_slight(evidence: Evidence) -> bool:
    """Whether the loss is an ordinary one of INT8, for which only the user can set a limit."""
    tolerance, outputs = evidence.comparison.tolerance, by_output(evidence.differences)
    return tolerance.precision == "int8" and not any(
        tolerance.for_output(name).given
        or any(each.non_finite or (each.problem and not each.size) for each in outputs[name])
        or lowest_cosine(outputs[name]) <= GROSS_COSINE
        for name in evidence.wrong_outputs
    )
