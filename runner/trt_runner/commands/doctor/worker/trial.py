"""Builds a small model on one backend, runs it, and compares with NumPy."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from trt_ci.config.schema import Target
from trt_runner.backends.native_text import plain
from trt_runner.backends.worker.backend import BackendUnavailableError, Build, RunError
from trt_runner.backends.worker.start import start_backend
from trt_runner.commands.doctor.examination import Outcome, Trial
from trt_runner.execution.comparison.agreement import measure
from trt_runner.execution.comparison.tolerance import Tolerance
from trt_runner.models.profiles import OptimizationProfile

_MODEL = """<ir_version: 8, opset_import: ["": 17]>
    trial (float[batch, 64] x) => (float[batch, 32] y) { h = MatMul(x, w)  y = Tanh(h) }"""
_BATCHES = (1, 8, 3)


def run(trial: Trial) -> Iterator[Outcome]:
    try:
        backend = start_backend(trial.backend, Target())
    except BackendUnavailableError as error:
        yield Outcome(problem=str(error))
        return
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.1, (64, 32)).astype(np.float32)
    model = onnx.parser.parse_model(_MODEL)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "trial.onnx"))
        build = backend.build(path, [OptimizationProfile({"x": ((1, 64), (4, 64), (8, 64))})])
    outcome = Outcome(environment=backend.environment, problem=backend.gpu_problem)
    try:
        yield outcome.but(error=_error_of(build, weights, random))
    except RunError as error:
        yield outcome.but(problem=failure(error))


def _error_of(build: Build, weights: np.ndarray, random: np.random.Generator) -> float | None:
    if build.rejections:
        raise RunError(build.rejections[0].text)
    if build.placement and build.placement.outside:
        raise RunError("its nodes fall back to another provider")
    if build.load is None:
        return None
    engine, errors = build.load(), []
    for batch in _BATCHES:
        given = random.normal(size=(batch, 64)).astype(np.float32)
        errors.append(largest_error(engine.run({"x": given})["y"], np.tanh(given @ weights)))
    require_time(engine.timer({"x": given}))
    return max(errors)


def largest_error(actual: np.ndarray, expected: np.ndarray) -> float:
    found = measure("y", actual.astype(expected.dtype), expected, Tolerance("fp32"))
    if found.non_finite or not found.size:
        raise RunError("the output has the wrong shape, or is not finite")
    return found.max_abs_error


def require_time(timer: Callable[[], float]) -> None:
    if not timer() > 0:
        raise RunError("its timer gives no time")


def failure(error: Exception) -> str:
    return f"It fails on a small model: {plain(str(error))}."
