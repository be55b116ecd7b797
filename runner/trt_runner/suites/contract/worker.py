"""Runs in a worker: the steps of the contract suite."""

from collections.abc import Iterator

from trt_ci.results import Result
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.correspondence import shared_sizes, sizes_on_base
from trt_runner.models.profiles import Sizes, distinct
from trt_runner.suites.contract import messages
from trt_runner.suites.contract.interface import counterparts
from trt_runner.suites.step import Step

_WATCHED = ("float64", "float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool")


Shapes = dict[str, list[int | None]]
_DATA_DEPENDENT = ("Compress", "NonMaxSuppression", "NonZero", "Unique")


def check_types(session: ModelSession, step: Step) -> Iterator[Result]:
    """Checks that the backend binds each input and output as the model declares it."""
    facts, kind, build = session.task.facts, session.task.kind, session.builder.shared.build
    if (bindings := build.bindings) is None:
        if build.rejections:
            raise NotRunError("the model does not parse")
        return
    changed = [
        messages.type_changed(step, kind, direction, spec, bound)
        for direction, specs in (("input", facts.inputs), ("output", facts.outputs))
        for spec in specs
        if spec.dtype in _WATCHED
        and (bound := bindings.types.get(spec.name, spec.dtype)) != spec.dtype
    ]
    changed += (
        messages.input_renamed(step, kind, spec.name, renamed)
        for spec in facts.inputs
        if spec.name not in bindings.inputs and (renamed := f"__{spec.name}") in bindings.inputs
    )
    for result in changed or [messages.types_kept(step, kind)]:
        # The parser gives the types, even of a model that the builder then rejects.
        yield result.but(evidence="static") if build.rejections else result


def check_output_shapes(head: ModelSession, base: ModelSession, step: Step) -> Iterator[Result]:
    """Compares the shapes that both sides' outputs really have, where those can be worked out."""
    ours, theirs = head.profiles[0], base.profiles[0]
    inputs = {new.name: old.name for old, new in counterparts(theirs.inputs, ours.inputs)}
    corners = (shared_sizes(ours, theirs, inputs, which) for which in ("opt", "max", "min"))
    seen = [
        (sizes, _shapes(base, sizes_on_base(ours, theirs, inputs, sizes)), _shapes(head, sizes))
        for sizes in distinct(corners)[:2]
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
    profile, flow = session.profiles[0], session.graph.flow
    found = session.onnx.sweep(profile.shapes(sizes), profile.values(sizes), {}).shapes
    counted = {n for o in flow.nodes.values() if o.operator in _DATA_DEPENDENT for n in o.outputs}
    shapes = {
        spec.name: [size if isinstance(size, int) else None for size in found[spec.name]]
        for spec in session.task.facts.outputs
        if spec.name in found
    }
    # Any other size that is not known may be one that changed.
    return {
        name: shape
        for name, shape in shapes.items()
        if None not in shape or (shape.count(None) == 1 and counted & flow.upstream([name]))
    }
