"""Loads a model file, and either describes it or names the cause why it is no whole model."""

import hashlib
import math
import re
from collections import Counter
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, ValueInfoProto, helper
from onnx.external_data_helper import uses_external_data

from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.facts import Inspection, ModelFacts, ModelFile, TensorSpec
from trt_runner.models.files import LFS_ADVICE, InvalidModelError, is_lfs_pointer, require_content
from trt_runner.models.kv_cache import with_cache_marked
from trt_runner.models.onnx import flow, walk
from trt_runner.models.onnx.domains import domain_of
from trt_runner.models.onnx.precision import precisions_of
from trt_runner.models.onnx.validity import Loads, check_graph, check_versions
from trt_runner.models.onnx.weights import byte_size, place_of, read_model
from trt_runner.models.onnx.working_graph import WorkingGraph

_LARGEST_PROTOBUF = 2**31
_LARGEST_SHAPE_INPUT = 64
_MOST_SCALES = 8


def inspect(where: ModelFile, loads: Loads) -> Inspection:
    external: list[str] = []
    try:
        with activity("reading the model"):
            model = _read(where.file)
            external = sorted({place_of(t)[0] for t in _tensors(model) if uses_external_data(t)})
            _check_data(model, where)
            check_versions(model, loads)
            size = sum(
                file.stat().st_size
                for file in (where.file, *(where.file.parent / e for e in external))
            )
            ir_version, working = model.ir_version, WorkingGraph(model, where.file.parent, None)
            del model
            check_graph(working, where.file, loads)
    except InvalidModelError as error:
        problem = f"{where.shown} {error}"
        return Inspection(kind=error.kind, problem=problem, external_files=external)
    return Inspection(facts=_facts(working, ir_version, size), external_files=external)


def _read(file: Path) -> ModelProto:
    require_content(file)
    if (size := file.stat().st_size) >= _LARGEST_PROTOBUF:
        raise InvalidModelError(
            "file-too-large", "exceeds ONNX's 2 GB a file. Save it with external data."
        )
    try:
        model = read_model(file)
    except DecodeError:
        model = ModelProto()
    # The opsets come last in the file, so a cut between two fields loses them.
    if not (model.HasField("graph") and model.opset_import):
        raise InvalidModelError(
            "damaged-file",
            f"({size:,} bytes) is truncated or corrupt, or is no ONNX file. Export or copy it "
            "again, and check that git treats it as binary.",
        )
    return model


def _tensors(model: ModelProto) -> list[TensorProto]:
    tensors = list(walk.stored_tensors(model))
    for tensor in tensors:
        try:
            if min([*tensor.dims, place_of(tensor)[1]]) < 0:
                raise ValueError
        except (KeyError, ValueError):
            cause = (
                f"is an invalid graph: the tensor {tensor.name} has no valid type, shape or offset."
            )
            raise InvalidModelError("invalid-graph", f"{cause} Export it again.") from None
    return tensors


def _check_data(model: ModelProto, where: ModelFile) -> None:
    needed: dict[str, int] = {}
    for tensor in walk.stored_tensors(model):
        if uses_external_data(tensor):
            location, offset, length = place_of(tensor)
            needed[location] = max(needed.get(location, 0), offset + length)
        elif not _is_whole(tensor):
            cause = (
                f"is an invalid graph: the tensor {tensor.name} does not have the data for its "
                "shape."
            )
            raise InvalidModelError("invalid-graph", f"{cause} Export it again.")
    for location, end in needed.items():
        keeps = f"keeps its weights in the external data file {location}, which"
        try:
            if Path(location).is_absolute() or ".." in re.split(r"[/\\]", location):
                raise OutsideRepositoryError
            file = locate(where.root, str(where.file.parent.relative_to(where.root) / location))
        except OutsideRepositoryError:
            cause = (
                f"{keeps} lies outside the model's folder or the repository. Put it beside the "
                "model."
            )
            raise InvalidModelError("external-data-outside", cause) from None
        if not file.is_file():
            raise InvalidModelError(
                "missing-external-data", f"{keeps} is missing. Commit it beside the model."
            )
        if is_lfs_pointer(file):
            raise InvalidModelError("LFS-pointer", f"{keeps} is a Git LFS pointer. {LFS_ADVICE}")
        if file.stat().st_size < end:
            cause = (
                f"{keeps} is truncated: it has {file.stat().st_size:,} of {end:,} bytes. Export "
                "both again."
            )
            raise InvalidModelError("truncated-external-data", cause)


def _is_whole(tensor: TensorProto) -> bool:
    if tensor.HasField("raw_data"):
        return len(tensor.raw_data) == byte_size(tensor)
    try:
        onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        return False
    return True


def _spec(value: ValueInfoProto, deciding: set[str]) -> TensorSpec:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        kind = (value.type.WhichOneof("value") or "tensor_type").removesuffix("_type")
        return TensorSpec(name=value.name, dtype=kind, dims=None)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "string")
    if not tensor.HasField("shape"):
        return TensorSpec(name=value.name, dtype=dtype, dims=None)
    dims: list[int | str | None] = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    sizes = [dim for dim in dims if isinstance(dim, int)]
    small = len(sizes) == len(dims) and 0 < math.prod(sizes) <= _LARGEST_SHAPE_INPUT
    is_shape = value.name in deciding and dtype in ("int32", "int64") and small and len(dims) <= 1
    return TensorSpec(name=value.name, dtype=dtype, dims=dims, is_shape=is_shape)


def _with_table(spec: TensorSpec, working: WorkingGraph) -> TensorSpec:
    return spec.but(table=domain_of(spec, working).smallest_table)


def _with_sizes(spec: TensorSpec, working: WorkingGraph) -> TensorSpec:
    dims = working.types[spec.name].tensor_type.shape.dim if spec.name in working.types else []
    # An axis that is named after an input's is compared with that input by the probes.
    named = {
        d.dim_param for value in working.model.graph.input for d in value.type.tensor_type.shape.dim
    }
    pairs = zip(spec.dims or [], dims, strict=False)
    return spec.but(
        inferred=[None if name in named else dim.dim_value or None for name, dim in pairs]
    )


def _topology(working: WorkingGraph) -> str:
    """Of a float constant only a few values, such as a Resize's scales, can decide a shape."""
    digest = hashlib.sha256()
    for node in working.model.graph.node:
        digest.update(node.SerializeToString())
    for tensor in working.model.graph.initializer:
        decides = tensor.data_type == TensorProto.INT64 or math.prod(tensor.dims) <= _MOST_SCALES
        digest.update(tensor.SerializeToString() if decides else repr(list(tensor.dims)).encode())
    return digest.hexdigest()


def _facts(working: WorkingGraph, ir_version: int, size: int) -> ModelFacts:
    model = working.model
    deciding = flow.shape_deciding(working)
    precision, mixed = precisions_of(working)
    producer = {"producer": f"{model.producer_name} {model.producer_version}".strip()}
    inputs, outputs = with_cache_marked(
        working.flow,
        [_with_table(_spec(value, deciding), working) for value in model.graph.input],
        [_with_sizes(_spec(value, set()), working) for value in model.graph.output],
    )
    return ModelFacts(
        inputs=inputs,
        outputs=outputs,
        precision=precision,
        mixed=mixed,
        ir_version=ir_version,
        opsets={entry.domain or "ai.onnx": entry.version for entry in model.opset_import},
        metadata=producer | {entry.key: entry.value[:1000] for entry in model.metadata_props},
        operators=dict(Counter(node.op_type for node in working.nodes.values())),
        size=size,
        topology=_topology(working),
    )
