"""The results about a Triton configuration. A ``tensor`` is given as "input x" or "output y"."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from trt_ci.results import Failure, Location, Result, Suggestion
from trt_ci.wording import count, listing
from trt_runner.models.facts import TensorSpec
from trt_runner.suites.step import Step

_NO_LOAD = "Triton will not load the model."


@dataclass(frozen=True)
class Problem:
    at: Location
    kind: str
    subject: str
    summary: str
    message: str
    certain: bool = True
    """False where the harm depends on something that the repository does not show."""
    write: tuple[str, str] | None = None
    """A pattern for a field at that line, and the value that should fix it."""


def results(
    step: Step,
    problems: Iterable[Problem],
    edits: Callable[[Problem], Iterable[Suggestion]] = lambda problem: (),
) -> Iterator[Result]:
    """Yields a result for each kind and subject, with the edits that may fix it."""
    first: dict[tuple[str, str], Problem] = {}
    for problem in problems:
        first.setdefault((problem.kind, problem.subject), problem)
    for problem in first.values():
        yield step.result(
            "failed" if problem.certain else "warned",
            "static",
            f"{problem.at.path}:{problem.at.line}: {problem.message}",
            problem.kind,
            *problem.subject.split(),
            summary=f"Triton: {problem.summary}",
            failure=Failure(kind=f"triton-{problem.kind}", subject=problem.subject),
            location=problem.at,
            line_fixes=list(edits(problem)) if problem.certain else [],
        )


def agrees(step: Step, path: str, ensembles: Sequence[str], *, batch_unknown: bool) -> Result:
    sentences = [f"{path} agrees with the model's inputs and outputs."]
    if ensembles:
        sentences.append(f"So does the wiring of {listing(ensembles)}.")
    if batch_unknown:
        sentences.append("`max_batch_size` was not checked, since `dims` gives no batch range.")
    return step.result("passed", "static", " ".join(sentences), summary="Triton config agrees")


def serves_another(step: Step, path: str) -> Result:
    message = f"{path} serves another version or file. To check this one, name it in `triton`."
    return step.result("skipped", None, message, summary="not served by Triton")


def other_backend(step: Step, path: str, backend: str) -> Result:
    return step.not_run(f"{path} is for {backend}, whose tensors need not be the model's")


def absent(step: Step, path: str) -> Result:
    return step.result(
        "error",
        None,
        f"The Triton configuration {path} is not a file of this repository. Correct `triton`.",
        summary="no Triton config",
        config_keys=["models", step.model, "triton"],
    )


# The file by itself


def too_large(at: Location) -> Problem:
    message = "The file is over 1 MB, which no model configuration is. Check what `triton` names."
    return Problem(at, "syntax", "", "config too large", message)


def template(at: Location) -> Problem:
    message = (
        "The file is a template, so it was not checked. Fill it in with `prepare`, and name the "
        "result in `triton`."
    )
    return Problem(at, "template", "", "template not checked", message, certain=False)


def malformed(at: Location, reason: str) -> Problem:
    message = f"The file does not parse: {reason}. Triton will not load it."
    return Problem(at, "syntax", "", f"line {at.line} does not parse", message)


def misspelled(at: Location, field: str, meant: str) -> Problem:
    message = f"There is no field `{field}`, so Triton will not load the file. Write `{meant}`."
    return Problem(at, "field", field, f"no field {field}", message)


def unknown_field(at: Location, field: str) -> Problem:
    message = (
        f"The installed schema has no field `{field}` here. Unless your Triton is newer and has "
        "it, it will not load the file."
    )
    return Problem(at, "field", field, f"unknown field {field}", message, certain=False)


def other_name(at: Location, name: str, folder: str) -> Problem:
    message = f'The name {name} is not that of its folder. {_NO_LOAD} Write `name: "{folder}"`.'
    return Problem(at, "name", "", f"named {name}, not {folder}", message, write=_name(folder))


def _name(name: str) -> tuple[str, str]:
    return "name", json.dumps(name, ensure_ascii=False)


def negative_batch(at: Location, most: int) -> Problem:
    message = f"`max_batch_size` is {most}. {_NO_LOAD} For no batching, write `max_batch_size: 0`."
    return Problem(
        at, "batch", "", "negative max_batch_size", message, write=("max_batch_size", "0")
    )


def preferred_too_large(at: Location, preferred: int, most: int) -> Problem:
    message = (
        f"The preferred batch size {preferred} is above `max_batch_size`. {_NO_LOAD} List only "
        f"sizes up to {most}."
    )
    return Problem(at, "preferred-batch", "", f"preferred batch {preferred} > {most}", message)


def invalid_size(at: Location, tensor: str, size: int) -> Problem:
    message = f"The {tensor} has an axis of {size}. {_NO_LOAD} Give a size from 1, or -1 for any."
    return Problem(at, "shape", tensor, f"{tensor} has an axis of {size}", message)


def reshape_differs(at: Location, tensor: str, dims: list[int], shape: list[int]) -> Problem:
    message = (
        f"The {tensor} has `dims` {dims} and `reshape` {shape}. {_NO_LOAD} Give both the same "
        "number of elements before, between and after each -1."
    )
    return Problem(at, "reshape", tensor, f"{tensor}: reshape changes its size", message)


def format_needs_three(at: Location, tensor: str, dims: list[int]) -> Problem:
    message = (
        f"The {tensor} has a `format`, which needs three `dims`, and has {dims}. {_NO_LOAD} "
        "Remove `format`."
    )
    return Problem(at, "format", tensor, f"{tensor}: format needs 3 dims", message)


# The file against the model


def no_such_tensor(
    at: Location, direction: str, name: str, known: Sequence[str], meant: str | None
) -> Problem:
    fix = f'Write "{meant}" in its place.' if meant else "Remove the entry."
    message = f"The model has no {direction} {name}, only {listing(known)}. {_NO_LOAD} {fix}"
    return Problem(
        at,
        "unknown",
        f"{direction} {name}",
        f"no {direction} {name}",
        message,
        write=_name(meant) if meant else None,
    )


def left_out(
    at: Location, direction: str, spec: TensorSpec, data_type: str | None, dims: list[int]
) -> Problem:
    tensor = f"{direction} {spec.name}"
    entry = f'{{ name: "{spec.name}" data_type: {data_type or spec.dtype} {_as_fields(dims)} }}'
    message = f"The model's {tensor} is not listed. {_NO_LOAD} Add `{entry}` to `{direction}`."
    return Problem(at, "missing", tensor, f"{tensor} not listed", message)


def _as_fields(dims: list[int]) -> str:
    """``dims`` may not be empty."""
    return f"dims: {dims}" if dims else "dims: [1] reshape: { shape: [] }"


def other_type(at: Location, tensor: str, given: str, wanted: str) -> Problem:
    message = (
        f"The {tensor} is {given} here, but {wanted} in the model. {_NO_LOAD} Write "
        f"`data_type: {wanted}`."
    )
    return Problem(
        at,
        "type",
        tensor,
        f"{tensor} is {wanted}, not {given}",
        message,
        write=("data_type", wanted),
    )


def type_not_served(at: Location, tensor: str, spec: TensorSpec) -> Problem:
    message = (
        f"The {tensor} is {spec.dtype}, for which Triton has no `data_type`. Export it as a "
        "tensor of another type."
    )
    return Problem(at, "type", tensor, f"no data_type for {spec.dtype}", message)


def type_needs_io_format(at: Location, tensor: str, given: str) -> Problem:
    message = (
        f"The {tensor} is {given} here, but float32 in the model. Triton loads the engine only if "
        "its build sets that I/O format. Otherwise write `data_type: TYPE_FP32`."
    )
    return Problem(at, "type", tensor, f"{tensor} is {given}", message, certain=False)


def other_shape(
    at: Location,
    tensor: str,
    given: list[int],
    wanted: list[int],
    spec: TensorSpec,
    *,
    batches: bool,
) -> Problem:
    batch = "Triton adds the batch in front" if batches else "With no batching, no axis is added"
    message = (
        f"The {tensor} has the shape {given} here, but is {spec.describe()} in the model. "
        f"{_NO_LOAD} {batch}, so write `{_as_fields(wanted)}`, or give that shape as `reshape`."
    )
    return Problem(
        at,
        "shape",
        tensor,
        f"{tensor} is {wanted}, not {given}",
        message,
        write=("dims|shape", str(wanted)),
    )


def shape_may_differ(at: Location, tensor: str, given: list[int], wanted: list[int]) -> Problem:
    message = (
        f"The {tensor} has the shape {given} here, but {wanted} by ONNX's shape inference. Triton "
        f"needs exactly what ONNX Runtime infers, which is most likely `{_as_fields(wanted)}`."
    )
    return Problem(at, "shape", tensor, f"{tensor} may be {wanted}", message, certain=False)


def cannot_batch(at: Location, tensor: str, spec: TensorSpec) -> Problem:
    message = (
        f"Batching needs a dynamic first axis, but the {tensor} is {spec.describe()}. {_NO_LOAD} "
        "Export it with a dynamic batch, or write `max_batch_size: 0` and whole shapes in `dims`."
    )
    return Problem(at, "batch", "", f"{tensor} has a fixed batch", message)


def shape_tensor_needs_plan(at: Location, tensor: str) -> Problem:
    message = (
        f"Only the TensorRT backend has shape tensors. {_NO_LOAD} Remove `is_shape_tensor` from "
        f"the {tensor}."
    )
    return Problem(at, "shape-tensor", tensor, "shape tensors need TensorRT", message)


def shape_tensor_not_marked(at: Location, tensor: str) -> Problem:
    message = (
        f"The values of the {tensor} decide a shape, which makes it a shape tensor. {_NO_LOAD} "
        "Add `is_shape_tensor: true`."
    )
    return Problem(at, "shape-tensor", tensor, f"{tensor} is a shape tensor", message)


def no_shape_tensor(at: Location, tensor: str, spec: TensorSpec) -> Problem:
    message = (
        f"The {tensor} is {spec.describe()}, and a shape tensor has at most one axis. {_NO_LOAD} "
        "Remove `is_shape_tensor`."
    )
    return Problem(at, "shape-tensor", tensor, f"{tensor} is no shape tensor", message)


# The file against the optimization profiles


def no_such_profile(at: Location, name: str, profiles: int, *, certain: bool) -> Problem:
    message = (
        f'An instance asks for the profile "{name}", but trtbot\'s config gives the model '
        f"{count(profiles, 'profile')}, numbered from 0. Triton will not load such an engine. "
        "Correct the number, or add the profile to `profiles`."
    )
    return Problem(at, "profile", name, f"no profile {name}", message, certain)


def batch_too_large(at: Location, most: int, high: int) -> Problem:
    message = (
        f"`max_batch_size` is {most}, but the engine takes batches of at most {high}. {_NO_LOAD} "
        f"Write `max_batch_size: {high}`, or give the model a batch range that reaches {most}."
    )
    return Problem(
        at,
        "batch",
        "",
        f"max_batch_size {most} > {high}",
        message,
        write=("max_batch_size", str(high)),
    )


def small_batches_fail(at: Location, most: int, low: int) -> Problem:
    message = (
        f"Triton runs batches of 1 to {most}, but the engine takes none below {low}, so those "
        "requests fail. Give the model a batch range that starts at 1."
    )
    return Problem(at, "small-batch", "", f"batches below {low} fail", message, most < low)


def outside_profile(
    at: Location, tensor: str, axis: int, size: int, low: int, high: int
) -> Problem:
    message = (
        f"Axis {axis} of the {tensor} is {size} here, but {low} to {high} in the optimization "
        "profile, so Triton can serve no request. Write -1 or a size in that range, or widen it."
    )
    return Problem(at, "range", tensor, f"{tensor}: {size} outside {low}–{high}", message)


# Ensembles


def _wiring(at: Location, kind: str, subject: str, summary: str, cause: str, fix: str) -> Problem:
    message = f"{cause} Triton will not load the ensemble. {fix}"
    return Problem(at, f"ensemble-{kind}", subject, summary, message)


def unknown_member(at: Location, ensemble: str, model: str) -> Problem:
    message = (
        f"The ensemble {ensemble} runs {model}, which has no config.pbtxt in this model "
        "repository, so that step was not checked. Triton must find a model of that name."
    )
    subject = f"{ensemble} {model}"
    return Problem(at, "ensemble-model", subject, f"{model} not found", message, certain=False)


def member_batches_less(at: Location, ensemble: str, most: int, model: str, own: int) -> Problem:
    cause = f"The ensemble {ensemble} takes batches of {most}, but its model {model} only of {own}."
    fix = f"Write `max_batch_size: {own}`."
    return _wiring(at, "batch", f"{ensemble} {model}", f"{model} batches only {own}", cause, fix)


def maps_no_such_tensor(
    at: Location, ensemble: str, model: str, direction: str, key: str, known: Sequence[str]
) -> Problem:
    cause = f"The ensemble {ensemble} maps the {direction} {key}, which {model} does not have."
    fix = f"Take the `key` from {listing(known)}."
    subject = f"{ensemble} {model} {key}"
    return _wiring(at, "map", subject, f"{model} has no {direction} {key}", cause, fix)


def input_not_mapped(at: Location, ensemble: str, model: str, key: str) -> Problem:
    cause = f"The ensemble {ensemble} gives nothing to the input {key} of {model}."
    fix = f'Add an `input_map` with `key: "{key}"`.'
    return _wiring(at, "map", f"{ensemble} {model} {key}", f"{key} is not mapped", cause, fix)


def ends_differ(
    at: Location, ensemble: str, tensor: str, what: str, one: tuple[str, str], two: tuple[str, str]
) -> Problem:
    cause = (
        f"In the ensemble {ensemble}, {tensor} is {one[1]} as the {one[0]}, but {two[1]} as the "
        f"{two[0]}."
    )
    fix = f"Give both the same {what}."
    return _wiring(at, what, f"{ensemble} {tensor}", f"{tensor} has two {what}s", cause, fix)


def written_twice(at: Location, ensemble: str, tensor: str) -> Problem:
    cause = f"Two outputs write {tensor} in the ensemble {ensemble}."
    fix = "Give one another `value`."
    return _wiring(at, "twice", f"{ensemble} {tensor}", f"{tensor} written twice", cause, fix)


def never_written(at: Location, ensemble: str, tensor: str, unread: Sequence[str]) -> Problem:
    cause = f"No input or step of the ensemble {ensemble} gives {tensor}."
    fix = (
        f"Nothing reads {listing(unread)}: check the names." if unread else "Add a step that does."
    )
    return _wiring(at, "unwritten", f"{ensemble} {tensor}", f"nothing gives {tensor}", cause, fix)


def never_read(at: Location, ensemble: str, tensor: str) -> Problem:
    cause = f"No step or output of the ensemble {ensemble} takes {tensor}."
    fix = "Use it or remove it."
    return _wiring(at, "unread", f"{ensemble} {tensor}", f"nothing takes {tensor}", cause, fix)


def cycle(at: Location, ensemble: str, models: Sequence[str]) -> Problem:
    cause = f"In the ensemble {ensemble}, the steps of {listing(models)} wait on a cycle."
    return _wiring(at, "cycle", ensemble, f"{ensemble} has a cycle", cause, "Break the cycle.")
