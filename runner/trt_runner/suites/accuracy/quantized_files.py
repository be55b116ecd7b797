"""Plans the comparison of a quantized file with its float form, and keeps the best one."""

import re
from collections.abc import Iterator

from trt_ci.results import Result
from trt_runner.backends.task import Task
from trt_runner.suites.accuracy.quantization_messages import ORIGINAL_WEIGHTS, left_to_the_score
from trt_runner.suites.step import Step

_NAME = "quantization"
_OTHER_FORMS = re.compile(r"QLinear\w+|\w+Integer\w*|DynamicQuantize(?!Linear)\w+|QGemm|QAttention")
_PACKED_WEIGHTS = ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized")


def model_steps(task: Task) -> Iterator[Step]:
    if _has_pairs(task) or other_forms(task):
        yield _step(task, "check")


def steps_beside(task: Task, other: Task | None) -> Iterator[Step]:
    """Yields the step that tries another model as this one's float original, if it may be."""
    if may_be_original(other, task):
        yield _step(task, "check_with_original")


def may_be_original(other: Task | None, task: Task) -> bool:
    """Whether another model is a float one that this one may have been quantized from."""
    if not other or other.is_program or _has_pairs(other) or other_forms(other):
        return False
    return _has_pairs(task) and _interface(other) == _interface(task)


def other_forms(task: Task) -> list[str]:
    """Returns the operators that compute on quantized values, with no Q/DQ to take out."""
    operators = task.facts.operators
    return [name for name in operators if _OTHER_FORMS.fullmatch(name) or name in _PACKED_WEIGHTS]


def merged(results: list[Result]) -> list[Result]:
    """Returns the results with one comparison: with the original's weights, if there is one."""
    ours = [r for r in results if r.suite == "accuracy" and r.detail == [_NAME]]
    best = max(
        ours, key=lambda r: (r.status == "error", ORIGINAL_WEIGHTS in r.metrics), default=None
    )
    return [result for result in results if result is best or result not in ours]


def judged_by_score(results: list[Result]) -> list[Result]:
    """Makes the failure a warning where a dataset's score was compared with base's.

    That score measures the harm itself, and a reviewer can accept its drop.
    """
    accuracy = [result for result in results if result.suite == "accuracy"]
    scored = {r.precision for r in accuracy if r.base and "score" in r.base.metrics}
    return [
        left_to_the_score(r)
        if r in accuracy and r.detail == [_NAME] and r.status == "failed" and r.precision in scored
        else r
        for r in results
    ]


def _has_pairs(task: Task) -> bool:
    return any(name.endswith("DequantizeLinear") for name in task.facts.operators)


def _interface(task: Task) -> tuple[set[tuple[str, str]], set[str]]:
    return {(s.name, s.dtype) for s in task.facts.inputs}, {s.name for s in task.facts.outputs}


def _step(task: Task, function: str) -> Step:
    return Step(
        model=task.name,
        suite="accuracy",
        precision=task.facts.precision,
        own_precision=True,
        name=_NAME,
        function=f"{__package__}.worker.quantization:{function}",
    )
