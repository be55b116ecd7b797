"""The rules by which the two backends compare a configuration's tensors with the model's."""

import difflib
from collections.abc import Callable, Iterator

from trt_runner.backends.releases import Release
from trt_runner.suites.contract.triton.worker import ort_view, ranges
from trt_runner.suites.contract.triton.worker.model import (
    DIRECTIONS,
    ORT,
    PLAN,
    Binding,
    Direction,
    Part,
    TritonModel,
    alike,
    sizes,
)
from trt_runner.suites.contract.triton.worker.pbtxt import leading_integer, type_name
from trt_runner.suites.contract.triton.worker.rules import Rule, Table

_MARKS_SHAPE_TENSORS = Release(10, 3)
"""The TensorRT of Triton 24.08, the first whose auto-complete sets ``is_shape_tensor``."""
_OTHER_SHAPE = "The {subject} has the shape {shape} here, but is {spec:spec} in the model"
_WRITE_SHAPE = "{model:batching}, so write `{wanted_shape:dims}`"


def _names(model: TritonModel, direction: Direction) -> tuple[list[Binding], list[str]]:
    """Returns the bindings that the model lacks, each with what it may mean, and the rest of it."""
    bound, specs = [b for b in model.bindings if b.direction == direction], model.specs(direction)
    names = {each.name for each in bound}
    missing = [name for name in specs if name not in names]
    strangers = [each for each in bound if each.name not in specs]
    stored = set()
    if strangers and model.task and (model.backend, direction) == (ORT, "input"):
        stored = ort_view.overridable(model.task)
    unknown = []
    for each in strangers:
        meant = [] if each.name in stored else difflib.get_close_matches(each.name, missing, 1, 0)
        missing = [name for name in missing if name not in meant]
        unknown.append(each.having(meant="".join(meant), known=specs, stored=each.name in stored))
    return unknown, missing


def _unknown(model: TritonModel) -> Iterator[Part]:
    for direction in DIRECTIONS:
        yield from _names(model, direction)[0]


def _left_out(model: TritonModel) -> Iterator[Part]:
    """Yields the model's tensors that are not bound. Only a plan needs every output."""
    for direction in DIRECTIONS if model.backend == PLAN else DIRECTIONS[:1]:
        for spec in map(model.specs(direction).__getitem__, _names(model, direction)[1]):
            yield model.whole.having(
                subject=f"{direction} {spec.name}",
                direction=direction,
                spec=spec,
                data_type=model.bound_type(spec),
                shape=model.bound_shape(spec, is_shape=spec.is_shape and model.backend == PLAN),
            )


def _known(model: TritonModel) -> Iterator[Binding]:
    bound: set[str] = set()
    for each in (each for each in model.bindings if each.spec):
        yield each.having(repeated=each.subject in bound)
        bound.add(each.subject)


def _shaped(*roles: str) -> Callable[[TritonModel], Iterator[Binding]]:
    """Selects the bindings whose shapes are compared, unless batching itself is the mistake."""
    return lambda model: (
        each
        for each in ([] if _cannot_batch(model.whole) else model.bindings)
        if each.role in roles and each.spec and each.spec.dims is not None
    )


def _cannot_batch(config: Part) -> Part | None:
    """Returns a tensor that keeps ONNX Runtime's backend from batching."""
    model = config.model
    if not (model.backend == ORT and model.batches):
        return None
    tensors = [(t.direction, t.spec) for t in model.listed if t.spec and t.spec.dims and t.plain]
    if model.completes:
        tensors = [(d, spec) for d in DIRECTIONS for spec in model.specs(d).values()]
    fixed = ((d, spec) for d, spec in tensors if spec.dims is not None and sizes(spec)[:1] != [-1])
    return next((config.having(direction=d, spec=spec) for d, spec in fixed), None)


def _lowered(tensor: Binding) -> bool:
    """Whether a float32 tensor is listed at one of the model's reduced precisions."""
    precisions = tensor.model.task.precisions if tensor.model.task else []
    lowered = [f"TYPE_{each.upper()}" for each in precisions if each != "fp32"]
    is_float = tensor.model.backend == PLAN and tensor.spec.dtype == "float32"
    return is_float and type_name(tensor.data_type) in lowered


def _differs_for_ort(tensor: Binding) -> bool:
    """Whether its shape is not exactly the model's. Only an input may fix a dynamic axis."""
    free = (-1,) if tensor.direction == "input" else ()
    pairs = zip(tensor.shape, wanted := tensor.wanted_shape, strict=False)
    return len(tensor.shape) != len(wanted) or any(own not in (n, *free) for n, own in pairs)


def _is_one_value(control: Binding) -> bool:
    shape, batches = sizes(control.spec), control.model.batches
    if control.model.backend == PLAN and -1 in shape:
        return shape == [-1 if batches else 1] + [1] * (len(shape) - 1)
    return shape[batches:] == [1]


def _outside(tensor: Binding) -> str:
    """Describes a fixed size outside any profile, since buffers are sized for each."""
    shape = [-1] * tensor.model.batches + tensor.shape
    profiles = tensor.model.chosen_profiles if tensor.direction == "input" and tensor.plain else []
    return next(filter(None, (ranges.outside(each, tensor.name, shape) for each in profiles)), "")


def _absent_profiles(group: Part) -> list[str]:
    return [n for n in group.profile if (leading_integer(n) or 0) >= len(group.model.profiles)]


def _batch_limits(model: TritonModel) -> Iterator[Part]:
    if model.batches and model.batch_ranges:
        lows, highs = zip(*model.batch_ranges, strict=True)
        yield model.whole.having(low=min(lows), last_low=max(lows), high=max(highs))


TENSORS = (
    Table("backend backend_common.cc CheckAllowedModelInput", _unknown, [
        Rule("optional", "name", lambda t: t.stored and not getattr(t, "optional", False),
             "The {subject} has an initializer in the model", "Add `optional: true`, or remove it"),
        Rule("unknown", "{name_field}", lambda t: t.name and t.meant,
             "The model has no {subject}, only {known:and}",
             "Write {meant:quoted} in its place", write="{meant:quoted}"),
        Rule("unknown", "{name_field}", lambda t: t.name and not t.stored,
             "The model has no {subject}, only {known:and}", "Remove the entry"),
    ], (PLAN, ORT)),
    Table("tensorrt_backend instance_state.cc InitIOBindingBuffers", _left_out, [
        Rule("missing", "{direction}", lambda t: t.spec,
             "The model's {subject} is not listed",
             "Add `{{ name: {spec.name:quoted} data_type: {data_type:type} {shape:dims} }}` "
             "to `{direction}`"),
    ], (PLAN, ORT)),
    Table("tensorrt_backend instance_state.cc InitializeExecuteInputBinding", _known, [
        # A plan may list a state too, and ONNX Runtime's backend only counts its inputs.
        Rule("twice", "{name_field}",
             lambda t: t.repeated
             and (t.role != "state" if t.model.backend == PLAN else t.direction == "input"),
             "The {subject} is bound twice",
             "Name it once. An empty list is filled with all of the model's {direction}s"),
        Rule("type", "data_type", lambda t: not t.wanted_type,
             "The {subject} is {spec.dtype}, for which the backend has no `data_type`",
             "Export it as a tensor of another type"),
        Rule("type", "data_type", _lowered,
             "The {subject} is {data_type:type} here, but float32 in the model",
             "Otherwise write `data_type: TYPE_FP32`",
             unless="the engine's build sets that I/O format"),
        Rule("type", "data_type",
             lambda t: t.spec.dtype == "int64" and type_name(t.data_type) == "TYPE_INT64"
             and t.data_type != t.wanted_type,
             "The {subject} is TYPE_INT64, which TensorRT {model.release} narrows",
             "Write `data_type: TYPE_INT32`, and have clients send that", write="TYPE_INT32"),
        Rule("type", "data_type", lambda t: t.data_type != t.wanted_type,
             "The {subject} is {data_type:type} here, but {wanted_type:type} in the model",
             "Make it {wanted_type:type}", write="{wanted_type:type}"),
    ], (PLAN, ORT)),
    Table("tensorrt_backend tensorrt_utils.cc ValidateControlDimsDynamic", _shaped("control"), [
        Rule("shape", "name", lambda t: not _is_one_value(t),
             "The control {subject} is {spec:spec} in the model",
             "Export it with the shape [1], after the batch axis if there is one"),
    ], (PLAN, ORT)),

    Table("tensorrt_backend model_state.cc GetProfileIndices", "instance_group", [
        Rule("profile", "profile", lambda g: g.model.profiles[0].sources and _absent_profiles(g),
             "trtbot's config gives the model no profile {found[0]}",
             "Correct the number, which counts from 0, or add the profile to `profiles`",
             subject="{found[0]}"),
        Rule("profile", "profile", _absent_profiles,
             "An instance asks for the profile {found[0]}", "Give the model's `profiles`",
             subject="{found[0]}", unless="the engine has that many"),
    ], (PLAN,)),
    Table("tensorrt_backend model_state.cc AutoCompleteConfigHelper", _batch_limits, [
        Rule("batch", "max_batch_size", lambda c: c.max_batch_size > c.high,
             "`max_batch_size` is {max_batch_size}, but the engine takes at most {high}",
             "Write `max_batch_size: {high}`, or give the model a batch range that reaches "
             "{max_batch_size}", write="{high}"),
    ], (PLAN,)),
    Table("tensorrt_backend instance_state.cc ConfigureInputDimensions", _batch_limits, [
        Rule("small-batch", "max_batch_size", lambda c: c.max_batch_size < c.last_low,
             "Batches end at {max_batch_size}, but the engine needs at least {last_low}",
             "Give the model a batch range that starts at 1, or whole shapes in `dims`"),
        Rule("small-batch", "max_batch_size", lambda c: c.low > 1,
             "Batches below {low} fail, since the engine does not take them",
             "Give the model a batch range that starts at 1", loads=True),
    ], (PLAN,)),
    Table("tensorrt_backend model_state.cc FixIO", _shaped("listed"), [
        Rule("shape-tensor", "is_shape_tensor", lambda t: t.is_shape_tensor and not t.is_shape,
             "The {subject} is no shape tensor, since its values decide no shape",
             "Remove `is_shape_tensor`"),
        Rule("shape-tensor", "is_shape_tensor",
             lambda t: t.is_shape and not t.is_shape_tensor
             and t.model.predates(_MARKS_SHAPE_TENSORS),
             "The {subject} is a shape tensor, which Triton before 24.08 must be told",
             "Add `is_shape_tensor: true`"),
    ], (PLAN,)),
    Table("tensorrt_backend model_state.cc ExtractBatchHintFromIOConfig", _shaped("listed"), [
        Rule("shape", "{shape_field}",
             lambda t: t.scattered and len(t.shape) != len(t.wanted_shape)
             and not any(each.ragged for each in t.model.listed),
             _OTHER_SHAPE, "Allow a ragged batch on its source, or write `{wanted_shape:dims}`"),
    ], (PLAN,)),
    Table("tensorrt_backend tensorrt_utils.cc CompareDimsSupported",
          _shaped("listed", "state", "batch"), [
        Rule("shape", "{shape_field}",
             lambda t: not (t.spec.dims or (t.is_shape and t.model.batches)),
             "The {subject} is a scalar, which the TensorRT backend cannot bind",
             "Export it with an axis"),
        Rule("ragged", "allow_ragged_batch",
             lambda t: t.ragged and (len(t.spec.dims) != 1 or sizes(t.spec) != t.shape[:1]),
             "The ragged {subject} is {spec:spec} in the model",
             "Export it with one dynamic axis and write `dims: [-1]`, or remove the flag"),
        Rule("shape", "{shape_field}",
             lambda t: t.shape != t.wanted_shape if t.is_shape
             else t.plain and not alike(t.shape, t.wanted_shape),
             _OTHER_SHAPE, _WRITE_SHAPE, write="{wanted_shape}"),
        Rule("range", "{shape_field}", _outside,
             "The {subject} has {found}", "Write -1 or a size in that range, or widen it"),
    ], (PLAN,)),

    Table("onnxruntime_backend onnxruntime.cc AutoCompleteMaxBatch", "", [
        Rule("batch", "max_batch_size", _cannot_batch,
             "The {found.direction} {found.spec.name} is {found.spec:spec}, with no dynamic batch",
             "Export it with one, or write `max_batch_size: 0` and whole shapes in `dims`"),
    ], (ORT,)),
    Table("onnxruntime_backend onnxruntime.cc ValidateInputs", "input", [
        Rule("optional", "optional", lambda t: t.optional and t.name in t.model.specs("input"),
             "The input {name} is optional, but has no initializer", "Remove `optional`"),
        Rule("optional", "optional",
             lambda t: t.optional and (t.model.batches or t.allow_ragged_batch),
             "The input {name} is optional, which does not work with batching",
             "Remove the entry, or write `max_batch_size: 0`"),
    ], (ORT,)),
    Table("onnxruntime_backend onnxruntime_utils.cc CompareDimsSupported", _shaped("listed"), [
        Rule("ragged", "allow_ragged_batch", lambda t: t.ragged and sizes(t.spec) != [-1],
             "The ragged {subject} is {spec:spec} in the model",
             "Export it with one dynamic axis, or remove `allow_ragged_batch`"),
        Rule("shape", "{shape_field}", lambda t: t.plain and not t.spec.dims and {*t.shape} - {1},
             "The {subject} is a scalar in the model", "Write `dims: [1]`", write="[1]"),
        Rule("shape", "{shape_field}", lambda t: t.plain and t.spec.dims and _differs_for_ort(t),
             _OTHER_SHAPE, _WRITE_SHAPE, write="{wanted_shape}"),
    ], (ORT,)),
    Table("onnxruntime_backend onnxruntime.cc SetInputTensors", _shaped("state"), [
        Rule("shape", "dims",
             lambda t: t.direction == "input" and t.spec.dims
             and not alike(t.shape, t.wanted_shape),
             _OTHER_SHAPE, "Write `dims: {wanted_shape}`"),
    ], (ORT,)),
)  # fmt: skip
