"""From what a comparison found to its result: a pass, a warning, or a failure by ``drift``."""

from collections.abc import Iterator, Sequence

from trt_ci.config.gates import Drift
from trt_ci.results import Failure, Result
from trt_ci.wording import listing
from trt_runner.suites.drift import messages
from trt_runner.suites.drift.findings import Findings, OutputDrift, Tally
from trt_runner.suites.step import Step

_FORBIDDEN = "The config has `drift: forbid`."


def verdict(step: Step, given: Drift | None, found: Findings) -> Result:
    gate, moved = given or Drift(), found.first_changed_tally.moved
    result = messages.moved(step, found) if moved else messages.identical(step, found)
    if result.status == "not_run":
        return result
    if moved and (changed := len(found.weights.changed)):
        result = result.but(metrics=result.metrics | {"changed_weights": changed})
    if breaches := list(_breaches(gate, found)):
        return _beyond_gate(result, breaches, found)
    if moved and all(_is_gated(gate, output) for output in moved):
        tally = found.first_changed_tally
        if tally is found.tallies[0] or tally.calls:
            message = f"{result.message} That is within the config's `drift`."
            return result.but(status="passed", failure=None, message=message)
    return result


def _beyond_gate(result: Result, breaches: Sequence[str], found: Findings) -> Result:
    sentences = [*breaches, "Undo the change, or accept it if it is intended."]
    tally = found.first_changed_tally
    by_degree = any(not output.mismatch for output in tally.moved)
    if tally.source is None and not tally.calls and by_degree and _FORBIDDEN not in breaches:
        sentences.append("Noise can move a model further than real inputs do: give `samples`.")
    return result.but(
        status="failed",
        message=" ".join([result.message, *sentences]),
        acceptable=True,
        failure=Failure(kind="drift"),
        config_keys=["models", result.model, "drift"],
    )


def _breaches(gate: Drift, found: Findings) -> Iterator[str]:
    if gate.is_set and (found.not_compared or (found.cache and found.cache.not_filled)):
        yield "With `drift` in the config, every output must be compared."
    if gate.forbid and found.first_changed_tally.moved:
        yield _FORBIDDEN
    # Limits are for real inputs where there are any, since noise moves a model further.
    judged = [found.tallies[0], *(tally for tally in found.tallies if tally.calls)]
    if gate.limits:
        yield from dict.fromkeys(b for t in judged if t.moved for b in _beyond_limits(gate, t))


def _beyond_limits(gate: Drift, tally: Tally) -> Iterator[str]:
    if tally.moved[0].mismatch:
        yield f"No limit of the config's `drift` can be measured for {tally.moved[0].name}."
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
            yield f"The model has no output that `{key}` applies to."
        elif below := [name for name, figure in figures.items() if figure < least - 1e-12]:
            yield f"The config's `{key}: {least:g}` is not met by {listing(below, 3)}."


def _is_gated(gate: Drift, output: OutputDrift) -> bool:
    by_cosine = gate.min_cosine is not None and not output.is_integer
    return by_cosine or (gate.min_agreement is not None and output.predictions > 0)
