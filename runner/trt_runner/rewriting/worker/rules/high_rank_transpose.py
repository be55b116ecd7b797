"""Reshape, Transpose and Reshape through more axes than TensorRT has, as in cutting patches."""

import functools
import math
from collections.abc import Iterable
from typing import Any

from trt_runner.backends.error_texts import MAX_RANK
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import RefusalError, Site


def pattern(op: Any, x: Any, split: Any, merge: Any) -> Any:
    return op.Reshape(op.Transpose(op.Reshape(x, split)), merge)


def condition(site: Site) -> bool:
    return site.rank(site.inputs(1)[0]) > MAX_RANK


def _product(site: Site, sizes: Iterable[Any]) -> Any:
    """A size is a number, or a tensor of one element."""
    sizes = list(sizes)
    static = math.prod(size for size in sizes if isinstance(size, int))
    dynamic = [size for size in sizes if not isinstance(size, int)]
    factors = dynamic if static == 1 else [*dynamic, [static]]
    return functools.reduce(site.op.Mul, factors) if dynamic else static


def _reshaped(site: Site, x: Any, sizes: list[Any]) -> Any:
    if all(isinstance(size, int) for size in sizes):
        return site.op.Reshape(x, sizes)
    parts = ([size] if isinstance(size, int) else size for size in sizes)
    return site.op.Reshape(x, site.op.Concat(*parts, axis=0))


def _target(site: Site, target: Any, copied: Any) -> list[Any]:
    """Returns a Reshape's sizes, with ``copied(axis)`` for each 0, and -1 as it is."""
    tensor = site.known.tensor(target)
    if tensor is None or tensor.values is None:
        raise RefusalError(f"the sizes in {target.name} depend on the data")
    return [
        (size or copied(axis)) if isinstance(size, int) else site.op.Gather(target, [axis], axis=0)
        for axis, size in enumerate(tensor.values)
    ]


def replacement(site: Site) -> Outputs:
    op, x, transpose = site.op, site.bindings["x"], site.inputs(1)[0].producer()
    sizes = _target(site, site.bindings["split"], lambda axis: op.size(x, axis))
    if (free := next((i for i, size in enumerate(sizes) if size == -1), None)) is not None:
        known = _product(site, sizes[:free] + sizes[free + 1 :])
        volume = op.ReduceProd(op.Shape(x), keepdims=1)
        sizes[free] = op.Div(volume, [known] if isinstance(known, int) else known)
    order = transpose.attributes.get_ints("perm") or range(len(sizes))[::-1]
    # Axes that move together become one.
    groups: list[list[int]] = []
    for axis in order:
        if groups and groups[-1][-1] == axis - 1:
            groups[-1].append(axis)
        else:
            groups.append([axis])

    def size_of(some: list[list[int]]) -> Any:
        return _product(site, (sizes[axis] for group in some for axis in group))

    now = sorted(groups)
    if len(groups) <= MAX_RANK:
        x = _reshaped(site, x, [size_of([group]) for group in now])
        x, now = op.Transpose(x, perm=[now.index(group) for group in groups]), groups
    # Otherwise each moves to its place in turn.
    for place, group in enumerate(groups):
        if (at := now.index(group)) != place:
            parts = now[:place], now[place:at], [group], now[at + 1 :]
            x = op.Transpose(_reshaped(site, x, list(map(size_of, parts))), perm=[0, 2, 1, 3])
            now = [*parts[0], group, *parts[1], *parts[3]]
    merged = _target(site, site.bindings["merge"], lambda axis: sizes[order[axis]])
    return [_reshaped(site, x, merged)]


RULE = Rule(
    id="high-rank-transpose",
    title="Transpose through at most 8 axes",
    operators=["Reshape"],
    pattern=pattern,
    condition=condition,
    replacement=replacement,
)
