"""From what a comparison found to its result: a pass, a warning, or a failure by ``drift``."""

from collections.abc import Iterator

from trt_ci.config.gates import Drift
from trt_ci.results import Result
from trt_runner.suites.drift import messages
from trt_runner.suites.drift.findings import Findings, OutputDrift, Tally
from trt_runner.suites.step import Step


def verdict(step: Step, given: Drift | None, found: Findings) -> Result:
    gate, moved = given or Drift(), found.first_changed_tally.moved
    result = messages.moved(step, found) if moved else messages.identical(step, found)
    if result.status == "not_run":
        return result
    if moved and (changed := len(found.weights.changed)):
        result = result.but(metrics=result.metrics | {"changed_weights": changed})
    if breaches := list(_breaches(gate, found)):
        return messages.beyond_gate(result, breaches, found)
    if moved and all(_is_gated(gate, output) for output in moved):
        tally = found.first_changed_tally
        return messages.within_gate(result) if tally is found.tallies[0] or tally.calls else result
    return result


def _breaches(gate: Drift, found: Findings) -> Iterator[str]:
    if gate.is_set and (found.not_compared or (found.cache and found.cache.not_filled)):
        yield messages.ALL_MUST_BE_COMPARED
    if gate.forbid and found.first_changed_tally.moved:
        yield messages.FORBIDDEN
    # Limits are for real inputs where there are any, since noise moves a model further.
    judged = [found.tallies[0], *(tally for tally in found.tallies if tally.calls)]
    if gate.limits:
        yield from dict.fromkeys(b for t in judged if t.moved for b in _beyond_limits(gate, t))


def _beyond_limits(gate: Drift, tally: Tally) -> Iterator[str]:
    if tally.moved[0].mismatch:
        yield messages.no_distance(tally.moved[0])
        return
    floats = [output for output in tally.outputs.values() if not output.is_integer]
    classes = [output for output in tally.outputs.values() if output.predictions]
    for key, figures in (
        ("min_cosine", {output.name: output.cosine for output in floats}),
        ("min_agreement", {output.name: output.agreement for output in classes}),
    ):
        if (least := gate.limits.get(key)) is None:
            continue
        if not figures:
            yield messages.nothing_to_limit(key)
        elif below := [name for name, figure in figures.items() if figure < least - 1e-12]:
            yield messages.below_limit(below, key, least)


def _is_gated(gate: Drift, output: OutputDrift) -> bool:
    by_cosine = gate.min_cosine is not None and not output.is_integer
    return by_cosine or (gate.min_agreement is not None and output.predictions > 0)
