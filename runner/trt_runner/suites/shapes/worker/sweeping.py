"""Sweeps a profile, and confirms each suspect with a real run."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from trt_ci.results import Failure
from trt_runner.backends.worker.backend import RunError
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.graph import shown_as
from trt_runner.models.profiles import ShapeProfile, Sizes
from trt_runner.models.sweep import Grid, Suspect
from trt_runner.models.vectors import UNKNOWN, Size, equal, negated
from trt_runner.suites.shapes.worker.conditions import condition_of
from trt_runner.suites.shapes.worker.findings import Finding
from trt_runner.suites.shapes.worker.trial import ProbeFailure, Trials

_POSITIONS = re.compile(r"(.*[._])?pos(itions?)?(_?ids)?", re.IGNORECASE)
_MOST_REFUTED = 8
"""A graph with more suspects that run well is beyond the rules, and is sampled."""


@dataclass
class _Confirmed:
    failure: ProbeFailure
    where: Size
    sizes: Sizes


@dataclass
class Sweeper:
    """One grid of a profile."""

    profile: ShapeProfile
    grid: Grid
    trials: Trials
    failing: Size = False
    """Holds at the shapes of the failures confirmed so far."""
    undecided: list[str] = field(default_factory=list)
    """The tags of the nodes whose shapes the rules could not tell, or told wrongly."""

    def __post_init__(self) -> None:
        self._found: list[_Confirmed] = []
        self._refuted: set[tuple[str, Size]] = set()
        self._graph, sizes = self.trials.session.onnx, self.grid.vectors
        self._shapes = self.profile.shapes(sizes)
        self._positions = dict(self._position_ranges())
        self._domains = self.trials.session.inputs.plain_generator.domains
        masks = (name for name, d in self._domains.items() if d.is_mask and not d.is_added)
        bounds = dict.fromkeys(masks, (0, 1)) | self._positions
        with activity("inferring shapes"):
            self.sweep = self._graph.sweep(self._shapes, self.profile.values(sizes), bounds)
        self.undecided += self.sweep.undecided

    def _position_ranges(self) -> Iterator[tuple[str, tuple[Size, Size]]]:
        """Yields each input that numbers the tokens, with the first and last of its positions."""
        cached = [self._shapes[name][axis] for name, axis in self._graph.extended_axes()]
        past = next((size for size in cached if not isinstance(size, int)), 0)
        for spec in self.profile.inputs:
            stated = spec.name in self.profile.ranges
            if spec.table and _POSITIONS.fullmatch(spec.name) and spec.dims and not stated:
                yield spec.name, (past, past + self._shapes[spec.name][-1] - 1)

    def findings(self, probes: list[Sizes]) -> list[Finding]:
        """Returns the failures, each shown at the first of ``probes`` that has it, if one does."""
        suspects = [*filter(self._applies, self.sweep.suspects), *self._frozen_batches()]
        # A run stops at its first failure, which may be another suspect's. And any failure may
        # follow from a change of rank, so that is tried only where no other explains it.
        later = [s for s in suspects if s.kind == "rank" or not self._settle(s, probes)]
        self.undecided += [s.tag for s in later if not self._settle(s, probes)]
        return list(map(self._finding, self._found))

    def _settle(self, suspect: Suspect, probes: list[Sizes]) -> bool:
        """Confirms or refutes it. Returns False if the runs could do neither."""
        new = suspect.where & negated(self.failing)
        if not new or (suspect.kind, new) in self._refuted:
            return True
        if len(self._refuted) >= _MOST_REFUTED:
            return False
        held = (s for s in probes if self.grid.holds(s) and self.grid.at(new, s))
        sizes = next(held, least := self.grid.first(new))
        if suspect.kind != "index":
            failure = self._confirm(suspect, sizes)
        elif failure := self._at_highest_indices(least):
            # An index need not reach its bounds, so the rule holds only if its edge does.
            usual = self.trials.at(sizes)
            sizes, failure = (
                (sizes, usual) if usual and usual.tag == failure.tag else (least, failure)
            )
        if not failure:
            self._refuted.add((suspect.kind, new))
            # The other kinds claim only that something may go wrong.
            return suspect.kind != "misfit"
        spreads = suspect.kind in ("nan", "empty") and failure.cause.kind == "nan"
        if not (failure.tag == suspect.tag or spreads or suspect.kind == "rank"):
            return False
        self.failing = self.failing | suspect.where
        self._add(_Confirmed(failure, suspect.where, sizes))
        return True

    def _applies(self, suspect: Suspect) -> bool:
        on_tensorrt = "tensorrt" in self.trials.session.task.environment.backend
        return on_tensorrt or suspect.kind != "window"

    def _frozen_batches(self) -> Iterator[Suspect]:
        """Yields each output that declares a row for each sample, and has a fixed number."""
        batch = batch_dimension(self.profile)
        for spec in self.trials.session.task.facts.outputs if batch else ():
            tag = self._graph.shaper(spec.name) or self._graph.flow.producer(spec.name) or ""
            for dim, size in zip(
                spec.dims or [], self.sweep.shapes.get(spec.name, ()), strict=False
            ):
                if dim == batch and isinstance(size, int):
                    differs = negated(equal(size, self.grid.vectors[str(dim)]))
                    yield Suspect(tag, "frozen", differs, spec.name)

    def _add(self, new: _Confirmed) -> None:
        """Joins a failure with any of its fault, as an odd height fails each level of a U-Net."""
        dims = set(self.grid.varying(new.where))
        for old in self._found:
            alike = new.failure.cause == old.failure.cause
            follows = new.failure.cause.kind == "declaration"
            shares = dims & set(self.grid.varying(old.where))
            if (shares and (alike or follows)) or (alike and new.failure.tag == old.failure.tag):
                old.where = old.where | new.where
                return
        self._found.append(new)

    def _finding(self, found: _Confirmed) -> Finding:
        condition = condition_of(self.grid, self.profile.dims, found.where)
        cause = {name: found.sizes[name] for name in condition.dims}
        return Finding(found.failure, found.sizes, cause, condition.limits, condition=condition)

    def _confirm(self, suspect: Suspect, sizes: Sizes) -> ProbeFailure | None:
        """Returns what is wrong in a real run at these sizes."""
        failure = self.trials.at(sizes)
        node = self._graph.origins.get(suspect.tag)
        if suspect.kind == "rank":
            why = (
                f"node {node} is given no axes, so it also drops a dynamic one whose size is 1, "
                "which TensorRT keeps"
            )
            if failure:
                detail, cause = f"{why}, and then {failure.detail}", failure.cause.but(kind="rank")
                return replace(failure, cause=cause, detail=detail)
            return self._failure(suspect, why) if self.mispredicted(sizes) else None
        if failure or suspect.kind in ("misfit", "nan"):
            return failure
        shape = self._real_shape(suspect.tensor, sizes)
        if not shape or shape != self._predicted(suspect.tensor, sizes):
            return None
        name = self._graph.untagged(suspect.tensor)
        if suspect.kind == "frozen":
            [spec] = (s for s in self.trials.session.task.facts.outputs if s.name == suspect.tensor)
            detail = f"the output {name} is {list(shape)}, but the model declares {spec.describe()}"
            return ProbeFailure(
                Failure(kind="declaration", subject=name), detail, "cpu", suspect.tag
            )
        if suspect.kind == "empty":
            detail = f"{name} is empty, with the shape {list(shape)}, so the result has no meaning"
            return self._failure(suspect, detail, certain=False)
        return self._failure(
            suspect,
            f"with `ceil_mode` TensorRT keeps a last window that starts in the padding, so "
            f"{name} is one longer there than the {list(shape)} of ONNX Runtime and PyTorch",
        )

    def _failure(self, suspect: Suspect, detail: str, *, certain: bool = True) -> ProbeFailure:
        cause = Failure(kind=suspect.kind, subject=self._graph.origins[suspect.tag].node.operator)
        return ProbeFailure(cause, detail, "cpu", suspect.tag, certain=certain)

    def _real_shape(self, tensor: str, sizes: Sizes) -> tuple[int, ...] | None:
        if tensor in (outputs := self.trials.output_shapes(sizes)):
            return outputs[tensor]
        with suppress(RunError, NotRunError, KeyError):
            shown = self.trials.session.reference.run(self.trials.batch(sizes), [tensor])
            return np.shape(shown[shown_as(tensor)])
        return None

    def _predicted(self, tensor: str, sizes: Sizes) -> tuple[int | None, ...]:
        return tuple(self.grid.at(size, sizes) for size in self.sweep.shapes.get(tensor, [UNKNOWN]))

    def mispredicted(self, sizes: Sizes) -> list[str]:
        """Returns the outputs to which a real run gave another shape than the rules do."""
        return [
            name
            for name, shape in self.trials.output_shapes(sizes).items()
            if None not in (predicted := self._predicted(name, sizes)) and predicted != shape
        ]

    def _at_highest_indices(self, sizes: Sizes) -> ProbeFailure | None:
        """Runs it with no padding, and with positions that count on from the cache."""
        batch = self.trials.batch(sizes)
        feed = {name: self._domains[name].unpadded(values) for name, values in batch.feed.items()}
        if failure := self.trials.run(replace(batch, feed=feed)):
            return failure
        for name, ends in self._positions.items():
            first, last = (self.grid.at(end, sizes) for end in ends)
            feed[name] = np.zeros_like(feed[name]) + np.arange(
                first, last + 1, dtype=feed[name].dtype
            )
            if failure := self.trials.run(replace(batch, feed=feed)):
                [table] = (spec.table for spec in self.profile.inputs if spec.name == name)
                detail = f"{name} reaches position {last}, and its table has {table} rows"
                # Only its name says that the input counts the tokens.
                return replace(failure, detail=detail, certain=False)
        return None
