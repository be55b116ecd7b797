"""The results of the cost suite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trt_ci.config.gates import Limit
from trt_ci.results import BaseOutcome, Failure, Result
from trt_ci.vocabulary import Precision
from trt_ci.wording import file_size, growth, listing, quantity
from trt_runner.backends.kinds import Kind
from trt_runner.models.flops import Flops
from trt_runner.models.profiles import Sizes, label
from trt_runner.suites.cost.figures import (
    FILE_SIZE,
    FLOPS,
    OF_ENGINE,
    PARAMETERS,
    UNCOUNTED,
    Figure,
)
from trt_runner.suites.step import Step


@dataclass(frozen=True)
class Move:
    """One figure on both sides, with the result that gave head's."""

    figure: Figure
    before: float
    measured: Result
    partial: bool = False

    @property
    def after(self) -> float:
        return self.measured.metrics[self.figure.metric]

    @property
    def growth(self) -> str:
        return growth(self.before, self.after)

    @property
    def factor(self) -> float:
        """How many times the larger of the two values is the smaller."""
        return max(self.before, self.after) / max(min(self.before, self.after), 1)

    @property
    def brief(self) -> str:
        """Returns the growth, or both values where one is several times the other."""
        title, text = f"{_upper(self.measured.precision)} {self.figure.title}", self.figure.text
        how = self.growth if self.factor < 2 else f"{text(self.before)} → {text(self.after)}"
        return f"{title} {how}".lstrip()

    def __str__(self) -> str:
        title, text = _title(self.figure, self.measured), self.figure.text
        return f"{title} {text(self.before)} → {text(self.after)} ({self.growth})"


def model_measured(step: Step, parameters: int, count: Flops, sizes: Sizes, size: int) -> Result:
    at = f" at {label(sizes)}" if sizes else ""
    lacking = f" The work of {listing(sorted(count.uncounted))} could not be counted."
    return step.passed(
        "static",
        f"The model has {quantity(parameters)} parameters in {file_size(size)}. Its convolutions "
        f"and matrix products take {quantity(count.total)} FLOPs{at}, counting two for a "
        f"multiply-add.{lacking if count.uncounted else ''}",
        summary=f"{quantity(parameters)} parameters, {'at least ' if count.uncounted else ''}"
        f"{quantity(count.total)} FLOPs, {file_size(size)}",
        shape=sizes,
        metrics={PARAMETERS.metric: parameters, FILE_SIZE.metric: size} | _metrics(count),
    )


def counted_at_one_shape(step: Step, before: Flops, after: Flops, sizes: Sizes) -> Result:
    old, new = (f"{quantity(count.total)} FLOPs" for count in (before, after))
    return step.passed(
        "static",
        f"The opt shape changed, so both sides were counted again. At {label(sizes)}, head's "
        f"convolutions and matrix products take {new}, and base's take {old}.",
        summary=new,
        shape=sizes,
        metrics=_metrics(after),
        base=BaseOutcome(status="passed", summary=old, metrics=_metrics(before)),
    )


def engine_measured(step: Step, kind: Kind, metrics: Mapping[str, float]) -> Result:
    plan, memory = (file_size(metrics[figure.metric]) for figure in OF_ENGINE)
    return step.passed(
        kind.built,
        f"The {_upper(step.precision)} plan of {kind.title} has {plan}. The builder gives "
        f"{memory} for its weights and activations.",
        summary=f"plan {plan}, memory {memory}",
        metrics=metrics,
    )


def changed(step: Step, moves: Sequence[Move]) -> Result:
    summary = "; ".join(move.brief for move in sorted(moves, key=lambda move: -move.factor))
    partial = any(move.partial for move in moves)
    remark = " The FLOPs lack some operators that could not be counted." if partial else ""
    names = ["_".join(filter(None, [m.measured.precision, m.figure.metric])) for m in moves]
    return step.passed(
        "built" if any(move.figure in OF_ENGINE for move in moves) else "static",
        f"Cost: {'; '.join(map(str, moves))}.{remark}",
        "changes",
        summary=summary,
        role="difference",
        change="new",
        metrics={name: move.after for name, move in zip(names, moves, strict=True)},
    )


def against_ceiling(step: Step, figure: Figure, limit: Limit, measured: Result) -> Result:
    if (value := measured.metrics.get(figure.metric)) is None:
        return not_measured(step, figure, limit, measured)
    shown = f"{_title(figure, measured)} {figure.text(value)}"
    return _against_budget(step, figure, limit, measured, shown)


def against_base(step: Step, limit: Limit, move: Move) -> Result:
    figure = move.figure
    before = BaseOutcome(
        status="passed",
        summary=f"{figure.title} {figure.text(move.before)}",
        metrics={figure.metric: move.before},
    )
    return _against_budget(step, figure, limit, move.measured, str(move), move).but(base=before)


def not_measured(step: Step, figure: Figure, limit: Limit, measured: Result | None) -> Result:
    reason = f" {measured.message}" if measured else ""
    return step.result(
        "error",
        None,
        f"The budget `{figure.key}: {limit}` could not be checked, since the figure is missing."
        + reason,
        figure.key,
        summary=f"{figure.title} not measured",
        config_keys=_keys(step, figure),
    )


def not_measured_on_base(step: Step, figure: Figure, limit: Limit) -> Result:
    return step.failed(
        "static",
        f"The budget `{figure.key}: {limit}` is against base, which has no such figure: it does "
        "not load, or was not built. Accept this if the change repairs base, or give a ceiling.",
        figure.key,
        summary=f"no {figure.title} on base",
        acceptable=True,
        config_keys=_keys(step, figure),
    )


def same_model(step: Step, figure: Figure) -> Result:
    message = "The model is the same as on base, so its cost has not grown."
    return step.result("skipped", None, message, figure.key, summary="model unchanged")


def no_base(step: Step, figure: Figure, limit: Limit) -> Result:
    reason = f"the budget `{figure.key}: {limit}` is against base, and there is no model on base"
    return step.not_run(reason, figure.key)


def no_plan(step: Step, figure: Figure, kind: Kind) -> Result:
    return step.not_run(f"{kind.title} gives no {figure.title} to hold to the budget", figure.key)


def layers_unknown(step: Step, side: str) -> Result:
    message = f"TensorRT did not tell the layers of {side}'s engine, so they were not compared."
    return step.result("skipped", None, message, summary="layers unknown")


def _against_budget(
    step: Step, figure: Figure, limit: Limit, measured: Result, shown: str, move: Move | None = None
) -> Result:
    """Judges a figure. A count that lacks some work cannot pass, but too much is too much."""
    value, grown = measured.metrics[figure.metric], f" ({move.growth})" if move else ""
    result = step.result(
        "passed",
        measured.evidence,
        f"Within the budget of {limit}: {shown}.",
        figure.key,
        summary=f"{figure.title} {figure.text(value)}{grown}, budget {limit}",
        metrics={figure.metric: value},
    )
    if not limit.allows(value, move.before if move else 0):
        return result.but(
            status="failed",
            message=f"Over the budget of {limit}: {shown}. Make the model cheaper, or if this is "
            f"intended, accept it or raise `{figure.key}`.",
            acceptable=True,
            failure=Failure(kind="over-budget", subject=figure.key, extent=value),
            config_keys=_keys(step, figure),
        )
    if (move and move.partial) or (figure is FLOPS and UNCOUNTED in measured.metrics):
        return result.with_remark(
            "But the work of some operators could not be counted, so the budget does not cover "
            "them. `budget: {latency: ...}` does, on a GPU.",
            status="warned",
            summary=f"{result.summary}, partly counted",
        )
    return result


def _title(figure: Figure, measured: Result) -> str:
    if figure is FLOPS and measured.shape:
        return f"{figure.title} at {label(measured.shape)}:"
    return f"{_upper(measured.precision)} {figure.title}".lstrip()


def _upper(precision: Precision | None) -> str:
    return (precision or "").upper()


def _keys(step: Step, figure: Figure) -> list[str]:
    return ["models", step.model, "budget", figure.key]


def _metrics(count: Flops) -> dict[str, float]:
    lacking = {UNCOUNTED: len(count.uncounted)} if count.uncounted else {}
    return {FLOPS.metric: count.total, **lacking}
