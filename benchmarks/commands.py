"""Times commands, and watches the memory of all their processes."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

Command = Sequence[str | Path]
SCRIPTS = Path(sys.executable).parent


def _start(command: Command, folder: Path) -> subprocess.Popen[bytes]:
    env = os.environ | {
        "TRTBOT_CACHE_DIR": str(folder / "cache"),
        "POLYGRAPHY_USE_TENSORRT_RTX": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    return subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def _require_success(process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, process.args)


def seconds(folder: Path, *commands: Command) -> float:
    started = time.perf_counter()
    for command in commands:
        _require_success(_start(command, folder))
    return time.perf_counter() - started


def peak_megabytes(folder: Path, command: Command) -> float:
    """The highest that any one process got, by the kernel's own high-water mark."""
    process, peak = _start(command, folder), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError):
            root = psutil.Process(process.pid)
            for member in (root, *root.children(recursive=True)):
                status = Path(f"/proc/{member.pid}/status").read_text()
                peak = max(peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status)), 0)
        time.sleep(0.02)
    _require_success(process)
    return peak / 1000
