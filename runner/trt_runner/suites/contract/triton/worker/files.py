"""The rules for the files that a configuration has Triton read. One that is missing only warns."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trt_runner.backends.releases import Release
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.models.files import is_lfs_pointer
from trt_runner.suites.contract.triton.worker import warmup
from trt_runner.suites.contract.triton.worker.model import ORT, Part, TritonModel
from trt_runner.suites.contract.triton.worker.pbtxt import type_name
from trt_runner.suites.contract.triton.worker.rules import Rule, Table
from trt_runner.workspace.triton_layout import data_path

_CONFINES_LABELS = Release(10, 15)
"""Up to 25.12, whose TensorRT is older than this, Triton reads a label file from anywhere."""
_ADDED = "the deployment adds it"


def _with_file(part: Part, field: str, name: str) -> Part:
    """Returns the part with its file's ``path``, and whether that is ``missing`` or its ``size``.

    Only the layout's files are looked at, since they alone are fetched and part of the cache key.
    """
    model, size, missing = part.model, None, False
    path = data_path(model.file.path, field.rpartition(".")[2], name)
    if model.task and model.layout and path and path in model.layout.named:
        file = _locate(model.task.root, path)
        missing = not (file and (file.is_file() or (file.is_dir() and "default" in field)))
        if file and file.is_file() and not is_lfs_pointer(file):
            size = file.stat().st_size
    return part.having(field=field, path=path, missing=missing, size=size)


def _locate(root: Path, path: str) -> Path | None:
    try:
        return locate(root, path)
    except OutsideRepositoryError:
        return None


def _labels(model: TritonModel) -> Iterator[Part]:
    for output in model.whole.parts("output"):
        if output.label_filename:
            yield _with_file(output, "label_filename", output.label_filename)


def _warmup_data(model: TritonModel) -> Iterator[Part]:
    for entry in (entry for sample in warmup.samples(model) for entry in sample.parts("inputs")):
        if name := entry.value.input_data_file:
            yield _with_file(entry, "value.input_data_file", name).having(tensor=entry.value)


def _state_data(model: TritonModel) -> Iterator[Part]:
    for state in model.whole.parts("sequence_batching.state.initial_state"):
        if state.data_file:
            yield _with_file(state, "data_file", state.data_file).having(tensor=state.fields)


def _model_file(model: TritonModel) -> Iterator[Part]:
    entry, config = model.layout and model.layout.entry, model.config
    if entry and model.loads(int(entry.parent.name)) and not config.cc_model_filenames:
        name = f"{entry.parent.name}/{config.default_model_filename or 'model.onnx'}"
        yield _with_file(model.whole, "default_model_filename", name)


def _bytes_needed(tensor: Any) -> int:
    """Returns the size of its raw values, or 0 for strings."""
    name = type_name(tensor.data_type)
    bits = re.search(r"\d+$", name)
    each = int(bits[0]) // 8 if bits else {"TYPE_BOOL": 1}.get(name, 0)
    return each * math.prod(max(size, 0) for size in tensor.dims)


_DATA = (
    Rule("data-file", "{field}", lambda f: f.missing,
         "There is no file {path}", "Commit it, or correct the name", unless=_ADDED),
    Rule("data-size", "{field}",
         lambda f: f.size is not None and f.size < (needed := _bytes_needed(f.tensor)) and needed,
         "The file {path} has {size} of the {found} bytes that it needs",
         "Write it again as the raw values of {tensor.dims}"),
)  # fmt: skip

MODEL_FILE = (
    Table("onnxruntime_backend onnxruntime.cc LoadModel", _model_file, [
        Rule("model-file", "default_model_filename", lambda f: f.missing,
             "There is no file {path}",
             "Name the model in `default_model_filename`, or rename it", unless=_ADDED),
    ], (ORT,)),
)  # fmt: skip

FILES = (
    Table("core model.cc Model::Init", _labels, [
        Rule("labels", "label_filename",
             lambda f: not (f.path or f.model.predates(_CONFINES_LABELS)),
             "The label file {label_filename} lies outside the model's folder", "Copy it there"),
        Rule("labels", "label_filename", lambda f: f.missing,
             "There is no label file {path}", "Commit it, or correct the name", unless=_ADDED),
    ]),
    Table("core backend_model_instance.cc GenerateWarmupData", _warmup_data, _DATA),
    Table("core sequence_batch_scheduler.cc GenerateInitialStateData", _state_data, _DATA),
)  # fmt: skip
