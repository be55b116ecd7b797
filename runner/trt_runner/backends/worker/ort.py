"""ONNX Runtime on the CPU: a backend of its own, and the sessions that serve as the reference."""

import copy
import ctypes
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from trt_ci.config.schema import Target
from trt_ci.report import Environment
from trt_runner.backends.worker.backend import Backend, Build, Engine, Rejection, RunError, Tensors
from trt_runner.models.profiles import OptimizationProfile

_FATAL_ONLY = 4
# In 1.32 it crashes on some FP16 models that hold an LSTM or attention.
_CRASHING = ["FuseFp16InitializerToFp32NodeTransformer"]
_BEYOND_NUMPY = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")


class Session(Engine):
    def __init__(self, model: Path | bytes, options: Any, providers: Sequence[Any]) -> None:
        # ONNX Runtime's exceptions have no base class but Exception.
        try:
            self.session = onnxruntime.InferenceSession(
                model,
                options,
                providers=providers,
                enable_fallback=False,
                disabled_optimizers=_CRASHING,
            )
        except Exception as error:
            raise RunError(str(error)) from error
        self._outputs = [output.name for output in self.session.get_outputs()]
        bound = (*self.session.get_inputs(), *self.session.get_outputs())
        self._as_bytes = any(_BEYOND_NUMPY.fullmatch(value.type) for value in bound)

    def run(self, feed: Tensors, profile: int = 0) -> Tensors:
        try:
            if self._as_bytes:
                given = {name: _to_value(array) for name, array in feed.items()}
                values = list(map(_to_array, self.session.run_with_ort_values(None, given)))
            else:
                values = self.session.run(None, feed)
        except Exception as error:
            raise RunError(str(error)) from error
        # For an output that is also an input, ONNX Runtime 1.23 returns the caller's own memory.
        pairs = zip(self._outputs, values, strict=True)
        return {name: copy.deepcopy(value) if name in feed else value for name, value in pairs}


def _to_value(array: Any) -> Any:
    """ONNX Runtime's own conversions know only the types that NumPy has."""
    from onnx import numpy_helper

    tensor = numpy_helper.from_array(np.asarray(array))
    if tensor.string_data:
        raise RunError("strings cannot be fed together with a type that NumPy lacks")
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(tensor.dims), tensor.data_type)
    size = min(len(tensor.raw_data), value.tensor_size_in_bytes())
    ctypes.memmove(value.data_ptr(), tensor.raw_data, size)
    return value


def _to_array(value: Any) -> Any:
    from onnx import TensorProto, numpy_helper

    if not _BEYOND_NUMPY.fullmatch(value.data_type()):
        return value.numpy()
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw)
    return numpy_helper.to_array(tensor)


def session_options(*, optimize: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # A builder usually works on the next core.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # In the order of the file, so that a tensor is freed as soon as its last reader has run.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    return options


def cpu_session(
    model: Path | bytes, *, optimize: bool = False, data_folder: Path | None = None
) -> Session:
    """Unoptimized by default, since the optimizer moves the blame for a failure to another node.

    ``data_folder`` holds the model's external data, where that is not beside it.
    """
    options = session_options(optimize=optimize)
    if data_folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(data_folder))
    # The fused INT8 kernels saturate on CPUs without VNNI, which TensorRT's do not. A GPU's session
    # must not have this entry, which folds the weights' DequantizeLinear away.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if not optimize:
        _register_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
        # A pattern takes one more block for each shape, beside those of the first run.
        options.enable_mem_pattern = False
    return Session(model, options, ["CPUExecutionProvider"])


@functools.cache
def _register_arena() -> None:
    """A session's own arena keeps the memory of its largest run, and a check has several."""
    kind, memory = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    place = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, memory)
    onnxruntime.create_and_register_allocator(place, onnxruntime.OrtArenaCfg({}))


class OrtCpu(Backend):
    def __init__(self, name: str, target: Target, plugins: Sequence[Path]) -> None:
        self.environment = Environment(backend=name, version=onnxruntime.__version__)

    def build(self, model: Path, profiles: Sequence[OptimizationProfile]) -> Build:
        try:
            session = cpu_session(model, optimize=True)
        except RunError as error:
            return Build([Rejection("parse", str(error).replace(str(model), model.name))])
        return Build(load=lambda: session)
