"""``trtbot rewrite`` of MiniLM after ONNX Runtime's optimizer, against one bare build."""

import statistics
import sys
import tempfile
from pathlib import Path

from onnxruntime.transformers.optimizer import optimize_model

from benchmarks import minilm
from benchmarks.commands import SCRIPTS, seconds
from benchmarks.row import Row

ROUNDS = 5


def measure() -> list[Row]:
    rewrite = [SCRIPTS / "trtbot", "rewrite", "model.onnx", "-o", "out.onnx"]
    bare = [sys.executable, Path(__file__).with_name("bare_build.py"), "out.onnx"]

    def row(work: str) -> Row:
        rounds = [(seconds(folder, rewrite), seconds(folder, bare)) for _ in range(ROUNDS)]
        ours, once = map(statistics.median, zip(*rounds, strict=True))
        return Row(work, ours, once, "s", at_most=3, remark=f"median of {ROUNDS}, in turn")

    with tempfile.TemporaryDirectory() as name:
        minilm.write(folder := Path(name))
        healthy = row("Rewrite of MiniLM, which needs none")
        file = str(folder / "model.onnx")
        optimize_model(file, "bert", 12, 384, opt_level=0).save_model_to_file(file)
        return [healthy, row("Rewrite of MiniLM with 25 fused nodes")]
