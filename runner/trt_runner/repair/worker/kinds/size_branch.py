"""A branch on a size, of which the trace keeps only the side that the example takes.

``if self.grid.shape != x.shape:`` spares work where a cached tensor fits, and so the cached one is
exported. ``if torch.jit.is_tracing() or ...`` exports the side that serves every size.
"""

from collections.abc import Iterator

import libcst as cst

from trt_runner.repair.worker.sizes import is_shape, is_size
from trt_runner.repair.worker.source import Edit, Source, Splice
from trt_runner.repair.worker.suspects import Suspects

_TRACING = "torch.jit.is_tracing()"


def edits(suspects: Suspects) -> Iterator[Edit]:
    yield from [
        Edit(
            f"Trace the branch that serves every size, at {source.file.path}:{source.line(branch)}",
            _forced(source, branch.test) + source.importing("torch"),
            source.distance(branch.test) + 0.25,
            needs_code=True,
        )
        for source in (suspects.sources if suspects.shows("sizes", "frozen") else ())
        for branch in source.nodes(cst.If)
        if source.is_blamed(branch.test) and _is_about_sizes(source, branch)
    ]


def _is_about_sizes(source: Source, branch: cst.If) -> bool:
    """One that raises checks an input, and computes nothing."""
    parts = source.within(branch.test, cst.BaseExpression)  # type: ignore[type-abstract]
    sized = any(is_shape(source, part) or is_size(source, part) for part in parts)
    is_forced = _TRACING in source.code(branch.test)
    return sized and not is_forced and not source.within(branch.body, cst.Raise)


def _forced(source: Source, test: cst.BaseExpression) -> list[Splice]:
    """Equal sizes are the special case. The size is not asked, so the tracer no longer warns."""
    comparisons = source.within(test, cst.ComparisonTarget)
    code = source.file.text[slice(*source.span(test))]
    if not (comparisons and all(isinstance(each.operator, cst.Equal) for each in comparisons)):
        return [source.replace(test, f"{_TRACING} or {code}")]
    has_or = isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.Or)
    return [source.replace(test, f"not {_TRACING} and {f'({code})' if has_or else code}")]
