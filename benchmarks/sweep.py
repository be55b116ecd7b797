"""The shape sweep of MiniLM, against a cold check and against itself with a tenth of the sizes."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import minilm
from benchmarks.commands import SCRIPTS, seconds
from benchmarks.row import Row
from trt_ci.config.schema import Dim
from trt_runner.models.onnx.graph import OnnxGraph
from trt_runner.models.sweep import plan_of

ROUNDS = 5


def _sweep(folder: Path, batches: int) -> float:
    graph = OnnxGraph.read(folder / "model.onnx", Path(tempfile.mkdtemp(dir=folder)))
    dims = {"batch": Dim(min=1, opt=4, max=batches), "seq": Dim(min=1, opt=128, max=512)}
    started = time.perf_counter()
    [grid] = plan_of(dims).grids
    shape = tuple(grid.vectors.values())
    found = graph.sweep({value.name: shape for value in graph.working.model.graph.input}, {}, {})
    if found.undecided or found.suspects:
        raise RuntimeError("The sweep did not cover MiniLM.")
    return time.perf_counter() - started


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        minilm.write(folder := Path(name))
        check = [SCRIPTS / "trtbot", "check", "--no-cache"]
        rounds = [
            (seconds(folder, check), _sweep(folder, 8), _sweep(folder, 80)) for _ in range(ROUNDS)
        ]
    cold, usual, tenfold = map(statistics.median, zip(*rounds, strict=True))
    return [
        Row("Sweep of MiniLM's 4,096 shapes", usual, cold, "s", at_most=0.1),
        Row("Sweep of ten times as many", tenfold, usual, "s", at_most=10),
    ]
