"""FP32 and FP16 checks of ResNet-50 and Whisper's encoder: healthy, broken, and changed."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import commands
from benchmarks.commands import SCRIPTS, Cost
from benchmarks.row import Row
from trt_runner.workspace.cache import default_cache_dir

ROUNDS = 5
BATCHES = {"resnet50": [1, 4, 8], "whisper": [1, 2, 4]}
_HERE = Path(__file__).parent
_CHECK = [SCRIPTS / "trtbot", "check"]


def _exported(name: str) -> Path:
    file = default_cache_dir() / "benchmarks" / name / "m.onnx"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        python = SCRIPTS.parent / "torch/bin/python"
        env = os.environ | {"PYTHONPATH": str(SCRIPTS.parent / "transformers")}
        subprocess.run([python, _HERE / "export_public.py", name, file], env=env, check=True)
    return file


def overflowing(model: onnx.ModelProto) -> onnx.ModelProto:
    """One tensor in the middle is scaled up and down again, beyond FP16 from a batch of 4 on."""
    nodes = list(model.graph.node)
    sums = [index for index, node in enumerate(nodes) if node.op_type == "Add"]
    index = sums[len(sums) // 2]
    tensor, nodes[index].output[0] = nodes[index].output[0], "unscaled"
    gains = np.array([1.0] * 4 + [6e4] * 5, np.float32)
    model.graph.initializer.append(numpy_helper.from_array(gains, "gains"))
    nodes[index + 1 : index + 1] = [
        helper.make_node("Shape", [model.graph.input[0].name], ["samples"], "samples", end=1),
        helper.make_node("Gather", ["gains", "samples"], ["gain"], "gain"),
        helper.make_node("Mul", ["unscaled", "gain"], ["scaled"], "scale_up"),
        helper.make_node("Div", ["scaled", "gain"], [tensor], "scale_down"),
    ]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def retrained(model: onnx.ModelProto) -> onnx.ModelProto:
    """Every matrix and filter moves by about one percent."""
    random = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if len(tensor.dims) > 1 and tensor.data_type == onnx.TensorProto.FLOAT:
            values = numpy_helper.to_array(tensor)
            tensor.raw_data = (values * random.normal(1, 0.01, values.shape)).astype("f4").tobytes()
    return model


def _use(folder: Path, version: str) -> None:
    """Writing a model between two runs would slow the second."""
    for file in (folder / "versions" / version).iterdir():
        (folder / file.name).unlink(missing_ok=True)
        (folder / file.name).hardlink_to(file)


def write(folder: Path, name: str) -> None:
    """Writes a repository with the model and its config, and keeps two other versions aside."""
    model = {"path": "m.onnx", "dims": {"batch": BATCHES[name]}, "precisions": ["fp32", "fp16"]}
    lines = (f"    {key}: {json.dumps(value)}\n" for key, value in model.items())
    (folder / "trtbot.yml").write_text("models:\n  m:\n" + "".join(lines))
    file = _exported(name)
    data = file.with_suffix(".onnx.data")
    for version, change in (("base", None), ("retrained", retrained), ("broken", overflowing)):
        (folder / "versions" / version).mkdir(parents=True)
        onnx.save(
            change(onnx.load(file)) if change else onnx.load(file),
            folder / "versions" / version / file.name,
            save_as_external_data=data.exists(),
            location=data.name,
        )
    _use(folder, "base")
    (folder / ".gitignore").write_text("cache\nversions\n")
    identity = ["-c", "user.name=trtbot", "-c", "user.email=benchmarks@trtbot.invalid"]
    for words in (["init", "-qb", "main"], ["add", "."], [*identity, "commit", "-qm", "Base"]):
        subprocess.run(["git", *words], cwd=folder, check=True)


def _round(folder: Path, name: str, *, watch_memory: bool) -> Iterator[Cost]:
    cost = partial(commands.cost, watch_memory=watch_memory)

    def clear() -> None:
        shutil.rmtree(folder / "cache", ignore_errors=True)

    _use(folder, "base")
    yield cost(folder, [sys.executable, _HERE / "floor.py", "m.onnx", *map(str, BATCHES[name])])
    clear()
    yield cost(folder, _CHECK)
    _use(folder, "retrained")
    yield cost(folder, [*_CHECK, "--base", "main"])
    _use(folder, "broken")
    clear()
    broken = cost(folder, [*_CHECK, "--format", "json"], status=1)
    if "keep_fp32" not in json.loads(broken.output)["suggestions"][0]["replacement"]:
        raise RuntimeError("The mismatch was not fixed.")
    yield broken


def measure() -> Iterator[Row]:
    for name in BATCHES:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), name)
            least, usual, _, most = (
                each.megabytes for each in _round(Path(folder), name, watch_memory=True)
            )
            rounds = [list(_round(Path(folder), name, watch_memory=False)) for _ in range(ROUNDS)]
        costs = list(zip(*rounds, strict=True))
        floor, cold, changed, broken = (statistics.median(c.seconds for c in x) for x in costs)
        yield Row(f"{name}: cold check", cold, floor, "s", at_most=2)
        yield Row(f"{name}: its memory", usual, least, "MB", at_most=1.6)
        yield Row(
            f"{name}: a mismatch at batch 4, located and fixed", broken, floor, "s", at_most=6
        )
        yield Row(f"{name}: its memory", most, least, "MB", at_most=2.5)
        yield Row(f"{name}: retrained, with base cached", changed, cold, "s", at_most=1.3)
