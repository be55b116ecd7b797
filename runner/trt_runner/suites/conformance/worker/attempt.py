"""Runs in a worker: tries one case on the backend."""

import ctypes
import functools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from trt_ci.report import Environment
from trt_ci.results import Result
from trt_runner.backends.error_texts import brief_cause
from trt_runner.backends.native_text import plain
from trt_runner.backends.worker.backend import Backend, BackendUnavailableError, Build, RunError
from trt_runner.backends.worker.start import start_backend
from trt_runner.execution.comparison.agreement import onnx_test_difference
from trt_runner.isolation.workers.channel import retire
from trt_runner.models.profiles import OptimizationProfile
from trt_runner.suites.conformance import messages
from trt_runner.suites.conformance.cases import Attempt, Setup
from trt_runner.suites.conformance.catalog import Case, Value

_RANDOM = {"Bernoulli", "RandomUniformLike"}
_TENSORRT_LIBRARY = re.compile(r"lib(nvinfer|nvonnxparser|tensorrt)(?!.*resource).*\.so[.\d]*")
_FIRST_IR_WITH_BARE_INITIALIZERS = 4


def identify(setup: Setup) -> Iterator[Environment]:
    yield _backend(setup.model_dump_json()).environment


def attempt(call: Attempt) -> Iterator[Result]:
    backend, case = _backend(call.setup.model_dump_json()), call.case
    about = call.step, case, backend.environment
    model = ModelProto.FromString(case.model)
    stored = {tensor.name for tensor in model.graph.initializer}
    names = [given.name for given in model.graph.input if given.name not in stored]
    feed = {name: _decoded(value) for name, value in zip(names, case.inputs, strict=True)}
    build = _build(backend, model, feed)
    later = [name for name in names[1:] if isinstance(feed[name], np.ndarray)]
    constant = bool(build.rejections and later)
    if constant:
        _make_constant(model, {name: feed.pop(name) for name in later})
        build = _build(backend, model, feed)
    if build.rejections:
        text = build.rejections[0].text
        yield messages.fails(*about, brief_cause(text), plain(text), ran=False)
    elif (placement := build.placement) and placement.outside and not placement.inside:
        yield messages.fails(*about, "runs on another provider", "", ran=False)
    elif build.load is None:
        yield messages.passes(*about, constant_operands=constant)
    else:
        try:
            outputs = build.load().run(feed)
        except RunError as error:
            if backend.environment.gpu:
                # After some errors, every later CUDA call of the process fails too.
                retire()
            yield messages.fails(*about, "fails while running", plain(str(error)), ran=True)
            return
        if _RANDOM & case.uses.keys():
            yield messages.random(*about)
        elif wrong := _first_wrong(case, {o.name: outputs[o.name] for o in model.graph.output}):
            yield messages.fails(*about, *wrong, ran=True)
        else:
            yield messages.passes(*about, constant_operands=constant)


@functools.lru_cache(maxsize=1)
def _backend(serialized: str) -> Backend:
    setup = Setup.model_validate_json(serialized)
    # TensorRT's wheels load their own libraries by path, and the first of a name to load wins.
    for library in (file for folder in setup.libraries for file in sorted(folder.iterdir())):
        if _TENSORRT_LIBRARY.fullmatch(library.name):
            try:
                ctypes.CDLL(str(library))
            except OSError as error:
                raise BackendUnavailableError(f"{library.name} does not load: {error}") from error
    return start_backend(setup.backend, setup.target, setup.plugins)


def _decoded(value: Value) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return None if value is None else numpy_helper.to_array(TensorProto.FromString(value))


def _build(backend: Backend, model: ModelProto, feed: dict[str, Any]) -> Build:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(model.SerializeToString())
        file.flush()
        # ONNX Runtime needs no profile, and would take each integer input's values for a shape.
        wanted = backend.environment.backend.startswith("tensorrt")
        return backend.build(Path(file.name), [_profile(model, feed)] if wanted else [])


def _profile(model: ModelProto, feed: dict[str, Any]) -> OptimizationProfile:
    """Returns the case's own sizes, and its values for whatever input proves to be a shape."""
    shapes, values = {}, {}
    for given in model.graph.input:
        if not isinstance(array := feed.get(given.name), np.ndarray):
            continue
        if not all(dim.HasField("dim_value") for dim in given.type.tensor_type.shape.dim):
            shapes[given.name] = (array.shape, array.shape, array.shape)
        elif array.dtype in (np.int32, np.int64) and array.size:
            flat = tuple(array.ravel().tolist())
            values[given.name] = (flat, flat, flat)
    return OptimizationProfile(shapes, values)


def _make_constant(model: ModelProto, operands: dict[str, Any]) -> None:
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in operands.items())
    for given in [given for given in graph.input if given.name in operands]:
        graph.input.remove(given)
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_BARE_INITIALIZERS)


def _first_wrong(case: Case, outputs: dict[str, Any]) -> tuple[str, str] | None:
    for (name, actual), expected in zip(outputs.items(), case.outputs, strict=True):
        if found := onnx_test_difference(actual, _decoded(expected), case.rtol, case.atol):
            return found[0], f"{name} has {found[1]}"
    return None
