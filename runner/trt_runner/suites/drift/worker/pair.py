"""Runs base and head on one batch after another, and keeps only the figures."""

import math
from collections.abc import Hashable, Iterable
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.results import Node
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import Comparison, Difference, measure
from trt_runner.execution.comparison.tolerance import Rounding
from trt_runner.execution.comparison.top_class import agreements, predicts_classes
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.calls import CALL
from trt_runner.models.correspondence import Names, pairings
from trt_runner.models.facts import TensorSpec
from trt_runner.suites.drift.findings import OutputDrift, Tally
from trt_runner.suites.drift.worker.batches import SharedInputs
from trt_runner.suites.drift.worker.decoder import Decoder, Span
from trt_runner.suites.drift.worker.sides import BaseAsReference, Repeatable

_MOST_PAIRINGS = 24


class BaseNotRunError(NotRunError):
    """Head runs, and base does not."""


class Pair:
    def __init__(self, head: ModelSession, base: ModelSession, rounding: Rounding) -> None:
        self.head, self.base, self._rounding = head, base, rounding
        self.seeded = _seed_alike(head, base)
        self.witness: Batch | None = None
        """The smallest batch on which an output moved."""
        self.failure: NotRunError | None = None
        """Why the last batch that could not be compared was not."""
        self._use(*self._likeliest_names())
        self._classes = _class_outputs(head)

    @property
    def random(self) -> set[str]:
        """Head's names for the outputs whose random draws cannot be made the same."""
        paired = self.reference.outputs.items()
        both = {n for n, o in paired if n in self.head.random_nodes and o in self.base.random_nodes}
        return set() if self.seeded else both

    def compare(self, batches: Iterable[Batch], tally: Tally, *, nested: bool = False) -> Tally:
        """Adds batches to a tally. If ``nested``, of those that start alike the largest counts."""
        comparison = Comparison(
            self.candidate, self.reference, self._rounding, self.head.graph, self.random
        )
        for batch in batches:
            if not (both := self._run(batch)):
                self._note_a_later_failure(batch, tally)
                continue
            actual, expected = both
            found = comparison.differences(batch, _tensors_only(expected))
            draw = self.inputs.first_sample(batch) if nested and self._classes else tally.batches
            for difference in found:
                name = difference.name
                self._add(tally, difference, actual[name], expected[name], draw)
            moved = any(difference.problem for difference in found)
            tally.batches += 1
            (tally.moved_at if moved else tally.same_at).append(batch.sizes)
            if moved and (not self.witness or _size(batch) < _size(self.witness)):
                self.witness = batch
        return tally

    def _note_a_later_failure(self, batch: Batch, tally: Tally) -> None:
        """Counts a later call that fails as drift. The shapes suite sees only the first."""
        told = any(output.mismatch for output in tally.moved)
        if CALL not in batch.sizes or isinstance(self.failure, BaseNotRunError) or told:
            return
        with suppress(RunError):
            self.reference.run(batch)
            tally.moved_at.append(batch.sizes)
            for output in tally.outputs.values():
                output.moved = True
                output.mismatch = f"is missing from call {batch.sizes[CALL]}, as {self.failure}"

    def compare_in_steps(self, decoder: Decoder) -> Tally:
        """Compares calls that pass the cache on with one call of the side that has none.

        Raises ``NotRunError``.
        """
        on_head, spans = decoder.session is self.head, decoder.spans()
        batch, tally = self.inputs.sequence(decoder, spans[-1].stop), Tally(None, len(spans))
        try:
            whole = _tensors_only((self.reference if on_head else self.candidate).run(batch))
            own = batch if on_head else self.reference.own_batch(batch)
            answers = list(decoder.calls(own, spans))
        except RunError as error:
            raise NotRunError(f"a call fails ({decoder.session.cause(error)})") from error
        for span, answer in zip(spans, answers, strict=True):
            part = answer if on_head else self.reference.as_heads(answer)
            for name in (n for n in whole if n in part and n not in self.head.random_nodes):
                if (same := _tokens(whole[name], np.shape(part[name]), span, spans[-1])) is None:
                    continue
                ours, theirs = (part[name], same) if on_head else (same, part[name])
                self._add(tally, measure(name, ours, theirs, self._rounding), ours, theirs, span)
        if not tally.outputs:
            raise NotRunError("no output of the calls is a part of the whole sequence's")
        return tally

    def _run(self, batch: Batch) -> tuple[Tensors, Tensors] | None:
        try:
            actual = self.candidate.run(batch)
        except RunError as error:
            self.failure = NotRunError(f"the model fails on the CPU ({self.head.cause(error)})")
            return None
        try:
            return actual, self.reference.run(batch)
        except RunError as error:
            cause = self.base.cause(error)
            self.failure = BaseNotRunError(f"base's model fails on head's inputs ({cause})")
            return None
        except NotRunError as reason:
            raise BaseNotRunError(f"on base, {reason}") from reason

    def _add(
        self, tally: Tally, found: Difference, actual: object, expected: object, draw: Hashable
    ) -> None:
        output = tally.outputs.setdefault(found.name, OutputDrift(found.name))
        ours, theirs = np.asarray(actual), np.asarray(expected)
        output.moved |= bool(found.problem)
        if ours.shape != theirs.shape:
            output.mismatch = f"has the shape {list(ours.shape)}, and base's {list(theirs.shape)}"
        elif ours.dtype != theirs.dtype:
            output.mismatch = f"is {ours.dtype}, and base's is {theirs.dtype}"
        elif math.isinf(found.max_abs_error):
            output.mismatch = "has NaN or infinity in other places than base's"
        elif ours.dtype.kind in "OUS":
            output.values += ours.size
            output.mismatch = "has other text than base's" if found.problem else output.mismatch
        elif ours.size:
            output.values += int(np.count_nonzero(ours == ours))
            output.is_integer = found.is_integer
            output.cosine = min(output.cosine, found.cosine)
            output.max_abs_error = max(output.max_abs_error, found.max_abs_error)
            if spec := self._classes.get(found.name):
                same = agreements(
                    spec, self.head.graph, ours, theirs, self._rounding.for_output(spec.name)
                )
                output.add_top_classes(draw, same.size, int((~same).sum()) if found.problem else 0)

    def _use(self, inputs: Names, outputs: Names) -> None:
        self.inputs = SharedInputs(self.head, self.base, inputs)
        decoder = self.inputs.decoder
        sides = (self.head, self.base)
        models = (decoder if decoder and decoder.session is s else s.reference for s in sides)
        self.candidate, on_base = (Repeatable(model, random=self.seeded) for model in models)
        self.reference = BaseAsReference(self.inputs, on_base, outputs)

    def _likeliest_names(self) -> tuple[Names, Names]:
        """Returns the pairing of renamed tensors under which most outputs agree."""
        ours, theirs = self.head.task.facts, self.base.task.facts
        ways = product(pairings(ours.inputs, theirs.inputs), pairings(ours.outputs, theirs.outputs))
        candidates = list(ways)[:_MOST_PAIRINGS]

        def agreeing(names: tuple[Names, Names]) -> int:
            self._use(*names)
            if not (both := self._run(self.inputs.another(0))):
                return -1
            actual, expected = both[0], _tensors_only(both[1])
            found = (measure(n, actual[n], expected[n], self._rounding) for n in expected)
            return sum(not difference.problem for difference in found)

        return max(candidates, key=agreeing) if len(candidates) > 1 else candidates[0]


def _seed_alike(head: ModelSession, base: ModelSession) -> bool:
    """Gives each pair of random nodes one seed, if both sides have the same random operators."""
    sides = [_random_nodes(side) for side in (head, base)]
    operators = [sorted(node.operator for node in nodes.values()) for nodes in sides]
    if not operators[0] or operators[0] != operators[1]:
        return False
    # An export may put independent nodes in another order.
    names = [sorted(node.name for node in nodes.values()) for nodes in sides]
    for side, nodes in zip((head, base), sides, strict=True):
        keys = {t: (n.operator, n.name if names[0] == names[1] else "") for t, n in nodes.items()}
        side.seed(sorted(nodes, key=keys.__getitem__))
    return True


def _random_nodes(side: ModelSession) -> dict[str, Node]:
    """Returns, by tag, the nodes that make an output random: output by output, and in order."""
    tags = (tag for own in side.random_nodes.values() for tag in own)
    return {tag: side.graph.origins[tag].node for tag in tags}


def _class_outputs(head: ModelSession) -> dict[str, TensorSpec]:
    """Returns the outputs that hold classes. Asking for agreement or top-k says that some do."""
    model, specs = head.task.model, head.task.facts.outputs
    found = [spec for spec in specs if predicts_classes(spec, head.graph)]
    if (dataset := model.dataset) and dataset.metric in ("top1", "top5", "topk"):
        found += [spec for spec in specs if spec.name == (dataset.output or specs[0].name)]
    if not found and model.drift and model.drift.min_agreement is not None:
        found = specs
    return {spec.name: spec for spec in found}


def _tokens(
    whole: NDArray[Any], shape: tuple[int, ...], span: Span, last: Span
) -> NDArray[Any] | None:
    """Returns the part of a whole sequence's output that a call with this output should give."""
    if whole.shape == shape:
        return whole if span == last else None
    axes = [axis for axis, (a, b) in enumerate(zip(whole.shape, shape, strict=False)) if a != b]
    if [(whole.shape[a], shape[a]) for a in axes] != [(last.stop, len(span))]:
        return None
    return whole.take(span, axes[0])


def _tensors_only(outputs: Tensors) -> Tensors:
    return {name: value for name, value in outputs.items() if isinstance(value, np.ndarray)}


def _size(batch: Batch) -> int:
    return sum(value.size for value in batch.feed.values())
