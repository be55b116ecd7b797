"""A size that is written as a number: ``x.view(1, -1)`` becomes ``x.view(x.shape[0], -1)``."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from trt_runner.repair.records import Axis
from trt_runner.repair.worker.sizes import activations, keywords, listed_sizes, receiver
from trt_runner.repair.worker.source import (
    ELSEWHERE,
    Edit,
    Source,
    called,
    literal,
    positional,
    together,
)
from trt_runner.repair.worker.suspects import Suspects

_RESHAPES = ("view", "reshape")
_SPREADS = ("expand", "repeat")
_FACTORIES = ("zeros", "ones", "new_zeros", "new_ones")


def edits(suspects: Suspects) -> Iterator[Edit]:
    if not suspects.baked_size:
        return
    inputs = [axis for axis in suspects.clues.axes if axis.position is not None]
    failing, shapes = suspects.failing_axes, dict(enumerate(suspects.examples))
    of_batch = not failing or any(axis.is_batch for axis in failing)
    batches = {
        size
        for axis in inputs or [Axis(tensor="", position=0, index=0, name="", is_batch=True)]
        for size in shapes.get(axis.position or 0, [])[axis.index :][:1]
        if axis.is_batch and size
    }
    alike: dict[tuple[str, float], list[tuple[_Site, Edit]]] = defaultdict(list)
    for source, call in suspects.calls(*_RESHAPES, *_SPREADS, *_FACTORIES):
        site = _Site(source, call)
        own = list(site.for_batch(batches)) if of_batch else []
        if own and own[0].rank == source.distance(call) + 1:
            first = own.pop(0)
            alike[source.file.path, first.rank].append((site, first))
        yield from own
        for axis in (axis for axis in failing if not axis.is_batch):
            yield from site.for_axis(axis.index, shapes.get(axis.position or 0, []))
    # A batch size that is assumed once is often assumed throughout. But `view(1, -1)` may also be
    # meant to join the samples, so such places are edited together only when one is not enough.
    for (_path, rank), group in alike.items():
        yield from _together([edit for site, edit in group if site.must_fail], rank - 0.25)
        yield from (replace(edit, rank=rank + order / 10) for order, (_, edit) in enumerate(group))
        yield from _together([edit for _, edit in group], rank + 0.15)


def _together(group: list[Edit], rank: float) -> Iterator[Edit]:
    if len(group) > 1:
        yield together("Take the batch size from the input in {} places", group, rank)


class _Site:
    """One call that is given sizes."""

    def __init__(self, source: Source, call: cst.Call) -> None:
        self._source, self._call, self._name = source, call, called(call)
        self._tensor, args = receiver(source, call)
        if self._name in _FACTORIES:
            self._tensor, args = None, positional(call) + keywords(call, "size")
        self._sizes = listed_sizes(source, args)
        self._numbers = [_number(source, size) for size in self._sizes]
        self._inputs = activations(source, self._tensor) if self._tensor else []

    @property
    def must_fail(self) -> bool:
        """Whether it cannot run at another batch size."""
        return self._name in _RESHAPES and -1 not in self._numbers

    def for_batch(self, batches: set[int]) -> Iterator[Edit]:
        """``batches`` has the example's batch size, if that is known."""
        source, reshapes = self._source, self._name in _RESHAPES
        # A weight is reshaped to [1, C, 1, 1] so that it broadcasts.
        if bool(self._inputs) != reshapes:
            return
        for index, number in enumerate(self._numbers[:2]):
            setting = number or isinstance(source.value(self._sizes[index]), cst.Attribute)
            named = setting and "batch" in source.code(self._sizes[index]).lower()
            leads = not batches and index == 0 and (number or 0) > 0
            if not (named or number in batches or leads):
                continue
            own = [f"{name}.shape[0]" for name in self._inputs[:1]]
            free = ["-1"] if reshapes and -1 not in self._numbers else []
            later = [f"{name}.shape[1]" for name in self._inputs[:1]]
            options = dict.fromkeys(
                self._batch_name() + own + self._first_argument() + free + later
            )
            for order, code in enumerate(options):
                yield self._edit(index, code, 1 + order + (0 if named else 1.5 * index))

    def for_axis(self, axis: int, example: list[int]) -> Iterator[Edit]:
        """For another axis than the batch. ``example`` is its input's shape, if that is known."""
        if self._name not in _RESHAPES or not self._inputs:
            return
        if (index := self._place_of(axis, example)) is None:
            return
        if -1 not in self._numbers:
            yield self._edit(index, "-1", 1.25)
        if isinstance(self._tensor, cst.Name):
            yield self._edit(index, f"{self._tensor.value}.shape[{index}]", 2.25)

    def _place_of(self, axis: int, example: list[int]) -> int | None:
        """Returns the one number that follows from an input's axis.

        Freeing another may run at every size too, and no answer of head's would show it wrong.
        """
        fixed = {i: n for i, n in enumerate(self._numbers) if n and n > 1}
        inner = {i: n for i, n in fixed.items() if i}
        size, is_image = example[axis] if axis < len(example) else 0, axis > 1
        same = [i for i, n in fixed.items() if n == size]
        strided = [i for i, n in inner.items() if size and size % n == 0 and i == axis]
        areas = [i for i, n in inner.items() if math.isqrt(n) ** 2 == n]
        alike = is_image and len(self._sizes) == len(example)
        if alike and (strided or inner.get(2) == inner.get(3) is not None):
            return axis if axis in inner else None
        likeliest = same or (list(inner) if len(inner) == 1 else areas if is_image else [])
        return likeliest[0] if len(likeliest) == 1 else None

    def _batch_name(self) -> list[str]:
        """Returns the function's own name for the batch size, if it has one."""
        source, start = self._source, self._source.span(self._call)[0]
        function = source.enclosing(self._call, cst.FunctionDef)
        assert function
        for assign in source.within(function, cst.Assign):
            target: cst.BaseExpression = assign.targets[0].target
            code = source.code(assign.value)
            if isinstance(target, cst.Tuple) and code.endswith((".shape", ".size()")):
                target, code = target.elements[0].value, ".shape[0]"
            leading = code.endswith((".shape[0]", ".size(0)", ".size()[0]"))
            if leading and source.span(assign)[1] < start and source.code(target) != "_":
                return [source.code(target)]
        return []

    def _first_argument(self) -> list[str]:
        function = self._source.enclosing(self._call, cst.FunctionDef)
        assert function
        names = [p.name.value for p in function.params.params if p.name.value != "self"]
        return [f"{name}.shape[0]" for name in names[:1]]

    def _edit(self, index: int, code: str, rank: float) -> Edit:
        source, size = self._source, self._sizes[index]
        # Sizes in a variable may be written where the tensor has no name yet.
        function = source.enclosing(self._call, cst.FunctionDef)
        rank += 0 if source.enclosing(size, cst.FunctionDef) is function else ELSEWHERE
        title = f"Use {code} for the fixed size {source.code(size)} in {self._name}()"
        distance = min(source.distance(self._call), source.distance(size))
        return Edit(title, [source.replace(size, code)], distance + rank, guess=True)


def _number(source: Source, node: cst.BaseExpression) -> int | None:
    """Returns the value of a literal size, or of a product of such."""
    match node := source.value(node):
        case cst.BinaryOperation(operator=cst.Multiply()):
            left, right = _number(source, node.left), _number(source, node.right)
            return left and right and left * right
    return value if type(value := literal(node)) is int else None
