"""Runs the file and the user's model on the same inputs, and says how they agree."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from trt_ci.errors import TrtbotError
from trt_ci.vocabulary import PRECISIONS
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import GROSS_COSINE, Comparison, Difference, measure
from trt_runner.execution.comparison.error_size import metrics_of
from trt_runner.execution.comparison.ties import tied_node
from trt_runner.execution.session import ModelSession
from trt_runner.execution.user_code.model import UserModel
from trt_runner.execution.user_code.process import RaisedError
from trt_runner.models.profiles import Sizes

_SLIGHT_FP32_ERROR = 1e-3
"""In a deep model two libraries can drift apart by this share of an output's largest value."""
_MASKED = 1e8


class Gap(IntEnum):
    NONE = 0
    SLIGHT = 1
    """Beyond the default tolerance, but rounding, quantization or a tie may account for it."""
    WIDE = 2


@dataclass(frozen=True)
class Trial:
    sizes: Sizes
    gap: Gap | None
    """None if one of the two does not run here."""
    differences: list[Difference] = field(default_factory=list)
    tie: str | None = None
    """The node whose tie may account for the differences."""
    raised: str = ""
    """The error of the user's model."""
    fails: str = ""
    """The error of the file."""

    @property
    def wrong(self) -> list[Difference]:
        return [difference for difference in self.differences if difference.problem]

    @property
    def metrics(self) -> dict[str, float]:
        return metrics_of(self.differences)


class Trials:
    def __init__(self, session: ModelSession, model: UserModel) -> None:
        self.session, self.model = session, model
        self._known: dict[tuple[int, ...], Trial] = {}

    @property
    def comparison(self) -> Comparison:
        """Within the tolerance of whichever of the two has the lower precision."""
        session = self.session
        precision = max(session.task.facts.precision, self.model.precision, key=PRECISIONS.index)
        return replace(session.comparison(session.reference, precision), reference=self.model)

    def at(self, sizes: Sizes, profile_index: int, seed: int = 0) -> Trial:
        """Returns the trial on generated inputs of these sizes."""
        key, inputs = (profile_index, seed, *sizes.values()), self.session.inputs
        if key not in self._known:
            both = map(self.on, inputs.both_ways(inputs.generated(sizes, profile_index, seed)))
            self._known[key] = max(both, key=lambda t: (t.gap or 0, bool(t.raised)))
        return self._known[key]

    def on(self, batch: Batch) -> Trial:
        try:
            actual = self.session.reference.run(batch)
            if not self.model.pairs:
                self.model.pair_with(batch, actual)
            expected = self.model.run(batch)
            differences = self.comparison.differences(batch, expected)
        except RunError as error:
            return Trial(batch.sizes, None, fails=self.session.cause(error))
        except RaisedError as error:
            return Trial(batch.sizes, None, raised=str(error))
        if not differences:
            raise TrtbotError(
                f"No output of the file can be compared with {self.model.title}: each is random, "
                "or no tensor. Export the model in eval mode."
            )
        trial = Trial(batch.sizes, Gap.NONE, differences)
        if not trial.wrong:
            return trial
        if all(self._is_slight(each, expected[each.name]) for each in trial.wrong):
            return replace(trial, gap=Gap.SLIGHT)
        wrong = {each.name: expected[each.name] for each in trial.wrong}
        comparison = self.comparison
        tie = tied_node(comparison.candidate, comparison.graph, comparison.tolerance, batch, wrong)
        return replace(trial, gap=Gap.SLIGHT if tie else Gap.WIDE, tie=tie)

    def is_repeatable(self, batch: Batch) -> bool:
        """Whether the user's model gives the same answer twice."""
        first, second = self.model.run(batch), self.model.run(batch)
        compared = first.keys() - self.session.random_nodes.keys()
        return not any(self._differ(name, first[name], second[name]) for name in compared)

    def better_pairs(self, batch: Batch, names: list[str]) -> dict[str, str]:
        """Returns, for these outputs, another item of the user's answer that each agrees with."""
        actual: Tensors = self.session.reference.run(batch)
        return {
            name: item
            for item, value in self.model.answer(batch).items()
            for name in names
            if not self._differ(name, actual[name], self.model.as_output(name, value))
        }

    def _differ(self, name: str, actual: np.ndarray, expected: np.ndarray) -> bool:
        return bool(measure(name, actual, expected, self.comparison.tolerance).problem)

    def _is_slight(self, difference: Difference, expected: np.ndarray) -> bool:
        tolerance = self.comparison.tolerance.for_output(difference.name)
        if tolerance.given or not difference.max_abs_error:
            return False
        if tolerance.precision == "int8":
            return difference.cosine > GROSS_COSINE
        if tolerance.precision != "fp32" or difference.is_integer:
            return False
        peak = np.abs(expected).max(initial=0, where=np.abs(expected) < _MASKED)
        return bool(difference.max_abs_error <= _SLIGHT_FP32_ERROR * peak)
