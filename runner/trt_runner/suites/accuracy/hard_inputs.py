"""Hard inputs, which head must take if base did: plans them, compares them, and words them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from trt_ci.results import Result
from trt_ci.vocabulary import Evidence
from trt_ci.wording import listing
from trt_runner.models.graph import Origin
from trt_runner.models.profiles import label
from trt_runner.suites import guarantees
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked

if TYPE_CHECKING:
    from trt_runner.execution.inputs.hard import HardInput

_NAME = "hard-inputs"
_WORKER = f"{__package__}.worker.hard_inputs"
_INPUTS = {
    "left-padding": "a sample that {names} pads on the left",
    "masked-row": "a sample that {names} hides entirely",
    "zeros": "{names} all zero",
    "pixels": "pixels up to 255 in {names}",
}
_FINITE_MASK = "Hide places with a finite value such as -1e4, and keep a count of them above zero."
_ADVICE = {
    "left-padding": _FINITE_MASK,
    "masked-row": _FINITE_MASK,
    "zeros": "Guard that operation with an epsilon that its precision can hold.",
    "pixels": "Scale the pixels first, or if they stay below 255, give their `range`.",
}


def step_on(model: Literal["reference", "estimate", "engine"], step: Step) -> Step:
    """Returns the step for the file as exported, or for a precision's estimate or engine."""
    exported = model == "reference"
    name = _NAME if exported else f"{_NAME}-{model}"
    return step.but(name=name, function=f"{_WORKER}:{model}", own_precision=exported)


def compare(head: Checked, base: Checked) -> list[Result]:
    """Returns all of head's results, with only those troubles with hard inputs that base lacks."""
    if not (head.task and base.task):
        return head.results
    counterpart = guarantees.counterparts(head, base)

    def judged(new: Result) -> Result:
        if not (new.suite == "accuracy" and new.failure and "".join(new.detail).startswith(_NAME)):
            return new
        old, kind = counterpart(new), new.detail[1]
        if old is None and (kind not in ("pixels", "masked-row") or new.acceptable):
            # Base has no such precision, and so its file itself sets the bar.
            old = counterpart(new.but(detail=[_NAME, *new.detail[1:]], own_precision=True))
        if guarantees.is_lost(new, old, head, base):
            return guarantees.regression(new, "Base takes this input.")
        if old and old.failure:
            return new.but(status="skipped", message=f"{new.message} Base has this too.")
        return new

    return list(map(judged, head.results))


@dataclass(frozen=True)
class HardResults:
    """The results of one step for one hard input."""

    step: Step
    hard: HardInput
    evidence: Evidence

    @property
    def _input(self) -> str:
        return _INPUTS[self.hard.kind].format(names=listing(self.hard.names, 3))

    def cannot_fail(self) -> Result:
        return self._passed("static", "no node can divide by zero or take a logarithm of it")

    def takes(self, title: str) -> Result:
        return self._passed(self.evidence, f"{title} gives numbers")

    def _passed(self, evidence: Evidence, finding: str) -> Result:
        message = f"With {self._input}, {finding}."
        result = self.step.result("passed", evidence, message, *self.hard.detail, summary="no NaN")
        return result.but(estimate=self.step.name.endswith("estimate"))

    def breaks(self, finding: str, misses: Mapping[str, float], origin: Origin | None) -> Result:
        """Returns the result for ``finding``, a clause such as "the reference gives NaN in y"."""
        hard, required = self.hard, self.hard.is_required()
        at = f" at {label(hard.batch.sizes)}" if hard.batch.sizes else ""
        first = f", first in node {origin}" if origin else ""
        return guarantees.lacking(
            self.step,
            self.evidence,
            f"With {self._input}{at}, {finding}{first}. {_ADVICE[hard.kind]}",
            *hard.detail,
            kind=f"hard-input-{hard.kind}",
            misses=misses,
            origin=origin,
            blocks=required,
            warns=required and max(misses.values()) >= guarantees.CLEAR,
            summary=f"fails with {self._input}",
            estimate=self.step.name.endswith("estimate"),
        )
