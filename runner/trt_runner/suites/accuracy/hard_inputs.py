"""Hard inputs, which head must take if base did: plans them, and compares them."""

from __future__ import annotations

from typing import Literal

from trt_ci.results import Result
from trt_runner.suites import guarantees
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked

_NAME = "hard-inputs"


def step_on(model: Literal["reference", "estimate", "engine"], step: Step) -> Step:
    """Returns the step for the file as exported, or for a precision's estimate or engine."""
    exported = model == "reference"
    name = _NAME if exported else f"{_NAME}-{model}"
    return step.but(name=name, function=f"worker.hard_inputs:{model}", own_precision=exported)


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
            return new.with_remark("Base has this too.", status="skipped")
        return new

    return list(map(judged, head.results))
