"""Gathers a rejected model's unsupported nodes into one result for each cause."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from trt_ci.results import Result
from trt_ci.summary.selection import grouped
from trt_runner.backends.error_texts import MAX_RANK, RANK, known_cause
from trt_runner.backends.worker.backend import Rejection
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.graph import HALF_PRECISIONS
from trt_runner.models.onnx.graph import OnnxGraph
from trt_runner.suites.coverage import messages, release_messages
from trt_runner.suites.coverage.onnx_runtime import option_to_change
from trt_runner.suites.coverage.worker.deployed import DeployedVerdict
from trt_runner.suites.coverage.worker.fragments import BINDABLE_TYPES, FragmentMaker
from trt_runner.suites.coverage.worker.particulars import all_nodes_of, with_particulars
from trt_runner.suites.coverage.worker.reproducer import reproducer
from trt_runner.suites.coverage.worker.search import Search
from trt_runner.suites.step import Step


def unsupported(
    session: ModelSession, step: Step, rejections: Sequence[Rejection]
) -> Iterator[Result]:
    task = session.task
    interface = list(_interface(session, step)) if task.kind.on_gpu else []
    yield from interface
    search = Search(session, FragmentMaker(session))
    search.run(from_original=not interface and rejections is session.builder.original.rejections)
    deployed = DeployedVerdict(session, search.unsupported)
    by_release, overruled = list(deployed.results(step)), deployed.overruled
    remaining = [t for t in search.working.nodes if t in search.unsupported and t not in overruled]
    # The search runs in FP32. What it finds only there is no cause, if another one is left.
    spared = _rejected_only_in_fp32(search, remaining)
    if overruled or interface or len(spared) < len(remaining):
        remaining = [tag for tag in remaining if tag not in spared]
    yield from _by_cause(search, step, remaining)
    yield from by_release
    if interface or remaining:
        return
    if not overruled:
        yield _untraced(session, step, rejections[0])
    elif not search.complete:
        yield release_messages.rest_unchecked(step, task)
    elif not any(result.status == "failed" for result in by_release):
        left_out = len(overruled)
        if built := len(search.working.nodes) - left_out:
            yield release_messages.rest_builds(step, task, built, left_out)


def _by_cause(search: Search, step: Step, rejected: Sequence[str]) -> Iterator[Result]:
    task, origins = search.session.task, search.working.origins
    by_cause = grouped(rejected, lambda tag: search.unsupported[tag].kind)
    names = [search.unsupported[tags[0]].name for tags in by_cause.values()]
    for tags in by_cause.values():
        cause = search.unsupported[tags[0]]
        nodes = [origins[tag] for tag in all_nodes_of(cause, tags, search)]
        if cause.needs_gpu:
            yield messages.parsed_only_on_a_gpu(step, task, cause, nodes)
            continue
        last = not search.complete and tags[-1] == next(reversed(search.unsupported))
        told = with_particulars(cause, tags, search)
        if names.count(cause.name) > 1:
            told = replace(told, name=cause.kind)
        operators = {origin.node.operator for origin in nodes}
        told = replace(told, fix=option_to_change(task.facts, cause.name, operators) or told.fix)
        result = messages.unsupported_nodes(step, task, told, nodes, more_may_follow=last)
        yield result.but(reproducer=reproducer(search, tags[0], cause))


def _untraced(session: ModelSession, step: Step, rejection: Rejection) -> Result:
    """Reports a rejection that no cut explains, at a node if only one can be its cause."""
    task, origins = session.task, session.graph.origins
    unread = [spec for spec in task.facts.inputs if len(spec.dims or []) > MAX_RANK]
    if unread and known_cause(rejection.text) is RANK:
        return messages.input_rank_too_high(step, task.kind, unread)
    suspects = [origin for origin in origins.values() if origin.node.name == rejection.node]
    if not suspects and (tag := session.graph.blamed(rejection.text)):
        suspects = [origins[tag]]
    # The parser names a node whenever one is to blame. The builder often does not.
    if not suspects and rejection.stage != "parse":
        suspects = [origin for origin in origins.values() if origin.node.operator != "Constant"]
    origin = suspects[0] if len(suspects) == 1 else None
    return messages.rejected_as_a_whole(step, task.kind, rejection.text, origin)


def _interface(session: ModelSession, step: Step) -> Iterator[Result]:
    task, graph = session.task, session.onnx.working.model.graph
    specs, values = [*task.facts.inputs, *task.facts.outputs], [*graph.input, *graph.output]
    unbindable = (
        spec
        for spec, value in zip(specs, values, strict=True)
        if spec.dtype != "tensor" and value.type.tensor_type.elem_type not in BINDABLE_TYPES
    )
    for dtype, alike in grouped(unbindable, lambda spec: spec.dtype).items():
        yield messages.unsupported_type(step, task.kind, dtype, [spec.name for spec in alike])


def _rejected_only_in_fp32(search: Search, tags: Sequence[str]) -> set[str]:
    """Returns the nodes that, each alone, fail in FP32 and build at every listed precision."""
    task = search.session.task
    if not (task.only_converted and set(task.precisions) <= set(HALF_PRECISIONS)):
        return set()
    kept = search.session.variants.kept
    return {tag for tag in tags if tag not in kept and _builds_only_converted(search, tag)}


def _builds_only_converted(search: Search, tag: str) -> bool:
    session, working = search.session, search.working
    fragment = search.fragments.fragment([working.nodes[tag]])
    profile = search.fragments.profile
    # Some operators need equal shapes, and a placeholder's is static.
    for value in (value for value in fragment.model.graph.input if value.name in profile.shapes):
        dims = value.type.tensor_type.shape.dim
        for dim, size in zip(dims, profile.shapes[value.name][0], strict=False):
            dim.dim_value = size
    with tempfile.TemporaryDirectory() as folder, activity("building a node at a lower precision"):
        alone = OnnxGraph.read(working.save(fragment.model), Path(folder))
        for precision in session.task.precisions:
            file = alone.at_precision(precision, set()).save()
            if session.builder.backend.build(file, [profile]).rejections:
                return False
    return bool(search.rejections(fragment))
