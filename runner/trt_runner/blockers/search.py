"""Cuts out each refused node and tries again, until the rest builds."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field

from onnx import NodeProto

from trt_runner.backends.base import Refusal
from trt_runner.blockers.causes import Cause, cause_of
from trt_runner.blockers.surgery import Fragment, Surgeon
from trt_runner.graph import walk
from trt_runner.subject import Subject
from trt_runner.workers.channel import activity

MAX_ROUNDS = 60


@dataclass
class Search:
    subject: Subject
    surgeon: Surgeon
    blockers: dict[str, Cause] = field(default_factory=dict)
    """By the tag of the refused node."""
    complete: bool = True
    """False if more blockers may hide behind these."""
    _cut: set[str] = field(default_factory=set)

    def run(self, *, from_original: bool) -> None:
        bench = self.subject.bench
        for _round in range(MAX_ROUNDS):
            if self._cut or not from_original:
                rest = self.surgeon.fragment(bench.model.graph.node, self._cut)
                refusals = self.refusals(rest)
            else:
                rest = Fragment(bench.model)
                with activity("looking for blockers"):
                    refusals = self.subject.backend.build(
                        bench.save(bench.model), self.subject.profiles
                    ).refusals
            if not refusals:
                return
            if refusals[0].stage == "profile" or not (culprits := self._culprits(refusals)):
                break
            for tag, text in culprits.items():
                self._record(bench.nodes[tag], text, rest)
        self.complete = False

    def refusals(self, fragment: Fragment, *, parse_only: bool = False) -> Sequence[Refusal]:
        backend, path = self.subject.backend, self.subject.bench.save(fragment.model)
        with activity("looking for blockers"):
            found = (
                backend.parse(path)
                if parse_only
                else backend.build(path, [self.surgeon.profile]).refusals
            )
        path.unlink()
        return found

    def cause(self, node: NodeProto, text: str) -> Cause:
        environment = self.subject.task.environment
        rtx, gpu = environment.backend == "tensorrt-rtx", environment.gpu is not None
        return cause_of(node, self.subject.bench.untagged(text), rtx=rtx, gpu=gpu)

    def _record(self, node: NodeProto, text: str, rest: Fragment) -> None:
        if node.name in self._cut:
            return
        self._cut.add(node.name)
        cause = self.cause(node, text)
        if not cause.recognised and rest.guessed.intersection(walk.reads(node)):
            self.complete = False
            return
        first = not any(
            known == cause and self.subject.bench.nodes[tag].op_type == node.op_type
            for tag, known in self.blockers.items()
        )
        self.blockers[node.name] = cause
        if first:
            self._find_twins(node, cause)

    def _find_twins(self, refused: NodeProto, cause: Cause) -> None:
        """Parsing one node takes a millisecond, and a round for each of them would take seconds."""
        for node in self.subject.bench.nodes.values():
            if node.op_type == refused.op_type and node.name not in self._cut:
                alone = self.refusals(self.surgeon.fragment([node]), parse_only=True)
                if (
                    any(self.cause(node, refusal.text).name == cause.name for refusal in alone)
                    and cause.recognised
                ):
                    self._cut.add(node.name)
                    self.blockers[node.name] = cause

    def _culprits(self, refusals: Sequence[Refusal]) -> dict[str, str]:
        bench, culprits = self.subject.bench, dict[str, str]()
        for refusal in refusals:
            tags = bench.tags_in(refusal.node) or bench.tags_in(refusal.text)
            if len(tags) == 1 and tags[0] not in self._cut:
                culprits.setdefault(tags[0], refusal.text)
        # The parser also blames the If or Loop that holds a refused node.
        holders = {
            tag
            for tag in culprits
            if any(n.name in culprits for n in list(walk.all_nodes([bench.nodes[tag]]))[1:])
        }
        return {tag: text for tag, text in culprits.items() if tag not in holders} or self._bisect(
            refusals[0]
        )

    def _bisect(self, refusal: Refusal) -> dict[str, str]:
        """For a complaint that names no node: the first whose arrival makes the model fail."""
        nodes = [node for node in self.subject.bench.model.graph.node if node.name not in self._cut]
        parse_only = refusal.stage == "parse"

        def fails(part: Sequence[NodeProto], cut: set[str]) -> bool:
            return bool(
                self.refusals(self.surgeon.fragment(part, self._cut | cut), parse_only=parse_only)
            )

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
        return {inside[inner - 1] if 0 < inner <= len(inside) else nodes[index].name: refusal.text}
