"""The results of the contract suite. ``interface`` words each break."""

from __future__ import annotations

from collections.abc import Sequence

from trt_ci.config.schema import Dim
from trt_ci.results import Failure, Result
from trt_runner.backends.kinds import Kind
from trt_runner.backends.task import Task
from trt_runner.models.facts import AxisRange, TensorSpec
from trt_runner.models.profiles import Sizes, label
from trt_runner.suites.contract.interface import Break
from trt_runner.suites.step import Step


def interface_kept(step: Step) -> Result:
    message, summary = "Inputs and outputs serve base's callers.", "same interface"
    return step.passed("static", message, "interface", summary=summary, change="unchanged")


def interface_broken(step: Step, change: Break) -> Result:
    return step.failed(
        "static",
        f"{change.message} Undo the change or, if it is intended, accept it.",
        *change.detail,
        summary=change.summary,
        acceptable=True,
    )


def declares_one_batch(step: Step, spec: TensorSpec) -> Result:
    message = (
        f"The output {spec.name} now declares {spec.describe()}, though its first axis still "
        "follows the batch. The exporter took the example's batch size as fixed, which misleads "
        "a caller that goes by the declared shape. Export with an example of two samples or more."
    )
    summary = f"{spec.name} declares a fixed batch"
    return step.warned("static", message, "output", spec.name, "frozen", summary=summary)


def output_shape_kept(step: Step, name: str) -> Result:
    return step.passed("static", f"The output {name} has base's shape.", name)


def output_shape_differs(
    step: Step, name: str, sizes: Sizes, before: Sequence[int | None], after: Sequence[int | None]
) -> Result:
    old, new = (str(list(shape)).replace("None", "?") for shape in (before, after))
    at = f" at {label(sizes)}" if sizes else ""
    message = (
        f"The output {name} changed shape from {old} to {new}{at}, whatever the file declares."
    )
    return step.failed("static", message, name, summary=f"{name} is now {new}")


def also_changed(step: Step, changes: Sequence[str]) -> Result:
    summary = "; ".join(changes)
    message = f"File: {summary}."
    return step.passed("static", message, "changes", summary=summary, role="difference")


def table_shrank(step: Step, spec: TensorSpec, rows: int) -> Result:
    return step.warned(
        "static",
        f"The embedding table that {spec.name} indexes shrank from {rows} to {spec.table} rows, "
        "and TensorRT does not check indices. If callers still send the old values, give them as "
        "the input's `range`.",
        *("input", spec.name, "table"),
        summary=f"{spec.name} indexes {spec.table} rows, not {rows}",
    )


def outside_range(step: Step, task: Task, keys: list[str], dim: Dim, own: AxisRange) -> Result:
    name = keys[-1]
    return step.failed(
        "static",
        f"The config gives {name} the sizes {dim.min}, {dim.opt} and {dim.max}, but "
        f"{task.model.path} was exported for {own} and rejects any other. Export it with a wider "
        "`torch.export.Dim`, or correct the config. The other checks kept to the program's range.",
        *keys[1:-1],
        *("dim", name, "range"),
        summary=f"{name} {dim.min}–{dim.max} is outside {own}",
        failure=Failure(kind="outside-range", subject=name, extent=own.lacks(dim)),
        config_keys=["models", task.name, *keys],
    )


def range_narrowed_unused(step: Step, name: str, old: AxisRange, new: AxisRange) -> Result:
    return step.warned(
        "static",
        f"The program narrowed the range of {name} from {old} to {new}. That still holds the "
        "sizes of base's `dims`. If callers send others, restore the range.",
        *("dim", name, "narrowed"),
        summary=f"{name}: {old} → {new}",
    )


def types_kept(step: Step, kind: Kind) -> Result:
    message = f"{kind.title} binds each input and output as the type that the model declares."
    return step.passed(kind.built, message, summary="types as declared")


def type_changed(step: Step, kind: Kind, direction: str, spec: TensorSpec, bound: str) -> Result:
    return step.failed(
        kind.built,
        f"The {direction} {spec.name} is declared as {spec.dtype}, but {kind.title} silently binds "
        f"it as {bound}, so a caller's buffer would be misread. Export it as {bound}.",
        spec.name,
        summary=f"{spec.name}: {spec.dtype} bound as {bound}",
        failure=Failure(kind=f"{direction}-rebound", subject=spec.name),
    )


def input_renamed(step: Step, kind: Kind, name: str, bound: str) -> Result:
    return step.failed(
        kind.built,
        f"The input {name} is also an output, so {kind.title} silently renames the input to "
        f"{bound}. A caller that sets {name} would set the output. Give the output its own name, "
        "for example through an Identity node.",
        *(name, "renamed"),
        summary=f"{name} is bound as {bound}",
        failure=Failure(kind="input-bound-renamed", subject=name),
    )
