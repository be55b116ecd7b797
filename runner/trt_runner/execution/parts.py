"""A model with nodes that the CPU cannot run, as two models that it can."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from trt_ci.wording import listing
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.graph import Origin

if TYPE_CHECKING:
    from trt_runner.execution.session import ModelSession
    from trt_runner.models.onnx.unknown_nodes import UnknownNodes


class Parts:
    def __init__(self, whole: ModelSession, cut: UnknownNodes) -> None:
        self._whole, self._cut = whole, cut
        self.unknown: list[Origin] = [whole.graph.origins[tag] for tag in cut.tags]
        self.lost_outputs = cut.lost_outputs
        self.has_nodes_after = cut.has_nodes_after

    @property
    def named(self) -> str:
        return listing([str(origin) for origin in self.unknown], 3)

    @cached_property
    def before(self) -> ModelSession | None:
        """All that needs no unknown node. Its values are real. None if there is nothing."""
        own = [s for s in self._whole.task.facts.outputs if s.name not in self.lost_outputs]
        if not (outputs := own + self._cut.boundary):
            return None
        return self._whole.of_part(self._cut.before(), outputs)

    def require_before(self) -> ModelSession:
        if self.before is None:
            raise NotRunError(f"the CPU cannot run {self.named}, and nothing is computed before")
        return self.before

    @cached_property
    def after(self) -> ModelSession:
        """The whole model, on invented values from each unknown node on."""
        return self._whole.of_part(self._cut.with_placeholders, self._whole.task.facts.outputs)

    def is_before(self, tag: str | None) -> bool:
        """Whether ``before`` has this node too."""
        return self.before is not None and tag in self.before.graph.origins

    def is_certain(self, tag: str | None) -> bool:
        """Whether the node would fail at a shape whatever the unknown nodes really give."""
        return tag in self._cut.certain and tag not in self._cut.tags

    def is_certain_output(self, name: str) -> bool:
        return self._whole.graph.flow.producer(name) in self._cut.certain


def parts_of(session: ModelSession) -> Parts | None:
    """Cuts out the nodes that the CPU cannot run. Returns None if there are none.

    ONNX Runtime names one operator at a time, so it is asked until it opens the model.
    """
    if session.task.is_program:
        return None
    graph, unknown, parts = session.onnx, set[str](), None
    while True:
        try:
            (parts.after if parts else session).reference.engine()
        except NotRunError as reason:
            if more := graph.without_kernel(str(reason.__cause__)) - unknown:
                unknown |= more
                parts = Parts(session, graph.cut(unknown))
                continue
        return parts
