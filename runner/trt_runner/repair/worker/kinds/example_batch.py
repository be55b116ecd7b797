"""An example input with a size of 1, which exporters take as a promise that it stays 1."""

from collections.abc import Iterator

from trt_runner.repair.worker.export_call import ExportCall
from trt_runner.repair.worker.source import Edit, Splice
from trt_runner.repair.worker.suspects import Suspects

_TITLES = (
    "Export with an example of size 2, since a size of 1 is taken as fixed",
    "Export with the example twice over, since a size of 1 is taken as fixed",
)


def edits(suspects: Suspects) -> Iterator[Edit]:
    if not suspects.baked_size:
        return
    frozen = any(axis.frozen_at == 1 for axis in suspects.clues.axes)
    for call in suspects.exports:
        # The tracer seldom looks at a size, but it keeps the branch that Python took.
        rank = (0.25 if frozen else 0.75) if call.uses_dynamo else 3
        for repeat in (False, True):
            places = range(len(call.examples))
            splices = [splice for place in places for splice in _larger(call, place, repeat)]
            yield Edit(_TITLES[repeat], splices, rank + 2 * repeat)


def _larger(call: ExportCall, position: int, repeat: bool) -> Iterator[Splice]:
    """With ``repeat`` no more random numbers are drawn, which would change later weights."""
    source, example, axes = call.source, call.examples[position], call.clues.axes
    own = [axis for axis in axes if axis.position == position]
    sizes, code = call.sizes_of(example), source.code(example)
    for index in [axis.index for axis in own] if axes else [0]:
        known = call.constant(sizes[index]) if index < len(sizes) else None
        frozen = next((axis.frozen_at for axis in own if axis.index == index), None)
        if known == 1 and not repeat:
            yield call.changed(sizes[index], "2")
        elif (known or frozen or index + 1) == 1:
            code = f"torch.cat([{code}] * 2{f', {index}' if index else ''})"
    if code != source.code(example):
        yield source.replace(example, code)
