"""The rules of Triton's core, which hold whatever the model and its backend."""

import math
import re
from collections.abc import Iterator, Sequence

from trt_runner.suites.contract.triton.worker.model import (
    CONTROL_TYPES,
    ORT,
    PLAN,
    PLATFORMS,
    Binding,
    Part,
    TritonModel,
)
from trt_runner.suites.contract.triton.worker.pbtxt import leading_integer, type_name
from trt_runner.suites.contract.triton.worker.rules import Rule, Table

_UTILS = "core model_config_utils.cc"
_MEANT_BACKENDS = {
    **dict.fromkeys(("tensorrt", "tensorrtplan", "trt"), PLAN),
    **dict.fromkeys(("onnxruntime", "onnxruntimeonnx", "onnx"), ORT),
}
_RUNTIME = re.compile(r"|model\.py|libtriton_\w+\.so|triton_\w+\.dll")
_ID_TYPES = ("TYPE_UINT64", "TYPE_INT64", "TYPE_UINT32", "TYPE_INT32", "TYPE_STRING")


def _meant_backend(config: Part) -> str | None:
    meant = _MEANT_BACKENDS.get(re.sub(r"[\W_]", "", config.backend.lower()))
    return None if meant == config.backend else meant


def _own_platform(config: Part) -> str | None:
    own = PLATFORMS.get(config.model.backend, ())
    return own[0] if own and config.platform not in ("", *own) else None


def _batchers(model: TritonModel) -> Iterator[Part]:
    """Yields the batchers as core checks them, before auto-complete sets ``max_batch_size``."""
    for path in ("dynamic_batching", "sequence_batching.oldest"):
        yield from (p.having(most=model.written.max_batch_size) for p in model.whole.parts(path))


def _delays(batcher: Part) -> bool:
    policies = (batcher.default_queue_policy, *batcher.priority_queue_policy.values())
    return any(p.default_timeout_microseconds and p.timeout_action == p.DELAY for p in policies)


def _controls(model: TritonModel) -> Iterator[Part]:
    kinds: list[int] = []
    for part in model.whole.parts("sequence_batching.control_input.control"):
        yield part.having(
            tensor=part.parent.name,
            repeated=part.kind in kinds,
            is_id=part.kind == part.CONTROL_SEQUENCE_CORRID,
            given=[name for name in CONTROL_TYPES if getattr(part, name)],
        )
        kinds.append(part.kind)


def _repeated(names: Sequence[str]) -> str | None:
    return next((name for index, name in enumerate(names) if name in names[:index]), None)


def _runs(dims: Sequence[int]) -> list[int]:
    """Returns the number of elements before, between and after the variable axes."""
    runs: list[list[int]] = [[]]
    for size in dims:
        if size == -1:
            runs.append([])
        else:
            runs[-1].append(size)
    return [math.prod(run) for run in runs]


def _is_final(tensor: Binding) -> bool:
    """Whether all that Triton would fill in of this entry is filled in."""
    return tensor.model.is_ensemble or bool(tensor.spec and tensor.spec.dims is not None)


def _batch_tensors(model: TritonModel) -> Iterator[Part]:
    inputs = [each.name for each in model.config.input]
    for part in (*model.whole.parts("batch_input"), *model.whole.parts("batch_output")):
        yield part.having(inputs=inputs, subject=" ".join(part.target_name))


BEFORE_AUTO_COMPLETE = (
    Table("core model_repository_manager.cc InitializeModelInfo", "", [
        # A folder with no versions is not the one that is deployed.
        Rule("name", "name",
             lambda c: c.model.versions and c.model.file.folder
             and c.name not in ("", c.model.file.folder),
             "The name {name} is not that of its folder",
             "Write `name: {model.file.folder:quoted}`", write="{model.file.folder:quoted}"),
    ]),
    Table(f"{_UTILS} ValidateModelConfig", "", [
        Rule("platform", "platform",
             lambda c: c.model.is_ensemble and c.platform != "ensemble",
             "`ensemble_scheduling` needs the platform ensemble", 'Write `platform: "ensemble"`'),
        Rule("backend", "backend", lambda c: c.platform == "ensemble" and c.backend,
             "An ensemble has no backend", "Remove `backend`"),
        Rule("platform", "platform",
             lambda c: c.platform == "ensemble" and not c.model.is_ensemble,
             "The platform ensemble needs `ensemble_scheduling`", "Add its steps"),
        Rule("platform", "platform",
             lambda c: not c.model.backend and c.platform not in ("", "ensemble"),
             "There is no platform {platform}", "Write tensorrt_plan or onnxruntime_onnx"),
        Rule("backend", "default_model_filename",
             lambda c: not (c.model.backend or c.platform) and c.default_model_filename,
             "No backend follows from the file name {found}", "Add `backend`"),
        Rule("platform", "platform", _own_platform,
             "The platform {platform} is not that of the backend {model.backend}",
             'Write `platform: "{found}"`, or correct `backend`'),
        Rule("batch", "max_batch_size", lambda c: c.max_batch_size < 0,
             "`max_batch_size` is {max_batch_size}",
             "For no batching, write `max_batch_size: 0`", write="0"),
        Rule("cache", "response_cache",
             lambda c: c.response_cache.enable and c.HasField("sequence_batching"),
             "`response_cache` does not work with `sequence_batching`", "Turn the cache off"),
        Rule("cache", "response_cache",
             lambda c: c.response_cache.enable and c.model_transaction_policy.decoupled,
             "`response_cache` does not work with a decoupled model", "Turn the cache off"),
    ]),
    Table(f"{_UTILS} ValidateModelConfig", _batchers, [
        Rule("preferred-batch", "preferred_batch_size",
             lambda b: [size for size in b.preferred_batch_size if size < 1],
             "A preferred batch size is {found[0]}", "List only sizes from 1"),
        Rule("preferred-batch", "preferred_batch_size",
             lambda b: b.preferred_batch_size and not b.most,
             "`preferred_batch_size` needs a `max_batch_size` in the file",
             "Add it, since this is checked before auto-complete"),
        Rule("preferred-batch", "preferred_batch_size",
             lambda b: [size for size in b.preferred_batch_size if size > b.most],
             "The preferred batch size {found[0]} is above `max_batch_size`",
             "List only sizes up to {most}"),
    ]),
    Table(f"{_UTILS} ValidateModelConfig", "dynamic_batching", [
        Rule("priority", "priority_levels",
             lambda b: b.priority_levels and not 1 <= b.default_priority_level <= b.priority_levels,
             "`default_priority_level` is {default_priority_level}, which is no priority level",
             "Set it to one from 1 to {priority_levels}"),
        Rule("queue-policy", "priority_queue_policy",
             lambda b: b.priority_levels
             and sorted(n for n in b.priority_queue_policy if not 1 <= n <= b.priority_levels),
             "`priority_queue_policy` has the key {found[0]}, which is no priority level",
             "Take one from 1 to {priority_levels}"),
        Rule("ordering", "preserve_ordering",
             lambda b: b.preserve_ordering and b.priority_levels > 1,
             "`preserve_ordering` allows only one priority level", "Remove it or the levels"),
        Rule("ordering", "preserve_ordering", lambda b: b.preserve_ordering and _delays(b),
             "`preserve_ordering` allows no timeout with the action DELAY",
             "Remove it, or write `timeout_action: REJECT`"),
    ]),
    Table(f"{_UTILS} ValidateModelConfig", "sequence_batching.direct", [
        Rule("slots", "minimum_slot_utilization",
             lambda d: d.minimum_slot_utilization < 0 or d.minimum_slot_utilization > 1,
             "`minimum_slot_utilization` is no share of the slots", "Give a number from 0 to 1"),
    ]),
    Table(f"{_UTILS} GetBooleanSequenceControlProperties", "sequence_batching.control_input", [
        Rule("control", "name", lambda c: not c.name,
             "A control input has no name", "Give it that of the model's input"),
        Rule("control", "name",
             lambda c: c.name in [each.name for each in c.parent.control_input[: c.keys[-1]]],
             "The control input {name} is listed twice", "Give each control its own input"),
    ]),
    Table(f"{_UTILS} GetBooleanSequenceControlProperties", _controls, [
        Rule("control", "kind", lambda c: c.repeated,
             "The control input {tensor} repeats a `kind`", "Give each kind once"),
        Rule("control", "", lambda c: not c.is_id and len(c.given) != 1,
             "The control input {tensor} needs one list of values",
             "Give one of `int32_false_true`, `fp32_false_true` and `bool_false_true`"),
        Rule("control", "{found[0]}",
             lambda c: not c.is_id and [name for name in c.given if len(getattr(c, name)) != 2],
             "`{found[0]}` of the control input {tensor} needs two values",
             "Give the one for false, then the one for true"),
    ]),
    Table(f"{_UTILS} GetTypedSequenceControlProperties", _controls, [
        Rule("control", "{found[0]}", lambda c: c.is_id and c.given,
             "The correlation id {tensor} has `{found[0]}`", "Give only its `data_type`"),
        Rule("control", "data_type", lambda c: c.is_id and type_name(c.data_type) not in _ID_TYPES,
             "The correlation id {tensor} is {data_type:type}",
             "Make it an integer of 32 or 64 bits, or a string"),
    ]),
    Table(f"{_UTILS} ValidateModelMetrics", "model_metrics.metric_control", [
        Rule("metrics", "metric_identifier", lambda m: not m.metric_identifier.family,
             "A metric control names no metric", "Give it a `metric_identifier` with a `family`"),
        Rule("metrics", "histogram_options", lambda m: not m.histogram_options.buckets,
             "A metric control has no buckets", "Give it `histogram_options` with `buckets`"),
    ]),
    Table("core backend_model.cc GetBackendLibraryProperties", "", [
        Rule("backend", "backend", _meant_backend,
             "Triton has no backend {backend}", 'Write `backend: "{found}"`', write='"{found}"'),
        Rule("runtime", "runtime", lambda c: c.runtime.startswith("../"),
             "`runtime` leads out of the backend's folder", "Give only the library's file name"),
        Rule("runtime", "runtime", lambda c: not _RUNTIME.fullmatch(c.runtime),
             "The runtime {runtime} is none of Triton's", "Remove `runtime` to use the backend's",
             unless="the deployment adds that library"),
    ]),
    Table(f"{_UTILS} ValidateInstanceGroup", "instance_group", [
        Rule("gpus", "gpus", lambda g: g.gpus and g.kind in (g.KIND_CPU, g.KIND_MODEL),
             "An instance group of KIND_CPU or KIND_MODEL lists GPUs", "Remove `gpus`"),
        Rule("gpus", "gpus", lambda g: [number for number in g.gpus if number < 0],
             "There is no GPU {found[0]}", "Number them from 0, or remove `gpus` to use all"),
        Rule("profile", "profile", lambda g: g.model.backend != PLAN and g.profile,
             "Only a TensorRT plan has optimization profiles", "Remove `profile`"),
        Rule("profile", "profile",
             lambda g: [n for n in g.profile if (i := leading_integer(n)) is None or i < 0],
             'The profile "{found[0]}" is no index', 'Give its position, as in "0"',
             subject="{found[0]}"),
    ]),
    Table("core backend_model.cc TritonModel::Create", "parameters", [
        Rule("parameter", "key",
             lambda p: p.key == "TRITON_BATCH_STRATEGY_PATH"
             and p.parent.HasField("sequence_batching"),
             "`sequence_batching` takes no custom batching strategy", "Remove {key}"),
    ]),
)  # fmt: skip

VERSIONS = (
    Table("core model_lifecycle.cc VersionsToLoad", "version_policy", [
        Rule("version", "",
             lambda p: (p.HasField("specific") and not p.specific.versions)
             or (p.HasField("latest") and not p.latest.num_versions),
             "`version_policy` selects no version", "Give `versions` or `num_versions`"),
        Rule("version", "",
             lambda p: p.model.versions and not any(map(p.model.loads, map(int, p.model.versions))),
             "`version_policy` selects no version that is here",
             "Select one of {model.versions:and}", unless="the deployment adds one"),
    ]),
)  # fmt: skip

AFTER_AUTO_COMPLETE = (
    Table(f"{_UTILS} ValidateIOShape", lambda model: model.listed, [
        Rule("unknown", "name", lambda t: not t.name, "An {direction} has no name", "Add `name`"),
        Rule("type", "data_type", lambda t: not t.data_type and _is_final(t),
             "The {subject} has no type", "Add `data_type`"),
        Rule("shape", "dims", lambda t: not t.dims and _is_final(t),
             "The {subject} has no shape", "Add `dims`"),
        Rule("reshape", "reshape.shape",
             lambda t: t.HasField("reshape") and not (t.shape or t.model.batches)
             and (t.spec or t.model.is_ensemble),
             "The {subject} has an empty `reshape`, which needs batching", "Remove `reshape`"),
        Rule("shape", "{shape_field}",
             lambda t: [size for size in (*t.dims, *t.shape) if size < 1 and size != -1],
             "The {subject} has an axis of {found[0]}", "Give a size from 1, or -1 for any"),
        Rule("reshape", "reshape.shape", lambda t: t.dims and _runs(t.dims) != _runs(t.shape),
             "The {subject} has `dims` {dims} and `reshape` {shape}",
             "Give both the same number of elements before, between and after each -1"),
    ]),
    Table(f"{_UTILS} ValidateModelInput", lambda model: model.listed, [
        Rule("format", "format",
             lambda t: t.direction == "input" and t.format and len(t.dims) not in (0, 3),
             "The {subject} has a `format`, which needs three `dims`", "Remove `format`"),
        Rule("shape-tensor", "is_shape_tensor",
             lambda t: t.is_shape_tensor and t.model.backend != PLAN,
             "Only the TensorRT backend has shape tensors",
             "Remove `is_shape_tensor` from the {subject}"),
    ]),
    Table(f"{_UTILS} ValidateNonLinearFormatIO", lambda model: model.listed, [
        Rule("format", "is_non_linear_format_io",
             lambda t: t.is_non_linear_format_io and (t.model.backend != PLAN or len(t.dims) != 3),
             "A non-linear format needs a TensorRT plan and three `dims`",
             "Remove `is_non_linear_format_io` from the {subject}"),
        Rule("format", "is_non_linear_format_io", lambda t: t.is_non_linear_format_io,
             "The {subject} is marked as non-linear",
             "Remove the mark, which auto-complete sets where it applies",
             unless="the engine's build sets such an I/O format"),
    ]),
    Table(f"{_UTILS} ValidateBatchIO", _batch_tensors, [
        Rule("batch-source", "source_input", lambda b: len(b.source_input) != 1,
             "`{keys[0]}` needs one `source_input`", "Name one of the inputs"),
        Rule("batch-source", "source_input",
             lambda b: b.inputs and b.source_input and b.source_input[0] not in b.inputs,
             "The source {source_input[0]} is not among the inputs", "They are {inputs:and}"),
    ]),
    Table(f"{_UTILS} ValidateBatchIO", "batch_input", [
        Rule("batch-input", "data_type",
             lambda b: type_name(b.data_type) not in ("TYPE_INT32", "TYPE_FP32"),
             "A batch input is {data_type:type}", "Make it TYPE_INT32 or TYPE_FP32"),
    ]),
    Table(f"{_UTILS} ValidateBatchIO", "batch_output", [
        Rule("batch-output", "target_name",
             lambda b: b.parent.output
             and sorted(set(b.target_name) - {each.name for each in b.parent.output}),
             "The target {found[0]} is not among the outputs", "Add it to `output`"),
        Rule("batch-output", "target_name", lambda b: _repeated(b.target_name),
             "The target {found} is listed twice", "List it once"),
    ]),
    Table("core sequence_batch_scheduler.cc Create", "sequence_batching.state", [
        Rule("state", "initial_state", lambda s: len(s.initial_state) > 1,
             "The state {input_name} has several initial states", "Keep one"),
        Rule("state", "input_name",
             lambda s: s.initial_state and any(
                 each.initial_state and each.input_name == s.input_name
                 for each in s.parent.state[: s.keys[-1]]),
             "The state {input_name} is listed twice", "List it once"),
    ]),
    Table("core sequence_batch_scheduler.cc GenerateInitialStateData",
          "sequence_batching.state.initial_state", [
        Rule("state-type", "data_type", lambda i: i.data_type != i.parent.data_type,
             "The initial state of {parent.input_name} is {data_type:type}",
             "Give it the state's `data_type`"),
        Rule("state-name", "name", lambda i: not i.name,
             "The initial state of {parent.input_name} has no name", "Add `name`"),
        Rule("state-shape", "dims",
             lambda i: -1 in i.dims or len(i.dims) != len(i.parent.dims)
             or any(own not in (-1, n) for n, own in zip(i.dims, i.parent.dims, strict=True)),
             "The initial state of {parent.input_name} has the shape {dims}",
             "Give the state's {parent.dims}, with a size for each -1"),
        Rule("state-data", "", lambda i: not i.WhichOneof("state_data"),
             "The initial state of {parent.input_name} has no data",
             "Add `zero_data: true` or a `data_file`"),
    ]),
)  # fmt: skip
