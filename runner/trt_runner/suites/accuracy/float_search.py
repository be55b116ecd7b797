"""Has a worker search for layers to leave in float, for each model that quantization fails."""

import tempfile
from dataclasses import replace
from pathlib import Path

from trt_ci.results import Record, Result
from trt_ci.wording import count
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.isolation.workers.process import WorkerEnv, WorkerError
from trt_runner.suites.accuracy import float_layers
from trt_runner.suites.accuracy.float_layers import (
    FileRequest,
    Question,
    Trial,
    lost_to_quantization,
)
from trt_runner.suites.accuracy.quantized_files import may_be_original
from trt_runner.suites.context import CheckContext
from trt_runner.suites.suite import Checked
from trt_runner.workspace.cache import key_of

_WORKER = f"{__package__}.worker.float_layers"


class _Trials(Record):
    trials: list[Trial]


def with_float_layers(
    results: list[Result], head: dict[str, Checked], base: dict[str, Checked], context: CheckContext
) -> list[Result]:
    """Returns the results with what each search found, on the failures that it was for."""
    for name, _, precision in dict.fromkeys(r.group for r in filter(lost_to_quantization, results)):
        model = head[name]
        if not (precision and (task := model.task)) or task.is_program:
            continue
        others = [*head.values(), *filter(None, [base.get(name)])]
        others = [other for other in others if may_be_original(other.task, task)]
        originals = [other.task for other in others if other.task]
        if not (asked := float_layers.question(task, precision, results, originals)):
            continue
        limits = asked.model_dump(mode="json", exclude={"task", "originals"})
        key = key_of("float layers", model.key, [other.key for other in others], limits)
        trials, stopped = _searched(asked, key, context)
        best = float_layers.best_of(trials)
        file = _written(asked, best, context) if best and _is_replaceable(asked, context) else None
        results = [
            float_layers.answered(r, asked, trials, stopped, file)
            if lost_to_quantization(r) and r.group == (name, "accuracy", precision)
            else r
            for r in results
        ]
    return results


def _searched(asked: Question, key: str, context: CheckContext) -> tuple[list[Trial], str]:
    """Returns the trials that were made, and a sentence on what stopped them early, if anything."""
    task, side, progress = asked.task, context.head, context.progress
    # What the repository's own metric gives may change with any of its files.
    repeatable = not (task.model.dataset and task.model.dataset.own_metric)
    progress(f"{task.name}: searching for layers to leave in float")
    if repeatable and (known := context.cache.get(key, _Trials)):
        return known.trials, ""
    trials: list[Trial] = []
    try:
        with context.pool.worker(_env(asked, context)) as worker:
            seconds = min(time_limit(), float_layers.MOST_SECONDS)
            for trial in worker.call(f"{_WORKER}:search", asked, Trial, time_limit=seconds):
                trials.append(trial)
                progress(
                    f"{task.name}: trial {len(trials)} of at most {float_layers.MOST_TRIALS}: "
                    f"{trial.figures} with {count(len(trial.layers), 'layer')} in float"
                )
    except (NotRunError, WorkerError) as error:
        return trials, f"The search ended early: {str(error).removesuffix('.')}."
    if repeatable and side.trusted:
        context.cache.put(key, _Trials(trials=trials))
    return trials, ""


def _is_replaceable(asked: Question, context: CheckContext) -> bool:
    """Whether the quantized model is one committed file, which no command makes."""
    task, side = asked.task, context.head
    made = task.model.export or side.tree.from_top(task.model.path) in side.written
    committed = task.model.path in side.tree.files and not made
    return committed and not asked.converts and task.file.stat().st_size == task.facts.size


def _written(asked: Question, best: Trial, context: CheckContext) -> Path | None:
    """Returns a new file of the model with these layers in float, if one can be written."""
    folder, env = Path(tempfile.mkdtemp(dir=context.pool.scratch)), _env(asked, context)
    request = FileRequest(asked=asked, layers=best.layers, file=folder / "model.onnx")
    try:
        with context.pool.worker(
            replace(env, writable=(folder,)) if env.readable else env
        ) as worker:
            list(worker.call(f"{_WORKER}:write", request, Trial))
    except (NotRunError, WorkerError):
        return None
    return request.file


def _env(asked: Question, context: CheckContext) -> WorkerEnv:
    env = context.head.worker_env(context.pool.isolation, "reference")
    originals = (other.root for other in asked.originals)
    return replace(env, readable=(*env.readable, *originals)) if env.readable else env
