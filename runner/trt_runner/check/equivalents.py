"""Puts head's entry for a model in base's terms, so that a new name or place lowers nothing."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from trt_ci.config.model import Dim, Model, OutputTolerance, ToleranceConfig
from trt_ci.demands.shapes import profiles_of
from trt_ci.rules import glob_matches
from trt_ci.vocabulary import family
from trt_runner.backends.task import Task
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.models.correspondence import pairings
from trt_runner.models.profiles import ShapeProfile, shape_profiles
from trt_runner.workspace.cache import content_digest
from trt_runner.workspace.side import Side
from trt_runner.workspace.triton_layout import layout_of


def in_same_terms(
    old: Model, base: Task | None, side: Side, name: str, head: Task | None
) -> tuple[Model, Model]:
    """Returns base's entry and head's, with the settings that took effect, under base's names."""
    new = side.models[name]
    if not (base and head):
        return old, new
    old, new = (_with_defaults(model, task) for model, task in ((old, base), (new, head)))
    inputs, outputs = (
        {theirs: ours for ours, theirs in pairings(after, before)[0].items()}
        for after, before in (
            (head.facts.inputs, base.facts.inputs),
            (head.facts.outputs, base.facts.outputs),
        )
    )
    before, after = _dims(old, base, new, head, inputs)
    before["inputs"] = {key: given for key, given in old.inputs.items() if key in inputs}
    after["inputs"] = {key: new.inputs[own] for key, own in inputs.items() if own in new.inputs}
    # A file that is in a lower precision already is checked as it is, within that tolerance.
    held = {family(each): ToleranceConfig() for each in (base.facts.precision, *base.facts.mixed)}
    before["tolerance"] = held | _tolerances(old, {key: key for key in outputs})
    after["tolerance"] = _tolerances(new, outputs)
    if base.facts.precision != "fp32":
        before["precisions"] = []
    after["reference"] = _as_before_a_move(old.reference, new.reference, side)
    after["triton"] = _as_before_a_move(old.triton, new.triton, side)
    if (theirs := old.dataset) and (ours := new.dataset):
        same: dict[str, Any] = {"metric": _as_before_a_move(theirs.metric, ours.metric, side)}
        if theirs.path != ours.path and (
            content_digest(base.root, theirs.path) == content_digest(head.root, ours.path)
        ):
            same["path"] = theirs.path
        scored = outputs.get(theirs.output or base.facts.outputs[0].name)
        if scored == (ours.output or head.facts.outputs[0].name):
            same["output"] = theirs.output
        after["dataset"] = ours.model_copy(update=same)
    return old.model_copy(update=before), new.model_copy(update=after)


def _with_defaults(model: Model, task: Task) -> Model:
    """Returns the entry with the Triton config that the model's place implies."""
    layout = layout_of(task.but(model=model))
    return model.model_copy(update={"triton": layout.config if layout else None})


def _as_before_a_move(old: str | None, new: str | None, head: Side) -> str | None:
    """Returns ``old``, a path or ``FILE:FUNCTION``, if it is gone from head and so has moved."""
    if not (old and new and "." in old) or old == new:
        return new
    file, _, function = old.rpartition(":") if ":" in old else (old, "", "")
    if file not in head.tree.files:
        return old
    if not function:
        return new
    head.tree.contents.need(file)
    try:
        code = locate(head.root, file).read_text(errors="replace")
    except (OutsideRepositoryError, OSError):
        return new
    return new if re.search(rf"\b{function}\b", code) else old


def _tolerances(model: Model, outputs: Mapping[str, str]) -> dict[str, ToleranceConfig]:
    """Returns the tolerances with an entry for each output in place of the globs."""

    def entries(given: ToleranceConfig) -> Iterator[tuple[str, OutputTolerance]]:
        for key, own in outputs.items():
            matches = (entry for glob, entry in given.outputs.items() if glob_matches(glob, own))
            if entry := next(matches, None):
                yield key, entry

    return {
        precision: given.model_copy(update={"outputs": dict(entries(given))})
        for precision, given in model.tolerance.items()
    }


def _dims(
    old: Model, base: Task, new: Model, head: Task, inputs: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns both sides' ``dims`` and ``profiles``, less base's keys that set no axis."""
    theirs, ours = shape_profiles(base.facts, old), shape_profiles(head.facts, new)
    places: dict[str, tuple[str, int]] = {}
    for profile in theirs:
        for name in inputs:
            for index, axis in enumerate(profile.axes[name]):
                place = inputs[name], index
                if isinstance(axis, str) and axis in profile.sources:
                    places.setdefault(profile.sources[axis][-1], place)
                elif isinstance(axis, str) and axis in profile.formulas:
                    low, high = _span(theirs, name, index)
                    least, most = _span(ours, *place)
                    if least > low or most < high:
                        places.setdefault(axis, place)

    def used(dims: Mapping[str, Dim | str]) -> dict[str, Dim | str]:
        return {key: dim for key, dim in dims.items() if key in places}

    given = profiles_of(new)
    profiles = {
        profile.name: {
            key: dim
            for key, place in places.items()
            if (dim := _counterpart(key, place, profile, given[profile.name]))
        }
        for profile in ours
    }
    before = {"dims": used(old.dims), "profiles": {n: used(p) for n, p in old.profiles.items()}}
    return before, {"dims": {}, "profiles": profiles}


def _axis(profile: ShapeProfile, name: str, index: int) -> int | str | None:
    return next(iter(profile.axes[name][index:]), None)


def _span(profiles: list[ShapeProfile], name: str, index: int) -> tuple[int, int]:
    """Returns the smallest and the largest size of an input's axis."""
    sizes = [
        profile.size_of(_axis(profile, name, index), profile.corner(which)) or 0
        for profile in profiles
        for which in ("min", "max")
    ]
    return min(sizes), max(sizes)


def _counterpart(
    key: str, place: tuple[str, int], profile: ShapeProfile, given: Mapping[str, Dim | str]
) -> Dim | str | None:
    """Returns what head asks of the axis that base's config calls ``key``."""
    axis = _axis(profile, *place)
    if not isinstance(axis, str) or key in (keys[-1] for keys in profile.sources.values()):
        return given.get(key)
    if axis in profile.formulas:
        return given.get(axis, profile.formulas[axis])
    if axis in profile.sources:
        return given.get(profile.sources[axis][-1], profile.dims[axis])
    # The export has renamed the axis, so the entry no longer sets it and its sizes are guessed.
    return profile.dims[axis] if key in given else None
