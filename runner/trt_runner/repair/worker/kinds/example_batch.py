"""An example input with a size of 1, which exporters take as a promise that it stays 1."""

from collections.abc import Iterator

from trt_runner.repair.worker.export_call import ExportCall
from trt_runner.repair.worker.source import Edit, Splice
from trt_runner.repair.worker.suspects import Suspects


def edits(suspects: Suspects) -> Iterator[Edit]:
    if not suspects.baked_size:
        return
    frozen = any(axis.frozen_at == 1 for axis in suspects.clues.axes)
    for call in suspects.exports:
        # The tracer seldom looks at a size, but it keeps the branch that Python took.
        rank = (0.25 if frozen else 0.75) if call.uses_dynamo else 3
        splices = [s for position in range(len(call.examples)) for s in _larger(call, position)]
        yield Edit("Export with an example of size 2, since a size of 1 is fixed", splices, rank)


def _larger(call: ExportCall, position: int) -> Iterator[Splice]:
    source, example, axes = call.source, call.examples[position], call.clues.axes
    own = [axis for axis in axes if axis.position == position]
    sizes = call.sizes_of(example)
    for index in [axis.index for axis in own] if axes else [0]:
        known = call.constant(sizes[index]) if index < len(sizes) else None
        frozen = next((axis.frozen_at for axis in own if axis.index == index), None)
        if known == 1:
            yield call.changed(sizes[index], "2")
        elif known is None and (frozen == 1 or (frozen is None and index == 0)):
            doubled = f"torch.cat([{source.code(example)}] * 2{f', {index}' if index else ''})"
            yield source.replace(example, doubled)
