"""TensorRT 10, TensorRT 11 and TensorRT-RTX, through the parser and builder that they share."""

import contextlib
import ctypes
import functools
import importlib
import math
import mmap
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trt_ci.config.schema import Target
from trt_ci.errors import TrtbotError
from trt_ci.report import Environment
from trt_ci.results import EngineLayer
from trt_runner.backends import engine_layers
from trt_runner.backends.gpu import find_gpu
from trt_runner.backends.native_text import plain
from trt_runner.backends.worker import cuda, device
from trt_runner.backends.worker.backend import (
    Backend,
    BackendUnavailableError,
    Bindings,
    Build,
    Engine,
    OutOfMemoryError,
    Rejection,
    RunError,
    raise_if_out_of_memory,
)
from trt_runner.models.graph import KEPT_PREFIX
from trt_runner.models.profiles import OptimizationProfile

_TYPE_NAMES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "FP8": "float8_e4m3fn"}
_PROFILE_ERROR = re.compile(
    r"violate shape constraints|[Oo]ptimization profile|profile \d+ has|not self-consistent"
    r"|output cannot be negative|gather from an empty axis"
)
# With no GPU, every ordinary error is followed by this one.
_NO_DRIVER = re.compile(r"catchCudaError|cudaError 35")
_NO_TACTIC = re.compile(r"Could not find any implementation|logged no reason")


@functools.cache
def _logger(trt: Any) -> Any:
    """TensorRT splits its messages between loggers, so a process has only one."""

    def log(self: Any, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.INFO):
            self.messages.append((severity.name, message))
        elif message.startswith(engine_layers.LOG_HEADING):
            self.layers = message

    logger = type("Recorder", (trt.ILogger,), {"log": log})()
    logger.messages, logger.layers = [], ""
    return logger


def _bindings(inputs: list[Any], outputs: list[Any]) -> Bindings:
    types = {t.name: _TYPE_NAMES.get(t.dtype.name, t.dtype.name.lower()) for t in inputs + outputs}
    # The length of a shape whose rank is unknown is negative, which len() rejects.
    shapes = (
        {tensor.name: tuple(tensor.shape) for tensor in side if tensor.shape.__len__() >= 0}
        for side in (inputs, outputs)
    )
    return Bindings(types, *shapes)


class TensorRT(Backend):
    def __init__(self, name: str, target: Target, plugins: Sequence[Path]) -> None:
        self.target = target
        self.is_rtx = name == "tensorrt-rtx"
        # Polygraphy reads this as it is imported, which any call of the CUDA runtime may cause.
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1" if self.is_rtx else "0"
        gpu = find_gpu()
        self.environment = Environment(backend=name, version="", gpu=gpu.name if gpu else None)
        try:
            self.trt: Any = importlib.import_module(name.replace("-", "_"))
        except (ImportError, OSError) as error:
            raise BackendUnavailableError(
                f"The backend {name} cannot start: {error}. Install it with `pip install {name}`."
            ) from error
        if not gpu and not self.is_rtx:
            raise BackendUnavailableError(
                "The backend tensorrt needs a GPU even to build. Use tensorrt-rtx on this machine."
            )
        if not self.is_rtx and int(self.trt.__version__.split(".")[0]) < 10:
            raise BackendUnavailableError(
                f"The backend tensorrt needs TensorRT 10.1 or later, not {self.trt.__version__}. "
                "To check for an older one, use tensorrt-rtx and name it as a target's `tensorrt`."
            )
        self.logger = _logger(self.trt)
        self.trt.init_libnvinfer_plugins(self.logger, "")
        try:
            self._builder = self.trt.Builder(self.logger)
        except (TypeError, RuntimeError) as error:
            raise BackendUnavailableError(
                f"The backend {name} cannot start: {' '.join(self.errors()) or error}"
            ) from error
        for plugin in plugins:
            self._load_plugin(plugin)
        self._timing_cache: Any = None
        self.environment = self.environment.but(version=self.trt.__version__)
        if gpu:
            self._try_gpu(gpu.name)

    def errors(self) -> list[str]:
        """What TensorRT has logged as errors since the last parse began."""
        logged = (text for severity, text in self.logger.messages if severity.endswith("ERROR"))
        return [text for text in logged if not self._is_noise(text)]

    def parse(self, model: Path) -> Sequence[Rejection]:
        return self._parse(model)[2]

    def tensor_shapes(self, model: Path) -> dict[str, Sequence[int]]:
        network, _parser, _ = self._parse(model)
        layers = map(network.get_layer, range(network.num_layers))
        tensors = [layer.get_output(i) for layer in layers for i in range(layer.num_outputs)]
        return dict(_bindings([], tensors).outputs)

    def build(self, model: Path, profiles: Sequence[OptimizationProfile]) -> Build:
        return self.build_weakly(model, profiles, ())

    def build_weakly(
        self, model: Path, profiles: Sequence[OptimizationProfile], flags: Sequence[str]
    ) -> Build:
        """With no flags, the network is strongly typed."""
        if self.environment.gpu:
            device.require_usable()
        # The parser owns the weights, so it must live until the build is over.
        network, _parser, rejections = self._parse(model, weakly_typed=bool(flags))
        if rejections:
            return Build(rejections)
        inputs = [network.get_input(index) for index in range(network.num_inputs)]
        outputs = [network.get_output(index) for index in range(network.num_outputs)]
        bindings = _bindings(inputs, outputs)
        config = self._config()
        if flags:
            _set_precision_flags(self.trt, network, config, flags)
        try:
            for profile in profiles:
                self._add_profile(config, profile, inputs)
        except (RuntimeError, ValueError) as error:
            return Build(
                [Rejection("profile", " ".join(self.errors()) or str(error))], bindings=bindings
            )
        config.profiling_verbosity, self.logger.layers = self.trt.ProfilingVerbosity.DETAILED, ""
        plan = self._builder.build_serialized_network(network, config)
        if plan is None:
            return Build([self._build_rejection()], bindings=bindings)
        log = [text for _, text in self.logger.messages]
        memory = re.findall(r"Total (?:Activation|Weights) Memory: (\d+)", "\n".join(log))
        if self.environment.gpu and (rejection := self._load_rejection(plan)):
            return Build([rejection], bindings=bindings)
        return Build(
            inconsistencies=[text for text in log if "not self-consistent" in text],
            bindings=bindings,
            metrics={"plan_bytes": plan.nbytes, "memory_bytes": sum(map(int, memory))},
            load=functools.partial(self._load_again, plan) if self.environment.gpu else None,
            layers=self._layers(plan),
        )

    def _layers(self, plan: Any) -> list[EngineLayer]:
        """Returns the layers of the engine that was just built. Only RTX logs them."""
        if self.is_rtx:
            return engine_layers.from_log(self.logger.layers)
        runtime = self.trt.Runtime(self.logger)
        if (engine := runtime.deserialize_cuda_engine(plan)) is None:
            return []
        inspector, as_json = engine.create_engine_inspector(), self.trt.LayerInformationFormat.JSON
        return engine_layers.from_inspector(inspector.get_engine_information(as_json))

    def _try_gpu(self, gpu: str) -> None:
        """A GPU or driver that the library does not support must not be blamed on the models."""
        network = self._network()
        given = network.add_input("x", self.trt.float32, (1, 4))
        relu = network.add_activation(given, self.trt.ActivationType.RELU)
        network.mark_output(relu.get_output(0))
        try:
            if (plan := self._builder.build_serialized_network(network, self._config())) is None:
                raise RunError(self._build_rejection().text)
            self._load(plan)
        except (RunError, RuntimeError, BackendUnavailableError) as error:
            name = self.environment.backend
            self.gpu_problem = f"The backend {name} cannot run on the {gpu}: {plain(str(error))}."
            if not self.is_rtx or self.target.gpu:
                raise BackendUnavailableError(f"{self.gpu_problem} Run `trtbot doctor`.") from error
            # RTX still builds, as on a machine with no GPU.
            self.environment = self.environment.but(gpu=None)
        else:
            if self.target.keep_gpu_memory:
                cuda.keep_memory()

    def _load_plugin(self, library: Path) -> None:
        try:
            # Older plugins register themselves as they load; newer ones export their creators.
            loaded = ctypes.CDLL(str(library), mode=ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise BackendUnavailableError(f"A plugin library does not load: {error}") from error
        if hasattr(loaded, "getCreators") or hasattr(loaded, "getPluginCreators"):
            self.trt.get_plugin_registry().load_library(str(library))

    def _network(self, *, weakly_typed: bool = False) -> Any:
        self.logger.messages.clear()
        flags = 1 << int(self.trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        return self._builder.create_network(0 if weakly_typed else flags)

    def _parse(
        self, model: Path, *, weakly_typed: bool = False
    ) -> tuple[Any, Any, list[Rejection]]:
        network = self._network(weakly_typed=weakly_typed)
        parser = self.trt.OnnxParser(network, self.logger)
        # parse_from_file would hold one more copy of the weights. The path is for external data.
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if parser.parse(data, str(model)):
                return network, parser, []
        errors = [parser.get_error(index) for index in range(parser.num_errors)]
        rejections = [Rejection("parse", self._quiet(e.desc()), e.node_name()) for e in errors]
        return network, parser, rejections or [Rejection("parse", " ".join(self.errors()))]

    def _config(self) -> Any:
        config = self._builder.create_builder_config()
        if not self.tf32:
            config.clear_flag(self.trt.BuilderFlag.TF32)
        if self.is_rtx and self.environment.gpu:
            # By default RTX builds for a fixed list of GPUs, which leaves out Turing.
            config.num_compute_capabilities = 1
            config.set_compute_capability(self.trt.ComputeCapability.CURRENT, 0)
        if not self.is_rtx:
            # Kept in memory only: a cache on disk could be poisoned by another pull request.
            self._timing_cache = self._timing_cache or config.create_timing_cache(b"")
            config.set_timing_cache(self._timing_cache, ignore_mismatch=False)
        return config

    def _add_profile(self, config: Any, profile: OptimizationProfile, inputs: list[Any]) -> None:
        made = self._builder.create_optimization_profile()
        for tensor in inputs:
            # The parser renames an input that is also an output.
            known = tensor.name in {*profile.shapes, *profile.values, *profile.ranges}
            name = tensor.name if known else tensor.name.removeprefix("__")
            if tensor.is_shape_tensor and -1 not in tensor.shape:
                # With no `range`, an engine that runs must take the integers that are generated.
                usual = (1, 9) if self.environment.gpu else (1, 1)
                low, high = map(int, profile.ranges.get(name, usual))
                guess = [(n,) * math.prod(tensor.shape) for n in (low, (low + high) // 2, high)]
                made.set_shape_input(tensor.name, *profile.values.get(name, guess))
            elif name in profile.shapes:
                made.set_shape(tensor.name, *profile.shapes[name])
        config.add_optimization_profile(made)

    def _build_rejection(self) -> Rejection:
        text = " ".join(self.errors()) or "The builder failed and logged no reason."
        if self.environment.gpu:
            device.examine(text, "building the engine")
            if _NO_TACTIC.search(text):
                # A tactic that is skipped for lack of memory is only a warning.
                warned = (line for severity, line in self.logger.messages if severity == "WARNING")
                raise_if_out_of_memory(" ".join(warned), "building the engine")
        raise_if_out_of_memory(text, "building the engine")
        return Rejection("profile" if _PROFILE_ERROR.search(text) else "build", text)

    def _load_rejection(self, plan: Any) -> Rejection | None:
        """RTX finishes compiling as it loads, so only then is a model known to be accepted."""
        try:
            # A GPU that is too full to run the engine does not undo its build.
            with contextlib.suppress(OutOfMemoryError):
                self._load(plan)
        except RunError as error:
            return Rejection("build", f"The engine builds, but does not load: {error}")
        return None

    def _load_again(self, plan: Any) -> Engine:
        """No engine is kept from the build, since each takes the GPU's memory."""
        try:
            return self._load(plan)
        except RunError as error:
            raise TrtbotError(
                f"An engine that was built does not load now: {plain(str(error))}. Run "
                "`trtbot doctor`."
            ) from error

    def _load(self, plan: Any) -> Engine:
        from trt_runner.backends.worker.tensorrt_engine import TensorRTEngine

        return TensorRTEngine(self, plan)

    def _is_noise(self, text: str) -> bool:
        return not self.environment.gpu and bool(_NO_DRIVER.search(text))

    def _quiet(self, text: str) -> str:
        return " ".join(line for line in text.splitlines() if not self._is_noise(line))


def _set_precision_flags(trt: Any, network: Any, config: Any, flags: Sequence[str]) -> None:
    """Sets what ``trtexec --fp16`` does, with ``--precisionConstraints=obey`` for marked layers."""
    for flag in flags:
        config.set_flag(getattr(trt.BuilderFlag, flag.upper()))
    floats = (trt.float32, trt.float16, trt.bfloat16)
    for layer in map(network.get_layer, range(network.num_layers)):
        outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
        # The builder rejects a precision on a layer that computes integers or booleans.
        if layer.name.startswith(KEPT_PREFIX) and all(each.dtype in floats for each in outputs):
            config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
            layer.precision = trt.float32
            for index in range(layer.num_outputs):
                layer.set_output_type(index, trt.float32)
