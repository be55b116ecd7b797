"""``trtbot check`` of MiniLM, against Polygraphy and against one bare build."""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import requests

from benchmarks.commands import SCRIPTS, Command, peak_megabytes, seconds
from benchmarks.row import Row
from trt_runner.workspace.cache import default_cache_dir

ROUNDS = 5
_SOURCE = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"
_SIZES = {"min": "[1,1]", "opt": "[4,128]", "max": "[8,512]"}
_CONFIG = """\
models:
  encoder:
    path: model.onnx
    dims: {batch_size: [1, 4, 8], sequence_length: [1, 128, 512]}
"""


def _model() -> Path:
    path = default_cache_dir() / "benchmarks" / "minilm.onnx"
    if not path.exists():
        response = requests.get(_SOURCE, timeout=300)
        response.raise_for_status()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(response.content)
    return path


def write(folder: Path) -> None:
    """Writes the model and its config."""
    shutil.copy(_model(), folder / "model.onnx")
    (folder / "trtbot.yml").write_text(_CONFIG)


def _by_hand() -> list[Command]:
    def shapes(size: str) -> list[str]:
        return [f"{name}:{size}" for name in ("input_ids", "attention_mask", "token_type_ids")]

    tool = SCRIPTS / "polygraphy"
    profile = [
        word for end, size in _SIZES.items() for word in (f"--trt-{end}-shapes", *shapes(size))
    ]
    convert = [tool, "convert", "model.onnx", "--convert-to", "trt", "-o", "model.plan", *profile]
    run = [tool, "run", "model.onnx", "--onnxrt", "--validate", "--input-shapes"]
    return [convert, *([*run, *shapes(size)] for size in _SIZES.values())]


def measure() -> list[Row]:
    check = [SCRIPTS / "trtbot", "check"]
    bare = [sys.executable, Path(__file__).with_name("bare_build.py"), "model.onnx"]
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name))
        rounds = []
        for _ in range(ROUNDS):
            shutil.rmtree(folder / "cache", ignore_errors=True)
            rounds.append(
                [seconds(folder, *work) for work in ([check], _by_hand(), [check], [bare])]
            )
        cold, by_hand, warm, once = map(statistics.median, zip(*rounds, strict=True))
        ours, least = (peak_megabytes(folder, work) for work in ([*check, "--no-cache"], bare))
    remark = f"median of {ROUNDS}, in turn"
    return [
        Row("Cold check of MiniLM", cold, by_hand, "s", at_most=0.8, remark=remark),
        Row("The same again", warm, once, "s", at_most=0.45, remark=remark),
        Row("Peak memory of any one process", ours, least, "MB", at_most=1.5),
    ]
