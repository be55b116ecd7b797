"""The rules for ``model_warmup``, whose requests must succeed for the model to load."""

import difflib
from collections.abc import Iterator

from trt_runner.suites.contract.triton.worker import ranges
from trt_runner.suites.contract.triton.worker.model import ORT, PLAN, Part, TritonModel, alike
from trt_runner.suites.contract.triton.worker.rules import Rule, Table
from trt_runner.suites.contract.triton.worker.settings import on_gpu


def samples(model: TritonModel) -> Iterator[Part]:
    """Yields the samples that Triton runs, each with the inputs that it lacks and has too many."""
    groups = model.config.instance_group
    if model.is_ensemble or (groups and all(group.passive for group in groups)):
        return
    # No scheduler takes part, so a sample gives the control inputs and states too.
    inputs = [b for b in model.bindings if b.direction == "input" and b.role != "batch"]
    needed = [
        b.name
        for b in inputs
        if not getattr(b, "optional", False) and (b.spec or b.role == "listed")
    ]
    known = {b.name for b in inputs}
    for sample in model.whole.parts("model_warmup"):
        if sample.batch_size:
            missing = [name for name in needed if name not in sample.inputs]
            yield sample.having(missing=missing, extra=set(sample.inputs) - known)


def _inputs(model: TritonModel) -> Iterator[Part]:
    listed = {each.name: each for each in model.listed if each.direction == "input"}
    for sample in samples(model):
        for entry in sample.parts("inputs"):
            meant = difflib.get_close_matches(entry.key, sample.missing, 1, 0)
            yield entry.having(
                title=f"warm-up input {entry.key}",
                listed=listed.get(entry.key),
                extra=entry.key in sample.extra,
                meant="".join(meant),
            )


def _outside(entry: Part) -> str:
    """Describes a size outside all profiles, since a request needs only one that fits."""
    if not (entry.listed and entry.listed.plain) or entry.listed.HasField("reshape"):
        return ""
    shape = [entry.parent.batch_size] * entry.model.batches + list(entry.value.dims)
    found = [ranges.outside(profile, entry.key, shape) for profile in entry.model.chosen_profiles]
    return found[0] if found and all(found) else ""


def _too_many(sample: Part) -> int:
    """Returns the largest batch, if the sample's is larger."""
    most = max(sample.model.config.max_batch_size, 1)
    return most if sample.batch_size > most else 0


WARMUP = (
    Table("core infer_request.cc ValidateRequestInputs", samples, [
        Rule("warmup-missing", "inputs", lambda s: not s.extra and s.missing,
             "The warm-up {name} gives no {found:and}", "Add an entry to its `inputs` for each"),
    ]),
    Table("core infer_request.cc ValidateRequestInputs", _inputs, [
        Rule("warmup-unknown", "key", lambda i: i.extra and i.meant,
             "The warm-up gives {key}, which is no input", "Write {meant:quoted} in its place",
             write="{meant:quoted}"),
    ]),
    Table("core backend_model_instance.cc GenerateWarmupData", _inputs, [
        Rule("warmup-shape", "value.dims", lambda i: any(size < 0 for size in i.value.dims),
             "The {title} has the shape {value.dims}", "Give a size for each axis"),
        Rule("warmup-data", "value", lambda i: not i.value.WhichOneof("input_data_type"),
             "The {title} has no data", "Add `zero_data`, `random_data` or `input_data_file`"),
    ]),
    Table("core infer_request.cc Normalize", _inputs, [
        Rule("warmup-type", "value.data_type",
             lambda i: i.listed and i.listed.data_type not in (0, i.value.data_type),
             "The {title} is {value.data_type:type}, not {listed.data_type:type}",
             "Give it the input's `data_type`", write="{listed.data_type:type}"),
        Rule("warmup-shape", "value.dims",
             lambda i: i.listed and i.listed.dims and not alike(i.listed.dims, i.value.dims),
             "The {title} has the shape {value.dims}, not {listed.dims}",
             "Give the input's `dims`, with a size for each -1"),
    ]),
    Table("tensorrt_backend instance_state.cc Run", samples, [
        Rule("warmup-batch", "batch_size", _too_many,
             "The warm-up {name} has a batch of {batch_size}",
             "Write `batch_size: {found}`, or raise `max_batch_size`", write="{found}"),
    ], (PLAN, ORT)),
    Table("tensorrt_backend instance_state.cc EvaluateTensorRTContext", _inputs, [
        Rule("warmup-unknown", "key", lambda i: i.extra,
             "The warm-up gives {key}, which is no input", "Remove it",
             unless="its shape happens to fit the engine's first tensor"),
        Rule("warmup-shape", "value.dims", lambda i: not _too_many(i.parent) and _outside(i),
             "The {title} has {found}", "Give a size in that range, or widen it"),
    ], (PLAN,)),
    Table("onnxruntime_backend onnxruntime.cc SetInputTensors", _inputs, [
        Rule("warmup-unknown", "key", lambda i: i.extra,
             "The warm-up gives {key}, which is no input", "Remove it"),
        # On a GPU, Gather answers an index that is out of range with zeros.
        Rule("warmup-data", "value.random_data",
             lambda i: i.value.random_data and not on_gpu(i.model)
             and i.listed and i.listed.spec and i.listed.spec.table,
             "The {title} is random bytes, but indexes a table of {found} rows",
             "Write `zero_data: true`", unless="the model keeps its indices in range"),
    ], (ORT,)),
)  # fmt: skip
