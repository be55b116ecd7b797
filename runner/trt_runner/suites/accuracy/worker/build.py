"""Builds a model at a lower precision."""

from collections.abc import Iterator

from trt_ci.results import (
    Result,
)
from trt_runner.execution.session import ModelSession
from trt_runner.suites.accuracy import messages
from trt_runner.suites.step import Step


def check(session: ModelSession, step: Step) -> Iterator[Result]:
    task, graph, variants = session.task, session.graph, session.variants
    build = variants.on_backend(step.precision or "fp32").build
    if build.rejections:
        rejection = build.rejections[0]
        tag = graph.blamed(f"{rejection.node} {rejection.text}")
        origin = graph.origins[tag] if tag else None
        yield messages.does_not_build(step, task, origin, session.cause(rejection.text))
    else:
        yield messages.builds(step, task.kind, build.metrics).but(layers=build.layers)
    large = {
        graph.untagged(name): graph.origins[readers[0]]
        for name in (graph.constants_beyond_fp16() if step.precision == "fp16" else ())
        if (readers := [tag for tag in graph.flow.consumers(name) if tag not in variants.kept])
    }
    if large:
        yield messages.constants_beyond_fp16(step, large)
