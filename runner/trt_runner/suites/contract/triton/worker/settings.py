"""The two backends' rules for instances, parameters, accelerators and CUDA graphs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from trt_runner.suites.contract.triton.worker.model import ORT, PLAN, Part, TritonModel
from trt_runner.suites.contract.triton.worker.pbtxt import leading_integer
from trt_runner.suites.contract.triton.worker.rules import Rule, Table


@dataclass(frozen=True)
class Values:
    """What one key of ``parameters`` takes."""

    description: str
    take: Callable[[str], object]


def _one_of(*words: str) -> Values:
    return Values(" or ".join(words), words.__contains__)


def _up_to(most: int) -> Values:
    return Values(f"0 to {most}", lambda text: leading_integer(text) in range(most + 1))


_TEXT = Values("any text", lambda text: True)
_INTEGER = Values("an integer", lambda text: leading_integer(text) is not None)
_BOOLEAN = Values(
    "true or false", lambda text: text.lower() in ("true", "on", "1", "false", "off", "0")
)

OF_PLAN = {"execution_context_allocation_strategy": _one_of("STATIC", "ON_PROFILE_CHANGE")}
OF_ORT = {
    "execution_mode": _up_to(1),
    "intra_op_thread_count": _INTEGER,
    "inter_op_thread_count": _INTEGER,
    "enable_mem_arena": _BOOLEAN,
    "enable_mem_pattern": _BOOLEAN,
}
OF_ORT_ON_GPU = {"cudnn_conv_algo_search": _up_to(2), "arena_extend_strategy": _up_to(1)}

_TENSORRT_INTEGERS = """
    max_workspace_size_bytes trt_max_partition_iterations trt_min_subgraph_size trt_dla_core
    trt_builder_optimization_level trt_auxiliary_streams trt_ep_context_embed_mode
"""
_TENSORRT_BOOLEANS = """
    int8_use_native_calibration_table trt_dla_enable trt_engine_cache_enable trt_dump_subgraphs
    trt_force_sequential_engine_build trt_context_memory_sharing_enable trt_timing_cache_enable
    trt_layer_norm_fp32_fallback trt_force_timing_cache trt_detailed_build_log trt_sparsity_enable
    trt_build_heuristics_enable trt_cuda_graph_enable trt_dump_ep_context_model
"""
_TENSORRT_TEXTS = """
    int8_calibration_table_name trt_engine_cache_path trt_engine_cache_prefix trt_timing_cache_path
    trt_tactic_sources trt_extra_plugin_lib_paths trt_profile_min_shapes trt_profile_max_shapes
    trt_profile_opt_shapes trt_ep_context_file_path
"""
OF_ACCELERATORS = {
    "tensorrt": {
        "precision_mode": _one_of("FP32", "FP16", "BF16", "INT8"),
        **dict.fromkeys(_TENSORRT_INTEGERS.split(), _INTEGER),
        **dict.fromkeys(_TENSORRT_BOOLEANS.split(), _BOOLEAN),
        **dict.fromkeys(_TENSORRT_TEXTS.split(), _TEXT),
    },
    "cuda": dict.fromkeys(("do_copy_in_default_stream", "use_ep_level_unified_stream"), _BOOLEAN),
}
"""For ONNX Runtime's GPU accelerators. Only ``cuda`` passes other keys on."""


_ACCELERATORS = "optimization.execution_accelerators"


def on_gpu(model: TritonModel) -> bool:
    """Whether an instance runs on a GPU, if the server has one."""
    groups = model.config.instance_group
    return not groups or any(group.kind in (group.KIND_AUTO, group.KIND_GPU) for group in groups)


def _parameter(model: TritonModel, key: str) -> str:
    given = model.config.parameters
    return str(given[key].string_value) if key in given else ""


def _spans_gpus(model: TritonModel) -> bool:
    return _parameter(model, "enable_multi_device").lower() in ("true", "1")


def _wanted(known: Mapping[str, Values], key: str, value: str) -> str:
    """Describes the values that a key takes, if this is none of them."""
    return known[key].description if key in known and not known[key].take(value) else ""


def _wanted_by_backend(entry: Part) -> str:
    known = OF_PLAN
    if entry.model.backend == ORT:
        known = OF_ORT | (OF_ORT_ON_GPU if on_gpu(entry.model) else {})
    return _wanted(known, entry.key, entry.value.string_value)


def _gpu_accelerators(model: TritonModel) -> Iterator[Part]:
    if on_gpu(model):
        yield from model.whole.parts(f"{_ACCELERATORS}.gpu_execution_accelerator")


def _accelerator_parameters(model: TritonModel) -> Iterator[Part]:
    for accelerator in _gpu_accelerators(model):
        known = OF_ACCELERATORS.get(accelerator.name, {})
        yield from (entry.having(known=known) for entry in accelerator.parts("parameters"))


def _graph_specs(model: TritonModel) -> Iterator[Part]:
    most = model.config.max_batch_size
    for spec in model.whole.parts("optimization.cuda.graph_spec"):
        if spec.parent.graphs:
            lower = spec.graph_lower_bound if spec.HasField("graph_lower_bound") else spec.fields
            yield spec.having(lower=lower, least=min(most, 1), most=most)


def _unbounded(spec: Part) -> list[str]:
    """Returns the inputs whose shape does not lie at or above its lower bound, from 0."""

    def bounded(name: str) -> bool:
        shape, lower = spec.input[name].dim, spec.lower.input
        if name not in lower or len(lower[name].dim) != len(shape):
            return False
        return all(0 <= low <= size for low, size in zip(lower[name].dim, shape, strict=True))

    return [name for name in sorted(spec.input) if not bounded(name)]


SETTINGS = (
    Table("tensorrt_backend instance_state.cc ModelInstanceState", "instance_group", [
        Rule("instance", "kind", lambda g: _spans_gpus(g.model) and g.kind != g.KIND_MODEL,
             "`enable_multi_device` needs instances of KIND_MODEL", "Write `kind: KIND_MODEL`"),
        Rule("instance", "kind",
             lambda g: g.kind in (g.KIND_CPU, g.KIND_MODEL) and not _spans_gpus(g.model)
             and g.Kind.Name(g.kind),
             "An instance is of {found}, but a plan runs only on a GPU",
             "Write `kind: KIND_GPU`, or serve the model with ONNX Runtime"),
    ], (PLAN,)),
    Table("tensorrt_backend model_state.cc ParseMultiDeviceParameters", "", [
        Rule("multi-device", "parameters",
             lambda c: _spans_gpus(c.model) and not (
                 c.instance_group and "," in _parameter(c.model, "multi_device_gpus").strip(", ")),
             "`enable_multi_device` needs two GPUs or more, and an instance group",
             "List them in the parameter `multi_device_gpus`, and add a group of KIND_MODEL"),
    ], (PLAN,)),
    Table("backend backend_model.cc ParseModelConfig", "input", [
        Rule("optional", "optional", lambda t: t.optional,
             "The input {name} is optional, which no input of a plan can be", "Remove `optional`"),
    ], (PLAN,)),
    Table("tensorrt_backend instance_state.cc ValidateGraphSpec", _graph_specs, [
        Rule("graph-batch", "batch_size",
             lambda s: not s.least <= s.lower.batch_size <= s.batch_size <= s.most,
             "A CUDA graph is for batches of {lower.batch_size} to {batch_size}",
             "Give a range from {least}, and within `max_batch_size`"),
        Rule("graph-shape", "input", _unbounded,
             "A CUDA graph's shape for {found[0]} is not valid",
             "Give sizes from 0, and in a `graph_lower_bound` one for each that is no larger"),
    ], (PLAN,)),
    Table("onnxruntime_backend onnxruntime.cc ModelState", "parameters", [
        Rule("parameter", "value.string_value", _wanted_by_backend,
             'The parameter {key} is "{value.string_value}"', "Give {found}"),
    ], (PLAN, ORT)),
    Table("onnxruntime_backend onnxruntime.cc LoadModel", _gpu_accelerators, [
        Rule("accelerator", "name", lambda a: a.name not in OF_ACCELERATORS,
             "There is no GPU accelerator {name}", "Write tensorrt or cuda"),
    ], (ORT,)),
    Table("onnxruntime_backend onnxruntime.cc LoadModel", _accelerator_parameters, [
        Rule("accelerator", "key", lambda p: p.parent.name == "tensorrt" and p.key not in p.known,
             "The TensorRT accelerator has no parameter {key}", "Correct or remove it"),
        Rule("accelerator", "value", lambda p: _wanted(p.known, p.key, p.value),
             'The accelerator\'s {key} is "{value}"', "Give {found}"),
    ], (ORT,)),
    Table("onnxruntime_backend onnxruntime.cc LoadModel",
          f"{_ACCELERATORS}.cpu_execution_accelerator", [
        Rule("accelerator", "name", lambda a: a.name != "openvino",
             "There is no CPU accelerator {name}", "Write openvino, or remove it"),
    ], (ORT,)),
)  # fmt: skip
