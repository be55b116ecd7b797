"""Plans the comparison of a quantized file with its float form, and words it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trt_ci.results import Failure, Result
from trt_ci.vocabulary import Status
from trt_ci.wording import cosine, count, figure, listing
from trt_runner.backends.task import Task
from trt_runner.suites.step import Step

if TYPE_CHECKING:
    from trt_runner.execution.float_form import Fit, FloatForm, LayerHarm
    from trt_runner.models.onnx.quantizers import Quantizer

_NAME = "quantization"
_OTHER_FORMS = re.compile(r"QLinear\w+|\w+Integer\w*|DynamicQuantize(?!Linear)\w+|QGemm|QAttention")
_PACKED_WEIGHTS = ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized")
ORIGINAL_WEIGHTS = "original_weights"
"""The metric of a comparison that took the stored weights' floats from another model."""
_LARGEST_ERROR = 1e6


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
    return bool(_has_pairs(task) or other_forms(task)) and _interface(other) == _interface(task)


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
    remark = "The dataset's score decides whether that is too much."
    scored = {r.precision for r in accuracy if r.base and "score" in r.base.metrics}
    return [
        r.with_remark(remark, status="warned")
        if r in accuracy and r.detail == [_NAME] and r.status == "failed" and r.precision in scored
        else r
        for r in results
    ]


def _has_pairs(task: Task) -> bool:
    return any(name.endswith("DequantizeLinear") for name in task.facts.operators)


def _interface(task: Task) -> tuple[set[tuple[str, str]], set[str]]:
    return {(s.name, s.dtype) for s in task.facts.inputs}, {s.name for s in task.facts.outputs}


def _step(task: Task, function: str) -> Step:
    step = Step.as_exported(task, "accuracy")
    return step.but(name=_NAME, function=f"worker.quantization:{function}")


def generated_within(ranges: Mapping[str, tuple[float, float]]) -> str:
    ends = [f"{name} from {figure(low)} to {figure(high)}" for name, (low, high) in ranges.items()]
    return f"generated inputs ({listing(ends, 3)}, which suits its scales best)"


def nothing_to_take_out(step: Step, other_forms: Sequence[str]) -> Result:
    if other_forms:
        return step.not_run(
            f"the loss by quantization, since {listing(other_forms, 3)} nodes have no float form "
            "here. List the float original under `models` with `samples`, or quantize statically "
            "to the QDQ format, which is the one that TensorRT builds"
        )
    return step.not_run(
        "the loss by quantization, since the file has no floats for what it dequantizes. If those "
        "are weights, list the float original under `models` too"
    )


def _percent(error: float) -> str:
    return f"{error:.0%}" if error < _LARGEST_ERROR else "no bound"


def _off(errors: Mapping[str, float]) -> str:
    name = max(errors, key=errors.__getitem__)
    return f"quantizing moves {name} by {_percent(errors[name])} of its spread"


def _failure(errors: Mapping[str, float]) -> Failure:
    sizes = {name: min(error, _LARGEST_ERROR) for name, error in errors.items()}
    return Failure(kind="quantization", extent=len(errors), errors=sizes)


@dataclass(frozen=True)
class Blame:
    layers: Sequence[LayerHarm]
    """The worst first."""
    rest: float
    """The error with the first in float."""
    worst: Quantizer
    """Of the first layer."""
    fit: Fit | None


@dataclass(frozen=True)
class Compared:
    step: Step
    form: FloatForm
    inputs: str
    metrics: Mapping[str, float]
    original: str | None
    """The file that gave the floats of the stored weights."""

    @property
    def as_a_whole(self) -> bool:
        """Whether it was compared with the original itself, which leaves nothing out."""
        return not self.form.quantizers.all

    def close(self, error: float) -> Result:
        message = (
            f"On {self.inputs}, the file differs from {self._form} by {_percent(error)} of an "
            f"output's spread at most, with a cosine of {cosine(self.metrics['cosine'])}."
        )
        return self._result("passed", [message], f"{_percent(error)} from float")

    def far_as_a_whole(self, errors: Mapping[str, float]) -> Result:
        """Returns only a warning, since nothing shows that the original has the same nodes."""
        message = f"{self._differs(errors)} If that is its original, quantize it again."
        return self._result("warned", [message], _off(errors), failure=_failure(errors))

    def far(
        self, status: Status, errors: Mapping[str, float], blame: Blame, *, generated: bool
    ) -> Result:
        origins = [self.form.session.graph.origins[layer.tag] for layer in blame.layers]
        ranked = [
            f"{o} {_percent(each.error)}" for o, each in zip(origins, blame.layers, strict=True)
        ]
        sentences = [
            f"Quantization loses the most at node {origins[0]}.",
            self._scale(blame),
            self._differs(errors),
            f"With one layer quantized at a time, the error is: {', '.join(ranked)}.",
            f"With only the worst in float, it is {_percent(blame.rest)}.",
        ]
        if status == "passed":
            return self._result(status, sentences, f"{_percent(max(errors.values()))} from float")
        sentences.append("Calibrate again on typical inputs, or leave the worst layers in float.")
        if generated:
            sentences.append("Give real inputs as `samples` to settle it.")
        return self._result(
            status,
            sentences,
            f"{_off(errors)}, most through {origins[0].node.name}",
            failure=_failure(errors),
            nodes=[origins[0].node],
        )

    def _differs(self, errors: Mapping[str, float]) -> str:
        worst = sorted(errors, key=lambda name: -errors[name])
        off = listing([f"{name} by {_percent(errors[name])}" for name in worst], 3)
        return f"On {self.inputs}, the file differs from {self._form} in {off} of its spread."

    @property
    def _form(self) -> str:
        if self.as_a_whole:
            return f"{self.original} (whose weights it has)"
        if self.original:
            return f"its float form (with the weights of {self.original})"
        return "its float form (the graph without Q/DQ)"

    def _scale(self, blame: Blame) -> str:
        worst, fit, name = blame.worst, blame.fit, self.form.session.graph.untagged
        by = f" by {_percent(fit.error)}" if fit else ""
        changes = f"The scale {name(worst.scale)} changes {name(worst.tensor)}{by}"
        if fit and worst.reach:
            changes += (
                f": it is made for values up to {figure(worst.reach)}, "
                f"and they reach {figure(fit.peak)}"
            )
        return f"{changes}."

    def _result(
        self, status: Status, sentences: Sequence[str], summary: str, **more: object
    ) -> Result:
        stored, forms = len(self.form.quantizers.stored), other_forms(self.form.session.task)
        left = [f"{count(stored, 'constant')} stored only as integers"] if stored else []
        left += (f"{operator} nodes" for operator in forms)
        remark = [f"Not judged: {listing(left)}."] if left and not self.as_a_whole else []
        if remark and forms and status == "passed":
            summary = f"only its Q/DQ pairs were judged: {summary}"
        metrics = {**self.metrics, **({ORIGINAL_WEIGHTS: 1} if self.original else {})}
        return self.step.result(
            status, "cpu", " ".join([*sentences, *remark]), summary=summary, metrics=metrics, **more
        )
