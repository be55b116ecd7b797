"""ONNX Runtime on a GPU, through its TensorRT or its CUDA provider."""

import contextlib
import ctypes
import importlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import TensorProto
from packaging.version import Version

from trt_ci.config.schema import Target
from trt_ci.report import Environment
from trt_ci.results import Node
from trt_runner.backends.gpu import find_gpu
from trt_runner.backends.native_text import plain
from trt_runner.backends.worker import cuda, device
from trt_runner.backends.worker.backend import (
    Backend,
    BackendUnavailableError,
    Build,
    Engine,
    Placement,
    Rejection,
    RunError,
    Tensors,
)
from trt_runner.backends.worker.ort import Session, session_options
from trt_runner.models.onnx import walk
from trt_runner.models.profiles import OptimizationProfile

TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"
_TRIAL = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
_NO_PROFILE = "has no associated shape profiles"
_NO_ENGINE = re.compile(r"(failed to|could not) (create|build) engine", re.IGNORECASE)
_KEEPS_OPT_AND_MAX = Version("1.32")
"""Earlier releases may swap the two for a shape input, from TensorRT 10.11 on."""
TELLS_PLACEMENT = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")
"""From 1.24 on, which PyPI does not have for Python 3.10."""
_STDERR = 2


class OrtGpu(Backend):
    def __init__(self, name: str, target: Target, plugins: Sequence[Path]) -> None:
        self._provider = TENSORRT if name == "ort-tensorrt" else CUDA
        self._options = target_options(target, plugins)
        # The TensorRT provider has no option for TF32, which has only FP16's precision.
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
        onnxruntime.preload_dlls()
        if self._provider == TENSORRT:
            # Importing the wheel loads its libraries, which are on no search path.
            with contextlib.suppress(ImportError):
                importlib.import_module("tensorrt_libs")
        gpu = find_gpu()
        try:
            self._session(onnx.parser.parse_model(_TRIAL).SerializeToString(), {})
            if gpu is None:
                raise RunError("the driver shows no device")
        except RunError as error:
            more = " 'tensorrt<11'" if self._provider == TENSORRT else ""
            major = (getattr(onnxruntime, "cuda_version", "") or "").partition(".")[0]
            driver = f", a driver for CUDA {major}," if major else ""
            raise BackendUnavailableError(
                f"The backend {name} cannot start: {plain(str(error))}. It needs an NVIDIA GPU"
                f"{'' if gpu else ' (this machine has none)'}{driver} and "
                f"`pip install 'onnxruntime-gpu[cuda,cudnn]'{more}`."
            ) from error
        if not TELLS_PLACEMENT:
            raise BackendUnavailableError(
                f"The backend {name} needs ONNX Runtime 1.24 or later to tell where each node "
                f"runs, not {onnxruntime.__version__}. Upgrade it, which on PyPI takes Python "
                "3.11, or use the backend tensorrt."
            )
        if target.keep_gpu_memory:
            cuda.keep_memory()
        self.environment = Environment(
            backend=name,
            version=onnxruntime.__version__,
            gpu=gpu.name,
            tensorrt=_tensorrt_version() if self._provider == TENSORRT else None,
        )

    def build(self, model: Path, profiles: Sequence[OptimizationProfile]) -> Build:
        device.require_usable()
        try:
            if self._provider == CUDA:
                sessions = [self._session(model, {})]
            else:
                flags = precision_options(onnx.load(model, load_external_data=False))
                # The provider runs only a session's first profile.
                sessions = [
                    self._profiled(model, flags, p) for p in profiles or [OptimizationProfile()]
                ]
        except RunError as error:
            device.examine(str(error), "building the model")
            return Build([Rejection("parse", str(error).replace(str(model), model.name))])
        return Build(
            load=lambda: _Sessions(sessions), placement=placement_of(sessions[0], self._provider)
        )

    def _profiled(
        self, model: Path, flags: dict[str, str], profile: OptimizationProfile
    ) -> Session:
        try:
            return self._session(model, flags | profile_options(profile))
        except RunError as error:
            if _NO_PROFILE not in str(error):
                raise
        # A later partition has dynamic inputs of its own. With no profile, it builds as it runs.
        return self._session(model, flags)

    def _session(self, model: Path | bytes, options: dict[str, str]) -> Session:
        providers: list[tuple[str, dict[str, str]]] = [(CUDA, {"use_tf32": "0"})]
        if self._provider == TENSORRT:
            providers.insert(0, (TENSORRT, self._options | options))
        with _with_logged_reason():
            made = Session(model, recording_options(), providers)
        # A provider that cannot start is dropped without an error, and the CPU takes its place.
        if dropped := [name for name, _ in providers if name not in made.session.get_providers()]:
            raise RunError(f"{dropped[0]} did not start")
        return made


class _Sessions(Engine):
    def __init__(self, by_profile: Sequence[Session]) -> None:
        self._sessions = by_profile

    def run(self, feed: Tensors, profile: int = 0) -> Tensors:
        with _examined(feed), _with_logged_reason():
            return self._session(profile).run(feed)

    def timer(self, feed: Tensors, profile: int = 0) -> Callable[[], float]:
        """The first run may build an engine. The timed ones are spared the capture of its log."""
        self.run(feed, profile)
        timed = self._session(profile).timer(feed)

        def once() -> float:
            with _examined(feed):
                return timed()

        return once

    def _session(self, profile: int) -> Session:
        return self._sessions[profile if len(self._sessions) > 1 else 0]


@contextlib.contextmanager
def _examined(feed: Tensors) -> Iterator[None]:
    device.require_usable()
    try:
        yield
    except RunError as error:
        device.examine(str(error), device.running(feed))
        raise


@contextlib.contextmanager
def _with_logged_reason() -> Iterator[None]:
    """The provider only says that it made no engine. TensorRT's reason goes to standard error."""
    try:
        with _captured_stderr() as log:
            yield
    except RunError as error:
        reasons = [line for line in log if re.search("ERROR|(?i:insufficient)", line)]
        if reasons and _NO_ENGINE.search(str(error)):
            raise RunError(" ".join([str(error), *reasons[-5:]])) from error
        raise


def recording_options() -> Any:
    options = session_options(optimize=True)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return options


def placement_of(made: Session, provider: str) -> Placement:
    parts = made.session.get_provider_graph_assignment_info()
    ours = [part for part in parts if part.ep_name == provider]
    return Placement(
        inside=sum(len(part.get_nodes()) for part in ours),
        partitions=len(ours),
        outside=[
            Node(name=node.name, operator=node.op_type)
            for part in parts
            if part.ep_name != provider
            for node in part.get_nodes()
        ],
    )


def target_options(target: Target, plugins: Sequence[Path]) -> dict[str, str]:
    options = {
        "trt_op_types_to_exclude": ",".join(target.exclude_ops),
        "trt_extra_plugin_lib_paths": ";".join(map(str, plugins)),
    }
    return {name: value for name, value in options.items() if value}


def profile_options(profile: OptimizationProfile) -> dict[str, str]:
    """None where a name holds one of the format's separators, which it cannot escape."""
    values = profile.values
    if Version(onnxruntime.__version__) < _KEEPS_OPT_AND_MAX:
        values = {name: (low, high, high) for name, (low, _, high) in values.items()}
    bounds = {**profile.shapes, **values}
    if not bounds or re.search("[:,]", "".join(bounds)):
        return {}
    return {
        f"trt_profile_{which}_shapes": ",".join(
            f"{name}:{'x'.join(map(str, sizes[index]))}" for name, sizes in bounds.items()
        )
        for index, which in enumerate(("min", "opt", "max"))
    }


def precision_options(model: onnx.ModelProto) -> dict[str, str]:
    """The provider's networks are weakly typed: each type that a model uses must be allowed."""
    nodes = list(walk.all_nodes(model.graph.node))
    types = {tensor.data_type for tensor in walk.stored_tensors(model)}
    types |= {given.type.tensor_type.elem_type for given in model.graph.input}
    types |= {walk.attribute(node, "to") for node in nodes if node.op_type == "Cast"}
    used = {
        "fp16": TensorProto.FLOAT16 in types,
        "bf16": TensorProto.BFLOAT16 in types,
        "int8": any(node.op_type == "DequantizeLinear" for node in nodes),
    }
    return {f"trt_{precision}_enable": "True" for precision, found in used.items() if found}


def _tensorrt_version() -> str | None:
    with contextlib.suppress(OSError, AttributeError):
        if loaded := re.search(r"/.*/libnvinfer\.so[.\d]*", Path("/proc/self/maps").read_text()):
            number = ctypes.CDLL(loaded[0]).getInferLibVersion()
            return f"{number // 10000}.{number // 100 % 100}.{number % 100}"
    return None


@contextlib.contextmanager
def _captured_stderr() -> Iterator[list[str]]:
    """Yields a list that gets standard error's lines as the block ends. The log gets them too."""
    lines: list[str] = []
    with tempfile.TemporaryFile() as file, os.fdopen(os.dup(_STDERR), "wb") as original:
        os.dup2(file.fileno(), _STDERR)
        try:
            yield lines
        finally:
            os.dup2(original.fileno(), _STDERR)
            file.seek(0)
            original.write(written := file.read())
            lines += written.decode(errors="replace").splitlines()
