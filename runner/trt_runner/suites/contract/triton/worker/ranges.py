"""The sizes that an optimization profile takes.

A range that trtbot only guessed says nothing about the engine that is deployed, so it is unknown.
"""

from collections.abc import Container, Sequence

from trt_runner.models.profiles import ShapeProfile, elements

Range = tuple[int, int]


def of_batch(profile: ShapeProfile, apart: Container[str]) -> Range | None:
    """Returns the batch sizes that all inputs take, or None if that is not known.

    The first axis of the inputs ``apart`` is no batch size, but Triton still takes it for a limit.
    """
    firsts = {
        spec.name: elements(spec) if spec.is_shape else profile.axes[spec.name]
        for spec in profile.inputs
    }
    known = {n: found for n, axes in firsts.items() if axes and (found := _of(profile, axes[0]))}
    if not known:
        return None
    lows = [low for name, (low, _) in known.items() if name not in apart]
    return max(lows, default=1), min(high for _, high in known.values())


def outside(profile: ShapeProfile, name: str, shape: Sequence[int]) -> str:
    """Describes the first fixed size of an input's whole shape that the profile does not take."""
    if len(axes := profile.axes.get(name, [])) == len(shape):
        for index, (axis, size) in enumerate(zip(axes, shape, strict=True)):
            if size > 0 and (found := _of(profile, axis)) and not found[0] <= size <= found[1]:
                return f"{size} on axis {index}, outside the profile's {found[0]} to {found[1]}"
    return ""


def _of(profile: ShapeProfile, axis: int | str) -> Range | None:
    if isinstance(axis, int):
        return axis, axis
    if axis in profile.guessed or (axis in profile.formulas and profile.guessed):
        return None
    low, high = (profile.size_of(axis, profile.corner(which)) for which in ("min", "max"))
    return None if low is None or high is None else (low, high)
