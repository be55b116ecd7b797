"""The results of the accuracy suite."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trt_ci.results import ConfigChange, Failure, Result
from trt_ci.vocabulary import Status
from trt_ci.wording import figure, file_size, listing
from trt_runner.backends.kinds import Kind
from trt_runner.backends.task import Task
from trt_runner.models.graph import FP16_MAX, Graph, Origin
from trt_runner.models.profiles import Sizes, label
from trt_runner.suites.step import Step

if TYPE_CHECKING:
    from trt_runner.execution.comparison.agreement import Difference
    from trt_runner.execution.comparison.search import NonFinite
    from trt_runner.execution.inputs.generate import Guess
    from trt_runner.models.onnx.narrowing import Suspect
    from trt_runner.suites.accuracy.worker.evidence import Evidence

_GUESSES = {
    "mask": "a padding mask, by its {by}",
    "inverted mask": "a mask with 1 for padding, since the model does not take the opposite",
    "index": "indices from {low} to {high}, to fit what it indexes",
    "length": "a length from {low} to {high}, by its {by}",
    "narrowed": "from {low:g} to {high:g}, since the model does not take the usual range",
    "usual": "from {low:g} to {high:g}",
}
_AS_FP32 = "TensorRT computes float64 in FP32. Run that way on the CPU"


# Whether the reference's own outputs are fit to compare.


def outputs_are_sound(step: Step) -> Result:
    message = "On the CPU the outputs are numbers, and were not seen to be random."
    return step.passed("cpu", message, summary="no NaN, not random")


def with_guesses(result: Result, guesses: Sequence[Guess]) -> Result:
    """Adds what was assumed of the inputs, which the result rests on."""
    alike: dict[str, list[str]] = {}
    for guess in guesses:
        values = _GUESSES[guess.kind].format(low=guess.low, high=guess.high, by=guess.evidence)
        alike.setdefault(values, []).append(guess.name)
    if not alike:
        return result
    listed = "; ".join(f"{listing(names, 3)}: {values}" for values, names in alike.items())
    return result.with_remark(
        f"Guessed for generated inputs: {listed}. A `range` under `inputs` overrides a guess."
    )


def not_finite(
    step: Step, found: NonFinite, sizes: Sizes, origin: Origin | None, shares: dict[str, float]
) -> Result:
    first = f", first in node {origin}" if origin else ""
    return step.failed(
        "cpu",
        f"The output {listing(found.outputs)} holds {found.kind} on the CPU at {label(sizes)}"
        f"{first}. Guard that operation, or if the inputs were not valid, give their `range` under "
        "`inputs`.",
        "not-a-number",
        summary=f"{found.kind} from {origin.node.name}" if origin else found.kind,
        failure=Failure(kind="not-a-number", extent=len(shares), errors=shares),
        nodes=[origin.node] if origin else [],
    )


def inputs_narrowed(step: Step, origin: Origin, low: float, high: float) -> Result:
    return step.warned(
        "cpu",
        f"Node {origin} gives NaN for inputs from -1 to 1, so the model was checked from {low:g} "
        f"to {high:g}. Give the real `range` under `inputs`.",
        "range",
        summary=f"NaN from {origin.node.name} on wider inputs",
        nodes=[origin.node],
    )


def random(step: Step, outputs: Sequence[str], origins: Sequence[Origin], *, seen: bool) -> Result:
    names, nodes = listing(outputs), listing(origins)
    finding = (
        f"The output {names} is random: two runs on one input differ, because of {nodes}."
        if seen
        else f"The output {names} did not vary here, but may be random, because of {nodes}."
    )
    return step.result(
        "failed" if seen else "warned",
        "cpu",
        f"{finding} If it should not be, export in eval mode, or pass the noise in as an input.",
        "random",
        summary=f"random, from {origins[0].node.name}",
        failure=Failure(kind="random", extent=len(outputs)),
        intended_if_on_base=True,
        nodes=[origin.node for origin in origins],
    )


def constant(step: Step, outputs: Sequence[str], runs: int) -> Result:
    return step.warned(
        "cpu",
        f"The output {listing(outputs)} is constant over {runs} different inputs, so comparing it "
        "proves nothing. Give real inputs as `samples`, or a `range` under `inputs`.",
        "constant",
        summary=f"{listing(outputs, 2)} is constant",
        failure=Failure(kind="constant", extent=len(outputs)),
    )


# Building at a lower precision.


def _precision(step: Step) -> str:
    return str(step.precision).upper()


def builds(step: Step, kind: Kind, metrics: Mapping[str, float]) -> Result:
    plan = f", a plan of {file_size(size)}" if (size := metrics.get("plan_bytes")) else ""
    message = f"{kind.title} accepts the model in {_precision(step)}{plan}."
    return step.passed(kind.built, message, summary="builds", metrics=metrics)


def does_not_build(step: Step, task: Task, origin: Origin | None, cause: str) -> Result:
    nodes = [origin.node] if origin else []
    cost = "The proper fix is a node that builds at this precision. This gives up some speed."
    return step.failed(
        task.kind.built,
        f"{task.kind.title} rejects the model in {_precision(step)}"
        f"{f' at node {origin}' if origin else ''}: {cause}. Keep the node in FP32 (keep_fp32).",
        summary="does not build",
        nodes=nodes,
        candidate_fixes=[_keep_in_fp32(task, [origin.node.name], cost)] if origin else [],
    )


def constants_beyond_fp16(step: Step, readers: Mapping[str, Origin]) -> Result:
    named = listing([f"{name} (read by {origin.node.name})" for name, origin in readers.items()], 4)
    return step.warned(
        "static",
        f"Constants beyond FP16's range: {named}. trtbot clamps them to ±{FP16_MAX:,.0f}, as most "
        "converters do, which changes what is computed from them; a plain cast makes them "
        "infinite, which can give NaN. For a mask, use -1e4.",
        "constants",
        summary=f"{listing(list(readers), 1)} beyond FP16",
        nodes=[origin.node for origin in readers.values()],
    )


def _keep_in_fp32(task: Task, patterns: Sequence[str], cost: str) -> ConfigChange:
    kept = list(dict.fromkeys([*task.model.keep_fp32, *patterns]))
    return ConfigChange(
        title=f"Keep {listing(patterns, 4)} in FP32",
        cost=cost,
        values=[(["models", task.name, "keep_fp32"], kept)],
    )


@dataclass(frozen=True)
class Candidate:
    """The results of comparing an engine, or the CPU's estimate of one, with the reference."""

    step: Step
    task: Task
    estimate: bool

    @property
    def _title(self) -> str:
        if self.estimate:
            return f"The CPU's estimate of {_precision(self.step)}"
        return f"{self.task.kind.title} in {_precision(self.step)}"

    def _result(self, status: Status, message: str, *detail: str, **more: object) -> Result:
        evidence = "cpu" if self.estimate else self.task.kind.ran
        return self.step.result(status, evidence, message, *detail, estimate=self.estimate, **more)

    def matches(
        self, found: Sequence[Difference], metrics: Mapping[str, float], inputs: str, *detail: str
    ) -> Result:
        figures = "; ".join(f"{each.name}: {each.figures()}" for each in found[:20])
        message = f"{self._title} matches the reference on {inputs}. {figures}."
        if beyond := sum(each.beyond for each in found if not each.is_integer):
            total = sum(each.size for each in found)
            message += (
                f" The tail of the rounding error, {beyond:,} of {total:,} values, lies beyond "
                "the tolerance."
            )
        summary = f"max error {figure(metrics['max_abs_error'])}"
        return self._result("passed", message, *detail, summary=summary, metrics=metrics)

    def fails_to_run(self, sizes: Sizes, cause: str, runs: int) -> Result:
        message = f"{self._title} fails at {label(sizes)}, where the reference runs: {cause}."
        failure = Failure(kind="run", extent=runs)
        return self._result("failed", message, summary="fails to run", failure=failure)

    def mismatch(self, evidence: Evidence) -> Result:
        """Returns the miss at the smallest shape that has one. Its metrics are of all shapes."""
        smallest, metrics = evidence.misses[0], evidence.metrics
        wrong, sizes = smallest.wrong, smallest.batch.sizes
        how, names = _described(wrong), listing([each.name for each in wrong], 2)
        here = max(each.max_abs_error for each in wrong)
        error = max(here, metrics["max_abs_error"])
        if figure(error) != figure(here) and math.isfinite(error):
            how += f". Over all inputs and outputs, the largest error is {figure(error)}"
        if evidence.verdict == "unrepeated":
            how += (
                f". Only {len(evidence.misses)} of {len(evidence.runs + evidence.redrawn)} "
                "generated inputs showed this, which proves little. Give real inputs as `samples` "
                "to settle it"
            )
        extent = len(evidence.wrong_outputs)
        return self._result(
            "failed" if evidence.verdict == "wrong" else "warned",
            f"{self._title} misses the reference{_at(sizes)}: {how}.",
            summary=f"{names} off by up to {figure(error)}" if here else f"{names} off",
            failure=Failure(kind="mismatch", extent=extent, errors=evidence.errors),
            metrics=metrics,
            shape=sizes,
        )


# The cause of a mismatch.


def diverges(mismatch: Result, tensor: str, origin: Origin) -> Result:
    where = f"The first tensor that diverges is {tensor}, from node {origin}."
    return mismatch.with_remark(where, nodes=[origin.node])


def loses_precision(diverges: Result, underflowing: Sequence[str]) -> Result:
    tiny = f"Before it, the constant {listing(underflowing, 3)} underflows to zero in FP16. "
    return diverges.with_remark(
        f"{tiny if underflowing else ''}Try to rewrite it in a stabler form."
    )


def overflows(
    mismatch: Result, graph: Graph, tensor: str, peak: float, origins: Sequence[Origin]
) -> Result:
    """Blames an overflow at each of ``origins``. The first makes ``tensor``, or reads it."""
    first, *further = origins
    culprit, brief = f"Node {first}", first.node.name
    if tensor in graph.flow.constants or not graph.flow.producer(tensor):
        kind = "constant" if tensor in graph.flow.constants else "input"
        brief = graph.untagged(tensor)
        culprit = f"The {kind} {brief}, read by node {first},"
    others = f" So does {listing(further, 2)}." if further else ""
    return mismatch.but(
        message=f"{culprit} overflows FP16: it reaches {figure(peak)}, beyond {FP16_MAX:,.0f}."
        f"{others} {mismatch.message} Rescale it, or use a fused operator such as "
        "LayerNormalization.",
        summary=f"{brief} overflows FP16",
        nodes=[origin.node for origin in origins],
    )


def with_kept(
    mismatch: Result, task: Task, patterns: Sequence[str], remaining: Sequence[Difference]
) -> Result:
    """Adds what keeping these nodes in FP32 does. ``remaining`` is still wrong then."""
    nodes, fixes = listing(patterns, 6), []
    if remaining:
        outcome = (
            f"Keeping {nodes} in FP32 helps, but is no fix: even then {remaining[0].describe()}."
        )
    elif task.builds_as_exported(mismatch.precision or "fp32"):
        outcome = (
            f"With {nodes} in FP32 it matches. The file itself sets their precision, so "
            "`keep_fp32` cannot: change the export."
        )
    else:
        outcome = f"With {nodes} in FP32 (keep_fp32) it matches."
        cost = (
            "The proper fix is to keep these values in range inside the model. This gives up "
            "some speed, and the conversion that you deploy must keep the same nodes in FP32."
        )
        fixes = [_keep_in_fp32(task, patterns, cost)]
    return mismatch.with_remark(outcome, candidate_fixes=fixes)


# Float64 that runs as FP32, and integers that their type cannot hold.


def _at(sizes: Sizes) -> str:
    return f" at {label(sizes)}" if sizes else ""


def _described(wrong: Sequence[Difference]) -> str:
    return "; ".join(each.describe() for each in wrong[:5])


def float64_is_harmless(step: Step, metrics: Mapping[str, float]) -> Result:
    message = f"{_AS_FP32}, the outputs match."
    return step.passed("cpu", message, "float64", summary="FP32 is enough", metrics=metrics)


def float64_fails_to_run(step: Step, sizes: Sizes, cause: str) -> Result:
    message, failure = f"{_AS_FP32}, the model fails{_at(sizes)}: {cause}.", Failure(kind="float64")
    return step.failed("cpu", message, "float64", summary="needs float64", failure=failure)


def needs_float64(step: Step, evidence: Evidence, origin: Origin | None) -> Result:
    wrong, sizes = evidence.misses[0].wrong, evidence.misses[0].batch.sizes
    where = f" The loss shows first at node {origin}." if origin else ""
    return step.result(
        "failed" if evidence.verdict == "wrong" else "warned",
        "cpu",
        f"{_AS_FP32}{_at(sizes)}, {_described(wrong)}.{where} Do that arithmetic outside the "
        "model, or keep its values small, such as by subtracting an origin first.",
        "float64",
        summary=f"{origin.node.name} needs float64" if origin else "needs float64",
        failure=Failure(kind="float64", extent=len(wrong), errors=evidence.errors),
        nodes=[origin.node] if origin else [],
        shape=sizes,
    )


@dataclass(frozen=True)
class Loss:
    """A run in which a type's limits changed what the model gives."""

    suspect: Suspect
    origin: Origin
    value: float | None
    """One that the tensor cannot hold. Inside a subgraph, none can be seen."""
    sizes: Sizes
    wrong: Sequence[Difference]
    cause: str
    """Why the model fails, if it does."""


def integers_are_kept(step: Step) -> Result:
    message = "With wider types for its large integers, the model gives the same outputs."
    return step.passed("cpu", message, "integers", summary="no integer is lost")


def integers_lost(step: Step, task: Task, loss: Loss, errors: dict[str, float]) -> Result:
    dtype, (low, high) = loss.suspect.dtype, loss.suspect.holds
    limit, advice = f"{dtype} holds only", "Keep it in int64"
    if dtype == "float32":
        limit = "float32 has every integer only from"
    elif dtype == "int64":
        limit = f"TensorRT {task.target.tensorrt} runs int64 as int32, which holds only"
        advice = "Reduce the values before they enter the model, or deploy on TensorRT 10"
    value = "larger values" if loss.value is None else f"{loss.value:,.0f}"
    effect = f"the model fails ({loss.cause})" if loss.cause else _described(loss.wrong)
    return step.failed(
        "cpu",
        f"Node {loss.origin} reaches {value}{_at(loss.sizes)}, and {limit} {low:,} to {high:,}. So "
        f"{effect or 'an output has wrong values'}. {advice}. If the inputs are never so large, "
        "give their real `range` under `inputs`.",
        "integers",
        summary=f"{loss.origin.node.name} exceeds {'int32' if dtype == 'int64' else dtype}",
        failure=Failure(kind="integers", errors=errors),
        nodes=[loss.origin.node],
        shape=loss.sizes,
    )
