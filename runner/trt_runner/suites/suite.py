"""What a suite is. Suites plan and compare in the parent; their steps run in workers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Flag, auto

from trt_ci.config.schema import Config
from trt_ci.results import Result
from trt_ci.vocabulary import SuiteName
from trt_runner.backends.task import Task
from trt_runner.suites.context import CheckContext
from trt_runner.suites.step import Step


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


class Needs(Flag):
    """What a suite's work on a repository as a whole takes."""

    NOTHING = 0
    TREE = auto()
    """All of each side's files. With this it has work even where there is no model."""
    BACKEND = auto()
    SHELL = auto()
    """A copy of each side in which its commands can run."""


class Suite:
    """Override what applies. A ``Result`` among the steps is one that takes no work."""

    needs_base: tuple[str, ...] = ()
    """Parts of the ids that may fail only against a base. With none, their rules are not stale."""

    def model_steps(self, task: Task) -> Iterable[Step | Result]:
        """Returns the steps for a model of either side. Each takes a session and itself."""
        return ()

    def sibling_steps(self, task: Task, sibling: Task) -> Iterable[Step]:
        """Returns the steps for a model beside another of its side. Each takes both sessions."""
        return ()

    def merge(self, results: list[Result]) -> list[Result]:
        """Returns all of one model's results on one side, less those that repeat another."""
        return results

    def pair_steps(
        self, head: Task, base: Task | None, context: CheckContext
    ) -> Iterable[Step | Result]:
        """Returns the steps for a changed model. Each takes head's session, base's, and itself."""
        return ()

    def follow_up_steps(self, head: Checked, base: Checked) -> Iterable[Step | Result]:
        """Returns the pair steps that the results of both sides' own steps call for."""
        return ()

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        """Returns all of head's results, with what shows beside base's. It takes no work."""
        return head.results

    def search_fixes(
        self,
        results: list[Result],
        head: dict[str, Checked],
        base: dict[str, Checked],
        context: CheckContext,
    ) -> list[Result]:
        """Returns the judged results in their order, with the advice or fixes that a search adds.

        It follows the verdict, which it leaves as it is. ``context.progress`` announces it.
        """
        return results

    def needs(self, config: Config, asked_for: list[SuiteName], some_models: bool) -> Needs:
        """Returns what ``repository_results`` takes."""
        return Needs.NOTHING

    def repository_results(self, context: CheckContext) -> tuple[list[Result], list[Result]]:
        """Checks each side as a whole, and returns head's results and base's."""
        return [], []
