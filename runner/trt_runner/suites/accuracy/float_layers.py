"""Has a worker search for layers to leave in float, and words what it finds."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trt_ci.results import ConfigChange, ModelChange, Record, Result
from trt_ci.vocabulary import QUANTIZED, Precision
from trt_ci.wording import count, listing
from trt_runner.backends.task import Task
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.isolation.workers.process import WorkerEnv, WorkerError
from trt_runner.suites.accuracy.quantized_files import may_be_original
from trt_runner.suites.context import CheckContext
from trt_runner.suites.coverage.onnx_runtime import is_from_quantizer
from trt_runner.suites.suite import Checked
from trt_runner.workspace.cache import key_of

MOST_TRIALS, MOST_SECONDS = 32, 300
_SHORT_NAMES = 50
_SCORE_MISSED = ("score-below-reference", "score-below-base", "score-unexpected")
_WORKER = f"{__package__}.worker.float_layers"


class Question(Record):
    """A quantized model and the limits that it is to meet."""

    task: Task
    precision: Precision
    originals: list[Task] = []
    """Models that may have the floats of the weights that the file stores as integers."""
    scores: list[float] | None = None
    """The dataset's score may be ``max_drop`` worse than each. None if it is not scored."""
    tolerance: bool = False
    """It must match the reference."""
    float_form: bool = False
    """It must stay close to its float form."""

    @property
    def converts(self) -> bool:
        """Whether trtbot quantizes the model, and not its author."""
        return self.precision != self.task.facts.precision


class Trial(Record):
    """The model with some nodes left in float."""

    nodes: list[str]
    """Their names or, for trtbot's own conversion, the entries of ``keep_fp32`` for them."""
    layers: list[str]
    """By their tags."""
    meets: bool
    ample: bool
    """It meets its limits with room for what quantizing again may move."""
    figures: str
    share: float | None
    """Of the FLOPs, what is still quantized."""
    unnamed: bool = False
    """Some of the nodes have no name, and go by their output's."""
    rounded: bool = False
    """Their weights stayed as the file stores them, since the floats are not at hand."""


class FileRequest(Record):
    """Asks for a quantized file's form that has these layers in float."""

    asked: Question
    layers: list[str]
    file: Path


def _best_of(trials: Sequence[Trial]) -> Trial | None:
    """Returns the passing trial with the fewest layers in float, an ample one if there is any."""
    passing = (trial for trial in trials[2:] if trial.meets)
    return min(passing, key=lambda trial: (not trial.ample, len(trial.layers)), default=None)


def _lost_to_quantization(result: Result) -> bool:
    """Whether this is a regression that leaving layers in float may fix."""
    kind = result.failure.kind if result.failure else ""
    fixable = kind in (*_SCORE_MISSED, "quantization", "mismatch")
    return result.blocks and result.suite == "accuracy" and fixable and _is_quantized(result)


def _is_quantized(result: Result) -> bool:
    # The file of a mostly float model may hold a few Q/DQ pairs.
    return result.precision in QUANTIZED or result.detail == ["quantization"]


def _question(
    task: Task, precision: Precision, results: Sequence[Result], originals: list[Task]
) -> Question | None:
    """Returns what a model's failures at one precision ask, or None if no search can help."""
    ours = [r for r in results if r.group == (task.name, "accuracy", precision)]
    kinds = {r.failure.kind for r in filter(_lost_to_quantization, ours) if r.failure}
    asked = Question(task=task, precision=precision, float_form="quantization" in kinds)
    for scored in (r for r in ours if r.detail == ["dataset"] and "score" in r.metrics):
        base = scored.base.metrics.get("score") if scored.base else None
        reference = scored.metrics["reference_score"] if asked.converts else None
        asked = asked.but(scores=[each for each in (base, reference) if each is not None])
    if asked.converts:
        return asked.but(tolerance="mismatch" in kinds)
    # A quantized file's reference has its Q/DQ too, so a mismatch with that has another cause.
    return asked.but(originals=originals) if kinds - {"mismatch"} else None


def _answered(
    result: Result, asked: Question, trials: Sequence[Trial], stopped: str, file: Path | None
) -> Result:
    """Returns a failure with what the search found.

    The first trial leaves no layer in float, and the second all. ``stopped`` says what cut the
    search short, and ``file`` is the model with the best trial's layers in float.
    """
    if not (best := _best_of(trials)):
        return result.with_remark(_nothing(trials, stopped))
    before = trials[0]
    effect = f"{before.figures} becomes {best.figures}"
    if best.share is not None:
        effect += f", and {best.share:.0%} of the FLOPs stay quantized ({before.share:.0%} before)"
    layers = count(len(best.layers), "layer")
    named = listing(best.nodes) if len("".join(best.nodes)) <= _SHORT_NAMES else layers
    found = f"With {layers} of {len(trials[1].layers)} in float, it meets its limits: {effect}."
    if not asked.converts:
        title = f"Leave {named} in float"
        cost = f"On the CPU, {effect}. Quantizing again undoes it, unless these nodes are excluded."
        return result.with_remark(
            f"{found} {_for_the_quantizer(asked.task, best)}",
            model_fixes=[ModelChange(title=title, cost=cost, file=str(file))] if file else [],
            summary=f"{result.summary}; passes with {named} in float",
        )
    task = asked.task
    fix = ConfigChange(
        title=f"Keep {named} in FP32",
        cost=f"By the CPU's estimate, {effect}. The quantizer that you deploy with must leave the "
        "same nodes in float.",
        values=[(["models", task.name, "keep_fp32"], [*task.model.keep_fp32, *best.nodes])],
    )
    return result.with_remark(found, candidate_fixes=[fix])


def _for_the_quantizer(task: Task, best: Trial) -> str:
    names = json.dumps(best.nodes, ensure_ascii=False)
    sentences = [
        f"Quantize again with these added to `nodes_to_exclude` of quantize_static: `{names}`."
        if is_from_quantizer(task.facts)
        else f"Quantize again without `{names}`: ONNX Runtime and ModelOpt take them as "
        "`nodes_to_exclude`, and in PyTorch you disable those layers' quantizers."
    ]
    if best.unnamed:
        sentences.append("First name the nodes that have no name, here given by their outputs.")
    if best.rounded:
        sentences.append("Their weights stayed rounded in this trial.")
    return " ".join(sentences)


def _nothing(trials: Sequence[Trial], stopped: str) -> str:
    if trials and trials[0].meets:
        return "No layers to leave in float were searched for, since the CPU shows no such loss."
    if len(trials) == 2 and not trials[1].meets:
        floats = (
            " Its weights stayed rounded: list the float original under `models` to try them too."
            if trials[1].rounded
            else ""
        )
        return (
            "Leaving layers in float is no fix: with all of them in float it still misses its "
            f"limits ({trials[1].figures}).{floats}"
        )
    tried = ""
    if len(trials) > 2:
        sizes = listing([len(trial.layers) for trial in trials[2:]])
        tried = (
            f" Tried were the worst {sizes} of {count(len(trials[1].layers), 'layer')}, and the "
            f"last gave {trials[-1].figures}."
        )
    return (
        f"No small set of layers to leave in float was found within the budget (half of the "
        f"layers, {MOST_TRIALS} trials, {MOST_SECONDS} s).{tried} {stopped}"
    ).rstrip()


class _Trials(Record):
    trials: list[Trial]


def with_float_layers(
    results: list[Result], head: dict[str, Checked], base: dict[str, Checked], context: CheckContext
) -> list[Result]:
    """Returns the results with what each search found, on the failures that it was for."""
    for group in dict.fromkeys(r.group for r in filter(_lost_to_quantization, results)):
        name, _, precision = group
        model = head[name]
        if not (precision and (task := model.task)) or task.is_program:
            continue
        others = [*head.values(), *filter(None, [base.get(name)])]
        others = [other for other in others if may_be_original(other.task, task)]
        originals = [other.task for other in others if other.task]
        if not (asked := _question(task, precision, results, originals)):
            continue
        limits = asked.model_dump(mode="json", exclude={"task", "originals"})
        key = key_of("float layers", model.key, [other.key for other in others], limits)
        trials, stopped = _searched(asked, key, context)
        best = _best_of(trials)
        file = _written(asked, best, context) if best and _is_replaceable(asked, context) else None
        results = [
            _answered(r, asked, trials, stopped, file)
            if _lost_to_quantization(r) and r.group == group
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
            seconds = min(time_limit(), MOST_SECONDS)
            for trial in worker.call(f"{_WORKER}:search", asked, Trial, time_limit=seconds):
                trials.append(trial)
                progress(
                    f"{task.name}: trial {len(trials)} of at most {MOST_TRIALS}: "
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
    folder = Path(tempfile.mkdtemp(dir=context.pool.scratch))
    request = FileRequest(asked=asked, layers=best.layers, file=folder / "model.onnx")
    try:
        with context.pool.worker(_env(asked, context, folder)) as worker:
            list(worker.call(f"{_WORKER}:write", request, Trial))
    except (NotRunError, WorkerError):
        return None
    return request.file


def _env(asked: Question, context: CheckContext, *writable: Path) -> WorkerEnv:
    env = context.head.worker_env(context.pool.isolation, "reference")
    readable = (*env.readable, *(other.root for other in asked.originals))
    return replace(env, readable=readable, writable=writable) if env.readable else env
