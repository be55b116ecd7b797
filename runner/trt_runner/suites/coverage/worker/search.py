"""Cuts out each rejected node and tries again, until the rest builds."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field

from onnx import NodeProto

from trt_runner.backends.error_texts import Cause
from trt_runner.backends.worker.backend import Rejection
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.suites.coverage.worker.causes import LOOP_STATE_ERROR, cause_of
from trt_runner.suites.coverage.worker.fragments import Fragment, FragmentMaker

MAX_ROUNDS = 60
_DOING = "looking for unsupported nodes"


@dataclass
class Search:
    session: ModelSession
    fragments: FragmentMaker
    unsupported: dict[str, Cause] = field(default_factory=dict)
    """By the tag of the rejected node."""
    complete: bool = True
    """False if more unsupported nodes may hide behind these."""
    _cut: set[str] = field(default_factory=set)

    @property
    def working(self) -> WorkingGraph:
        return self.session.onnx.working

    def run(self, *, from_original: bool) -> None:
        working = self.working
        for _round in range(MAX_ROUNDS):
            if self._cut or not from_original:
                rest = self.fragments.fragment(working.model.graph.node, self._cut)
                rejections = self.rejections(rest)
            else:
                rest = Fragment(working.model)
                whole = working.save(working.model)
                rejections = self.session.builder.build(whole, _DOING).rejections
            if not rejections:
                return
            if rejections[0].stage == "profile" or not (culprits := self._culprits(rejections)):
                break
            for tag, text in culprits.items():
                self._record(working.nodes[tag], text, rest)
        self.complete = False

    def rejections(self, fragment: Fragment, *, parse_only: bool = False) -> Sequence[Rejection]:
        backend, path = self.session.builder.backend, self.working.save(fragment.model)
        with activity(_DOING):
            found = (
                backend.parse(path)
                if parse_only
                else backend.build(path, [self.fragments.profile]).rejections
            )
        path.unlink()
        return found

    def cause(self, node: NodeProto, text: str) -> Cause:
        environment = self.session.task.environment
        rtx, gpu = environment.backend == "tensorrt-rtx", environment.gpu is not None
        return cause_of(node, self.working.untagged(text), rtx=rtx, gpu=gpu)

    def _record(self, node: NodeProto, text: str, rest: Fragment) -> None:
        if node.name in self._cut:
            return
        self._cut.add(node.name)
        cause = self.cause(node, text)
        if not cause.recognized and rest.guessed.intersection(walk.reads(node)):
            self.complete = False
            return
        first = not any(
            known == cause and self.working.nodes[tag].op_type == node.op_type
            for tag, known in self.unsupported.items()
        )
        self.unsupported[node.name] = cause
        if first and cause.recognized:
            self._find_twins(node, cause)

    def _find_twins(self, rejected: NodeProto, cause: Cause) -> None:
        """Finds like nodes by parsing each alone, which takes a millisecond and no round."""
        for node in self.working.nodes.values():
            if node.op_type == rejected.op_type and node.name not in self._cut:
                alone = self.rejections(self.fragments.fragment([node]), parse_only=True)
                if any(self.cause(node, each.text).name == cause.name for each in alone):
                    self._cut.add(node.name)
                    self.unsupported[node.name] = cause

    def _culprits(self, rejections: Sequence[Rejection]) -> dict[str, str]:
        working, culprits = self.working, dict[str, str]()
        for rejection in rejections:
            tags = working.tags_in(rejection.node) or working.tags_in(rejection.text)
            if LOOP_STATE_ERROR.search(rejection.text):
                tags = self._loops_named_in(rejection.text) or tags
            if len(tags) == 1 and tags[0] not in self._cut:
                culprits.setdefault(tags[0], rejection.text)
        # The parser also blames the If or Loop that holds a rejected node.
        holders = {
            tag
            for tag in culprits
            if any(n.name in culprits for n in list(walk.all_nodes([working.nodes[tag]]))[1:])
        }
        innermost = {tag: text for tag, text in culprits.items() if tag not in holders}
        return innermost or self._bisect(rejections[0])

    def _loops_named_in(self, text: str) -> list[str]:
        """Returns the Loop that an error is about. The builder names only its body's output."""
        words = set(text.split())
        return [
            tag
            for tag, node in self.working.nodes.items()
            if node.op_type in ("Loop", "Scan") and tag not in self._cut
            if any(value.name in words for body in walk.subgraphs(node) for value in body.output)
        ][-1:]

    def _bisect(self, rejection: Rejection) -> dict[str, str]:
        """Finds the first node whose arrival makes the model fail, if the error names none."""
        nodes = [node for node in self.working.model.graph.node if node.name not in self._cut]
        parse_only = rejection.stage == "parse"

        def fails(part: Sequence[NodeProto], cut: set[str]) -> bool:
            fragment = self.fragments.fragment(part, self._cut | cut)
            return bool(self.rejections(fragment, parse_only=parse_only))

        index = bisect.bisect_left(
            range(len(nodes)), True, key=lambda i: fails(nodes[: i + 1], set())
        )
        if index == len(nodes):
            return {}
        inside = [n.name for n in walk.all_nodes([nodes[index]]) if n.name not in self._cut][1:]
        # Within a subgraph: the first node that must be let back in for it to fail.
        inner = bisect.bisect_left(
            range(len(inside) + 1), True, key=lambda i: fails(nodes[: index + 1], set(inside[i:]))
        )
        tag = inside[inner - 1] if 0 < inner <= len(inside) else nodes[index].name
        return {tag: rejection.text}
