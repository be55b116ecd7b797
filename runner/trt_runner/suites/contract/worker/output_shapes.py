"""Compares the shapes that base's and head's outputs really have, whatever the files declare."""

from collections.abc import Iterator

from trt_ci.results import Result
from trt_runner.execution.session import ModelSession
from trt_runner.models.correspondence import shared_sizes, sizes_on_base
from trt_runner.models.onnx.sweep.propagation import Propagation
from trt_runner.models.profiles import Sizes, values_of
from trt_runner.suites.contract import messages
from trt_runner.suites.contract.interface import counterparts
from trt_runner.suites.step import Step

Shapes = dict[str, list[int | None]]
_DATA_DEPENDENT = ("Compress", "NonMaxSuppression", "NonZero", "Unique")


def check(head: ModelSession, base: ModelSession, step: Step) -> Iterator[Result]:
    """Gives a result for each output whose shape can be worked out on both sides."""
    ours, theirs = head.profiles[0], base.profiles[0]
    inputs = {new.name: old.name for old, new in counterparts(theirs.inputs, ours.inputs)}
    corners = (shared_sizes(ours, theirs, inputs, which) for which in ("opt", "max", "min"))
    seen = [
        (sizes, _shapes(base, sizes_on_base(ours, theirs, inputs, sizes)), _shapes(head, sizes))
        for sizes in list({tuple(sizes.values()): sizes for sizes in corners}.values())[:2]
    ]
    for old, new in counterparts(base.task.facts.outputs, head.task.facts.outputs):
        known = [
            (s, a[old.name], b[new.name]) for s, a, b in seen if old.name in a and new.name in b
        ]
        if differing := [each for each in known if _differ(*each[1:])]:
            yield messages.output_shape_differs(step, old.name, *differing[0])
        elif len(known) == len(seen):
            yield messages.output_shape_kept(step, old.name)


def _differ(before: list[int | None], after: list[int | None]) -> bool:
    pairs = zip(before, after, strict=False)
    return len(before) != len(after) or any(None not in (a, b) and a != b for a, b in pairs)


def _shapes(session: ModelSession, sizes: Sizes) -> Shapes:
    """Returns the outputs' shapes as far as they are known. A size that data decides is None."""
    profile, working = session.profiles[0], session.onnx.working
    given = {spec.name: profile.shape_of(spec, sizes) for spec in profile.inputs}
    values = {spec.name: values_of(spec, sizes) for spec in profile.inputs if spec.is_shape}
    tensors, flow = Propagation(working, given, values, {}).tensors, working.flow
    counted = {n for o in flow.nodes.values() if o.operator in _DATA_DEPENDENT for n in o.outputs}
    shapes = {
        spec.name: [size if isinstance(size, int) else None for size in tensors[spec.name].shape]
        for spec in session.task.facts.outputs
        if spec.name in tensors
    }
    # Any other size that is not known may be one that changed.
    return {
        name: shape
        for name, shape in shapes.items()
        if None not in shape or (shape.count(None) == 1 and counted & flow.upstream([name]))
    }
