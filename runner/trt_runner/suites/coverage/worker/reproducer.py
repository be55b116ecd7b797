"""Cuts out the smallest model that a backend still rejects for the same cause."""

import re

from onnx import NodeProto
from onnx.external_data_helper import uses_external_data

from trt_ci.results import MAX_REPRODUCER_BYTES, Reproducer
from trt_runner.backends.error_texts import Cause
from trt_runner.models.dataflow import reachable
from trt_runner.models.onnx import walk
from trt_runner.suites.coverage.worker.fragments import Fragment, Weights
from trt_runner.suites.coverage.worker.search import Search

_SIZES = (1, 2, 4, 8, 16, 32)


def reproducer(search: Search, tag: str, cause: Cause) -> Reproducer | None:
    """Returns a reproducer, whose weights are inputs or, failing that, a few ones."""
    return _attempt(search, tag, cause, "inputs") or _attempt(search, tag, cause, "tiny")


def _attempt(search: Search, tag: str, cause: Cause, weights: Weights) -> Reproducer | None:
    session, working = search.session, search.working
    order = {name: index for index, name in enumerate(working.nodes)}
    culprit = working.nodes[tag]

    def fragment(nodes: list[NodeProto]) -> Fragment:
        return search.fragments.fragment(
            sorted(nodes, key=lambda node: order[node.name]), weights=weights
        )

    def fails_alike(nodes: list[NodeProto]) -> bool:
        made = fragment(nodes)
        if any(map(uses_external_data, walk.stored_tensors(made.model))):
            return False
        about_it = (r for r in search.rejections(made) if working.tags_in(r.node) in ([], [tag]))
        return any(
            r.stage != "profile" and search.cause(culprit, r.text) == cause for r in about_it
        )

    nearest = _ancestors(search, culprit)
    parts = (nearest[:size] for size in _SIZES if size // 2 < len(nearest))
    if (nodes := next(filter(fails_alike, parts), None)) is None:
        return None
    for node in nodes[:0:-1]:
        if fails_alike(fewer := [other for other in nodes if other is not node]):
            nodes = fewer
    model = fragment(nodes).model
    for node in walk.all_nodes(model.graph.node):
        node.name = working.untagged(node.name)
    if model.ByteSize() > MAX_REPRODUCER_BYTES:
        return None
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", f"{session.task.name}-{cause.name}")[-100:]
    name = f"{stem.lstrip('-')}.onnx"
    command = f"trtbot check {name} --backend {session.task.environment.backend} --suite coverage"
    return Reproducer(file_name=name, command=command, content=model.SerializeToString())


def _ancestors(search: Search, node: NodeProto) -> list[NodeProto]:
    """Returns the node and those before it, nearest first."""
    working = search.working

    def producers(tag: str) -> list[str]:
        computed = (
            name for name in walk.reads(working.nodes[tag]) if name not in working.constants
        )
        tags = filter(None, map(working.flow.producer, computed))
        return [each for each in tags if each not in search.unsupported]

    return [working.nodes[tag] for tag in reachable([node.name], producers)[: _SIZES[-1]]]
