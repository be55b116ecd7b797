"""Judges a quantized file against its float form, and names the layers that do the harm."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from trt_ci.results import Result
from trt_ci.vocabulary import Status
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch, has_nan
from trt_runner.execution.comparison.agreement import Difference, measure
from trt_runner.execution.comparison.error_size import (
    by_output,
    error_in_spread,
    lowest_cosine,
    metrics_of,
    relative_error,
)
from trt_runner.execution.comparison.tolerance import FEW_VALUES, Tolerance
from trt_runner.execution.float_form import FloatForm, Ranking, has_rounded_weights_of
from trt_runner.execution.inputs.hard import looks_like_images
from trt_runner.execution.inputs.source import MAX_SAMPLE_BATCHES
from trt_runner.execution.runnable import Runnable
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.suites import unknown_nodes
from trt_runner.suites.accuracy import quantized_files as messages
from trt_runner.suites.accuracy.quantized_files import other_forms
from trt_runner.suites.accuracy.worker.evidence import Run, compared_on
from trt_runner.suites.step import Step

_NOTICEABLE, _GROSS, _UNRELATED = 0.2, 0.45, 0.8
"""Errors of an output. As a share of its norm, the second is that of a cosine of 0.9."""
_STANDS_OUT = 2
"""A layer stands out if the error is so many times smaller without it."""
_MISFIT, _MISFIT_ON_NOISE = 0.1, 0.25
"""A scale that suits its tensor changes it by less. Noise fills less of a calibrated range."""
_MANY_VALUES, _AS_TELLING = 1000, 0.8
_MOST_LAYERS = 3
_SAME_MODEL = 0.02
_PIXELS = [(0.0, 1.0), (0.0, 255.0)]


@dataclass(frozen=True)
class _Trial:
    """The file beside its float form, on one set of inputs."""

    inputs: str
    runs: list[Run]
    outputs: dict[str, list[Difference]]
    errors: dict[str, float]
    """Of the outputs that quantization changes noticeably."""

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0)

    @property
    def distance(self) -> float:
        return max(map(error_in_spread, self.outputs.values()))


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    if parts := session.parts:
        yield from (unknown_nodes.before(r, parts) for r in check(parts.require_before(), step))
    elif (quantizers := session.repeatable.onnx.quantizers()).all:
        yield _judged(FloatForm(session.repeatable, quantizers), step, None)
    else:
        yield messages.nothing_to_take_out(step, other_forms(session.task))


def check_with_original(session: ModelSession, other: ModelSession, step: Step) -> Iterator[Result]:
    """Yields nothing unless the file stores weights that were rounded from the other model's."""
    with suppress(NotRunError, RunError):
        if session.parts:
            return
        session, other = session.repeatable, other.repeatable
        path = other.task.model.path if other.task.root == session.task.root else "base's file"
        quantizers = session.onnx.quantizers()
        if form := form_with_original(session, other):
            yield _judged(form, step, path)
        elif (forms := other_forms(session.task)) and not quantizers.all:
            # No scale tells for which range of inputs such a file was calibrated.
            is_fair = not (any(name.startswith("Q") for name in forms) and _guessed(session))
            if is_fair and has_rounded_weights_of(session.graph, other.graph):
                yield _judged(FloatForm(session, quantizers, other.reference), step, path)


def form_with_original(session: ModelSession, other: ModelSession) -> FloatForm | None:
    """Returns the float form with another model's weights, if the file's were rounded from them."""
    with suppress(NotRunError, RunError):
        quantizers, other = session.onnx.quantizers(), other.repeatable
        if quantizers.stored and (with_floats := quantizers.with_floats_of(other.onnx.working)):
            form = FloatForm(session, with_floats)
            return form if _answers_alike(form, other) else None
    return None


def distance(form: FloatForm, candidate: Runnable) -> tuple[float, bool]:
    """Returns a form's distance from the float form, and whether that is too small to notice."""
    trial = _trial(form, "", {}, candidate)
    return trial.distance, not trial.errors


def _answers_alike(form: FloatForm, original: ModelSession) -> bool:
    """Whether the original's weights fit. A quantizer may rescale channels or fold a norm."""
    batch = next(batches(form.session))
    ours, theirs = form.model.run(batch), original.reference.run(batch)
    names = theirs.keys() - form.session.random_nodes.keys()
    found = [measure(name, ours[name], theirs[name], Tolerance("fp16")) for name in names]
    return all(not each.problem or 0 < error_in_spread([each]) < _SAME_MODEL for each in found)


def _judged(form: FloatForm, step: Step, original: str | None) -> Result:
    session = form.session
    trial = _trial(form, session.inputs.real or "generated inputs", {})
    # The file was calibrated on inputs whose range may not be the one that was guessed.
    for ranges in _likely_ranges(form):
        if trial.errors:
            with suppress(NotRunError):
                other = _trial(form, messages.generated_within(ranges), ranges)
                trial = other if other.error < _AS_TELLING * trial.error else trial
    outputs = trial.outputs
    found = [each for runs in outputs.values() for each in runs]
    metrics = metrics_of(found) | {"cosine": min(map(lowest_cosine, outputs.values()))}
    says = messages.Compared(step, form, trial.inputs, metrics, original)
    is_gross = trial.error >= _UNRELATED or any(
        (error_in_spread if runs[0].is_integer else relative_error)(runs) >= _GROSS
        for name, runs in outputs.items()
        if name in trial.errors
    )
    if not trial.errors or (says.as_a_whole and not is_gross):
        return says.close(trial.distance)
    if says.as_a_whole:
        return says.far_as_a_whole(trial.errors)
    ranking = _ranking(form, trial)
    overall = ranking.error_without([])
    layers = list(islice(ranking.worst_first(min(overall / 3, _NOTICEABLE)), _MOST_LAYERS))
    # Errors can cancel, so a group may have had less than one of its layers.
    layers = sorted(layers or islice(ranking.worst_first(), 1), key=lambda layer: -layer.error)
    worst = max(layers[0].quantizers, key=lambda each: ranking.error([each]))
    blame = messages.Blame(
        layers, ranking.error_without([layers[0].tag]), worst, ranking.fit(worst)
    )
    misfit = _MISFIT if session.inputs.real else _MISFIT_ON_NOISE
    has_bad_scale = not blame.fit or blame.fit.error >= misfit
    status: Status = "passed"
    if is_gross or (has_bad_scale and _STANDS_OUT * blame.rest <= overall):
        status = "failed" if session.inputs.real else "warned"
    elif session.inputs.real and trial.error >= _GROSS:
        status = "warned"
    return says.far(status, trial.errors, blame, generated=not session.inputs.real)


def _ranking(form: FloatForm, trial: _Trial) -> Ranking:
    """Returns one on the cheapest inputs that show the harm, since it takes many runs."""

    def changed(run: Run) -> list[Difference]:
        return [each for each in run.found if each.name in trial.errors]

    runs = sorted(trial.runs, key=lambda run: -max(error_in_spread([d]) for d in changed(run)))
    size = max(1, min(each.size for each in changed(runs[0])))
    for sample in islice(form.session.inputs.single_samples(runs[0].batch), size > _MANY_VALUES):
        with suppress(RunError):
            ranking = Ranking(form, [sample], trial.errors)
            if ranking.error_without([]) >= _AS_TELLING * trial.error:
                return ranking
    return Ranking(form, [run.batch for run in runs[: math.ceil(FEW_VALUES / size)]], trial.errors)


def batches(session: ModelSession) -> Iterator[Batch]:
    """Yields the first real batches, or as many generated ones at the profile's opt."""
    inputs = session.inputs
    if inputs.real:
        yield from inputs.real_batches()
        return
    sizes = session.profiles[0].corner("opt")
    yield from (inputs.generated(sizes, seed=seed) for seed in range(MAX_SAMPLE_BATCHES))


def _trial(
    form: FloatForm,
    inputs: str,
    ranges: dict[str, tuple[float, float]],
    candidate: Runnable | None = None,
) -> _Trial:
    """Takes all the real batches, or generated ones until each output has shown enough values."""
    session = form.session

    def trials() -> Iterator[tuple[Batch, Tensors]]:
        for count, usual in enumerate(batches(session), 1):
            batch = _within(usual, ranges)
            try:
                expected = form.model.run(batch)
            except RunError:
                continue
            if has_nan(expected):
                continue
            yield batch, expected
            fewest = min(getattr(values, "size", FEW_VALUES) for values in expected.values())
            if not session.inputs.real and count * fewest >= FEW_VALUES:
                return

    evidence = compared_on(
        replace(form.comparison, candidate=candidate or session.reference), trials()
    )
    # Where data decides a shape, as after NonMaxSuppression, any rounding may change it.
    if not (outputs := by_output(each for each in evidence.differences if each.size)):
        raise NotRunError("no output of the file could be compared with its float form's")
    errors = {name: error_in_spread(runs) for name, runs in outputs.items() if _is_changed(runs)}
    return _Trial(inputs, evidence.runs, outputs, errors)


def _is_changed(runs: list[Difference]) -> bool:
    """Whether quantization changes an output noticeably."""
    # Few values may have a small spread by chance, and many may hide an error behind an offset.
    if not runs[0].is_integer:
        many = sum(each.size for each in runs) >= FEW_VALUES
        if relative_error(runs) >= _NOTICEABLE or (many and error_in_spread(runs) >= _GROSS):
            return True
    return any(each.problem for each in runs) and error_in_spread(runs) >= _NOTICEABLE


def _guessed(session: ModelSession) -> set[str]:
    """Returns the float inputs that get values from -1 to 1, having no range or samples."""
    inputs, profile = session.inputs, session.profiles[0]
    guesses = [] if inputs.real else inputs.generator.guesses(profile, profile.corner("opt"))
    return {guess.name for guess in guesses if (guess.low, guess.high) == (-1, 1)}


def _likely_ranges(form: FloatForm) -> Iterator[dict[str, tuple[float, float]]]:
    """Yields other ranges for the guessed float inputs: their quantizers', or those of pixels."""
    guessed, profile = _guessed(form.session), form.session.profiles[0]
    reaches = {each.source: each.reach for each in form.quantizers.all if each.source in guessed}
    if known := {name: reach for name, reach in reaches.items() if reach}:
        yield {name: (-reach, reach) for name, reach in known.items()}
        yield {name: (0, reach) for name, reach in known.items()}
    elif images := [s.name for s in profile.inputs if s.name in guessed and looks_like_images(s)]:
        yield from (dict.fromkeys(images, ends) for ends in _PIXELS)


def _within(batch: Batch, ranges: dict[str, tuple[float, float]]) -> Batch:
    """Returns the batch with these inputs stretched from -1 to 1 over their new ranges."""
    moved = {
        name: low + (batch.feed[name] + 1) * ((high - low) / 2)
        for name, (low, high) in ranges.items()
    }
    return replace(batch, feed=batch.feed | moved)
