"""Scores a model on a labeled dataset."""

import math
from collections.abc import Iterator
from contextlib import closing

from trt_ci.config.schema import Dataset
from trt_ci.errors import TrtbotError
from trt_ci.results import Result
from trt_runner.backends.worker.backend import OutOfMemoryError
from trt_runner.execution.scoring.evaluation import Evaluation
from trt_runner.execution.session import ModelSession
from trt_runner.models.profiles import shape_profiles
from trt_runner.suites.accuracy import datasets
from trt_runner.suites.step import Step


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    if dataset := session.task.model.dataset:
        with closing(Evaluation(session, dataset)) as evaluation:
            yield _judged(session, step, dataset, evaluation)


def check_base(head: ModelSession, base: ModelSession, step: Step) -> Iterator[Result]:
    """Scores base's model on head's dataset, with head's metric."""
    if (dataset := head.task.model.dataset) is None:
        return
    precision = datasets.base_precision(head.task, base.task, step.precision or "fp32")
    # Unlike an engine, the CPU can take shapes that only head's config allows.
    wider = [] if base.task.executes else shape_profiles(base.task.facts, head.task.model)
    try:
        with closing(Evaluation(base, dataset, head.task, wider)) as evaluation:
            result = _judged(base, step.but(precision=precision), dataset, evaluation)
    except OutOfMemoryError:
        raise
    except TrtbotError as error:
        yield step.result("not_run", None, str(error))
    else:
        yield result.but(id=step.id, precision=step.precision)


def _judged(session: ModelSession, step: Step, dataset: Dataset, evaluation: Evaluation) -> Result:
    task, precision = session.task, step.precision or "fp32"
    builds = task.executes and not session.builder.shared.build.rejections
    if builds and precision == task.facts.precision:
        builds = not session.builder.original.rejections
    # On a CPU, ONNX Runtime computes FP16 in FP32.
    runs = builds and (task.kind.on_gpu or precision not in ("fp16", "bf16"))
    reference = own = evaluation.score(session.reference)
    if not math.isfinite(reference.value):
        return datasets.no_score(step, dataset, reference.value)
    if runs:
        own = evaluation.score(session.variants.on_backend(precision))
    elif estimated := precision != task.facts.precision or precision in ("fp16", "bf16"):
        own = evaluation.score(session.variants.estimate(precision))
    beside = reference.value if runs or estimated else None
    result = datasets.scored(step, dataset, task.kind if runs else None, own, beside)
    return datasets.against_limits(result, dataset, own.value, reference.value)
