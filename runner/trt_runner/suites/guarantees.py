"""What a model need not offer, but must not lose once base has offered it.

A model step measures a guarantee on each side, and so is cached like any other. It gives a pass, or
a quiet result from ``lacking``. Where ``is_lost`` holds, ``regression`` makes a failure of that.
The planner then runs the step again with ``Step.to_explain``, to find the node.
"""

from collections.abc import Callable, Mapping
from typing import Any

from trt_ci.results import Failure, Result
from trt_ci.vocabulary import Evidence
from trt_ci.wording import NOT_REQUIRED
from trt_runner.models.correspondence import pairings
from trt_runner.models.graph import Origin
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked

CLEAR = 4.0
"""A miss counts as lost from this multiple of what base stayed within, so that noise cannot."""

_Key = tuple[Any, ...]


def lacking(
    step: Step,
    evidence: Evidence,
    message: str,
    *detail: str,
    kind: str,
    misses: Mapping[str, float],
    origin: Origin | None,
    blocks: bool = True,
    warns: bool = False,
    summary: str,
    **more: Any,
) -> Result:
    """Returns the result for a guarantee that a model does not keep.

    ``misses`` has, for each output that breaks it, how many times its tolerance it is off.
    ``blocks`` says whether losing it fails or only warns, and ``warns`` whether it is worth a
    warning with no base to compare with.
    """
    errors = {name: min(miss, 1e9) for name, miss in misses.items()}
    return step.result(
        "warned" if warns else "skipped",
        evidence,
        message,
        *detail,
        failure=Failure(kind=kind, extent=len(errors), errors=errors),
        nodes=[origin.node] if origin else [],
        acceptable=blocks,
        summary=summary if warns else NOT_REQUIRED + summary,
        **more,
    )


def counterparts(head: Checked, base: Checked) -> Callable[[Result], Result | None]:
    """Returns a lookup of base's result for the same guarantee, also of a renamed input."""
    assert head.task and base.task
    inputs = pairings(head.task.facts.inputs, base.task.facts.inputs)[0]

    def key(result: Result, names: Mapping[str, str]) -> _Key:
        precision = None if result.own_precision else result.precision
        step, below = result.detail[:1], (names.get(part, part) for part in result.detail[1:])
        return result.suite, precision, *step, *below

    before = {key(result, {}): result for result in base.results}
    return lambda result: before.get(key(result, inputs))


def is_lost(new: Result, old: Result | None, head: Checked, base: Checked) -> bool:
    """Returns whether some output that kept a guarantee on base clearly breaks it on head."""
    if not (head.task and base.task and new.failure and old):
        return False
    if old.status != "passed" and not (old.failure and old.evidence):
        return False
    outputs = pairings(head.task.facts.outputs, base.task.facts.outputs)[0]
    known = old.failure.errors if old.failure else {}
    return any(
        miss >= CLEAR and name in outputs and outputs[name] not in known
        for name, miss in new.failure.errors.items()
    )


def regression(new: Result, remark: str) -> Result:
    """Returns a lost guarantee as a failure that a reviewer may accept, or else as a warning."""
    assert new.failure
    return new.with_remark(
        remark,
        status="failed" if new.acceptable else "warned",
        summary=new.summary.removeprefix(NOT_REQUIRED),
        # Base has no such failure, whatever else it lacks.
        failure=new.failure.but(subject="lost"),
    )
