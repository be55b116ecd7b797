"""The results of the shapes suite, with the changes to the config that would avoid a failure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from trt_ci.config.schema import Dim
from trt_ci.results import EVERYWHERE, ConfigChange, Failure, Result, SizeRange
from trt_ci.vocabulary import Evidence
from trt_ci.wording import NOT_REQUIRED, count, listing
from trt_runner.backends.kinds import Kind
from trt_runner.backends.native_text import plain
from trt_runner.backends.task import Task
from trt_runner.models.facts import TensorSpec
from trt_runner.models.graph import Graph, Origin
from trt_runner.models.profiles import (
    ShapeProfile,
    Sizes,
    as_config,
    extent_of,
    give_real_sizes,
    label,
    shape_profiles,
)
from trt_runner.suites.step import Step

if TYPE_CHECKING:
    from trt_runner.suites.shapes.worker.findings import Finding
    from trt_runner.suites.shapes.worker.limits import Limit
    from trt_runner.suites.shapes.worker.search import Search

SWEPT, ALL_SHAPES = "swept_shapes", "profile_shapes"
BETWEEN = "failures_between_guesses"
_EMPTY_ADVICE = (
    "The profile starts at 0, as a cache is empty for the first token, so make the model handle "
    "that. The usual cause is a Reshape with -1, which an empty tensor leaves undetermined: give "
    "that size as a number."
)


def unused_config(
    step: Step, task: Task, unused: Sequence[str], renamings: Mapping[str, str]
) -> Result:
    inputs = "; ".join(f"{spec.name} {spec.describe()}" for spec in task.facts.inputs)
    change = ConfigChange(
        title=f"Rename {listing([f'{old} to {new}' for old, new in renamings.items()])}",
        renames=[(["models", task.name, "dims", old], new) for old, new in renamings.items()],
    )
    return step.warned(
        "static",
        f"The config sets {listing(unused)}, which {task.model.path} does not have. Its inputs "
        f"are: {inputs}. Correct or remove the entry.",
        "unused-config",
        summary=f"nothing matches {listing(unused, 2)}",
        failure=Failure(kind="unused-config", extent=len(unused)),
        candidate_fixes=[change] if renamings else [],
    )


def guessed(step: Step, profile: ShapeProfile) -> Result:
    dims = {name: profile.dims[name] for name in profile.guessed}
    guesses = [f"{name} ({dim.min}–{dim.max})" for name, dim in dims.items()]
    change = ConfigChange(
        title=f"Add sizes for {listing(profile.guessed)}",
        cost="These are trtbot's guesses. Put in the sizes that you deploy with.",
        values=as_config(step.model, profile, dims),
    )
    return step.warned(
        "static",
        f"The config gives no sizes for {listing(guesses)}, so trtbot guessed those ranges. "
        "TensorRT needs them for its profile: add them under `dims`, or for a shape input under "
        "`inputs`.",
        "guessed",
        summary=f"guessed {listing(profile.guessed, 3)}",
        failure=Failure(kind="guessed", extent=len(guesses)),
        candidate_fixes=[change],
    )


def folded_batch(step: Step, outputs: Sequence[str]) -> Result:
    return step.warned(
        "static",
        f"The output {listing(outputs)} declares a dynamic first axis, but the graph fixes it at "
        "1, so a batch may be folded into another axis. Look for a Reshape to [1, -1].",
        "folded",
        summary=f"{listing(outputs, 2)} always has one row",
        failure=Failure(kind="folded", extent=len(outputs)),
    )


def runs_on_base(result: Result) -> Result:
    """Returns it as a failure that none of base's can excuse."""
    assert result.failure
    return result.with_remark(
        "Base runs at this shape.",
        status="failed",
        summary=result.summary.removeprefix(NOT_REQUIRED),
        failure=result.failure.but(subject="lost"),
    )


def between_guesses(result: Result, *, certain: bool) -> Result:
    """Makes a failure count only against base, since many models need multiples of 32."""
    return result.but(
        status="skipped",
        summary=NOT_REQUIRED + result.summary,
        acceptable=certain,
        candidate_fixes=[],
    )


def profile_builds(step: Step, kind: Kind, profiles: Sequence[ShapeProfile]) -> Result:
    ranges = "; ".join(map(extent_of, profiles))
    return step.passed(kind.built, f"{kind.title} builds with {ranges}.", summary=ranges)


def profile_fails(
    step: Step,
    task: Task,
    corners: Sequence[str],
    origin: Origin | None,
    error: str,
    *,
    rejected: bool,
) -> Result:
    first, *others = shape_profiles(task.facts, task.model)
    named = [name if others else f"{name} ({label(first.corner(name))})" for name in corners]
    place = (f" at {listing(named)}" if named else "") + (f" in node {origin}" if origin else "")
    title = task.kind.title
    sentences = [
        f"{title} rejects the profile{place}: {plain(error)}."
        if rejected
        else f"{title} builds, but the compiled module will reject its input{place}: "
        f"{plain(error)}."
        if task.is_program
        else f"{title} builds, but warns that the profile is not self-consistent{place}: "
        f"{plain(error)}.",
        give_real_sizes(first.guessed)
        if first.guessed
        else _EMPTY_ADVICE
        if list(corners) == ["min"] and 0 in first.corner("min").values()
        else "Export with a `min` and a `max` on each `Dim` that hold the sizes of `dims`."
        if task.is_program
        else "Make the model dynamic there.",
    ]
    return step.result(
        "warned" if first.guessed else "failed",
        task.kind.built,
        " ".join(sentences),
        summary=f"profile fails at {origin.node.name}" if origin else "profile fails",
        failure=Failure(kind="profile"),
        nodes=[origin.node] if origin else [],
    )


_SPLIT = "one sample at a time, since the graph proves that the whole batch gives the same"


def runs_throughout(
    step: Step, on: Kind | None, profile: ShapeProfile, done: Search, graph: Graph, split: int
) -> Result:
    """Returns the pass of a whole profile. ``on`` is the backend, or None for the CPU alone."""
    where, evidence = _place(on)
    runs, extent, swept = count(len(done.probes), "shape"), extent_of(profile), done.swept
    metrics = {}
    if not profile.dims:
        message = f"Runs on {where} at {extent}."
    elif swept and not done.undecided:
        metrics = {SWEPT: float(swept.covered), ALL_SHAPES: float(swept.total)}
        covered = f"all {count(swept.total, 'shape')} over {extent}"
        if swept.covered < swept.total:
            covered = (
                f"{swept.covered:,} of the {swept.total:,} shapes over {extent}, each dimension "
                "with a sample of the others"
            )
        message = f"Every node's shapes fit at {covered}. Runs on {where} at {runs} of these."
    else:
        message = f"Runs on {where} at {runs}, sampled from {extent}."
        if done.undecided:
            message += (
                f" Only a run can tell the shapes at node {graph.origins[done.undecided]} and "
                "after it, so a failure there at a rare shape can be missed."
            )
    if split:
        message += f" At {split} of them it ran {_SPLIT}."
    if profile.guessed:
        message += f" trtbot guessed {listing(profile.guessed)}."
    result = step.passed(evidence, message, profile.name, summary=extent, metrics=metrics)
    return result.but(profile=_ranges(profile.dims))


def _ranges(dims: Mapping[str, Dim]) -> dict[str, SizeRange]:
    return {
        name: SizeRange(min=dim.min, max=dim.max, multiple_of=dim.multiple_of)
        for name, dim in dims.items()
    }


def runs_at(
    step: Step, on: Kind | None, profile: ShapeProfile, sizes: Sizes, *, split: bool
) -> Result:
    where, evidence = _place(on)
    how = f" It ran {_SPLIT}." if split else ""
    return step.passed(
        evidence,
        f"Runs on {where} at {label(sizes)}.{how}",
        profile.name,
        label(sizes),
        summary="runs",
        shape=sizes,
        role="probe",
    )


def _place(on: Kind | None) -> tuple[str, Evidence]:
    return (on.title, on.ran) if on else ("the CPU", "cpu")


def fails(step: Step, profile: ShapeProfile, finding: Finding, graph: Graph, tried: int) -> Result:
    failure, limits, condition = finding.failure, list(finding.limits.values()), finding.condition
    origins = [graph.origins[failure.tag]] if failure.tag else []
    cause = finding.cause | finding.tied_with
    if cause:
        at = brief = "at " + listing([f"{name}={size}" for name, size in cause.items()])
    elif condition and profile.dims:
        at, brief = f"at every shape, such as {label(finding.sizes)},", "at every shape"
    elif tried > 1:
        at = f"at all {tried} shapes tried, such as {label(finding.sizes)},"
        brief = "at every shape"
    else:
        at = brief = "to run"
    rules = [rule for limit in limits for rule in _rules(limit, profile.dims[limit.name])]
    extent = sum(limit.lost(profile.dims[limit.name]) for limit in limits)
    if condition and condition.dims:
        noun = "size" if len(condition.dims) == 1 else "combination"
        share = f"{condition.failing:,} of {count(condition.total, noun)}"
        share += " that were swept" if condition.is_sampled else ""
        words = f"fails where {condition.words}"
        rules = [(f"It {words}: {share}.", rules[0][1] if rules else words)]
        extent = condition.failing
    blamed = list(finding.limits or cause)
    guessed = [name for name in blamed or profile.dims if name not in profile.sources]
    sentences = [
        f"Fails {at}" + (f" in node {origins[0]}." if origins else "."),
        *(sentence for sentence, _ in rules),
        f"Cause: {failure.detail}.",
        _EMPTY_ADVICE if _rules_out_empty(limits, profile) else _advice(finding, guessed),
    ]
    summary = rules[0][1] if rules else f"fails {brief}"
    # By position, since an exporter may rename a dimension.
    places = [list(profile.dims).index(name) for name in blamed]
    sizes = condition.sizes if condition else []
    return step.result(
        "warned" if guessed or not failure.certain else "failed",
        failure.evidence,
        " ".join(sentences),
        profile.name,
        label(finding.sizes),
        summary=summary + (f" at {origins[0].node.name}" if origins else ""),
        failure=failure.cause.but(
            places=places, extent=extent if cause else EVERYWHERE, sizes=sizes
        ),
        nodes=[origin.node for origin in origins],
        shape=finding.sizes,
        profile=_ranges(profile.dims),
        works_at=_ranges(
            {it.name: it.narrowed(profile.dims[it.name]) for it in limits if not it.examples}
        ),
        candidate_fixes=_narrowing_fixes(limits, profile, step),
    )


_ADVICE = {
    "declaration": "Fix the model, or the shape that its export declares.",
    "rank": "Name the axes to drop, as in `squeeze(0)`.",
    "window": "Pad the input yourself, and pool without `ceil_mode`.",
}


def _advice(finding: Finding, guessed: list[str]) -> str:
    if advice := _ADVICE.get(finding.failure.cause.kind):
        return f"{advice} {give_real_sizes(guessed)}" if guessed else advice
    if guessed:
        return give_real_sizes(guessed)
    tied = [*list(finding.cause)[:1], *finding.tied_with]
    if finding.condition and finding.condition.works_if_equal:
        tied = finding.condition.dims
    if len(tied) > 1:
        return (
            "These dimensions depend on each other. Make the model take them apart, or if they "
            f"always go together, give one as a formula under `dims`, such as "
            f"`{tied[0]}: {tied[1]}`."
        )
    if finding.limits or len(finding.cause) == 1:
        return "Make the model handle the whole range."
    if finding.cause:
        return "Make the model handle these sizes together."
    return "Fix the export, or correct `dims` and `inputs`."


def _rules(limit: Limit, dim: Dim) -> Iterator[tuple[str, str]]:
    """Yields each part of the limit as a sentence, and as a few words."""
    name, low, high, step = limit.name, limit.low, limit.high, limit.multiple_of
    if limit.examples:
        examples = listing(limit.examples)
        yield f"Of the sizes tried, {name} works only at {examples}.", f"fails at some {name}"
        return
    if low == high:
        yield f"Only {name}={low} works.", f"works only for {name} {low}"
        return
    if step > dim.multiple_of:
        yield f"{name} must be a multiple of {step}.", f"{name} must be a multiple of {step}"
    if high + step <= dim.max:
        yield f"The largest {name} that works is {high}.", f"fails above {name} {high}"
    if low - step >= dim.min:
        yield f"The smallest {name} that works is {low}.", f"fails below {name} {low}"


def _narrowing(old: Dim, new: Dim) -> str:
    if new.min == new.max:
        return str(new.min)
    if new.multiple_of > old.multiple_of and new.max + new.multiple_of > old.max:
        return f"multiples of {new.multiple_of}"
    return f"{new.min}–{new.max}"


def _rules_out_empty(limits: list[Limit], profile: ShapeProfile) -> bool:
    return any(profile.dims[limit.name].min == 0 and not limit.allows(0) for limit in limits)


def _narrowing_fixes(limits: list[Limit], profile: ShapeProfile, step: Step) -> list[ConfigChange]:
    if not limits or any(limit.examples for limit in limits) or _rules_out_empty(limits, profile):
        return []
    dims = {limit.name: limit.narrowed(profile.dims[limit.name]) for limit in limits}
    ranges = [f"{name} to {_narrowing(profile.dims[name], dim)}" for name, dim in dims.items()]
    change = ConfigChange(
        title=f"Narrow {listing(ranges)}",
        cost="The proper fix is a model that handles the whole range. This gives up the other "
        "shapes: the service must never send them.",
        values=as_config(step.model, profile, dims),
    )
    return [change]


def shape_differs_from_cpu(
    step: Step,
    kind: Kind,
    name: str,
    bound: Sequence[int],
    on_cpu: Sequence[int],
    sizes: str,
    loop: Origin | None,
) -> Result:
    at = f" at {sizes}" if sizes else ""
    cause = (
        f"Node {loop} can stop early, but TensorRT always stacks as many rows as its trip limit, "
        "and the further rows hold no result. Run a fixed number of iterations, or return the "
        "count too and cut the output outside the model."
        if loop
        else "A caller would get other values than the model gives. Rewrite the nodes that "
        "decide this shape."
    )
    return step.failed(
        kind.built,
        f"{kind.title} binds the output {name} as {list(bound)}, but the CPU gives "
        f"{list(on_cpu)}{at}. {cause}",
        name,
        summary=f"{name} is bound as {list(bound)}, not {list(on_cpu)}",
        failure=Failure(kind="output-bound-reshaped", subject=name),
        nodes=[loop.node] if loop else [],
    )


def shape_differs_from_declared(
    step: Step, kind: Kind, spec: TensorSpec, bound: Sequence[int]
) -> Result:
    return step.failed(
        kind.built,
        f"The output {spec.name} is declared as {spec.describe()}, but {kind.title} binds it as "
        f"{list(bound)}, so a buffer of the declared size would not fit. Correct the declaration, "
        "or the nodes that decide this shape.",
        spec.name,
        summary=f"{spec.name} is bound as {list(bound)}",
        failure=Failure(kind="output-bound-reshaped", subject=spec.name),
    )
