"""Times commands, and watches the memory of all their processes."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

Command = Sequence[str | Path]
SCRIPTS = Path(sys.executable).parent


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    """The peak of all processes together. A page that several share counts once."""
    output: str


def _start(
    command: Command, folder: Path, output: IO[bytes] | int = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    env = os.environ | {
        "TRTBOT_CACHE_DIR": str(folder / "cache"),
        "POLYGRAPHY_USE_TENSORRT_RTX": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    return subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=subprocess.DEVNULL)


def _require_success(process: subprocess.Popen[bytes], status: int = 0) -> None:
    if process.wait() != status:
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


def cost(folder: Path, command: Command, status: int = 0, *, watch_memory: bool = True) -> Cost:
    """Watching takes time from a command that uses every core, and none from one that does not."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process, peak = _start(command, folder, output), 0
        while watch_memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(process.pid)
                held = [member.memory_info() for member in (root, *root.children(recursive=True))]
                shared = max(one.shared for one in held)
                peak = max(peak, shared + sum(one.rss - one.shared for one in held))
            time.sleep(0.03)
        _require_success(process, status)
        elapsed = time.perf_counter() - started
        output.seek(0)
        return Cost(elapsed, peak / 1e6, output.read().decode())
