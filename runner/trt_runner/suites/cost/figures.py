"""The figures that make up a model's cost."""

from collections.abc import Callable
from dataclasses import dataclass

from trt_ci.config.gates import Limit
from trt_ci.wording import file_size, quantity
from trt_runner.backends.task import Task

_NOTABLE = 0.03


@dataclass(frozen=True)
class Figure:
    key: str
    """In the config's ``budget``."""
    metric: str
    title: str
    text: Callable[[float], str]
    least: float = 0
    """A smaller change is no news, however small the model."""

    def limit(self, task: Task) -> Limit | None:
        return task.model.budget.limits.get(self.key) if task.model.budget else None

    def moved(self, before: float, after: float) -> bool:
        return abs(after - before) > max(self.least, _NOTABLE * before)


PARAMETERS = Figure("parameters", "parameters", "parameters", quantity)
FLOPS = Figure("flops", "flops", "FLOPs", quantity)
FILE_SIZE = Figure("file_size", "file_bytes", "file size", file_size, 10_000)
OF_MODEL = (PARAMETERS, FLOPS, FILE_SIZE)
OF_ENGINE = (
    Figure("plan_size", "plan_bytes", "plan size", file_size, 100_000),
    Figure("engine_memory", "memory_bytes", "engine memory", file_size, 100_000),
)
UNCOUNTED = "uncounted_operators"
"""The metric that says how many operators the FLOPs lack."""
