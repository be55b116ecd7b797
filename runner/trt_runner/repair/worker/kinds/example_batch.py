"""An example input with a size of 1, which exporters take as a promise that it stays 1."""

from collections.abc import Iterator

import libcst as cst

from trt_runner.repair.records import Axis
from trt_runner.repair.worker.export_call import ExportCall
from trt_runner.repair.worker.source import Edit, Splice, called
from trt_runner.repair.worker.suspects import Suspects

_TITLES = (
    "Export with an example of size 2, since a size of 1 is taken as fixed",
    "Export with the example twice over, since a size of 1 is taken as fixed",
)


def edits(suspects: Suspects) -> Iterator[Edit]:
    if not suspects.baked_size:
        return
    axes = suspects.failing_axes
    frozen = any(axis.frozen_at == 1 for axis in axes)
    for call in suspects.exports:
        # The tracer seldom looks at a size, but it keeps the branch that Python took.
        rank = (0.25 if frozen else 0.75) if call.uses_dynamo else 3
        made = (call.source.distance(call.resolved(example)) for example in call.examples)
        rank = min(rank, 0.25 + min(made, default=rank))
        for repeat in (False, True):
            places = range(len(call.examples))
            splices = [s for at in places for s in _larger(call, at, axes, repeat)]
            yield Edit(_TITLES[repeat], splices, rank + 2 * repeat, argument="args")


def _larger(call: ExportCall, position: int, axes: list[Axis], repeat: bool) -> Iterator[Splice]:
    """With ``repeat`` no more random numbers are drawn, which would change later weights."""
    source, example = call.source, call.examples[position]
    own = [axis for axis in axes if axis.position == position]
    sizes, code = call.sizes_of(example), source.code(example)
    if _is_computed_sequence(call.resolved(example)):
        yield from _each_twice(call, example, axes)
        return
    for index in [axis.index for axis in own] if axes else [0]:
        known = call.constant(sizes[index]) if index < len(sizes) else None
        frozen = next((axis.frozen_at for axis in own if axis.index == index), None)
        if known == 1 and not repeat:
            yield call.changed(sizes[index], "2")
        elif (known or frozen or index + 1) == 1:
            code = f"torch.cat([{code}] * 2{f', {index}' if index else ''})"
    if code != source.code(example):
        yield source.replace(example, code)


def _is_computed_sequence(node: cst.BaseExpression) -> bool:
    return isinstance(node, cst.ListComp) or called(node) in ("tuple", "list")


def _each_twice(call: ExportCall, inputs: cst.BaseExpression, axes: list[Axis]) -> Iterator[Splice]:
    """The source does not show these inputs one by one, so they must share their batch axis."""
    indices = {axis.index for axis in axes if axis.is_batch} if axes else {0}
    if len(indices) == 1:
        twice = f"torch.cat([each] * 2{''.join(f', {index}' for index in indices if index)})"
        yield call.source.replace(inputs, f"tuple({twice} for each in {call.source.code(inputs)})")
