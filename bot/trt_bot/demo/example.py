"""The example repositories, each with a pull request that breaks its model.

Their files are stored as text, because they import onnx or PyTorch and the bot's code never does.
"""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")
# The exporter's argument `dynamo` came with PyTorch 2.5.
_CAN_EXPORT = """from importlib.metadata import version
assert version("onnx") and [*map(int, version("torch").split(".")[:2])] >= [2, 5]"""


@dataclass(frozen=True)
class Example:
    name: str
    title: str
    """Of the pull request."""
    base: dict[str, str]
    head: dict[str, str]
    remark: str = ""
    environment: dict[str, str] = field(default_factory=dict)


def for_this_machine() -> Example:
    """Returns the PyTorch example if the Python that runs exports has PyTorch, else the other."""
    active = next(filter(None, map(os.environ.get, _ENVIRONMENTS)), None)
    python = f"{active}/bin/python" if active else sys.executable
    probe = [python, "-c", _CAN_EXPORT]
    if Path(python).exists() and subprocess.run(probe, capture_output=True).returncode == 0:
        grid = {
            "nn.Linear(8, 10)": "nn.Linear(8 * 2 * 2, 10)",
            "x.mean((2, 3))": "nn.functional.avg_pool2d(x, 4)\n        x = x.view(len(x), -1)",
        }
        base, head = _read("classifier", {}), _read("classifier", grid)
        return Example("classifier", "pool the features to a 2 × 2 grid", base, head)
    return Example(
        "ranker",
        "more items and longer queries",
        files(),
        files(catalogue=12000, longest=256),
        remark="This example shows a repair of the config. For one of PyTorch source, run "
        "`make demo`, or activate an environment with onnx and torch 2.5 or later.",
        # trtbot's own Python has onnx, which the active one may lack.
        environment=dict.fromkeys(_ENVIRONMENTS, ""),
    )


def files(
    *, catalogue: int = 8000, shortlist: int = 1000, positions: int = 128, longest: int = 128
) -> dict[str, str]:
    """Returns the repository that needs no PyTorch. With the defaults, its model is healthy."""
    changes = {
        "CATALOGUE = 8000": f"CATALOGUE = {catalogue}",
        "SHORTLIST = 1000": f"SHORTLIST = {shortlist}",
        "POSITIONS = 128": f"POSITIONS = {positions}",
        "[1, 32, 128]": f"[1, 32, {longest}]",
    }
    return _read("ranker", changes)


def _read(name: str, changes: dict[str, str]) -> dict[str, str]:
    found = {}
    for file in (resources.files("trt_bot.demo") / "example_files" / name).iterdir():
        text = file.read_text(encoding="utf-8")
        for old, new in changes.items():
            text = text.replace(old, new)
        found[file.name.removesuffix(".txt")] = text
    return dict(sorted(found.items()))
