"""The changes to a model's inputs and outputs that break its callers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trt_ci.wording import listing
from trt_runner.models.facts import ModelFacts, TensorSpec
from trt_runner.models.profiles import is_anonymous

Pair = tuple[TensorSpec, TensorSpec]
Dims = Sequence[int | str | None]
_REARRANGED = ("added", "removed", "renamed", "reordered")


@dataclass(frozen=True)
class Break:
    detail: tuple[str, ...]
    summary: str
    message: str


def breaks(base: ModelFacts, head: ModelFacts) -> Iterator[Break]:
    found = list(_of_tensors(base, head))
    yield from found
    # A tensor that comes, goes or moves changes the call too, which is no second failure.
    explained = any(each.detail[-1] in _REARRANGED for each in found)
    if base.call and head.call and base.call != head.call and not explained:
        message = (
            f"The call changed from forward{base.call} to forward{head.call}, and a compiled "
            "module takes and returns exactly what was exported."
        )
        yield Break(("call", "changed"), "the call changed", message)


def _of_tensors(base: ModelFacts, head: ModelFacts) -> Iterator[Break]:
    for kind, before, after in (
        ("input", base.inputs, head.inputs),
        ("output", base.outputs, head.outputs),
    ):
        pairs = counterparts(before, after)
        yield from _membership(kind, before, after, pairs)
        frozen: set[int | str | None] = set()
        if kind == "output":
            # An output's axis that only follows a frozen input's is no second failure.
            inputs = counterparts(base.inputs, head.inputs)
            frozen = {dim for old, new in inputs for _, dim in _frozen(old, new)}
        for old, new in pairs:
            yield from _changes(kind, old, new, frozen, base)
        if kind == "input":
            # With no cached tokens left to cover, a mask is as long as the new ones.
            freed = base.has_cache and not head.has_cache
            yield from _tied([p for p in pairs if not (freed and "mask" in p[0].name.lower())])


def counterparts(before: list[TensorSpec], after: list[TensorSpec]) -> list[Pair]:
    """Pairs each of base's tensors with head's of that name, or with the one it was renamed to."""
    by_name = {spec.name: spec for spec in after}
    known = {spec.name for spec in before}
    arrived = [spec for spec in after if spec.name not in known]
    pairs = []
    for index, old in enumerate(before):
        new = by_name.get(old.name)
        if new is None:
            same_role = [spec for spec in arrived if bool(spec.cache) == bool(old.cache)]
            form = old.dtype, len(old.dims or [])
            alike = [spec for spec in same_role if (spec.dtype, len(spec.dims or [])) == form]
            in_place = [spec for spec in same_role if after[index : index + 1] == [spec]]
            if new := next(iter([s for s in in_place if s in alike] or alike or in_place), None):
                arrived.remove(new)
        if new:
            pairs.append((old, new))
    return pairs


def _membership(
    kind: str, before: list[TensorSpec], after: list[TensorSpec], pairs: list[Pair]
) -> Iterator[Break]:
    kept_old, kept_new = {old.name for old, _ in pairs}, [new.name for _, new in pairs]
    for spec in before:
        if spec.name not in kept_old:
            message = f"The {kind} {spec.name} was removed."
            yield Break((kind, spec.name, "removed"), f"{kind} {spec.name} removed", message)
    for spec in after:
        if spec.name not in kept_new:
            message = (
                f"The {kind} {spec.name} ({spec.describe()}) was added, and callers must bind it."
            )
            yield Break((kind, spec.name, "added"), f"{kind} {spec.name} added", message)
    order = [spec.name for spec in after if spec.name in set(kept_new)]
    if order != kept_new:
        message = (
            f"The {kind}s were reordered from {listing(kept_new, 12)} to {listing(order, 12)}, "
            "which breaks callers that bind by position."
        )
        yield Break((f"{kind}s", "reordered"), f"{kind}s reordered", message)


def _frozen(old: TensorSpec, new: TensorSpec) -> list[tuple[int, int | str | None]]:
    if old.dims is None or new.dims is None or len(old.dims) != len(new.dims):
        return []
    return [
        (axis, before)
        for axis, (before, after) in enumerate(zip(old.true_dims, new.true_dims, strict=True))
        if not isinstance(before, int) and isinstance(after, int)
    ]


def _moved(before: Dims, after: Dims) -> bool:
    """Whether named axes changed places. PyTorch's own names, such as s77, swap freely."""
    named = (dim for dim in before if isinstance(dim, str) and not is_anonymous(dim))
    chosen = [name for name in named if not re.fullmatch(r"s\d+", name)]
    same_axes = Counter(before) == Counter(after)
    return same_axes and any(before.index(name) != after.index(name) for name in chosen)


def _resized(before: Dims, after: Dims) -> tuple[int, int] | None:
    pairs = zip(before, after, strict=False)
    return next(
        ((a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int) and a != b), None
    )


def _changes(
    kind: str, old: TensorSpec, new: TensorSpec, explained: set[int | str | None], base: ModelFacts
) -> Iterator[Break]:
    def broke(how: str, summary: str, what: str) -> Break:
        return Break((kind, old.name, how), summary, f"The {kind} {old.name} {what}.")

    if old.name != new.name:
        yield broke("renamed", f"{old.name} → {new.name}", f"was renamed to {new.name}")
    if old.dtype != new.dtype:
        what = f"changed type from {old.dtype} to {new.dtype}"
        yield broke("retyped", f"{old.name} is now {new.dtype}", what)
    if old.dims is None or new.dims is None:
        return
    from_to = f"from {old.describe()} to {new.describe()}"
    if _moved(old.dims, new.dims):
        what = f"has its axes in another order: it changed {from_to}"
        yield broke("transposed", f"{old.name} is now {new.describe()}", what)
        return
    if len(old.dims) != len(new.dims) or _resized(old.dims, new.dims):
        yield broke("reshaped", f"{old.name} is now {new.describe()}", f"changed shape {from_to}")
    elif sizes := _resized(old.true_dims, new.true_dims):
        what = f"changed the size of an axis from {sizes[0]} to {sizes[1]}"
        yield broke("reshaped", f"{old.name}: {sizes[0]} → {sizes[1]}", what)
    frozen = [(axis, dim) for axis, dim in _frozen(old, new) if dim not in explained]
    if kind == "output":
        # Where no input decides an output's axis, a number in its place is only better inference.
        decided = {dim for spec in base.inputs for dim in spec.dims or [] if isinstance(dim, str)}
        frozen = [(axis, dim) for axis, dim in frozen if dim in decided]
    if frozen:
        axes = listing(
            [f"{dim or f'axis {axis}'} at {new.true_dims[axis]}" for axis, dim in frozen]
        )
        what = f"lost a dynamic axis: the export froze {axes}, {from_to}"
        yield broke("frozen", f"{old.name}: froze {axes}", what)


def _tied(pairs: list[Pair]) -> Iterator[Break]:
    """Yields the axes that now share a name, and so must have one size in TensorRT."""
    formerly: dict[str, dict[str, str]] = defaultdict(dict)
    for old, new in pairs:
        if len(old.dims or []) != len(new.dims or []) or _moved(old.dims or [], new.dims or []):
            continue
        for axis, (before, after) in enumerate(zip(old.dims or [], new.dims or [], strict=True)):
            if isinstance(after, str) and not is_anonymous(after) and not isinstance(before, int):
                # Unnamed axes in the same place of several inputs were most likely one already.
                name = f"unnamed axis {axis}" if is_anonymous(before) else str(before)
                formerly[after].setdefault(name, f"{name} of {old.name}")
    for name, merged in formerly.items():
        if len(merged) > 1:
            message = (
                f"The independent dimensions {listing(list(merged.values()))} now share the name "
                f"{name}, so TensorRT requires them to be equal."
            )
            yield Break(("dim", name, "tied"), f"{listing(list(merged))} tied as {name}", message)
