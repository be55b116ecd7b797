"""The values that Triton's backends take for each key of ``parameters``."""

import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Values:
    description: str
    take: Callable[[str], object]


def leading_integer(text: str) -> int | None:
    """Returns what C++'s ``stoi`` reads, which ignores whatever follows the number."""
    found = re.match(r"\s*[+-]?[0-9]{1,100}", text)
    return int(found[0]) if found else None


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
