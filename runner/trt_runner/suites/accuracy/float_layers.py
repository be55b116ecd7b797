"""The search for layers to leave in float: what it is asked, what it finds, and how that reads."""

import json
from collections.abc import Sequence
from pathlib import Path

from trt_ci.results import ConfigChange, ModelChange, Record, Result
from trt_ci.vocabulary import QUANTIZED, Precision
from trt_ci.wording import count, listing
from trt_runner.backends.task import Task
from trt_runner.suites.coverage.onnx_runtime import is_from_quantizer

MOST_TRIALS, MOST_SECONDS = 32, 300
_SHORT_NAMES = 50
_SCORE_MISSED = ("score-below-reference", "score-below-base", "score-unexpected")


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


def best_of(trials: Sequence[Trial]) -> Trial | None:
    """Returns the passing trial with the fewest layers in float, an ample one if there is any."""
    passing = (trial for trial in trials[2:] if trial.meets)
    return min(passing, key=lambda trial: (not trial.ample, len(trial.layers)), default=None)


def lost_to_quantization(result: Result) -> bool:
    """Whether this is a regression that leaving layers in float may fix."""
    kind = result.failure.kind if result.failure else ""
    fixable = kind in (*_SCORE_MISSED, "quantization", "mismatch")
    return result.blocks and result.suite == "accuracy" and fixable and _is_quantized(result)


def _is_quantized(result: Result) -> bool:
    # The file of a mostly float model may hold a few Q/DQ pairs.
    return result.precision in QUANTIZED or result.detail == ["quantization"]


def question(
    task: Task, precision: Precision, results: Sequence[Result], originals: list[Task]
) -> Question | None:
    """Returns what a model's failures at one precision ask, or None if no search can help."""
    ours = [r for r in results if r.group == (task.name, "accuracy", precision)]
    kinds = {r.failure.kind for r in filter(lost_to_quantization, ours) if r.failure}
    asked = Question(task=task, precision=precision, float_form="quantization" in kinds)
    for scored in (r for r in ours if r.detail == ["dataset"] and "score" in r.metrics):
        base = scored.base.metrics.get("score") if scored.base else None
        reference = scored.metrics["reference_score"] if asked.converts else None
        asked = asked.but(scores=[each for each in (base, reference) if each is not None])
    if asked.converts:
        return asked.but(tolerance="mismatch" in kinds)
    # A quantized file's reference has its Q/DQ too, so a mismatch with that has another cause.
    return asked.but(originals=originals) if kinds - {"mismatch"} else None


def answered(
    result: Result, asked: Question, trials: Sequence[Trial], stopped: str, file: Path | None
) -> Result:
    """Returns a failure with what the search found.

    The first trial leaves no layer in float, and the second all. ``stopped`` says what cut the
    search short, and ``file`` is the model with the best trial's layers in float.
    """
    if not (best := best_of(trials)):
        return result.but(message=f"{result.message} {_nothing(trials, stopped)}")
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
        return result.but(
            model_fixes=[ModelChange(title=title, cost=cost, file=str(file))] if file else [],
            message=f"{result.message} {found} {_for_the_quantizer(asked.task, best)}",
            summary=f"{result.summary}; passes with {named} in float",
        )
    task = asked.task
    fix = ConfigChange(
        title=f"Keep {named} in FP32",
        cost=f"By the CPU's estimate, {effect}. The quantizer that you deploy with must leave the "
        "same nodes in float.",
        values=[(["models", task.name, "keep_fp32"], [*task.model.keep_fp32, *best.nodes])],
    )
    return result.but(message=f"{result.message} {found}", candidate_fixes=[fix])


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
