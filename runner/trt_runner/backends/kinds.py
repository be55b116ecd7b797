"""The backends by name, described without importing their libraries."""

import functools
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from trt_ci.report import Environment
from trt_ci.vocabulary import BackendName, Evidence


@dataclass(frozen=True)
class Kind:
    implementation: str
    """``module:class`` in ``backends.worker``."""
    title: str
    on_gpu: bool = True
    """Whether it runs models on a GPU."""
    built: Evidence = "built"
    """What a model's acceptance by it rests on."""
    newest_opset: int | None = None
    """The newest that NVIDIA documents. TensorRT builds later ones without a word."""

    def executes(self, environment: Environment) -> bool:
        return not self.on_gpu or environment.gpu is not None

    @property
    def ran(self) -> Evidence:
        return "executed" if self.on_gpu else "cpu"


KINDS: dict[str, Kind] = {
    "tensorrt": Kind("tensorrt:TensorRT", "TensorRT", newest_opset=25),
    "tensorrt-rtx": Kind("tensorrt:TensorRT", "TensorRT-RTX", newest_opset=25),
    "ort-tensorrt": Kind("ort_gpu:OrtGpu", "ONNX Runtime with TensorRT"),
    "ort-cuda": Kind("ort_gpu:OrtGpu", "ONNX Runtime with CUDA"),
    "ort-cpu": Kind("ort:OrtCpu", "ONNX Runtime", on_gpu=False, built="cpu"),
    "torch-tensorrt": Kind("torch_tensorrt:TorchTensorRT", "Torch-TensorRT"),
}
_LIBRARIES = ("tensorrt", "onnx", "polygraphy", "numpy", "ml_dtypes", "nvidia_cud")
_STANDARD = re.compile(r"tensorrt(_cu\d+)?-")


def candidates(name: BackendName) -> list[BackendName]:
    """The backends to try in turn. One that was asked for by name has no fallback."""
    if name != "auto":
        return [name]
    standard = any(map(_STANDARD.match, installed_libraries()))
    return ["tensorrt", "tensorrt-rtx"] if standard else ["tensorrt-rtx"]


@functools.cache
def installed_libraries() -> list[str]:
    """``name-version`` of each installed package that can change a verdict."""
    # The folder's name holds both, and is far quicker to read than the metadata inside it.
    folders = (Path(str(getattr(found, "_path", ""))) for found in metadata.distributions())
    return sorted(folder.stem for folder in folders if folder.name.lower().startswith(_LIBRARIES))
