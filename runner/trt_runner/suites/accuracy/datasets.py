"""Plans the scoring of datasets, compares head's scores with base's, and words them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from trt_ci.config.schema import Dataset
from trt_ci.judge import covers
from trt_ci.results import BaseOutcome, Failure, Result
from trt_ci.vocabulary import Precision, Status
from trt_ci.wording import count
from trt_runner.backends.kinds import Kind
from trt_runner.backends.task import Task
from trt_runner.suites.scores import distance_from_expected, margin, score, worsening
from trt_runner.suites.step import WORKER_DIED, Step
from trt_runner.suites.suite import Checked
from trt_runner.workspace.cache import content_digest

if TYPE_CHECKING:
    from trt_runner.execution.scoring.metric import Score

_OWN, _OF_BASE = "dataset", "dataset/base"
SHIFTED, REPEATS = "labels_shifted", "repeats_input"


def model_steps(task: Task) -> Iterator[Step]:
    if task.model.dataset:
        yield from (_step(task, precision, _OWN, "check") for precision in scored_precisions(task))


def pair_steps(head: Task, base: Task | None) -> Iterator[Step]:
    """Scores base's model on head's dataset, unless base's own scores are on the same one."""
    if head.model.dataset and base and not _scored_alike(head, base):
        for precision in scored_precisions(head):
            if base_precision(head, base, precision):
                yield _step(head, precision, _OF_BASE, "check_base")


def compare(head: Checked, base: Checked) -> list[Result]:
    """Compares each dataset score with base's, and folds the pair steps' results into it."""
    ours, theirs = head.task, base.task
    if not (ours and (dataset := ours.model.dataset) and theirs):
        return head.results
    own, rescored = _by_precision(base.results, _OWN), _by_precision(head.results, _OF_BASE)

    def judged(result: Result) -> Result:
        if not (_is(result, _OWN) and result.precision):
            return result
        on_base = own.get(base_precision(ours, theirs, result.precision))
        old = rescored.get(result.precision) or on_base
        if old is None or old.status == "skipped":
            return result
        if "score" not in result.metrics:
            lost = result.status == "not_run" and not result.needs_gpu and "score" in old.metrics
            return _no_longer_scored(result) if lost else result
        if "score" not in old.metrics:
            # A base that was killed may well have the better score.
            unlucky = old.failure == WORKER_DIED
            status: Status = "failed" if theirs.model.dataset else "warned"
            return _not_compared(result, old, "error" if unlucky else status)
        if SHIFTED in old.metrics and REPEATS in result.metrics:
            return _repeats_its_input(result, old)
        if worsening(dataset, old.metrics["score"], result.metrics["score"]) > dataset.max_drop:
            return _score_below_base(result, dataset, old)
        samples = on_base.metrics.get("samples", 0) if on_base else 0
        if result.status == "passed" and result.metrics["samples"] < samples:
            return _fewer_samples(result, samples)
        return _beside_base(result, old)

    return [judged(r) for r in head.results if r.status == "error" or not _is(r, _OF_BASE)]


def _step(task: Task, precision: Precision, name: str, function: str) -> Step:
    return Step(
        model=task.name,
        suite="accuracy",
        precision=precision,
        name=name,
        function=f"worker.dataset:{function}",
        group="engine" if task.executes else "reference",
        runs_python=bool(task.model.dataset and task.model.dataset.own_metric),
    )


def _is(result: Result, name: str) -> bool:
    return result.suite == "accuracy" and result.detail == [name]


def _by_precision(results: list[Result], name: str) -> dict[Precision | None, Result]:
    return {result.precision: result for result in results if _is(result, name)}


def _scored_alike(head: Task, base: Task) -> bool:
    ours, theirs = head.model.dataset, base.model.dataset
    # Any file of the repository, and any package, can change what its own metric gives.
    if not (ours and theirs) or ours.own_metric:
        return False
    settings = {"labels", "metric", "k", "output", "class_axis", "ignore_label"}
    if ours.model_dump(include=settings) != theirs.model_dump(include=settings):
        return False
    return content_digest(head.root, ours.path) == content_digest(base.root, theirs.path)


def scored_precisions(task: Task) -> list[Precision]:
    return list(dict.fromkeys([task.facts.precision, *task.precisions]))


def base_precision(head: Task, base: Task, precision: Precision) -> Precision | None:
    """Returns the precision of base that head's score at this one is compared with.

    A file answers to base's file, even if the change quantizes it: base's own score at the new
    precision is of trtbot's conversion, which was never deployed.
    """
    if precision == head.facts.precision:
        return base.facts.precision
    return precision if precision in scored_precisions(base) else None


def scored(
    step: Step, dataset: Dataset, on: Kind | None, own: Score, reference: float | None
) -> Result:
    """Words a score on a backend, or on the CPU. With no ``reference``, it is the reference's."""
    estimate, value = not on and reference is not None, own.value
    who = on.title if on else "The CPU's estimate" if estimate else "The reference on the CPU"
    beside = "" if reference is None else f", and the reference {score(dataset, reference)}"
    return step.passed(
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


def against_limits(result: Result, dataset: Dataset, value: float, reference: float) -> Result:
    """Fails a score that is no number, far below the reference's, or not the expected one."""
    if not math.isfinite(value):
        failure = Failure(kind="score-not-finite")
        remark = "Look for NaN or infinity in the model's outputs."
    elif (drop := worsening(dataset, reference, value)) > dataset.max_drop:
        failure = Failure(kind="score-below-reference", errors={"score": drop})
        remark = (
            f"That is more than max_drop ({margin(dataset)}) worse. Keep the sensitive layers in "
            "FP32 (keep_fp32), or calibrate on better samples."
        )
    elif (distance := distance_from_expected(dataset, value)) > dataset.tolerance:
        failure = Failure(kind="score-unexpected", errors={"score": distance})
        remark = (
            f"The config expects {dataset.expected:g} ± {dataset.tolerance:g}. Fix the model, or "
            "update `expected` if this is intended."
        )
    else:
        return result
    return result.with_remark(remark, status="failed", failure=failure)


def _beside_base(result: Result, old: Result) -> Result:
    summary = f"{old.summary} (estimate)" if old.estimate and not result.estimate else old.summary
    return result.but(base=BaseOutcome(status=old.status, summary=summary, metrics=old.metrics))


def _score_below_base(result: Result, dataset: Dataset, old: Result) -> Result:
    drop = (
        f"On {dataset.path}, {score(dataset, old.metrics['score'])} on base became "
        f"{score(dataset, result.metrics['score'])}, which is more than max_drop "
        f"({margin(dataset)}) worse. Retrain or requantize the model"
    )
    # Accepting the drop must not also clear a failure that base does not have.
    alike = old.failure and result.failure and old.failure.kind == result.failure.kind
    own_failure = result.failure and not (alike and covers(old, result))
    drop += "." if own_failure else ", or accept the loss."
    return _beside_base(result, old).but(
        status="failed",
        failure=Failure(kind="score-below-base"),
        message=f"{result.message} {drop}" if result.failure else drop,
        acceptable=not own_failure,
    )


def _repeats_its_input(result: Result, old: Result) -> Result:
    return _beside_base(result, old).with_remark(
        "Base's model predicts the next token instead, so the two scores are not comparable. Look "
        "for a shift in the model's inputs or outputs.",
        status="failed",
        failure=Failure(kind="score-not-compared"),
        summary="repeats its input",
        acceptable=True,
    )


def _fewer_samples(result: Result, before: float) -> Result:
    now = count(int(result.metrics["samples"]), "sample")
    return result.but(
        status="failed",
        message=f"The dataset has {now}, and base's has {int(before):,}. Accept this if it is "
        f"intended. {result.message}",
        summary=f"only {now}",
        acceptable=True,
        failure=Failure(kind="fewer-samples"),
    )


def _no_longer_scored(result: Result) -> Result:
    return result.but(
        status="failed",
        evidence="static",
        message=f"Base has a score on the dataset, and this model has none. {result.message} "
        "Accept this if you have checked its score in another way.",
        summary="no longer scored",
        acceptable=True,
        failure=Failure(kind="score-not-compared"),
    )


def _not_compared(result: Result, old: Result, status: Status) -> Result:
    """Returns head's score with this status in place of a pass. ``old`` says why base has none."""
    passed = result.status == "passed"
    return result.with_remark(
        f"Base's model cannot be scored on this dataset, so the two are not compared. "
        f"{old.message}",
        status=status if passed else result.status,
        acceptable=result.acceptable or (passed and status == "failed"),
        failure=Failure(kind="score-not-compared") if passed else result.failure,
        base=BaseOutcome(status="not_run", summary="not scored"),
    )
