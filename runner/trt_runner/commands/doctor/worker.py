"""Runs in a worker: tries small models on one backend."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from trt_ci.config.schema import Target
from trt_runner.backends import torch_versions
from trt_runner.backends.native_text import plain
from trt_runner.backends.worker.backend import (
    Backend,
    BackendUnavailableError,
    Build,
    RunError,
    Tensors,
)
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.backends.worker.start import start_backend
from trt_runner.backends.worker.torch_tensorrt import OnPyTorch, TorchTensorRT, identify
from trt_runner.commands.doctor.examination import Exercised, Outcome, Trial
from trt_runner.execution.comparison.agreement import measure
from trt_runner.execution.comparison.tolerance import Tolerance
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.profiles import OptimizationProfile
from trt_runner.models.pt2.graph import ProgramGraph
from trt_runner.models.pt2.process import RaisedError, ask
from trt_runner.models.pt2.recipe import Host

_MODEL = "(float[batch, 64] x) => (float[batch, 32] y) { h = MatMul(x, w)  y = Tanh(h) }"
_BATCHES = (1, 8, 3)
_HEADER = '<ir_version: 8, opset_import: ["": 17]> trial '
_TOLERANCE = 1e-2
"""Wide enough for FP16. The numbers themselves are the first trial's concern."""


def try_model(trial: Trial) -> Iterator[Outcome]:
    """Builds a small model, runs it if it can, and compares with NumPy."""
    try:
        backend = start_backend(trial.backend, Target())
    except BackendUnavailableError as error:
        yield Outcome(problem=str(error))
        return
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.1, (64, 32)).astype(np.float32)
    model = onnx.parser.parse_model(_HEADER + _MODEL)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "trial.onnx"))
        build = backend.build(path, [OptimizationProfile({"x": ((1, 64), (4, 64), (8, 64))})])
    outcome = Outcome(environment=backend.environment, problem=backend.gpu_problem)
    runs = [(0, {"x": random.normal(size=(n, 64)).astype(np.float32)}) for n in _BATCHES]
    try:
        if not build.rejections and build.placement and build.placement.outside:
            raise RunError("its nodes fall back to another provider")
        largest = _largest_error(build, runs, lambda feed: {"y": np.tanh(feed["x"] @ weights)})
        yield outcome.but(error=largest)
    except RunError as error:
        yield outcome.but(problem=_failure(error))


def _largest_error(
    build: Build, runs: Sequence[tuple[int, Tensors]], reference: Callable[[Tensors], Tensors]
) -> float | None:
    """Runs and times an engine, each feed with its profile. None if it cannot be executed here."""
    if build.rejections:
        raise RunError(build.rejections[0].text)
    if build.load is None:
        return None
    engine, errors = build.load(), []
    for profile, feed in runs:
        actual = engine.run(feed, profile)
        for name, expected in reference(feed).items():
            found = name in actual and measure(
                name, actual[name].astype(expected.dtype), expected, Tolerance("fp32")
            )
            if not found or found.non_finite or not found.size:
                raise RunError(f"the output {name} is missing, of the wrong shape or not finite")
            errors.append(found.max_abs_error)
        # Timing binds the outputs in another way, which the next run must survive.
        if not engine.timer(feed, profile)() > 0:
            raise RunError("its timer gives no time")
    return max(errors)


def _failure(error: Exception) -> str:
    return f"It fails on a small model: {plain(str(error))}."


def try_program(host: Host) -> Iterator[Outcome]:
    """Compiles a small program with the active Python's Torch-TensorRT, and runs it if it can."""
    [environment] = identify(host)
    if obstacle := torch_versions.obstacle(environment):
        yield Outcome(problem=f"{obstacle}. {torch_versions.how_to_install()}")
        return
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Outcome(environment=environment, error=_error_of_program(host, Path(folder)))
    except (RaisedError, RunError) as error:
        yield Outcome(environment=environment, problem=_failure(error))


def _error_of_program(host: Host, folder: Path) -> float | None:
    ask(host, "export_sample", file=str(file := folder / "trial.pt2"))
    graph = ProgramGraph(file, folder, host)
    [name], recipe = graph.program.inputs, graph.original.save()
    profile = OptimizationProfile({name: ((1, 64), (4, 64), (8, 64))})
    build = TorchTensorRT(torch_versions.BACKEND, Target(), ()).build(recipe, [profile])
    feed = {name: np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)}
    return _largest_error(build, [(0, feed)], lambda feed: OnPyTorch(recipe).run(feed))


@dataclass(frozen=True)
class _Exercise:
    name: str
    graph: str
    profiles: Sequence[OptimizationProfile]
    runs: Sequence[tuple[int, Tensors]]
    """Each with the index of its profile."""
    on_rtx: bool = True


def _rows(low: int, high: int) -> OptimizationProfile:
    return OptimizationProfile({"x": ((low, 4), (high, 4), (high, 4))})


def _x(rows: int, dtype: type[np.floating] = np.float32) -> Tensors:
    return {"x": np.linspace(-1, 1, rows * 4).reshape(rows, 4).astype(dtype)}


_UP_AND_DOWN = [(0, _x(rows)) for rows in (2, 8, 1)]
_EXERCISES = (
    _Exercise(
        "two profiles",
        "(float[n, 4] x) => (float[n, 4] y) { y = Tanh(x) }",
        [_rows(1, 4), _rows(5, 16)],
        [(0, _x(2)), (1, _x(16)), (0, _x(4))],
    ),
    _Exercise(
        "a shape input",
        "(float[1, 4] x, int64[2] size) => (float[n, 4] y) { y = Expand(x, size) }",
        [OptimizationProfile(values={"size": ((1, 4), (3, 4), (9, 4))})],
        [(0, _x(1) | {"size": np.array([rows, 4], np.int64)}) for rows in (3, 9, 1)],
    ),
    _Exercise(
        "an input that is also an output",
        "(float[n, 4] x) => (float[n, 4] y, float[n, 4] x) { y = Relu(x) }",
        [_rows(1, 8)],
        _UP_AND_DOWN,
    ),
    _Exercise(
        "FP16",
        "(float16[n, 4] x) => (float16[n, 4] y) { y = Tanh(x) }",
        [_rows(1, 8)],
        [(0, _x(8, np.float16))],
    ),
    _Exercise(
        "INT8",
        """(float[n, 4] x) => (float[n, 4] y) <float s = {0.008}, int8 z = {0}> {
            q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Relu(d) }""",
        [_rows(1, 8)],
        _UP_AND_DOWN,
    ),
    _Exercise(
        "a data-dependent shape",
        "(float[n, 4] x) => (int64[2, found] y) { r = Relu(x)  y = NonZero(r) }",
        [_rows(1, 8)],
        _UP_AND_DOWN,
        on_rtx=False,
    ),
)


def exercise_all(trial: Trial) -> Iterator[Exercised]:
    """Takes a backend through each way in which a check binds and runs an engine."""
    backend = start_backend(trial.backend, Target())
    for exercise in (e for e in _EXERCISES if e.on_rtx or trial.backend != "tensorrt-rtx"):
        try:
            with tempfile.TemporaryDirectory() as folder, activity(f"trying {exercise.name}"):
                executed = _perform(backend, exercise, Path(folder, "exercise.onnx"))
        except RunError as error:
            yield Exercised(name=exercise.name, problem=plain(str(error)))
        else:
            yield Exercised(name=exercise.name, executed=executed)


def _perform(backend: Backend, exercise: _Exercise, file: Path) -> bool:
    """Returns whether it was executed, and not only built. Raises ``RunError``."""
    onnx.save(onnx.parser.parse_model(_HEADER + exercise.graph), file)
    build = backend.build(file, exercise.profiles)
    error = _largest_error(build, exercise.runs, lambda feed: cpu_session(file).run(feed))
    if error is not None and error > _TOLERANCE:
        raise RunError("an output differs from ONNX Runtime's on the CPU")
    return error is not None
