"""Takes a backend through each way in which a check binds and runs an engine."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from trt_ci.config.schema import Target
from trt_runner.backends.native_text import plain
from trt_runner.backends.worker.backend import Backend, Engine, RunError, Tensors
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.backends.worker.start import start_backend
from trt_runner.commands.doctor.examination import Exercised, Trial
from trt_runner.commands.doctor.worker.trial import require_time
from trt_runner.execution.comparison.agreement import onnx_test_difference
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.profiles import OptimizationProfile

_HEADER = '<ir_version: 8, opset_import: ["": 17]> exercise '
_TOLERANCE = 1e-2
"""Wide enough for FP16. The numbers themselves are the first trial's concern."""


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


def run(trial: Trial) -> Iterator[Exercised]:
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
    """Whether it was executed, and not only built. Raises ``RunError``."""
    onnx.save(onnx.parser.parse_model(_HEADER + exercise.graph), file)
    build = backend.build(file, exercise.profiles)
    if build.rejections:
        raise RunError(build.rejections[0].text)
    if build.load is None:
        return False
    engine, reference = build.load(), cpu_session(file)
    for profile, feed in exercise.runs:
        _compare(engine, reference, feed, profile)
        # Timing binds the outputs in another way, which the next run must survive.
        require_time(engine.timer(feed, profile))
    return True


def _compare(engine: Engine, reference: Engine, feed: Tensors, profile: int) -> None:
    actual = engine.run(feed, profile)
    for name, expected in reference.run(feed).items():
        if name not in actual or actual[name].shape != expected.shape:
            raise RunError(f"the output {name} is missing, or not of shape {list(expected.shape)}")
        if onnx_test_difference(actual[name].astype(expected.dtype), expected, 0, _TOLERANCE):
            raise RunError(f"the output {name} differs from ONNX Runtime's on the CPU")
