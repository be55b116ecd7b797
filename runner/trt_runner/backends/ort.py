"""ONNX Runtime on the CPU: a backend of its own, and the sessions that serve as the reference."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from trt_ci.config import Target
from trt_ci.results import Environment
from trt_runner.backends.base import Backend, Build, Engine, Profile, Refusal, RunError, Tensors

_FATAL_ONLY = 4


class Session(Engine):
    def __init__(self, model: Path | bytes, options: Any, providers: Sequence[Any]) -> None:
        # ONNX Runtime's exceptions have no base class but Exception.
        try:
            self.session = onnxruntime.InferenceSession(
                model, options, providers=providers, enable_fallback=False
            )
        except Exception as error:
            raise RunError(str(error)) from error

    def run(self, feed: Tensors, profile: int = 0) -> Tensors:
        try:
            values = self.session.run(None, feed)
        except Exception as error:
            raise RunError(str(error)) from error
        return dict(zip((out.name for out in self.session.get_outputs()), values, strict=True))


def session_options(*, optimise: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # A builder usually works on the next core.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # The fused INT8 kernels saturate on CPUs without VNNI, which TensorRT's do not.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def cpu_session(model: Path | bytes, *, optimise: bool = False) -> Session:
    """Unoptimised by default, since the optimiser moves the blame for a fault to another node."""
    return Session(model, session_options(optimise=optimise), ["CPUExecutionProvider"])


class OrtCpu(Backend):
    def __init__(self, name: str, target: Target, plugins: Sequence[Path]) -> None:
        self.environment = Environment(backend=name, version=onnxruntime.__version__)

    def build(self, model: Path, profiles: Sequence[Profile]) -> Build:
        try:
            session = cpu_session(model, optimise=True)
        except RunError as error:
            return Build([Refusal("parse", str(error).replace(str(model), model.name))])
        return Build(load=lambda: session)
