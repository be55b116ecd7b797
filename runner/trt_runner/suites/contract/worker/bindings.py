"""Checks that the backend binds each input and output as the model declares it."""

from collections.abc import Iterator

from trt_ci.results import Result
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.suites.contract import messages
from trt_runner.suites.step import Step

_WATCHED = ("float64", "float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool")


def check_types(session: ModelSession, step: Step) -> Iterator[Result]:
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
