"""Loads a model file, and either describes it or names the cause why it is no whole model."""

import hashlib
import math
from collections import Counter

from onnx import TensorProto, ValueInfoProto, helper

from trt_runner.isolation.workers.channel import activity
from trt_runner.models.facts import Inspection, ModelFacts, ModelFile, TensorSpec
from trt_runner.models.files import InvalidModelError
from trt_runner.models.kv_cache import with_cache_marked
from trt_runner.models.onnx import flow, validity, walk
from trt_runner.models.onnx.domains import domain_of
from trt_runner.models.onnx.precision import precisions_of
from trt_runner.models.onnx.validity import Loads
from trt_runner.models.onnx.weights import data_files
from trt_runner.models.onnx.working_graph import WorkingGraph

_LARGEST_SHAPE_INPUT = 64
_MOST_SCALES = 8


def inspect(where: ModelFile, loads: Loads) -> Inspection:
    external: list[str] = []
    try:
        with activity("reading the model"):
            model = validity.read(where.file)
            external = data_files(model)
            validity.check_data(model, where)
            validity.check_versions(model, loads)
            files = (where.file, *(where.file.parent / name for name in external))
            size = sum(file.stat().st_size for file in files)
            ir_version, working = model.ir_version, WorkingGraph(model, where.file.parent, None)
            del model
            validity.check_graph(working, where.file, loads)
    except InvalidModelError as error:
        problem = f"{where.shown} {error}"
        return Inspection(kind=error.kind, problem=problem, external_files=external)
    return Inspection(facts=_facts(working, ir_version, size), external_files=external)


def _spec(value: ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        kind = (value.type.WhichOneof("value") or "tensor_type").removesuffix("_type")
        return TensorSpec(name=value.name, dtype=kind, dims=None)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "string")
    return TensorSpec(name=value.name, dtype=dtype, dims=walk.dims_of(value.type))


def _input(value: ValueInfoProto, working: WorkingGraph, deciding: set[str]) -> TensorSpec:
    spec = _spec(value)
    dims, table = spec.dims or [], domain_of(spec, working).smallest_table
    sizes = [dim for dim in dims if isinstance(dim, int)]
    small = len(sizes) == len(dims) <= 1 and 0 < math.prod(sizes) <= _LARGEST_SHAPE_INPUT
    is_integer = spec.dtype in ("int32", "int64") and spec.dims is not None
    return spec.but(table=table, is_shape=spec.name in deciding and is_integer and small)


def _output(value: ValueInfoProto, working: WorkingGraph) -> TensorSpec:
    spec = _spec(value)
    pairs = zip(spec.dims or [], working.dims(spec.name) or [], strict=False)
    # An axis that is named after an input's is compared with that input by the probes.
    sizes = (None if name in working.input_axes else dim for name, dim in pairs)
    return spec.but(inferred=[n if n and isinstance(n, int) else None for n in sizes])


def _topology(working: WorkingGraph) -> str:
    """Returns a digest of all that decides shapes. Only small float constants, as scales, do."""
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
        [_input(value, working, deciding) for value in model.graph.input],
        [_output(value, working) for value in model.graph.output],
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
