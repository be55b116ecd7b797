"""Builds a model on its backend."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trt_ci.config.schema import Target
from trt_ci.errors import TrtbotError
from trt_ci.vocabulary import Precision
from trt_runner.backends.task import Task
from trt_runner.backends.torch_versions import obstacle
from trt_runner.backends.worker.backend import Backend, Build, RunError
from trt_runner.backends.worker.start import start_backend
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.isolation.workers.channel import NotRunError, activity, retire
from trt_runner.models.profiles import ShapeProfile


@dataclass(frozen=True)
class SharedBuild:
    precision: Precision
    file: Path
    build: Build

    @property
    def progress(self) -> int:
        """2 if it builds, 1 if only its profile is rejected, and otherwise 0."""
        stages = {rejection.stage for rejection in self.build.rejections}
        return 0 if stages - {"profile"} else 1 if stages else 2


class Builder:
    def __init__(
        self, task: Task, profiles: Sequence[ShapeProfile], convert: Callable[[Precision], Path]
    ) -> None:
        self._task, self._profiles, self._convert = task, profiles, convert

    @cached_property
    def backend(self) -> Backend:
        task = self._task
        if obstacle(task.environment):
            raise NotRunError("the backend cannot build here; see `load`")
        try:
            plugins = tuple(locate(task.root, plugin) for plugin in task.target.plugins)
        except OutsideRepositoryError as error:
            raise TrtbotError(f"The plugin {error}.") from None
        with activity("starting the backend"):
            backend = _backend(task.environment.backend, task.target.model_dump_json(), plugins)
        if task.environment.gpu and not backend.environment.gpu:
            # Its trial passed earlier. Only building now would pass for a check that executed.
            retire()
            raise TrtbotError(backend.gpu_problem or "The GPU is no longer visible.")
        return backend

    @cached_property
    def original(self) -> Build:
        """The build of the file as exported."""
        task = self._task
        file = self._convert(task.facts.precision) if task.is_program else task.file
        return self.build(file, "building the model")

    @cached_property
    def shared(self) -> SharedBuild:
        """The build that tells several suites whether the backend takes the model.

        That of the file as exported, unless it is rejected at a precision that nobody deploys and
        a listed precision gets further.
        """
        task = self._task
        best = SharedBuild(task.facts.precision, task.file, self.original)
        for precision in task.precisions if task.only_converted else ():
            if not best.build.rejections:
                break
            # INT8 has no network if the CPU cannot run the model to calibrate it.
            with contextlib.suppress(NotRunError, RunError):
                file = self._convert(precision)
                build = self.build(
                    file, f"building the {precision} engine", task.precision_flags(precision)
                )
                best = max(best, SharedBuild(precision, file, build), key=lambda b: b.progress)
        return best

    def build(self, model: Path, doing: str, flags: Sequence[Precision] = ()) -> Build:
        """Builds a file with the task's profiles. ``doing`` takes the blame for a crash."""
        profiles = [profile.for_builder() for profile in self._profiles]
        with activity(doing):
            if flags:
                return self.backend.build_weakly(model, profiles, flags)
            return self.backend.build(model, profiles)


@functools.lru_cache(maxsize=1)
def _backend(name: str, target: str, plugins: tuple[Path, ...]) -> Backend:
    return start_backend(name, Target.model_validate_json(target), plugins)
