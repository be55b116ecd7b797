"""Where one check takes place: its sides, backend, workers and cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trt_ci.report import Environment
from trt_ci.results import Result
from trt_ci.vocabulary import SUITES, SuiteName
from trt_runner.isolation.workers.pool import Pool
from trt_runner.suites.step import Plan
from trt_runner.workspace.cache import Cache
from trt_runner.workspace.side import Side


@dataclass(frozen=True)
class CheckContext:
    head: Side
    base: Side | None
    asked_for: list[SuiteName]
    """The suites that the command or the config named, as opposed to the defaults."""
    some_models: bool
    """Only the models that the command named are checked."""
    environment: Environment
    pool: Pool
    cache: Cache
    progress: Callable[[str], None]
    log: Callable[[str], None]
    perform: Callable[[Sequence[tuple[Side, Plan]]], list[list[Result]]]
    """Returns the results of each side's plan, less the work that the side's rules skip."""

    @property
    def suites(self) -> list[SuiteName]:
        return [name for name in SUITES if not self.asked_for or name in self.asked_for]
