"""Plans the shapes suite, and finds what the config or the graph alone shows."""

import difflib
from collections.abc import Iterator

from trt_ci.judge import spared
from trt_ci.results import Result
from trt_ci.summary.selection import is_probe
from trt_runner.backends.task import Task
from trt_runner.models.correspondence import pairings, sizes_on_base
from trt_runner.models.profiles import ShapeProfile, Sizes, code_of, shape_profiles, unused_keys
from trt_runner.suites.shapes import messages, properties
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked, Suite

_PROFILE = "profile"


class Shapes(Suite):
    def model_steps(self, task: Task) -> Iterator[Step | Result]:
        step = Step.as_exported(task, "shapes")
        yield from _config_gaps(task, step)
        yield from _folded_batch(task, step)
        if task.kind.on_gpu:
            yield step.but(name=_PROFILE, function="worker.profile:check", group="engine")
        if task.kind.on_gpu and not task.is_program:
            yield step.but(name="bound", function="worker.profile:check_bound", group="engine")
        group = "engine" if task.executes else "reference"
        yield step.but(function="worker.probes:check", group=group)
        yield from properties.model_steps(task, step)
        if not task.executes:
            yield step.needs_gpu("the engine at each shape", "engine")

    def merge(self, results: list[Result]) -> list[Result]:
        """Drops the builder's failure where a probe, which knows more, has seen the same."""
        failures = [result for result in results if result.suite == "shapes" and result.failure]
        builder = next((result for result in failures if result.detail == [_PROFILE]), None)
        if builder is None:
            return results
        named = {node.name for node in builder.nodes}
        for probe in failures:
            same_node = not named or named & {node.name for node in probe.nodes}
            as_grave = probe.status == "failed" or builder.status == "warned"
            if probe.shape and same_node and as_grave:
                return [result for result in results if result is not builder]
        return results

    def compare_models(self, head: Checked, base: Checked) -> list[Result]:
        """Makes a regression of a failure that would not block, at a shape that base runs."""
        results = properties.compare(head, base)
        if not (head.task and base.task):
            return results
        profiles, task = shape_profiles(head.task.facts, head.task.model), base.task
        before = [result for result in base.results if result.suite == "shapes"]

        def judged(result: Result) -> Result:
            if not (result.suite == "shapes" and result.failure and result.shape):
                return result
            ours = next(p for p in profiles if p.name in ("", result.detail[0]))
            places = set(result.failure.places)
            depends = {
                "warned": bool(ours.guessed),
                "skipped": result.acceptable,
                # Its count says nothing beside one over more dimensions.
                "failed": any(old.failure and places < set(old.failure.places) for old in before),
            }
            runs = depends.get(result.status) and _runs_at(task, before, ours, result.shape)
            return messages.runs_on_base(result) if runs else result

        return [judged(result) for result in results]


def _runs_at(base: Task, results: list[Result], head: ShapeProfile, sizes: Sizes) -> bool:
    """Whether base's results show that it runs at the shapes that head has at these sizes."""
    names = pairings(head.inputs, base.facts.inputs)[0]
    shapes = {names[s.name]: head.shape_of(s, sizes) for s in head.inputs if s.name in names}
    for profile in shape_profiles(base.facts, base.model):
        own = [result for result in results if not profile.name or profile.name in result.detail]
        if profile.admits(shapes, guesses=True):
            own = [result for result in own if result.status != "skipped"]
        elif not (
            profile.with_every_size().admits(shapes, guesses=True)
            and any(messages.BETWEEN in result.metrics for result in own)
        ):
            continue
        there = sizes_on_base(head, profile, names, sizes)
        if any(is_probe(result) and result.shape == there for result in own):
            return True
        failures = [result.failure for result in own if result.failure and result.shape]
        values = list(there.values())
        # Only a sweep lists the sizes that fail.
        if not all(f.sizes and spared(f, [code_of(values[p] for p in f.places)]) for f in failures):
            continue
        if failures or profile.admits(shapes) or any(messages.SWEPT in r.metrics for r in own):
            return True
    return False


def _folded_batch(task: Task, step: Step) -> Iterator[Result]:
    """Warns of an output fixed at one row, which no probe sees if no input names its axis."""
    profile = shape_profiles(task.facts, task.model)[0]
    leading = [profile.dims.get(str(axes[0])) for axes in profile.axes.values() if axes]
    folded = [
        spec.name
        for spec in task.facts.outputs
        if len(spec.dims or []) > 1 and spec.true_dims[0] == 1
        if profile.size_of((spec.dims or [])[0], profile.corner("max")) is None
    ]
    if folded and any(dim and dim.max > 1 for dim in leading):
        yield messages.folded_batch(step, folded)


def _renamings(task: Task, unused: list[str], guessed: list[str]) -> dict[str, str]:
    """Returns the right name of each dimension that the config misspells or the export renamed."""
    typed = [name for name in task.model.dims if f"dims.{name}" in unused]
    meant: dict[str, str] = {}
    for name in typed:
        free = [other for other in guessed if other not in meant.values()]
        close = difflib.get_close_matches(name, free, n=1, cutoff=0.4)
        if close or len(typed) == len(guessed) == 1:
            meant[name] = (close or free)[0]
    return meant


def _config_gaps(task: Task, step: Step) -> Iterator[Result]:
    profile = next((p for p in shape_profiles(task.facts, task.model) if p.guessed), None)
    unused = unused_keys(task.facts, task.model)
    unset = [name for name in task.facts.ranges if name not in task.model.dims]
    renamings = _renamings(task, unused, unset or (profile.guessed if profile else []))
    if unused:
        yield messages.unused_config(step, task, unused, renamings)
    if profile and task.configured:
        guessed = messages.guessed(step, profile)
        yield guessed.but(candidate_fixes=[]) if renamings else guessed
