"""A result as a reader gets it, and the part of the summary that it belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from operator import eq

from trt_ci.report import CONFIG_RESULT_ID
from trt_ci.results import Node, Result
from trt_ci.summary.standing import BY_STATUS, Standing, standing

_RTX_ONLY = "This holds for TensorRT-RTX; standard TensorRT may accept it."


class Kind(Enum):
    """What a result is to a reader. The first six are findings, from the most important."""

    FAILURE = auto()
    ERROR = auto()
    WARNING = auto()
    ACCEPTED = auto()
    FIXED = auto()
    KNOWN_FAILURE = auto()
    CHANGE = auto()
    """A difference from base that does not fail: in outputs, score, cost or graph."""
    OTHER = auto()
    COUNTED = auto()
    """One of thousands of cases or tests, which another line sums up."""


@dataclass(frozen=True)
class Check:
    """One result, with the words that every format uses for it."""

    result: Result
    kind: Kind
    evidence: str

    @property
    def is_finding(self) -> bool:
        return self.kind.value <= Kind.KNOWN_FAILURE.value

    @property
    def standing(self) -> Standing:
        return standing(self.result)

    @property
    def headline(self) -> str:
        """Returns what was found, in one line. An invalid config has a line for each mistake."""
        result = self.result
        if result.id == CONFIG_RESULT_ID:
            return result.message
        if self.kind is Kind.FIXED and result.base:
            return f"fixed: {self.on_base}"
        if moved := self._from_base():
            return moved
        # An error's summary says only that the check could not be done.
        text = result.message if self.kind is Kind.ERROR else result.brief
        return _with_source(text.strip().partition("\n")[0], result.nodes, ", from {}")

    @property
    def remarks(self) -> list[str]:
        """Returns what qualifies the headline: chiefly the check and its evidence."""
        result = self.result
        remarks = [
            f"accepted by {result.accepted_by}" if result.accepted_by else "",
            self.standing.word if self.kind is Kind.KNOWN_FAILURE else "",
            check_title(result) if result.model else "",
            self.evidence,
            "TensorRT-RTX only" if result.rtx_only else "",
        ]
        return list(filter(None, remarks))

    @property
    def message(self) -> str:
        """Returns the whole message, with its source line and the limits of an RTX verdict."""
        message = _with_source(
            self.result.message.rstrip(), self.result.nodes, " It comes from {}."
        )
        is_silent = self.result.rtx_only and "RTX" not in message
        return f"{message} {_RTX_ONLY}" if is_silent else message

    @property
    def graph_changes(self) -> list[str]:
        """Returns each change of the graph, with its source line."""
        return [
            _with_source(change.text, [change.node] if change.node else [], ", from {}")
            for change in self.result.graph_changes
        ]

    @property
    def on_base(self) -> str:
        if not (base := self.result.base):
            return ""
        return (base.status != "not_run" and base.summary) or BY_STATUS[base.status].word

    @property
    def rule(self) -> str:
        """Returns the sentence that says why the result does not count, if there is one."""
        if not (rule := self.result.rule):
            return ""
        return rule.reason if self.result.accepted_by else f"Rule: {rule.reason}"

    def _from_base(self) -> str:
        """Returns a figure with base's before it, as in "top-1 96.9% → 65.6%", or nothing."""
        result = self.result
        if not (result.base and result.base.metrics.keys() & result.metrics.keys()):
            return ""
        before, after = self.on_base.split(" "), result.brief.split(" ")
        name = list(takewhile(lambda words: eq(*words), zip(before, after, strict=False)))
        is_comparable = (name or "median_ms" in result.metrics) and len(name) < len(before)
        rest = " ".join(after[len(name) :])
        return f"{self.on_base} → {rest}" if is_comparable and rest[:1].isdigit() else ""


def _with_source(text: str, nodes: Sequence[Node], form: str) -> str:
    source = next((node.source for node in nodes if node.source), None)
    place = f"{source.path}:{source.line}" if source else ""
    return text if place in text else text + form.format(place)


def check_title(result: Result) -> str:
    """Returns the suite and precision as a title, such as "accuracy, INT8"."""
    if result.asks_less and result.suite == "load":
        return "config"
    return result.suite + (f", {result.precision.upper()}" if result.precision else "")


def kind_of(result: Result) -> Kind:
    if result.blocks or result.status == "error":
        return Kind.FAILURE if result.blocks else Kind.ERROR
    if result.accepted_by:
        return Kind.ACCEPTED
    if result.role == "case" and result.status != "not_run":
        return Kind.COUNTED
    if result.status == "failed":
        return Kind.KNOWN_FAILURE
    if result.status == "warned" and result.change != "unchanged":
        return Kind.CHANGE if result.role == "difference" else Kind.WARNING
    if result.status == "not_run" or result.change == "removed":
        return Kind.OTHER
    if result.change == "fixed":
        return Kind.FIXED
    if result.role == "difference" and result.change in ("new", "regressed"):
        return Kind.CHANGE
    if result.base and "score" in result.metrics and result.base.summary != result.brief:
        return Kind.CHANGE
    is_quiet = result.status in ("passed", "skipped") and not result.rule
    return Kind.COUNTED if result.role == "test" and is_quiet else Kind.OTHER
