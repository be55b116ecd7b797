"""The results of the drift suite."""

import math
from collections.abc import Iterator, Sequence

from trt_ci.results import Failure, Result
from trt_ci.vocabulary import QUANTIZED
from trt_ci.wording import agreement, cosine, count, figure, listing
from trt_runner.models.calls import CALL
from trt_runner.models.profiles import label
from trt_runner.suites.drift.findings import Findings, OutputDrift, Tally
from trt_runner.suites.step import Step

_MOST_OUTPUTS = 3
_ENOUGH_FOR_A_SHARE = 20


def same_file(step: Step) -> Result:
    message = "The model's file is the same as on base, so its outputs are too."
    return step.passed("static", message, summary="same file")


def same_computation(step: Step) -> Result:
    message = "Outputs identical: the file changed, but its nodes and weights are base's."
    return step.passed("static", message, summary="outputs identical", role="difference")


def identical(step: Step, found: Findings) -> Result:
    outputs = [output for tally in found.tallies for output in tally.outputs.values()]
    if not any(output.values for output in outputs):
        return step.not_run(f"no output could be compared ({_reasons(found)})")
    error = max(output.max_abs_error for output in outputs)
    how = f"within {found.rounding.upper()} rounding (largest error {figure(error)})"
    inputs = " and ".join(map(_inputs, found.tallies))
    sentences = [f"Outputs identical to base's on {inputs}, {how if error else 'bit for bit'}."]
    if found.precisions[0] != found.precisions[1]:
        sentences.append(_precision(found))
    unreached = found.weights.same_graph and len(found.weights.changed) > found.weights.resized
    if unreached:
        sentences.append(
            f"Yet {_changed_weights(found)} These inputs may not reach what changed: give real "
            "ones as `samples`."
        )
    doubtful = bool(unreached or found.not_compared)
    doubt = "weights changed, to no effect on these inputs" if unreached else "not all compared"
    return step.result(
        "warned" if doubtful else "passed",
        "cpu",
        " ".join([*sentences, *_remarks(found)]),
        summary=doubt if doubtful else "outputs identical",
        role="difference",
        failure=Failure(kind="unproven") if doubtful else None,
        metrics=_metrics(outputs),
    )


def moved(step: Step, found: Findings) -> Result:
    tally = found.first_changed_tally
    outputs = tally.moved
    described = [_described(output) for output in outputs[:_MOST_OUTPUTS]]
    if len(outputs) > _MOST_OUTPUTS:
        described.append(f"{len(outputs) - _MOST_OUTPUTS} more moved less")
    sentences = [f"Outputs differ from base's on {_inputs(tally)}: {'; '.join(described)}."]
    if tally is not found.tallies[0]:
        sentences.append(f"They are identical on {_inputs(found.tallies[0])}.")
    if tally.calls:
        sentences.append("Check the positions and the mask of the tokens that follow the cache.")
    elif (call := min(sizes.get(CALL, 1) for sizes in tally.moved_at)) > 1:
        sentences.append(
            f"The first call agrees and call {call} does not, so the cause is what a call leaves "
            f"in {listing(found.written, 3)}."
        )
    elif not found.weights.changed and (only := _only_some_shapes(tally)):
        sentences.append(only)
    origin = found.divergence.head
    return step.warned(
        "cpu",
        " ".join([*sentences, *_remarks(found), *_causes(found)]),
        summary=f"outputs differ: {_brief(outputs[0])}",
        role="difference",
        failure=Failure(kind="drift"),
        nodes=[origin.node] if origin else [],
        metrics=_metrics(list(tally.outputs.values())),
    )


def base_not_run(step: Step, reason: str) -> Result:
    return step.failed(
        "static",
        f"The config has `drift`, but the outputs could not be compared: {reason}. Accept this "
        "if the change repairs or replaces base's model.",
        summary="not compared",
        acceptable=True,
        failure=Failure(kind="not-compared"),
        config_keys=["models", step.model, "drift"],
    )


def no_base(step: Step) -> Result:
    return step.not_run("`drift` is against base, and there is no model on base")


def gate_not_checked(result: Result) -> Result:
    reason = result.message.removeprefix("Not run: ")
    return result.but(
        status="error",
        message=f"The config has `drift`, but the outputs could not be compared: {reason} Make "
        "the model run on the CPU. One that never did needs a `dataset` on a GPU as its gate.",
        summary="not compared",
        config_keys=["models", result.model, "drift"],
    )


def _inputs(tally: Tally) -> str:
    if tally.calls:
        return f"a sequence that fills the cache in {tally.calls} calls"
    firsts = [label(sizes) for sizes in (*tally.same_at, *tally.moved_at) if CALL not in sizes]
    later = f", over up to {tally.last_call} calls in a row" if tally.last_call > 1 else ""
    if tally.source:
        return f"{len(firsts):,} batch{'' if len(firsts) == 1 else 'es'} of {tally.source}{later}"
    shapes = len(set(firsts))
    return "generated inputs" + (f" at {shapes} shapes" if shapes > 1 else "") + later


def _only_some_shapes(tally: Tally) -> str:
    moved_at = dict.fromkeys(map(label, tally.moved_at))
    same_at = [name for name in dict.fromkeys(map(label, tally.same_at)) if name not in moved_at]
    if tally.source or not same_at or all(output.is_integer for output in tally.moved):
        return ""
    return f"They differ at {listing(list(moved_at), 2)}, and not at {listing(same_at, 2)}."


def _cosine(output: OutputDrift) -> list[str]:
    """Returns the cosine's words, unless it is blind to the change, as it is to a new scale."""
    shown = cosine(output.cosine)
    return [] if output.is_integer or shown == "1" else [f"cosine {shown}"]


def _described(output: OutputDrift) -> str:
    if output.mismatch:
        return f"{output.name} {output.mismatch}"
    figures = _cosine(output)
    if not (output.is_integer and output.shows_agreement):
        figures.append(f"largest error {figure(output.max_abs_error)}")
    if output.shows_agreement:
        predictions = count(output.predictions, "prediction")
        figures.append(f"the same top class in {agreement(output.agreement)} of {predictions}")
    return f"{output.name} has {listing(figures)}"


def _brief(output: OutputDrift) -> str:
    if output.mismatch or (output.is_integer and not output.shows_agreement):
        return f"{output.name} changed"
    figures = _cosine(output)
    if output.predictions >= _ENOUGH_FOR_A_SHARE:
        figures.append(f"top class agrees {agreement(output.agreement)}")
    elif output.shows_agreement:
        figures.append(f"top class agrees in {output.agreeing} of {output.predictions}")
    if not output.is_integer and output.cosine > 0.9999:
        figures.append(f"largest error {figure(output.max_abs_error)}")
    return ", ".join(figures)


def _causes(found: Findings) -> Iterator[str]:
    """Yields the causes, with the node last, since its source line is added after it."""
    ours, theirs = found.divergence.head, found.divergence.base
    if found.precisions[0] != found.precisions[1]:
        yield _precision(found)
    # Quantizing changes every weight that matters.
    if sum(precision in QUANTIZED for precision in found.precisions) != 1:
        yield from _weights(found)
    if ours and theirs and ours.node.operator != theirs.node.operator:
        yield f"Where base has {theirs}, the first node that differs is {ours}."
    elif ours:
        yield f"The first node that differs is {ours}."
    elif theirs:
        yield f"Head has nothing in the place of base's node {theirs}."


def _weights(found: Findings) -> Iterator[str]:
    weights = found.weights
    if weights.changed:
        sentence = _changed_weights(found)
        yield f"The graph is the same, and {sentence}" if weights.same_graph else sentence
    elif weights.removed:
        yield f"Head lacks {count(weights.removed, 'weight')} of base's, and has no new one."
    elif weights.total and not found.unshared_inputs:
        yield "The weights are the same, so the graph now computes something else with them."


def _changed_weights(found: Findings) -> str:
    changed, total = found.weights.changed, found.weights.total
    if len(changed) == total > _MOST_OUTPUTS:
        return f"{total:,} of {total:,} weights changed."
    return f"{len(changed):,} of {count(total, 'weight')} changed: {listing(changed, 3)}."


def _precision(found: Findings) -> str:
    before, after = (precision.upper() for precision in found.precisions)
    halves = {"FP16", "BF16"} & {before, after}
    remark = f" Its {listing(sorted(halves))} nodes were computed in FP32." if halves else ""
    return f"The file went from {before} to {after}.{remark}"


def _remarks(found: Findings) -> Iterator[str]:
    if found.renamed:
        pairs = [f"{new} for {old}" for new, old in found.renamed.items()]
        yield f"The comparison took {listing(pairs, 4)}."
    if cache := found.cache:
        yield f"Only {cache.side} has a KV cache, which starts with no past tokens."
        if cache.not_filled:
            yield f"A filled cache was not compared, since {cache.not_filled}."
    if found.unshared_inputs:
        yield (
            f"Only one side has {listing(found.unshared_inputs, 4)}, which got zeros, or ones if "
            "it is a mask."
        )
    if found.seeded:
        yield "Random nodes drew from the same seeds."
    if found.not_compared:
        yield f"Not compared: {_reasons(found)}."


def _reasons(found: Findings) -> str:
    reasons = [f"{name}, since {reason}" for name, reason in found.not_compared.items()]
    more = f"; and {len(reasons) - _MOST_OUTPUTS} more" if len(reasons) > _MOST_OUTPUTS else ""
    return "; ".join(reasons[:_MOST_OUTPUTS]) + more


def _metrics(outputs: Sequence[OutputDrift]) -> dict[str, float]:
    """Returns the worst of each figure."""
    measured = [output for output in outputs if output.values and not output.mismatch]
    floats = [output for output in measured if not output.is_integer]
    classes = [output for output in measured if output.shows_agreement]
    return {
        "cosine": min((output.cosine for output in floats), default=math.nan),
        "largest_error": max((output.max_abs_error for output in floats), default=math.nan),
        "agreement": min((output.agreement for output in classes), default=math.nan),
    }
