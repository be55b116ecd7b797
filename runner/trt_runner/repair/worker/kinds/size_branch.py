"""A branch on a size, of which the trace keeps only the side that the example takes.

``if self.grid.shape != x.shape:`` spares work where a cached tensor fits, and so the cached one is
exported. ``if torch.jit.is_tracing() or ...`` exports the side that serves every size.
"""

import re
from collections.abc import Iterator

import libcst as cst

from trt_runner.repair.worker.sizes import is_shape, is_size
from trt_runner.repair.worker.source import Edit, Source, Splice, called, together
from trt_runner.repair.worker.suspects import Suspects

_TRACING, _EXPORTING = "torch.jit.is_tracing()", "torch.onnx.is_in_onnx_export()"
_REDUCTIONS = ("any", "all", "sum", "mean", "max", "min", "item")
_MOST_STEPS = 4
_RESIZES = re.compile(r"\b(pad|cat|interpolate|resize)\(|\[[^\]]*:[^\]]*\]")


def edits(suspects: Suspects) -> Iterator[Edit]:
    # That exporter keeps one side too, and warns of none.
    by_dynamo = any(call.to_onnx and call.uses_dynamo for call in suspects.exports)
    guard = _EXPORTING if by_dynamo else _TRACING
    branches = [
        (source, branch)
        for source in suspects.sources
        for branch in source.nodes(cst.If)
        if source.is_blamed(branch.test) or (by_dynamo and source.distance(branch.test) < 1)
        if guard not in source.code(branch.test) and not source.is_stand_in(branch)
    ]
    if by_dynamo and suspects.shows("export"):
        yield from _without_checks([each for each in branches if _only_raises(each[1])])
    found = [
        Edit(
            f"Keep the branch that serves every size, at {source.file.path}:{source.line(branch)}",
            _forced(source, branch.test, guard) + source.importing("torch"),
            source.distance(branch.test) + 0.25,
            needs_code=True,
            alone=not _only_resizes(source, branch),
        )
        for source, branch in (branches if suspects.baked_size or suspects.shows("traced") else ())
        if _is_about_sizes(source, branch)
    ]
    # What pads an input mostly crops the result too.
    for rank in {edit.rank for edit in found if not edit.alone}:
        group = [edit for edit in found if not edit.alone and edit.rank == rank]
        yield together("Keep the padding or resizing in {} branches at every size", group, rank)
    yield from found


def _only_resizes(source: Source, branch: cst.If) -> bool:
    """Whether it spares a padding, crop or resizing that would change nothing."""
    code = source.code(branch.body)
    is_simple = not branch.orelse and not re.search(r"\b(raise|return|if)\b", code)
    return is_simple and bool(_RESIZES.search(code)) and "==" not in source.code(branch.test)


def _follows_sizes(source: Source, node: cst.BaseExpression, steps: int = _MOST_STEPS) -> bool:
    """Whether it is computed from sizes, and calls no method of a tensor's for its values."""
    methods = (call for call in source.within(node, cst.Call) if called(call) in _REDUCTIONS)
    if not steps or any(isinstance(call.func, cst.Attribute) for call in methods):
        return False
    parts = source.within(node, cst.BaseExpression)  # type: ignore[type-abstract]
    if any(is_shape(source, part) or is_size(source, part) for part in parts):
        return True
    names = source.within(node, cst.Name)
    values = (source.assigned(name) or (source.unpacked(name) or (0, None))[1] for name in names)
    return any(value and _follows_sizes(source, value, steps - 1) for value in values)


def _is_about_sizes(source: Source, branch: cst.If) -> bool:
    """One that raises checks an input, and computes nothing."""
    return _follows_sizes(source, branch.test) and not source.within(branch.body, cst.Raise)


def _only_raises(branch: cst.If) -> bool:
    match branch:
        case cst.If(body=cst.IndentedBlock(body=[cst.SimpleStatementLine(body=[cst.Raise()])])):
            return True
    return False


def _without_checks(checks: list[tuple[Source, cst.If]]) -> Iterator[Edit]:
    """A check of a tensor's values stops ``torch.export``, and no ONNX file could raise."""
    if any(source.is_blamed(check.test) for source, check in checks):
        splices = [
            splice
            for source, check in checks
            for splice in (_unless(source, check.test, _EXPORTING), *source.importing("torch"))
        ]
        yield Edit("Leave the checks of the inputs out of the export", splices, 0.25)


def _forced(source: Source, test: cst.BaseExpression, guard: str) -> list[Splice]:
    """Equal sizes are the special case. The size is not asked, so the tracer no longer warns."""
    comparisons = source.within(test, cst.ComparisonTarget)
    if comparisons and all(isinstance(each.operator, cst.Equal) for each in comparisons):
        return [_unless(source, test, guard)]
    return [source.replace(test, f"{guard} or {source.file.text[slice(*source.span(test))]}")]


def _unless(source: Source, test: cst.BaseExpression, guard: str) -> Splice:
    code = source.file.text[slice(*source.span(test))]
    has_or = isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.Or)
    return source.replace(test, f"not {guard} and {f'({code})' if has_or else code}")
