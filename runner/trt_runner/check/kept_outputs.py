"""Caches a model's outputs on the CPU, so that it need not run again once it is base."""

import functools
import os
import platform
import threading
from contextlib import suppress
from pathlib import Path

from trt_runner.backends.task import KeptOutputs, Task
from trt_runner.isolation.workers.pool import cores
from trt_runner.isolation.workers.process import Worker, WorkerError
from trt_runner.suites.suite import Checked
from trt_runner.workspace.cache import OUTPUTS_PREFIX, Cache, key_of

_FUNCTION = "trt_runner.suites.worker:outputs_to_keep"
_CPU_FACTS = (b"model name", b"flags", b"Features", b"CPU part")
_merging = threading.Lock()


def keep_outputs(model: Checked, task: Task, cache: Cache, worker: Worker) -> None:
    """Takes those that the worker has at hand. Without them, base only has to run."""
    with suppress(WorkerError):
        for outputs in worker.call(_FUNCTION, task, KeptOutputs):
            if outputs.by_feed and model.intact():
                # Each of the model's workers has some, and so may an earlier check of other suites.
                with _merging:
                    earlier = kept.by_feed if (kept := kept_outputs(model, cache)) else {}
                    if outputs.by_feed.keys() - earlier.keys():
                        cache.put(_key(model), KeptOutputs(by_feed=earlier | outputs.by_feed))


def kept_outputs(model: Checked, cache: Cache) -> KeptOutputs | None:
    return cache.get(_key(model), KeptOutputs)


def _key(model: Checked) -> str:
    return OUTPUTS_PREFIX + key_of(model.exported_key, _cpu())


@functools.cache
def _cpu() -> list[object]:
    """Returns what identifies this CPU.

    A cache may move to another machine, whose kernels and threads round differently.
    """
    lines = []
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_bytes().splitlines()
    facts = {line.hex() for line in lines if line.startswith(_CPU_FACTS)}
    return [platform.machine(), os.cpu_count(), cores(), sorted(facts) or platform.node()]
