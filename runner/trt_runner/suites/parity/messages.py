"""The results of comparing the file with the user's own model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trt_ci.config.schema import Dataset, Dim
from trt_ci.results import EVERYWHERE, Failure, Node, Result
from trt_ci.vocabulary import Evidence, Status
from trt_ci.wording import cosine, count, figure, listing
from trt_runner.backends.task import Task
from trt_runner.models.graph import Origin
from trt_runner.models.profiles import ShapeProfile, extent_of, give_real_sizes, label
from trt_runner.models.tracer_warnings import TracerWarning
from trt_runner.suites.scores import margin, score, worsening
from trt_runner.suites.step import Step

if TYPE_CHECKING:
    from trt_runner.execution.scoring.metric import Score
    from trt_runner.suites.parity.worker.outputs import Divergence
    from trt_runner.suites.parity.worker.trial import Trial
    from trt_runner.suites.shapes.worker.limits import Limit

_MISMATCH = "mismatch"
_MOST_TRACER_WARNINGS = 10


@dataclass(frozen=True)
class ProfileCheck:
    """One profile of one model."""

    step: Step
    task: Task
    profile: ShapeProfile

    @property
    def both(self) -> str:
        return f"{self.task.model.path} and {self.task.model.reference}"

    @property
    def real(self) -> str:
        model = self.task.model
        return model.samples or (model.dataset.path if model.dataset else "")

    def result(self, status: Status, message: str, name: str = "outputs", **more: Any) -> Result:
        evidence: Evidence | None = None if status == "error" else "cpu"
        return self.step.result(status, evidence, message, name, self.profile.name, **more)


def agrees(
    checked: ProfileCheck,
    generated: Sequence[Trial],
    real: Sequence[Trial],
    metrics: dict[str, float],
) -> Result:
    shapes, batches = ([t for t in trials if t.gap is not None] for trials in (generated, real))
    left_out = len(generated) + len(real) - len(shapes) - len(batches)
    inputs = [
        f"at {count(len(shapes), 'shape')} of {extent_of(checked.profile)}"
        if checked.profile.dims
        else "on generated inputs",
        f"on {len(batches)} {'batch' if len(batches) == 1 else 'batches'} of {checked.real}",
    ]
    where = listing([words for words, some in zip(inputs, (shapes, batches), strict=True) if some])
    message = (
        f"{checked.both} agree {where} (max absolute error {figure(metrics['max_abs_error'])}, "
        f"cosine {cosine(metrics['cosine'])})."
    )
    if left_out:
        message += f" On {count(left_out, 'further input')}, one of the two does not run."
    return checked.result("passed", message, summary="agrees with the reference", metrics=metrics)


def disagrees(checked: ProfileCheck, divergence: Divergence, errors: dict[str, float]) -> Result:
    trial, dims = divergence.trial, checked.profile.dims
    if divergence.kind == "everywhere":
        summary = "differs from the reference"
        headline = f"{checked.both} disagree{' at every shape that was tried' if dims else ''}."
        advice = ""
    elif divergence.kind == "shapes":
        rules = listing([_rule(limit, dims[limit.name]) for limit in divergence.limits])
        where = f"unless {rules}" if rules else f"at {label(divergence.cause)}"
        summary = f"differs from the reference {where}"
        headline = f"{checked.both} disagree {where}."
        advice = (
            " The export may have recorded a size, or a branch on one, as a constant. Write that "
            "code with tensor operations or torch.cond."
        )
    else:
        where = checked.real if divergence.kind == "samples" else "some generated inputs"
        summary = f"differs from the reference on {where}"
        headline = f"{checked.both} disagree on {where}."
        advice = (
            " The export may have recorded a branch on a tensor's values as a constant. Write it "
            "with torch.where or torch.cond."
        )
    lost = sum(limit.lost(dims[limit.name]) for limit in divergence.limits)
    return checked.result(
        "failed",
        f"{headline} {_figures(trial)}{advice}",
        summary=summary,
        shape=trial.sizes,
        metrics=trial.metrics,
        failure=Failure(
            kind=_MISMATCH,
            places=[list(dims).index(name) for name in divergence.cause],
            extent=EVERYWHERE if divergence.kind == "everywhere" else lost,
            errors=errors,
        ),
    )


def disagrees_later(checked: ProfileCheck, trial: Trial, errors: dict[str, float]) -> Result:
    return checked.result(
        "failed",
        f"{checked.both} agree on their first call, and disagree on a later one. {_figures(trial)} "
        f"Check what each writes to {listing(checked.task.facts.written, 3)}. A state in a Python "
        "number is exported as a constant: keep it in a buffer.",
        summary="differs from the reference on a later call",
        shape=trial.sizes,
        metrics=trial.metrics,
        failure=Failure(kind=_MISMATCH, errors=errors),
    )


def with_usual_causes(result: Result, *, was_training: bool) -> Result:
    advice = "Export the file again, and check that both load the same weights and preprocessing."
    if was_training:
        advice += " The reference came in training mode and was run after eval(); export it so too."
    return result.with_remark(advice)


def with_other_pairs(result: Result, better: Mapping[str, str], used: Mapping[str, str]) -> Result:
    matches = [f"{name} matches item {item}, not {used[name]}" for name, item in better.items()]
    return result.with_remark(
        f"In the reference's answer, {listing(matches)}. Correct the export's output names, or "
        "return a mapping with the file's names."
    )


def only_on_generated_inputs(result: Result, checked: ProfileCheck) -> Result:
    return result.with_remark(
        f"They agree on {checked.real}, so the generated values may be ones that the model never "
        "gets. Give their range under `inputs`.",
        status="warned",
        summary="differs from the reference on generated inputs only",
    )


def only_at_guessed_shapes(result: Result, checked: ProfileCheck) -> Result:
    return result.with_remark(give_real_sizes(checked.profile.guessed), status="warned")


def differs_slightly(checked: ProfileCheck, trial: Trial) -> Result:
    return checked.result(
        "warned",
        f"{checked.both} differ slightly, which rounding or quantization may account for. "
        f"{_figures(trial)} Set `tolerance` to say how much is acceptable.",
        summary="differs slightly from the reference",
        shape=trial.sizes,
        metrics=trial.metrics,
        failure=Failure(kind="slight-mismatch"),
    )


def differs_by_a_tie(checked: ProfileCheck, trial: Trial, origin: Origin) -> Result:
    return checked.result(
        "warned",
        f"{checked.both} differ behind node {origin}, where scores tie and either may be chosen. "
        f"{_figures(trial)} To settle it, export those scores as an output.",
        summary="may break a tie otherwise than the reference",
        shape=trial.sizes,
        failure=Failure(kind="tie", subject=origin.node.operator),
    )


def outputs_not_compared(step: Step, task: Task, names: Sequence[str]) -> Result:
    return step.warned(
        "cpu",
        f"The answer of {task.model.reference} has nothing for the output {listing(names)}, which "
        "is therefore not compared. Return a mapping with the file's output names.",
        "unpaired",
        summary=f"{listing(names, 2)} not compared",
        failure=Failure(kind="unpaired", extent=len(names)),
    )


def reference_raises(checked: ProfileCheck, trial: Trial) -> Result:
    return checked.result("error", trial.raised, "reference", summary="the reference fails")


def reference_is_random(checked: ProfileCheck) -> Result:
    return checked.result(
        "error",
        f"The reference {checked.task.model.reference} gives two answers for the same inputs, so "
        "the file cannot be compared with it. Turn off its dropout, sampling or state.",
        summary="the reference is random",
    )


def cannot_compare(step: Step, reason: str) -> Result:
    return step.error(f"The file cannot be compared with its reference: {reason}.")


def against_native_score(
    step: Step, task: Task, dataset: Dataset, native: Score, file: float
) -> Result:
    """Judges the file's score by that of the user's model."""
    theirs, ours = score(dataset, native.value), score(dataset, file)
    if not math.isfinite(native.value + file):
        return step.error(
            f"On {dataset.path}, the reference has {theirs} and the file has {ours}, so they "
            "cannot be compared. Look for NaN or infinity in their outputs."
        )
    message = (
        f"{task.model.reference} scores {theirs} on {count(native.samples, 'sample')} of "
        f"{dataset.path}, and {task.model.path} {ours}."
    )
    result = step.passed("cpu", message, summary=theirs, metrics={"native_score": native.value})
    if (drop := worsening(dataset, native.value, file)) <= dataset.max_drop:
        return result
    return result.with_remark(
        f"The file is more than max_drop ({margin(dataset)}) worse. Export or quantize it again.",
        status="failed",
        failure=Failure(kind="score-below-native", errors={"score": drop}),
    )


def scored_output_is_missing(step: Step, task: Task, name: str) -> Result:
    return step.error(
        f"The answer of {task.model.reference} has nothing for the output {name}, which the "
        "dataset scores. Return a mapping with the file's output names."
    )


def traced(step: Step, warnings: list[TracerWarning], results: list[Result]) -> Iterator[Result]:
    """Words the tracer's warnings. Most exports give some, so they warn only beside a mismatch."""
    own = [warning for warning in warnings if warning.is_own]
    why = "That may be why the file and the reference disagree."
    if any(result.failure and result.failure.kind == _MISMATCH for result in results):
        yield from (_at_its_line(step, warning, why) for warning in own[:_MOST_TRACER_WARNINGS])
        if others := [warning for warning in warnings if not warning.is_own]:
            yield step.warned(
                "static",
                f"PyTorch's tracer warned of library code at {_places(others)}. {why}",
                "tracer",
                "libraries",
                summary=f"{count(len(others), 'tracer warning')} in libraries",
                failure=Failure(kind="tracer"),
            )
    elif all(result.status != "error" for result in results):
        yield step.passed(
            "cpu",
            f"PyTorch's tracer warned at {_places(warnings)}, but no input that was tried shows "
            "harm.",
            "tracer",
            summary=f"{count(len(warnings), 'tracer warning')}, no harm found",
            location=own[0].location if own else None,
        )


def newly_traced(step: Step, warning: TracerWarning) -> Result:
    advice = "Base's export did not. Add a `reference` to find out whether it does harm."
    return _at_its_line(step, warning, advice)


def tracing_unchecked(step: Step, warnings: Sequence[TracerWarning]) -> Result:
    reason = (
        f"PyTorch's tracer warned at {_places(warnings)}, and the model has no `reference` that "
        "could show whether this does harm"
    )
    return step.not_run(reason, "tracer")


def _at_its_line(step: Step, warning: TracerWarning, advice: str) -> Result:
    code = f" of `{warning.code}`" if warning.code else ""
    return step.warned(
        "static",
        f"PyTorch's tracer warned{code}: {warning.text}. {advice}",
        "tracer",
        warning.place,
        summary="tracer warning",
        nodes=[Node(name="TracerWarning", operator="", frames=[warning.location])],
        failure=Failure(kind="tracer", subject=warning.identity),
    )


def _places(warnings: Sequence[TracerWarning]) -> str:
    own_first = sorted(warnings, key=lambda warning: not warning.is_own)
    return listing([warning.place for warning in own_first], 5)


def _rule(limit: Limit, dim: Dim) -> str:
    """Words the sizes at which the two agree."""
    name = limit.name
    if limit.examples:
        return f"{name} is one of a few sizes, such as {listing(limit.examples[:4])}"
    if limit.low == limit.high:
        return f"{name} is {limit.low}"
    step = limit.multiple_of
    bounds = [
        f"a multiple of {step}" if step > dim.multiple_of else "",
        f"at least {limit.low}" if limit.low - step >= dim.min else "",
        f"at most {limit.high}" if limit.high + step <= dim.max else "",
    ]
    return f"{name} is {listing([bound for bound in bounds if bound])}"


def _figures(trial: Trial) -> str:
    at = f"At {label(trial.sizes)}, the" if trial.sizes else "The"
    return f"{at} output {listing([each.describe() for each in trial.wrong], 2)}."
