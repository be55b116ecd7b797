"""Plans the scoring of datasets, and compares head's scores with base's."""

from collections.abc import Iterator

from trt_ci.results import Result
from trt_ci.vocabulary import Precision, Status
from trt_runner.backends.task import Task
from trt_runner.suites.accuracy import dataset_messages as messages
from trt_runner.suites.accuracy.scores import base_precision, scored_precisions
from trt_runner.suites.scores import worsening
from trt_runner.suites.step import WORKER_DIED, Step
from trt_runner.suites.suite import Checked
from trt_runner.workspace.cache import content_digest

_OWN, _OF_BASE = "dataset", "dataset/base"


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
    if not (head.task and (dataset := head.task.model.dataset) and base.task):
        return head.results
    own, rescored = _by_precision(base.results, _OWN), _by_precision(head.results, _OF_BASE)
    results = []
    for result in head.results:
        if _is(result, _OF_BASE) and result.status != "error":
            continue
        if not (_is(result, _OWN) and result.precision):
            results.append(result)
            continue
        precision = base_precision(head.task, base.task, result.precision)
        old = rescored.get(result.precision) or own.get(precision)
        if old is None or old.status == "skipped":
            results.append(result)
        elif "score" not in result.metrics:
            lost = result.status == "not_run" and not result.needs_gpu and "score" in old.metrics
            results.append(messages.no_longer_scored(result) if lost else result)
        elif "score" not in old.metrics:
            # A base that was killed may well have the better score.
            unlucky = old.failure == WORKER_DIED
            status: Status = "failed" if base.task.model.dataset else "warned"
            results.append(messages.not_compared(result, old, "error" if unlucky else status))
        elif messages.SHIFTED in old.metrics and messages.REPEATS in result.metrics:
            results.append(messages.repeats_its_input(result, old))
        elif worsening(dataset, old.metrics["score"], result.metrics["score"]) > dataset.max_drop:
            results.append(messages.score_below_base(result, dataset, old))
        elif result.status == "passed" and result.metrics["samples"] < _samples(own.get(precision)):
            results.append(messages.fewer_samples(result, _samples(own[precision])))
        else:
            results.append(messages.beside_base(result, old))
    return results


def _samples(result: Result | None) -> float:
    return result.metrics.get("samples", 0) if result else 0


def _step(task: Task, precision: Precision, name: str, function: str) -> Step:
    return Step(
        model=task.name,
        suite="accuracy",
        precision=precision,
        name=name,
        function=f"{__package__}.worker.dataset:{function}",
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
