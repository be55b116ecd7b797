"""Compares a candidate's outputs with a reference's. A tie is no mismatch."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from trt_ci.errors import TrtbotError
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.choices import is_as_good
from trt_runner.execution.comparison.measure import Difference, Tolerance, measure
from trt_runner.execution.runnable import Runnable
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.graph import Choice, Graph, shown_as

_MOST_SHARES = 4
_VALUES_AT_ONCE = 2**25
"""128 MiB in FP32."""


@dataclass(frozen=True)
class Comparison:
    candidate: Runnable
    reference: Runnable
    tolerance: Tolerance
    graph: Graph
    """Names the inner tensors. Where one of the two cannot show them, only outputs count."""
    left_out: Collection[str] = ()
    """Outputs that cannot be compared, such as random ones."""

    def differences(self, batch: Batch, expected: Tensors) -> list[Difference]:
        """``expected`` are the reference's outputs. Raises ``RunError`` if the candidate fails."""
        names = [name for name in expected if name not in self.left_out]
        found = self._measured(names, self.candidate.run(batch), expected)
        wrong = [difference.name for difference in found if difference.problem]
        if wrong and (choices := self.graph.choices_before(wrong)):
            return self._with_same_choices(batch, names, choices) or found
        return found

    def first_divergence(
        self, batch: Batch, outputs: list[str], harmless: Collection[str] = ()
    ) -> str | None:
        """The first tensor on the way to these outputs that is beyond the usual tolerance.

        Of a large model's tensors the largest are passed over: their readers show the same.
        """
        names = [name for name in self.graph.flow.floats_before(outputs) if name not in harmless]
        usual = Tolerance(self.tolerance.precision)
        try:
            sizes = self.reference.tensor_sizes(batch, names)
        except (RunError, NotRunError, TrtbotError):
            return None
        for some in _shares(names, sizes):
            try:
                actual = _shown(self.candidate, batch, some)
                expected = _shown(self.reference, batch, some)
            except (RunError, NotRunError, TrtbotError):
                # The mismatch stands, even if the GPU has no room to show where it starts.
                break
            for name in some:
                if measure(name, actual.pop(name), expected.pop(name), usual).problem:
                    return name
        return None

    def _measured(self, names: list[str], actual: Tensors, expected: Tensors) -> list[Difference]:
        return [measure(name, actual[name], expected[name], self.tolerance) for name in names]

    def _with_same_choices(
        self, batch: Batch, names: list[str], choices: list[Choice]
    ) -> list[Difference] | None:
        """Runs the reference with the candidate's choices. None if one of them is no tie."""
        shown = [name for choice in choices for name in (*choice.operands, choice.own)]
        try:
            actual = self.candidate.run(batch, [choice.output for choice in choices])
            chosen = {choice.given: actual[shown_as(choice.output)] for choice in choices}
            following = self.reference.following(choices)
            expected = following.run(Batch(batch.feed | chosen, batch.sizes), shown)
        except (RunError, NotRunError):
            return None
        for choice in choices:
            own, *values = (expected[shown_as(name)] for name in (choice.own, *choice.operands))
            if not is_as_good(choice, chosen[choice.given], own, values, self.tolerance):
                return None
        return self._measured(names, actual, expected)


def _shown(runnable: Runnable, batch: Batch, names: list[str]) -> Tensors:
    """Copies, since an engine's own arrays keep all of its memory alive."""
    try:
        outputs = runnable.run(batch, names)
        return {name: outputs[shown_as(name)].copy() for name in names}
    finally:
        runnable.release()


def _shares(names: list[str], sizes: Mapping[str, int]) -> list[list[str]]:
    """The tensors to show in each run. All of a large model's do not fit in memory together."""
    # Without their sizes, all are taken to just fit.
    even = _MOST_SHARES * _VALUES_AT_ONCE // (len(names) + _MOST_SHARES)
    size = {name: sizes.get(name, even) for name in names}
    room, chosen = _MOST_SHARES * _VALUES_AT_ONCE, set()
    # Among those of one size the order is scattered, so that all parts of the model are seen.
    for name in sorted(names, key=lambda name: (size[name], zlib.crc32(name.encode()))):
        if size[name] <= min(room, _VALUES_AT_ONCE):
            room -= size[name]
            chosen.add(name)
    shares: dict[int, list[str]] = {}
    before = 0
    for name in filter(chosen.__contains__, names):
        shares.setdefault(before // _VALUES_AT_ONCE, []).append(name)
        before += size[name]
    return list(shares.values())
