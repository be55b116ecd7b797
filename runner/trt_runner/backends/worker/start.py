"""Loads a backend's libraries into this process."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name

from trt_ci.config.schema import Target
from trt_ci.report import Environment
from trt_runner.backends.kinds import KINDS
from trt_runner.backends.worker.backend import Backend
from trt_runner.isolation.workers.channel import retire


def start_backend(name: str, target: Target, plugins: Sequence[Path] = ()) -> Backend:
    """Raises ``BackendUnavailableError``."""
    backend: type[Backend] = resolve_name(f"{__package__}.{KINDS[name].implementation}")
    return backend(name, target, plugins)


def identify(target: Target) -> Iterator[Environment]:
    if target.plugins and target.backend == "ort-tensorrt":
        # The provider keeps the plugins of a process's first session, and this one has none.
        retire()
    yield start_backend(target.backend, target).environment
