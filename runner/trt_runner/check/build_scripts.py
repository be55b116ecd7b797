"""Gives each model with a ``trtexec`` key the settings of its build script's line."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from trt_ci.config.model import Dim, Input, Model
from trt_ci.results import Failure, Location, Result
from trt_ci.rules import glob_matches
from trt_ci.wording import listing
from trt_runner.models.facts import ModelFacts, TensorSpec
from trt_runner.models.formulas import evaluate
from trt_runner.models.profiles import is_anonymous
from trt_runner.suites.step import Step
from trt_runner.workspace.build_scripts.flags import Profile
from trt_runner.workspace.build_scripts.script import Script, plugins_of, script_of
from trt_runner.workspace.side import Side

_CORNERS = ("min", "opt", "max")


def with_scripts(side: Side) -> tuple[Side, dict[str, Script]]:
    """Returns the side with its scripts' precisions and plugins. Raises ``ConfigError``."""
    scripts = {
        name: script_of(side.tree, model.trtexec, model.path)
        for name, model in side.models.items()
        if model.trtexec
    }
    models = {name: _with_precisions(side.models[name], one) for name, one in scripts.items()}
    listed = side.target.plugins
    more = (plugin for one in scripts.values() for plugin in plugins_of(one, side.tree, listed))
    target = side.target.model_copy(update={"plugins": [*listed, *dict.fromkeys(more)]})
    return replace(side, models=side.models | models, target=target), scripts


def _with_precisions(model: Model, script: Script) -> Model:
    """Returns the entry with the script's precisions and pinned layers. Raises ``ConfigError``."""
    build = script.build
    given: dict[str, Any] = {
        "precisions": ["fp32", *build.precisions],
        "keep_fp32": build.keep_fp32,
    }
    for key in given.keys() & model.model_fields_set:
        if set(own := getattr(model, key)) - {"fp32"} != set(given[key]) - {"fp32"}:
            raise script.error(
                f"this line gives `{key}` as {listing(given[key]) or 'none'}, and the config as "
                f"{listing(own) or 'none'}. Remove that key, or make the two agree"
            )
    # Until the model has loaded, these stand for the shapes in the keys of the cache.
    return model.model_copy(update=given | {"trtexec": f"{model.trtexec} {build.profiles}"})


def with_shapes(model: Model, script: Script, facts: ModelFacts) -> tuple[Model, list[str]]:
    """Returns the entry with the script's shapes, and why trtexec would reject any of them.

    Raises ``ConfigError`` where the entry says otherwise.
    """
    misfits: list[str] = []
    profiles = [_dims(model, script, each, facts, misfits) for each in script.build.profiles]
    if model.profiles:
        raise script.error("this line gives the profiles, so remove `profiles` from the config")
    tensors = (*facts.inputs, *facts.outputs)
    fixed = all(s.dims and all(isinstance(n, int) for n in s.dims) for s in tensors)
    if fixed and any(script.build.profiles) and not (misfits or any(s.is_shape for s in tensors)):
        misfits.append("it gives shapes, which trtexec rejects for a model with no dynamic axis")
    inputs = dict(model.inputs)
    for spec in (spec for spec in facts.inputs if spec.is_shape):
        given = {profile.get(spec.name) for profile in script.build.profiles}
        if len(given) > 1 or not (values := given.pop()):
            raise script.error(f"the shape input {spec.name} needs the same values in each profile")
        own = Input(values=[list(corner) for corner in values])
        if inputs.setdefault(spec.name, own) != own:
            raise script.error(f"this line gives the values of {spec.name}, and `inputs` others")
    named = {f"profile{n}": dims for n, dims in enumerate(profiles)} if profiles[1:] else {}
    dims = model.dims | ({} if named else profiles[0])
    update = {"dims": dims, "profiles": named, "inputs": inputs, "trtexec": script.path}
    return model.model_copy(update=update), list(dict.fromkeys(misfits))


def results_of(name: str, script: Script, misfits: list[str]) -> Iterator[Result]:
    """Yields what is wrong with a model's line, and the flags whose effect is not checked."""
    step, place = Step(model=name, suite="shapes", name="trtexec"), f"{script.path}:{script.line}"
    location = Location(path=script.path, line=script.line)
    if misfits:
        yield step.result(
            "failed",
            "static",
            f"The trtexec line at {place} does not fit the model: {'; '.join(misfits)}.",
            summary=f"{script.path} does not fit the model",
            failure=Failure(kind="trtexec", extent=len(misfits)),
            location=location,
        )
    if flags := script.build.not_understood:
        yield step.result(
            "warned",
            "static",
            f"The trtexec line at {place} has {listing(flags)}, which trtbot does not understand. "
            "The model was checked without, so that engine may fail or answer otherwise.",
            "flags",
            summary=f"{listing(flags, 2)} not understood",
            failure=Failure(kind="trtexec-flags", extent=len(flags)),
            location=location,
        )


def _dims(
    model: Model, script: Script, profile: Profile, facts: ModelFacts, misfits: list[str]
) -> dict[str, Dim]:
    names = [spec.name for spec in facts.inputs]
    strange = (key for key in profile if not any(glob_matches(key, name) for name in names))
    misfits += [f"there is no input {key}, only {listing(names)}" for key in strange]
    dims: dict[str, Dim] = {}
    for spec in (spec for spec in facts.inputs if not spec.is_shape):
        for axis, dim in _axes(profile, spec, misfits):
            key, declared = f"{spec.name}:{axis}", (spec.dims or [])[axis]
            key = key if key in model.dims or is_anonymous(declared) else str(declared)
            if dims.setdefault(key, dim) != dim:
                both = f"{_sizes(dim)} for {spec.name} and {_sizes(dims[key])} for another input"
                misfits.append(f"the dimension {key} is {both}")
    if misfits:
        return dims
    for key in dims.keys() & model.dims.keys():
        _require_agreement(script, key, model.dims[key], dims)
    # The config may add a `multiple_of` or a formula, which a profile cannot state.
    return {key: dim for key, dim in dims.items() if key not in model.dims}


def _axes(profile: Profile, spec: TensorSpec, misfits: list[str]) -> Iterator[tuple[int, Dim]]:
    """Yields each dynamic axis. trtexec builds an input that it is given no shape for at size 1."""
    declared = spec.dims or []
    ones = tuple(size if isinstance(size, int) else 1 for size in declared)
    matches = (shapes for key, shapes in profile.items() if glob_matches(key, spec.name))
    corners = profile.get(spec.name) or next(matches, (ones, ones, ones))
    fits = len(corners[0]) == len(declared)
    for axis, size in enumerate(declared if fits else []):
        low, opt, high = (shape[axis] for shape in corners)
        if isinstance(size, int):
            fits = fits and low == opt == high == size
            continue
        try:
            yield axis, Dim(min=low, opt=opt, max=high)
        except ValidationError:
            fits = False
    if not fits:
        shapes = ", ".join(dict.fromkeys("x".join(map(str, shape)) for shape in corners))
        misfits.append(f"it gives {spec.name} as {shapes}, and that input is {spec.describe()}")


def _require_agreement(script: Script, key: str, own: Dim | str, dims: Mapping[str, Dim]) -> None:
    if isinstance(own, str):
        corners = ({name: getattr(dim, end) for name, dim in dims.items()} for end in _CORNERS)
        sizes = str([evaluate(own, corner) for corner in corners])
    else:
        sizes = _sizes(own)
    if sizes != _sizes(dims[key]):
        raise script.error(
            f"this line gives {key} as {_sizes(dims[key])}, and the config's `dims` as {sizes}. "
            "Remove that entry, or make the two agree"
        )


def _sizes(dim: Dim) -> str:
    return str([dim.min, dim.opt, dim.max])
