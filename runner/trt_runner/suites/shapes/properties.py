"""The properties that head must keep if base had them: plans them, compares them, and words them.

Each input is used, padding does not change a sample's answer, and each sample gets its own answer.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from trt_ci.results import Failure, Result
from trt_ci.vocabulary import Evidence
from trt_ci.wording import figure, listing
from trt_runner.backends.task import Task
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.graph import Origin
from trt_runner.models.profiles import ShapeProfile, shape_profiles
from trt_runner.suites import guarantees
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked

Variation = Literal["values", "amount", "left", "side"]

_STEPS = {"inputs": "property_inputs", "padding": "property_padding", "batches": "batches"}
_VARIATIONS: dict[Variation, str] = {
    "values": "what the padded places hold",
    "amount": "how much padding a sample gets",
    "left": "what the padded places hold, with padding on the left",
    "side": "whether a sample is padded on the left or on the right",
}
_ADVICE = {
    "unused-input": "Tracing may have turned it into a constant: read it again, or remove it.",
    "padding": "Mask the padded places wherever values are pooled or attended to.",
    "samples-mix": "",
    "samples-differ": "Look for a loop or an index over the batch that tracing has fixed.",
}
_HIDING_VALUE = "mask_value_of_padding"


def model_steps(task: Task, step: Step) -> Iterator[Step]:
    """Yields the steps that measure the properties which this model could have."""
    profile = shape_profiles(task.facts, task.model)[0]
    asked = {
        "inputs": bool(task.facts.inputs),
        "padding": len(task.facts.inputs) > 1 or any(spec.table for spec in task.facts.inputs),
        "batches": sample_axis(profile) is not None,
    }
    for name, module in _STEPS.items():
        if asked[name]:
            yield step.but(name=name, function=f"worker.{module}:check")


def sample_axis(profile: ShapeProfile) -> str | int | None:
    """Returns the dimension that likely counts samples, or the size that all inputs start with."""
    shaped = [profile.axes[spec.name] for spec in profile.inputs if not spec.is_shape]
    firsts = {axes[0] for axes in shaped if axes}
    rank = max(map(len, shaped), default=0)
    is_one_image = firsts == {3} and rank == 3
    is_shared = len(firsts) == 1 and rank > 1 and not is_one_image
    static = next((n for n in firsts if is_shared and isinstance(n, int) and n > 1), None)
    return batch_dimension(profile, likely=True) or static


def compare(head: Checked, base: Checked) -> list[Result]:
    """Returns all of head's results, with a failure for each property that only base has."""
    if not (head.task and base.task):
        return head.results
    counterpart, results = guarantees.counterparts(head, base), []
    reported: set[tuple[str, ...]] = set()
    for result in head.results:
        ours = result.suite == "shapes" and result.detail and result.detail[0] in _STEPS
        # The variations of one mask mostly have one cause, and the first tells it best.
        if ours and (old := counterpart(result)) and tuple(result.detail[:2]) not in reported:
            judged = _judged(result, old, head, base)
            reported |= set() if judged is result else {tuple(result.detail[:2])}
            result = judged
        results.append(result)
    return results


def _judged(new: Result, old: Result, head: Checked, base: Checked) -> Result:
    if {one.metrics.get(_HIDING_VALUE) for one in (new, old)} == {0, 1}:
        return _mask_inverted(new)
    if not (new.failure and guarantees.is_lost(new, old, head, base)):
        return new
    is_input = new.detail[0] == "inputs"
    before = f"On base it is {old.summary}." if is_input else "On base this does not happen."
    advice = _ADVICE[new.failure.kind]
    if new.detail[0] == "batches" and not new.acceptable:
        advice += " If that axis counts channels or frames, and no samples, nothing is wrong."
    return guarantees.regression(new, f"{before} {advice.strip()}".strip())


def _at(origin: Origin | None, words: str) -> str:
    return f" {words} node {origin}." if origin else ""


# Each input is used.


def input_is_used(step: Step, name: str, evidence: Evidence, reader: Origin | None) -> Result:
    finding = "reach" if evidence == "static" else "change"
    summary = f"read by node {reader}" if reader else "used"
    message = f"The values of {name} {finding} the outputs."
    return step.passed(evidence, message, name, summary=summary)


def input_is_unused(
    step: Step, name: str, outputs: Sequence[str], evidence: Evidence, origin: Origin | None
) -> Result:
    finding = (
        "no output is computed from its values"
        if evidence == "static"
        else "no output changed with its values"
    )
    return guarantees.lacking(
        step,
        evidence,
        f"The input {name} has no effect: {finding}.{_at(origin, 'They get no further than')}",
        name,
        kind="unused-input",
        misses=dict.fromkeys(outputs, guarantees.CLEAR),
        summary=f"{name} has no effect",
        origin=origin,
    )


# Padding does not change a sample's answer.


def padding_is_ignored(step: Step, marker: str, variation: Variation) -> Result:
    message = f"With {marker}, a sample's answer does not change with {_VARIATIONS[variation]}."
    return step.passed("cpu", message, marker, variation, summary="padding is ignored")


def padding_leaks(
    step: Step,
    marker: str,
    variation: Variation,
    misses: Mapping[str, float],
    error: float,
    origin: Origin | None,
    *,
    blocks: bool,
) -> Result:
    outputs = [name for name, miss in misses.items() if miss]
    return guarantees.lacking(
        step,
        "cpu",
        f"Where {marker} marks padding, a sample's answer in {listing(outputs, 3)} changes by "
        f"up to {figure(error)} with {_VARIATIONS[variation]}."
        + _at(origin, "Its real places first change at"),
        marker,
        variation,
        kind="padding",
        misses=misses,
        blocks=blocks,
        summary="padding changes the answer" + (f" at {origin.node.name}" if origin else ""),
        origin=origin,
    )


def with_hiding_value(result: Result, value: int, reader: Origin | None) -> Result:
    """Adds which value of its mask was seen to hide a place."""
    remark = f"A {value} marks the padding{f' for node {reader}' if reader else ''}."
    return result.with_remark(remark, metrics={_HIDING_VALUE: value})


def _mask_inverted(new: Result) -> Result:
    marker, value = new.detail[1], int(new.metrics[_HIDING_VALUE])
    return new.but(
        status="failed",
        message=f"The meaning of {marker} is inverted: the places that hold {value} are hidden, "
        f"and on base those that hold {1 - value}. So the answer to base's callers is computed "
        f"from their padding. {new.message}",
        summary=f"{marker} is inverted",
        failure=Failure(kind="mask-inverted"),
        acceptable=True,
    )


# Each sample of a batch gets its own answer.


def samples_are_independent(step: Step, evidence: Evidence, *, quantized: bool = False) -> Result:
    but = ", but for the scales of dynamic quantization" if quantized else ""
    message = f"One sample's outputs do not depend on the other samples in its batch{but}."
    return step.passed(evidence, message, summary="samples are independent")


def samples_mix(
    step: Step,
    misses: Mapping[str, float],
    error: float,
    axis: str,
    origin: Origin | None,
    *,
    is_batch: bool,
    blocks: bool,
) -> Result:
    """Reports mixing, quietly unless the axis ``is_batch``: tokens are meant to mix."""
    return guarantees.lacking(
        step,
        "cpu",
        f"One sample's {listing(list(misses), 3)} changed by up to {figure(error)} when only "
        f"the other samples along {axis} were replaced, so a server that batches requests gives "
        "varying answers. Look for a wrong axis, or a layer exported in training mode."
        + _at(origin, "The samples first meet at"),
        kind="samples-mix",
        # Its size varies with the weights, and says nothing of whether the mixing grew.
        misses={name: min(miss, guarantees.CLEAR) for name, miss in misses.items()},
        blocks=blocks,
        warns=is_batch,
        summary="samples mix" + (f" at {origin.node.name}" if origin else ""),
        origin=origin,
        metrics={"max_change": error},
    )


def place_matters(
    step: Step,
    misses: Mapping[str, float],
    error: float,
    axis: str,
    origin: Origin | None,
    *,
    blocks: bool,
) -> Result:
    return guarantees.lacking(
        step,
        "cpu",
        f"Not each sample of a batch gets its own answer: that in {listing(list(misses), 3)} "
        f"changes by up to {figure(error)} with the sample's place along {axis}."
        + _at(origin, "That starts at"),
        kind="samples-differ",
        blocks=blocks,
        misses=misses,
        summary="a sample's place matters" + (f" at {origin.node.name}" if origin else ""),
        origin=origin,
    )
