"""What a suite is. Suites plan and compare in the parent; their steps run in workers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from trt_ci.config.schema import Model
from trt_ci.results import ModelSummary, Result
from trt_ci.vocabulary import SuiteName
from trt_runner.backends.task import Task
from trt_runner.suites.context import CheckContext
from trt_runner.suites.step import Step, Work
from trt_runner.workspace.side import Side


@dataclass
class Checked:
    """What is known of one model on one side."""

    key: str
    """Equal for two models with the same bytes, data and settings."""
    task: Task | None = None
    """None if it did not load."""
    results: list[Result] = field(default_factory=list)
    intact: Callable[[], bool] = lambda: True
    """Whether its files are still those that ``key`` stands for."""
    exported_key: str = ""
    """As ``key``, but the same whichever nodes a conversion keeps in FP32."""


class Suite:
    """Override what applies. A ``Result`` among the steps is one that takes no work."""

    needs_base: tuple[str, ...] = ()
    """Parts of the ids that may fail only against a base. With none, their rules are not stale."""
    needs_backend = True
    """Whether its work on a repository with no model needs the backend started."""
    fixes_files: tuple[str, ...] = ()
    """How the names end of the files, other than the config, that its steps offer fixes for."""

    def need_files(self, side: Side) -> None:
        """Asks the tree for what ``model_steps`` looks at. A step's ``reads`` come unasked."""

    def with_defaults(self, task: Task) -> Model:
        """Returns the model's config, with the settings that this suite found by itself."""
        return task.model

    def model_steps(self, task: Task) -> Iterable[Step | Result]:
        """For each model of each side. A function takes a ``ModelSession`` and the step."""
        return ()

    def pair_steps(
        self, head: Task, base: Task | None, context: CheckContext
    ) -> Iterable[Step | Result]:
        """For each changed model. A function takes head's session, base's or None, and the step."""
        return ()

    def checks_repository(self, head: Side, asked_for: list[SuiteName]) -> bool:
        """Whether it has work even where there is no model."""
        return False

    def repository_steps(self, side: Side, context: CheckContext) -> Iterable[Work | Result]:
        """For each side as a whole. Only the suite knows what such work depends on."""
        return ()

    def runs_commands(self, head: Side, asked_for: list[SuiteName], some_models: bool) -> bool:
        """Whether ``command_results`` needs each side's ``shell``."""
        return False

    def command_results(self, context: CheckContext) -> tuple[list[Result], list[Result]]:
        """Head's and base's, from commands of the repository. Nothing else runs meanwhile."""
        return [], []

    def merge(self, results: list[Result]) -> list[Result]:
        """All of one model's results on one side, less those that repeat another."""
        return results

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        """All of head's results, with what shows beside base's. It takes no work."""
        return head.results

    def compare_repositories(
        self, head: list[Result], base: list[Result], context: CheckContext
    ) -> tuple[list[Result], list[Result]]:
        """The results of this suite's repository steps, as they are to be judged."""
        return head, base

    def files_to_fix(self, models: Iterable[Checked]) -> set[str]:
        """Those in which one model's fix cannot harm another."""
        return set()

    def summarize(self, summary: ModelSummary, results: list[Result]) -> ModelSummary:
        return summary
