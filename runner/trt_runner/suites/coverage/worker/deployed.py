"""Corrects the running library's verdict by the rules for the TensorRT that is deployed."""

import mmap
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from trt_ci.results import Result
from trt_runner.backends.releases import KNOWN, Release, deployed_release
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.onnx.conversion import at_precision
from trt_runner.suites.coverage import release_messages
from trt_runner.suites.coverage.versions.plugins import PLUGINS
from trt_runner.suites.coverage.versions.rule import Rule, Verdict
from trt_runner.suites.coverage.versions.table import RULES, rules_for
from trt_runner.suites.coverage.worker.matching import matching
from trt_runner.suites.coverage.worker.parser_view import ParserView
from trt_runner.suites.step import Step

_NEWEST_RTX = Release(1, 7)
_TYPES = {"fp16": "FLOAT16", "bf16": "BFLOAT16"}


class DeployedVerdict:
    def __init__(self, session: ModelSession, rejected: Collection[str] = ()) -> None:
        """``rejected`` has the tags of the nodes that the running library rejects."""
        self._session, self._rejected = session, rejected
        task = self._task = session.task
        self._is_rtx = task.environment.backend == "tensorrt-rtx"
        self._findings: dict[Rule, tuple[Verdict | None, list[str]]] = {}
        self.overruled: set[str] = set()
        """The rejected nodes for which the rules speak instead."""
        # ONNX Runtime falls back from what TensorRT rejects, and its engines are always executed.
        if task.environment.backend.startswith("tensorrt"):
            self._running = Release.of(task.environment.version)
            self._deployed = deployed_release(task.target) or self._running
            self._judge()

    def results(self, step: Step) -> Iterator[Result]:
        failing = {
            tag for verdict, tags in self._findings.values() if _fails(verdict) for tag in tags
        }
        for rule, (verdict, tags) in self._findings.items():
            shown = tags if _fails(verdict) else [tag for tag in tags if tag not in failing]
            if shown or not tags:
                origins = [self._session.graph.origins[tag] for tag in shown]
                yield release_messages.finding(
                    step, self._task, self._deployed, rule, verdict, origins
                )

    def _judge(self) -> None:
        for rule in rules_for(self._task.facts.operators):
            verdict = self._verdict(rule)
            expected = bool(self._rejected) and self._lacks_here(rule)
            if not (verdict or expected):
                continue
            tags = [node.name for node in matching(rule, self._view)]
            tags += [tag for tag in self._once_converted(rule) if tag not in tags]
            rejected = [tag for tag in tags if tag in self._rejected]
            if self._deployed == self._running:
                tags = [tag for tag in tags if tag not in self._rejected]
            elif expected or _fails(verdict):
                self.overruled.update(rejected)
            if found := tags if verdict else rejected:
                self._findings[rule] = verdict, found
        for rule in filter(None, map(RULES.get, self._task.precisions)):
            if verdict := self._verdict(rule):
                self._findings.setdefault(rule, (verdict, []))

    def _once_converted(self, rule: Rule) -> Iterator[str]:
        """Yields the nodes that a rule about FP16 or BF16 matches in the model's conversions."""
        session, task = self._session, self._task
        # A weakly typed build parses the file as it is.
        for precision in () if task.target.weakly_typed else task.precisions:
            if precision != task.facts.precision and rule.names_type(_TYPES.get(precision, "")):
                network = at_precision(session.onnx.working, precision, session.variants.kept)
                view = ParserView(session.onnx.working.derived(network.model))
                yield from (node.name for node in matching(rule, view))

    def _verdict(self, rule: Rule) -> Verdict | None:
        """Returns None where there is nothing to add to what the running library says."""
        if rule.strongly_typed and self._task.target.weakly_typed:
            return None
        if self._deployed == self._running:
            return self._unreported(rule)
        verdict = rule.verdict(self._deployed)
        is_plugin = not PLUGINS.keys().isdisjoint(rule.operators)
        if is_plugin and not rule.when and self._deployed not in KNOWN:
            verdict = "unsure"
        is_lookup = is_plugin or not rule.when
        if verdict and is_lookup and any(map(self._may_be_own_plugin, rule.operators)):
            # Where such a node builds, it was the target's own library that had the plugin.
            return None if is_plugin and not self._rejected else "unsure"
        return verdict

    def _unreported(self, rule: Rule) -> Verdict | None:
        """Returns the effect of a rule that holds for the running library, which gives no error."""
        if self._is_rtx:
            holds = rule.rtx == "same" and self._running <= _NEWEST_RTX
        else:
            holds = rule.verdict(self._running) == rule.effect
        return (
            rule.effect if holds and rule.effect != "rejected" and not rule.strongly_typed else None
        )

    def _lacks_here(self, rule: Rule) -> bool:
        """Whether the running library is expected to reject what the deployed one may take."""
        if self._deployed == self._running:
            return False
        if self._is_rtx:
            return rule.rtx == "lacks"
        return rule.effect == "rejected" and rule.verdict(self._running) is not None

    def _may_be_own_plugin(self, operator: str) -> bool:
        """Whether a plugin of the target names it. The parser looks there for what it lacks."""
        libraries = (self._task.root / path for path in self._task.target.plugins)
        return any(_names(library, operator) for library in libraries)

    @cached_property
    def _view(self) -> ParserView:
        corners = [profile.corner("max") for profile in self._session.profiles]
        largest = {name: max(c.get(name, 1) for c in corners) for each in corners for name in each}
        return ParserView(self._session.onnx.working, self._parsed_shapes, largest)

    def _parsed_shapes(self) -> dict[str, Sequence[int]]:
        working = self._session.onnx.working
        with activity("parsing the model for its tensors' shapes"):
            return self._session.builder.backend.tensor_shapes(working.save(working.model))


def _fails(verdict: Verdict | None) -> bool:
    return verdict in ("rejected", "wrong")


def _names(library: Path, operator: str) -> bool:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(f"{operator}\0".encode()) >= 0
