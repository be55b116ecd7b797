"""Compares two exports of head, to tell their noise from a change."""

from collections.abc import Iterator
from contextlib import closing

from trt_runner.execution.comparison.tolerance import rounding_of
from trt_runner.execution.session import ModelSession
from trt_runner.suites.drift.worker.check import check
from trt_runner.suites.drift.worker.weights import weight_changes
from trt_runner.suites.second_export import Exports, Noise
from trt_runner.suites.step import Step


def noise(exports: Exports) -> Iterator[Noise]:
    """Yields nothing if the two files answer alike."""
    ungated = exports.head.but(model=exports.head.model.model_copy(update={"drift": None}))
    with (
        closing(ModelSession(ungated)) as head,
        closing(ModelSession(exports.again)) as again,
        closing(ModelSession(exports.base)) as base,
    ):
        varying = weight_changes(head.graph, again.graph, rounding_of(head, again)).changed
        from_base = weight_changes(head.graph, base.graph, rounding_of(head, base))
        for result in check(head, again, Step(model=ungated.name, suite="drift")):
            if result.failure and result.failure.kind == "drift":
                yield Noise(
                    largest_error=result.metrics.get("largest_error"),
                    varying=list(varying),
                    changed=[name for name in from_base.changed if name not in varying],
                    same_graph=from_base.same_graph,
                )
