"""trtbot's own CPU time on ``ort-cpu`` for a changed model of 20,000 nodes, against 2,000."""

import os
import resource
import subprocess
import tempfile
from pathlib import Path

import onnx
from onnx import numpy_helper

from benchmarks.commands import SCRIPTS
from benchmarks.growth import layered_model
from benchmarks.row import Row
from trt_ci.report import Report

_SUITES = ["contract", "coverage", "shapes", "accuracy", "drift", "cost", "latency"]
_CONFIG = f"""
suites: {_SUITES}
models:
  net: {{path: net.onnx, dims: {{batch: [1, 4, 8]}}}}
targets:
  cpu: {{backend: ort-cpu}}
"""


def _changed_repository(folder: Path, nodes: int) -> None:
    """Head differs from base in one weight, halfway through the graph."""
    model = layered_model(nodes // 2, 0)
    onnx.save(model, folder / "net.onnx")
    (folder / "trtbot.yml").write_text(_CONFIG)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Base"]):
        subprocess.run([*git, *command], cwd=folder, check=True)
    weight = model.graph.initializer[nodes // 4]
    weight.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(weight), weight.name))
    onnx.save(model, folder / "net.onnx")


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _cost(nodes: int) -> tuple[float, float]:
    """The CPU seconds of all processes outside ONNX Runtime, and inside it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _changed_repository(folder, nodes)
        clock = folder / ".git" / "clock"
        env = {"PYTHONPATH": str(Path(__file__).with_name("ort_clock")), "ORT_CLOCK": str(clock)}
        check = [SCRIPTS / "trtbot", "check", "--base", "HEAD", "--no-cache", "--format", "json"]
        before = _children_seconds()
        done = subprocess.run(
            check, cwd=folder, env=os.environ | env, capture_output=True, check=False
        )
        total = _children_seconds() - before
        results = Report.model_validate_json(done.stdout).results
        ran = {result.suite for result in results if result.evidence and result.status != "error"}
        if missing := set(_SUITES) - ran:
            raise RuntimeError(f"These suites did not run: {', '.join(sorted(missing))}")
        inside = sum(map(float, clock.read_text().split()))
        return total - inside, inside


def measure() -> list[Row]:
    (usual, usual_ort), (tenfold, tenfold_ort) = _cost(2_000), _cost(20_000)
    remark = f"20,000 and 2,000 nodes; ONNX Runtime took {tenfold_ort:.1f} and {usual_ort:.1f} s"
    return [Row("Ten times the nodes: own CPU", tenfold, usual, "s", at_most=10, remark=remark)]
