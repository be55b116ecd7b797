"""A check that finds and verifies a repair of source, against the same check with no search."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.commands import SCRIPTS, cost
from benchmarks.row import Row

_TORCH = SCRIPTS.parent / "torch"
_NET = """\
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.classify = torch.nn.Conv2d(3, 64, 3), torch.nn.Linear(64, 10)

    def forward(self, x):
        x = self.stem(x).%s().mean((2, 3), keepdim=True)
        return self.classify(%s)


def load():
    return Net().eval()


if __name__ == "__main__":
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(load(), torch.randn(2, 3, 64, 64), "m.onnx", dynamo=False, **names)
"""
_CONFIG = """\
models:
  m: {path: m.onnx, export: python net.py, reference: "net.py:load", dims: {batch: [1, 2, 8]}}
"""


def measure() -> list[Row]:
    if not (_TORCH / "installed").exists():
        raise SystemExit("The benchmark `repair` needs PyTorch. Run `make torch`.")
    (alone, none), (searching, found) = _check(trials="0"), _check(trials="")
    if none or not found:
        raise SystemExit("Only the check with a search should suggest a repair.")
    return [Row("A check that repairs a baked batch size", searching, alone, "s", at_most=4)]


def _check(trials: str) -> tuple[float, bool]:
    """Returns the seconds that a cold check of the faulty change takes, and if it has a repair."""
    variables = {"VIRTUAL_ENV": str(_TORCH), "TRTBOT_REPAIR_TRIALS": trials}
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, variables):
        folder = Path(name)
        (folder / ".gitignore").write_text("cache\n")
        (folder / "trtbot.yml").write_text(_CONFIG)
        (folder / "net.py").write_text(_NET % ("relu", "x.flatten(1)"))
        git = ["git", "-C", name, "-c", "user.name=trtbot", "-c", "user.email=trtbot@localhost"]
        for words in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", "Add a model"]):
            subprocess.run([*git, *words], check=True)
        (folder / "net.py").write_text(_NET % ("tanh", "x.reshape(int(x.shape[0]), -1)"))
        command = [SCRIPTS / "trtbot", "check", "--base", "main", "--format", "json"]
        done = cost(folder, command, status=1, watch_memory=False)
    return done.seconds, any("basis" in each for each in json.loads(done.output)["suggestions"])
