"""The results of scoring a model on a dataset."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trt_ci.config.schema import Dataset
from trt_ci.judge import covers
from trt_ci.results import BaseOutcome, Failure, Result
from trt_ci.vocabulary import Status
from trt_ci.wording import count
from trt_runner.backends.kinds import Kind
from trt_runner.suites.scores import margin, score
from trt_runner.suites.step import Step

if TYPE_CHECKING:
    from trt_runner.execution.scoring.metric import Score

SHIFTED, REPEATS = "labels_shifted", "repeats_input"


def scored(
    step: Step, dataset: Dataset, on: Kind | None, own: Score, reference: float | None
) -> Result:
    """``on`` is the backend that ran it. ``reference`` is None where ``own`` is the reference's."""
    estimate, value = not on and reference is not None, own.value
    who = on.title if on else "The CPU's estimate" if estimate else "The reference on the CPU"
    beside = "" if reference is None else f", and the reference {score(dataset, reference)}"
    return step.result(
        "passed",
        on.ran if on else "cpu",
        f"{who} scores {score(dataset, value)} in {str(step.precision).upper()} on "
        f"{count(own.samples, 'sample')} of {dataset.path}{beside}. {own.reading}".rstrip(),
        summary=score(dataset, value),
        metrics={
            "score": value,
            "reference_score": value if reference is None else reference,
            "samples": own.samples,
            **({REPEATS: 1} if own.labels_are_inputs == "repeated" else {}),
            **({SHIFTED: 1} if own.labels_are_inputs == "shifted" else {}),
        },
        estimate=estimate,
    )


def no_score(step: Step, dataset: Dataset, value: float) -> Result:
    return step.error(
        f"On {dataset.path}, {dataset.metric} is {value}, which is no score. Look for NaN or "
        "infinity in the model's outputs, or for a division by zero in the metric."
    )


def score_not_finite(result: Result) -> Result:
    return result.but(
        status="failed",
        failure=Failure(kind="score-not-finite"),
        message=f"{result.message} Look for NaN or infinity in the model's outputs.",
    )


def score_below_reference(result: Result, dataset: Dataset, drop: float) -> Result:
    return result.but(
        status="failed",
        failure=Failure(kind="score-below-reference", errors={"score": drop}),
        message=f"{result.message} That is more than max_drop ({margin(dataset)}) worse. Keep the "
        "sensitive layers in FP32 (keep_fp32), or calibrate on better samples.",
    )


def score_unexpected(result: Result, dataset: Dataset, distance: float) -> Result:
    return result.but(
        status="failed",
        failure=Failure(kind="score-unexpected", errors={"score": distance}),
        message=f"{result.message} The config expects {dataset.expected:g} ± "
        f"{dataset.tolerance:g}. Fix the model, or update `expected` if this is intended.",
    )


def beside_base(result: Result, old: Result) -> Result:
    summary = f"{old.summary} (estimate)" if old.estimate and not result.estimate else old.summary
    return result.but(base=BaseOutcome(status=old.status, summary=summary, metrics=old.metrics))


def score_below_base(result: Result, dataset: Dataset, old: Result) -> Result:
    drop = (
        f"On {dataset.path}, {score(dataset, old.metrics['score'])} on base became "
        f"{score(dataset, result.metrics['score'])}, which is more than max_drop "
        f"({margin(dataset)}) worse. Retrain or requantize the model"
    )
    # Accepting the drop must not also clear a failure that base does not have.
    alike = old.failure and result.failure and old.failure.kind == result.failure.kind
    own_failure = result.failure and not (alike and covers(old, result))
    drop += "." if own_failure else ", or accept the loss."
    return beside_base(result, old).but(
        status="failed",
        failure=Failure(kind="score-below-base"),
        message=f"{result.message} {drop}" if result.failure else drop,
        acceptable=not own_failure,
    )


def repeats_its_input(result: Result, old: Result) -> Result:
    return beside_base(result, old).but(
        status="failed",
        failure=Failure(kind="score-not-compared"),
        message=f"{result.message} Base's model predicts the next token instead, so the two scores "
        "are not comparable. Look for a shift in the model's inputs or outputs.",
        summary="repeats its input",
        acceptable=True,
    )


def base_not_scored(step: Step, cause: str) -> Result:
    return step.result("not_run", None, cause)


def fewer_samples(result: Result, before: float) -> Result:
    now = count(int(result.metrics["samples"]), "sample")
    return result.but(
        status="failed",
        message=f"The dataset has {now}, and base's has {int(before):,}. Accept this if it is "
        f"intended. {result.message}",
        summary=f"only {now}",
        acceptable=True,
        failure=Failure(kind="fewer-samples"),
    )


def no_longer_scored(result: Result) -> Result:
    return result.but(
        status="failed",
        evidence="static",
        message=f"Base has a score on the dataset, and this model has none. {result.message} "
        "Accept this if you have checked its score in another way.",
        summary="no longer scored",
        acceptable=True,
        failure=Failure(kind="score-not-compared"),
    )


def not_compared(result: Result, old: Result, status: Status) -> Result:
    """Returns head's score with this status in place of a pass. ``old`` says why base has none."""
    passed = result.status == "passed"
    return result.but(
        status=status if passed else result.status,
        acceptable=result.acceptable or (passed and status == "failed"),
        failure=Failure(kind="score-not-compared") if passed else result.failure,
        message=f"{result.message} Base's model cannot be scored on this dataset, so the two are "
        f"not compared. {old.message}",
        base=BaseOutcome(status="not_run", summary="not scored"),
    )
