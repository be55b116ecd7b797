"""The shapes that a model must handle: its dynamic dimensions, with their configured ranges.

Each element of a shape input counts as one more dimension, named like ``target_size[0]``.
"""

import functools
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trt_ci.config.schema import Dim, Input, Model
from trt_ci.results import Key
from trt_ci.rules import glob_matches
from trt_ci.wording import listing
from trt_runner.models.facts import AxisRange, ModelFacts, TensorSpec
from trt_runner.models.formulas import evaluate, formulas

_PRIME = 2**31 - 1

Sizes = dict[str, int]
"""The size of each dynamic dimension, which settles the shapes of all inputs."""
ConfigKeys = tuple[str, ...]
Shapes = dict[str, tuple[int, ...]]
Bounds = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class OptimizationProfile:
    """Min, opt and max for each dynamic input's shape, and for each shape input's values."""

    shapes: Mapping[str, Bounds] = field(default_factory=dict)
    values: Mapping[str, Bounds] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Each input's configured `range`, for those that only TensorRT knows to be shape inputs."""


@dataclass(frozen=True)
class ShapeProfile:
    """One optimization profile, by named dimensions as the config gives it."""

    name: str
    """Empty for a model's only profile."""
    inputs: list[TensorSpec]
    axes: dict[str, list[int | str]]
    """For each input: sizes, or keys of ``dims`` or ``formulas``."""
    dims: dict[str, Dim]
    sources: dict[str, ConfigKeys]
    """Where in the model's config each dimension is set. A guessed one is absent."""
    formulas: dict[str, str] = field(default_factory=dict)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def guessed(self) -> list[str]:
        return [name for name in self.dims if name not in self.sources]

    def corner(self, which: str) -> Sizes:
        """Returns every dimension at its ``min``, ``opt`` or ``max``."""
        return {name: getattr(dim, which) for name, dim in self.dims.items()}

    def tied_to(self, name: str) -> list[str]:
        """Returns the unnamed axes that move with an unnamed one. A config must range each."""
        axes = ((f"{n}:{index}", a) for n, own in self.axes.items() for index, a in enumerate(own))
        places = [place for place, axis in axes if axis == name]
        return places[1:] if name in places[:1] else []

    def with_every_size(self) -> "ShapeProfile":
        """Returns it with the sizes between the guessed ones too."""
        finer = {
            name: self.dims[name].model_copy(update={"multiple_of": 1}) for name in self.guessed
        }
        return replace(self, dims=self.dims | finer)

    def size_of(self, axis: int | str | None, sizes: Sizes) -> int | None:
        """Returns the size of an axis, or None if these sizes do not settle it."""
        return evaluate(self.formulas.get(axis, axis), sizes) if isinstance(axis, str) else axis

    def shape_of(self, spec: TensorSpec, sizes: Sizes) -> tuple[int, ...]:
        return tuple(self.size_of(axis, sizes) or 0 for axis in self.axes[spec.name])

    def shapes(self, sizes: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
        """Returns each input's shape. A size may be a number, or a sweep's vector."""
        return {spec.name: self.shape_of(spec, sizes) for spec in self.inputs}

    def values(self, sizes: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
        """Returns each shape input's values."""
        return {spec.name: values_of(spec, sizes) for spec in self.inputs if spec.is_shape}

    def allows(self, sizes: Sizes) -> bool:
        """Returns whether each dimension has a size, and that size is in its range."""
        return all(
            dim.min <= sizes.get(name, -1) <= dim.max and sizes[name] % dim.multiple_of == 0
            for name, dim in self.dims.items()
        )

    def admits(self, shapes: Mapping[str, tuple[int, ...]], *, guesses: bool = False) -> bool:
        """Whether the config's ranges, and with ``guesses`` trtbot's, allow these shapes."""
        known = self.dims if guesses else self.sources
        sizes: Sizes = {}
        for name, axes in self.axes.items():
            sizes |= {
                str(a): n for a, n in zip(axes, shapes.get(name, ()), strict=False) if a in known
            }
        return self.allows(sizes) and self.shapes(sizes).items() <= shapes.items()

    def for_builder(self, pinned: Sizes | None = None) -> OptimizationProfile:
        """Returns the builder's profile for the whole range, or for only the ``pinned`` sizes."""
        corners = [pinned or self.corner(which) for which in ("min", "opt", "max")]

        def bounds(low: Shapes, opt: Shapes, high: Shapes) -> dict[str, Bounds]:
            return {name: (low[name], opt[name], high[name]) for name in opt}

        shapes = bounds(*map(self.shapes, corners))
        dynamic = (n for n, axes in self.axes.items() if any(isinstance(a, str) for a in axes))
        return OptimizationProfile(
            {name: shapes[name] for name in dynamic},
            bounds(*map(self.values, corners)),
            self.ranges,
        )


def label(sizes: Mapping[str, int]) -> str:
    return ",".join(f"{name}={size}" for name, size in sizes.items()) or "static"


def distinct(shapes: Iterable[Sizes]) -> list[Sizes]:
    """Returns each of a profile's shapes once, in their order."""
    return list({tuple(sizes.values()): sizes for sizes in shapes}.values())


def code_of(sizes: Iterable[Any]) -> Any:
    """Returns one dimension's size, or a hash of the sizes of several. Each may be an array."""
    return functools.reduce(
        lambda code, size: (code * 1_000_003 + size) % _PRIME * 48_271 % _PRIME, sizes
    )


def elements(spec: TensorSpec) -> list[str]:
    """Returns the names of the dimensions that stand for a shape input's values."""
    count = math.prod(size for size in spec.dims or [] if isinstance(size, int))
    return [spec.name] if count == 1 else [f"{spec.name}[{index}]" for index in range(count)]


def values_of(spec: TensorSpec, sizes: Sizes) -> tuple[int, ...]:
    return tuple(sizes[name] for name in elements(spec))


def is_anonymous(dim: int | str | None) -> bool:
    """Whether an axis has no name, or a converter's such as ``unk__12``, which ties nothing."""
    return dim is None or (isinstance(dim, str) and bool(re.fullmatch(r"unk__\d+|\?|-1|", dim)))


def shape_profiles(facts: ModelFacts, model: Model) -> list[ShapeProfile]:
    return [_profile(facts, model, name) for name in model.profiles or [""]]


def unused_keys(facts: ModelFacts, model: Model) -> list[str]:
    """Returns the dimensions, inputs and outputs that the config names and the model lacks."""
    known = {spec.name for spec in facts.inputs}
    unused = [f"inputs.{name}" for name in model.inputs if name not in known]
    axes = {
        key
        for place, dim in facts.axes.items()
        if not isinstance(dim, int) and (not facts.ranges or dim in facts.ranges)
        for key in (dim, place)
    }
    configured = [*model.dims, *(name for dims in model.profiles.values() for name in dims)]
    unused += [
        f"tolerance.{precision}.outputs.{pattern}"
        for precision, tolerance in model.tolerance.items()
        for pattern in tolerance.outputs
        if not any(glob_matches(pattern, spec.name) for spec in facts.outputs)
    ]
    return [f"dims.{name}" for name in dict.fromkeys(configured) if name not in axes] + unused


def configured_dims(
    facts: ModelFacts, model: Model, profile: str
) -> dict[str, tuple[Dim | str, ConfigKeys]]:
    """Returns each dimension's entry and its keys. A program's axis stands for those tied to it."""
    given = {name: (dim, ("dims", name)) for name, dim in model.dims.items()} | {
        name: (dim, ("profiles", profile, name))
        for name, dim in model.profiles.get(profile, {}).items()
    }
    if not facts.ranges:
        return dict(given)
    axes = facts.axes
    own_last = sorted(given.items(), key=lambda entry: entry[0] in facts.ranges)
    return {str(axes[key]): entry for key, entry in own_last if axes.get(key) in facts.ranges}


def _with_own_ranges(
    facts: ModelFacts, configured: dict[str, tuple[Dim | str, ConfigKeys]]
) -> dict[str, tuple[Dim | str, ConfigKeys]]:
    """Fits the config into a program's own ranges. The contract suite reports what is cut off."""
    settled = dict(configured)
    for name, own in facts.ranges.items():
        dim, keys = configured.get(name, (None, ("dims", name)))
        if isinstance(dim, Dim) or (dim is None and own.max is not None):
            settled[name] = _within(own, dim), keys
    return settled


def _within(own: AxisRange, dim: Dim | None) -> Dim:
    """Returns the part of ``dim`` in the range. With none, all of it, or a guess if it is open."""
    if own.min % own.step:
        # No profile can state the sizes of an axis such as 2 * n + 1.
        return Dim(min=own.example, opt=own.example, max=own.example)
    if dim is None:
        high = 2 * own.example if own.max is None else own.max
        return Dim(min=max(own.min, own.step), opt=own.example, max=high, multiple_of=own.step)
    low, opt, high = (
        min(max(size, own.least), own.max or sys.maxsize) for size in (dim.min, dim.opt, dim.max)
    )
    step = math.lcm(own.step, dim.multiple_of)
    step = own.step if any(size % step for size in (low, opt, high)) else step
    low, opt, high = (-(-size // step) * step for size in (low, opt, high))
    return Dim(min=low, opt=opt, max=high, multiple_of=step)


def _profile(facts: ModelFacts, model: Model, profile_name: str) -> ShapeProfile:
    configured = _with_own_ranges(facts, configured_dims(facts, model, profile_name))
    ranges = {name: dim for name, (dim, _) in configured.items() if isinstance(dim, Dim)}
    given = {name: dim for name, (dim, _) in configured.items() if isinstance(dim, str)}
    profile = ShapeProfile(profile_name, facts.inputs, {}, {}, {}, formulas(facts, ranges, given))
    profile.ranges.update({name: i.range for name, i in model.inputs.items() if i.range})
    unnamed: dict[tuple[int, Dim, bool], str] = {}

    def key_for(spec: TensorSpec, index: int, declared: str | None) -> str:
        key = f"{spec.name}:{index}"
        is_named = declared in configured or not is_anonymous(declared)
        if declared and is_named and key not in configured:
            key = declared
        if key in profile.formulas:
            return key
        own = facts.ranges.get(key)
        place = 0 if is_anonymous(declared) and _is_state(spec, facts) else index
        dim = ranges.get(key) or (_within(own, None) if own else _guess(spec, place))
        if is_anonymous(declared):
            # With no name to go by, axes in the same place with the same range move together.
            key = unnamed.setdefault((place, dim, key in ranges), key)
        profile.dims.setdefault(key, dim)
        if key in ranges:
            profile.sources[key] = configured[key][1]
        return key

    for spec in facts.inputs:
        profile.axes[spec.name] = [
            dim if isinstance(dim, int) else key_for(spec, index, dim)
            for index, dim in enumerate(spec.dims or [])
        ]
        if spec.is_shape:
            _add_shape_input(profile, spec, model.inputs.get(spec.name, Input()))
    return profile


def _add_shape_input(profile: ShapeProfile, spec: TensorSpec, given: Input) -> None:
    names = elements(spec)
    for index, name in enumerate(names):
        low, opt, high = 1, 2, 4
        if given.values and len(given.values[0]) == len(names):
            low, opt, high = (row[index] for row in given.values)
            profile.sources[name] = ("inputs", spec.name, "values")
        elif given.range:
            low, high = int(given.range[0]), int(given.range[1])
            opt = (low + high) // 2
            profile.sources[name] = ("inputs", spec.name, "range")
        # Unvalidated, because a shape input may hold -1.
        profile.dims[name] = Dim.model_construct(min=low, opt=opt, max=high)


def _is_state(spec: TensorSpec, facts: ModelFacts) -> bool:
    """Whether it looks like an RNN's ``[layers, batch, width]``, beside an unnamed batch.

    One sample's ``[1, time, features]`` looks the same, and may come with a mask or a length.
    """
    dims = spec.dims or []
    if [isinstance(dim, int) for dim in dims] != [True, False, True]:
        return False
    is_recurrent = not {"LSTM", "GRU", "RNN"}.isdisjoint(facts.operators)
    firsts = (each.dims[0] for each in facts.inputs if each.dims and len(each.dims) > 1)
    return (dims[0] != 1 or is_recurrent) and any(map(is_anonymous, firsts))


def _guess(spec: TensorSpec, index: int) -> Dim:
    dims = spec.dims or []
    name = str(dims[index]).lower()
    if "batch" in name or (index == 0 and not re.search("seq|len|time", name)):
        return Dim(min=1, opt=2, max=4)
    is_first = index == 1 and dims[-1] not in (1, 2, 3, 4)
    if len(dims) == 4 and ("channel" in name or name == "c" or is_first):
        return Dim(min=3, opt=3, max=3)
    # Multiples of 32 survive the halving and doubling of most image models.
    return Dim(min=32, opt=64, max=128, multiple_of=32)


def as_config(
    model: str, profile: ShapeProfile, dims: Mapping[str, Dim]
) -> list[tuple[list[Key], object]]:
    """Returns the entries of the config that would give these dimensions these ranges."""
    entries: list[tuple[list[Key], object]] = []
    remaining = dict(dims)
    for spec in profile.inputs:
        names = elements(spec) if spec.is_shape else []
        if remaining.keys() & names:
            ranges = [remaining.pop(name, profile.dims[name]) for name in names]
            rows = [[getattr(dim, which) for dim in ranges] for which in ("min", "opt", "max")]
            by_value = "values" in profile.sources.get(names[0], ()) or len(set(ranges)) > 1
            key, value = ("values", rows) if by_value else ("range", [rows[0][0], rows[2][0]])
            entries.append((["models", model, "inputs", spec.name, key], value))
    for name, dim in remaining.items():
        keys = profile.sources.get(name, ("dims", name))
        entry = dim.model_dump() if dim.multiple_of > 1 else [dim.min, dim.opt, dim.max]
        entries += [
            (["models", model, *keys[:-1], key], entry)
            for key in (keys[-1], *profile.tied_to(name))
        ]
    return entries


def extent_of(profile: ShapeProfile) -> str:
    """Returns each dimension with its range, in words."""
    ranges = [
        f"{name} {dim.min}" + (f"–{dim.max}" if dim.max > dim.min else "")
        for name, dim in profile.dims.items()
    ]
    return ", ".join(ranges) or "its static shape"


def give_real_sizes(guessed: Sequence[str]) -> str:
    """Returns the advice for a failure at sizes that the config does not give."""
    return f"trtbot guessed the sizes of {listing(guessed)}; give the real ones under `dims`."
