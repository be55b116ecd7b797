"""A second environment with PyTorch and one changed package, against ``venv`` and pip."""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.commands import seconds
from benchmarks.row import Row
from trt_ci.config.schema import Python
from trt_runner.isolation.sandbox import Isolation, run_shell
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.python.environment import PythonEnvironment
from trt_runner.workspace.tree import Tree

_TORCH = "torch==2.13.0"
_TIME_LIMIT = 3600


def _build(folder: Path, six: str) -> tuple[float, Path]:
    """Returns the seconds until a side's Python is ready, and the environment under it."""
    root = folder / six / "tree"
    root.mkdir(parents=True)
    (root / "requirements.txt").write_text(f"{_TORCH}\nsix=={six}\n")
    started = time.perf_counter()
    settings, tree = Python(requirements=["requirements.txt"]), Tree(root=root, files=[])
    python = PythonEnvironment(settings, tree, root.with_name("own"), Isolation(), {})
    env = python.interpreter(None, is_base=False).env

    def run(script: str, writable: object = ()) -> None:
        finished = run_shell(script, root, Isolation(), time_limit=_TIME_LIMIT, env=env)
        if finished.problem:
            raise RuntimeError(finished.explained("The install step"))

    artifacts = Artifacts(folder / "cache", root.parent)
    python.install(artifacts, run, trusted=True)
    elapsed = time.perf_counter() - started
    run(f"python -c 'import six, torch; assert six.__version__ == \"{six}\"'")
    artifacts.close()
    assert python.shared
    return elapsed, python.shared


def _megabytes(folder: Path) -> dict[int, float]:
    """Returns the size of each file by its inode."""
    files = (Path(parent, name).lstat() for parent, _, names in os.walk(folder) for name in names)
    return {status.st_ino: status.st_size / 1e6 for status in files}


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cold, first = _build(folder, "1.16.0")
        warm, second = _build(folder, "1.17.0")
        pip = [folder / "pip/bin/pip", "install", "--quiet", _TORCH, "six==1.17.0"]
        # pip's downloads are cached too, so that neither time holds the network's.
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest=wheels", *pip[3:]]
        seconds(folder, download)
        offline = [*pip, "--no-index", "--find-links=wheels"]
        by_pip = seconds(folder, [sys.executable, "-m", "venv", "pip"], offline)
        before, after = _megabytes(first), _megabytes(second)
        added = sum(size for inode, size in after.items() if inode not in before)
        whole = sum(_megabytes(folder / "pip").values())
    work = "A second environment with PyTorch and one changed package"
    remark = f"Against venv and pip, from wheels on disk. The first took {cold:.0f} s"
    return [
        Row(work, warm, by_pip, "s", at_most=0.2, remark=remark),
        Row("The files that it adds to the disk", added, whole, "MB", at_most=0.01),
    ]
