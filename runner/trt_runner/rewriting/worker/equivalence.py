"""Runs a model and its rewrite on the CPU, and decides whether they answer alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from trt_ci.wording import count, figure, listing
from trt_runner.backends.worker.backend import Engine, RunError, Tensors
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.execution.batch import Batch, has_nan
from trt_runner.execution.comparison.agreement import Comparison
from trt_runner.execution.comparison.tolerance import Tolerance, rounding_of
from trt_runner.execution.inputs.source import MAX_SAMPLE_BATCHES, Inputs
from trt_runner.execution.reference import OnCpu, unrounded
from trt_runner.execution.session import ModelSession
from trt_runner.execution.splitting import Split
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.models.onnx.noise import with_fixed_noise
from trt_runner.models.onnx.sweep.propagation import at_one_shape
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.models.profiles import ShapeProfile, Sizes, label
from trt_runner.rewriting.worker.probes import ProbeSweep, probes, volume
from trt_runner.rewriting.worker.rare_inputs import switched, widened
from trt_runner.rewriting.worker.references import (
    has_noise_tables,
    without_noise,
    without_saturation,
)

_MOST_FLOPS = 1e10
"""A costlier shape is left out, once the model has run at one with no axis of size 1."""
_FEW_FLOPS, _DRAWS = 1e8, 16


@dataclass
class Verdict:
    problem: str = ""
    shapes: list[str] = field(default_factory=list)
    by_sample: bool = False
    real_batches: int = 0
    max_error: float = 0.0
    model_fails: bool = False
    """The original fails at the profile's usual sizes."""
    conditions: str = ""
    """Sentences on how the runs differed from plain ones."""

    def describe(self) -> str:
        real = f", and on {self.real_batches} of its real inputs" if self.real_batches else ""
        by_sample = " Larger batches were compared sample by sample." if self.by_sample else ""
        return (
            f"On ONNX Runtime's CPU it answers as the original does, with a max absolute error of "
            f"{figure(self.max_error)}, at {count(len(self.shapes), 'shape')} "
            f"({'; '.join(self.shapes)}){real}.{by_sample}{self.conditions}"
        )


class _AsWritten(OnCpu):
    """The file itself, so that no weight is copied. A derived model shows inner tensors."""

    def __init__(self, title: str, session: ModelSession, data_folder: Path) -> None:
        super().__init__(
            title, unrounded(session.graph.original, session.task.facts), session.graph
        )
        self._file, self._data_folder = session.task.file, data_folder
        self.loads = True

    def _open(self, shown: Sequence[str], peaks: Sequence[str] = ()) -> Engine:
        if not (shown or peaks):
            with suppress(RunError), activity(f"loading {self.title}"):
                return cpu_session(self._file, data_folder=self._data_folder)
            self.loads = False
        return super()._open(shown, peaks)


def compare(
    old: ProbeSweep, new: ProbeSweep, data_folder: Path, freed_batch: str | None
) -> Verdict:
    """Compares the outputs of two models.

    ``data_folder`` has the external data of the new one. ``freed_batch`` names a dimension that
    only that one can vary.
    """
    before, after, suspect = old.session, new.session, old.disagreements(new)
    original = before.reference = _AsWritten("the original", before, before.task.file.parent)
    rewrite = after.reference = _AsWritten("the rewritten model", after, data_folder)
    conditions = ""
    try:
        if exact := without_saturation(before.onnx.working):
            conditions += " The original's INT8 kernels were kept from saturating, as with VNNI."
            before = before.of_part(exact, before.task.facts.outputs)
        if before.random_nodes:
            conditions += " Random nodes were given fixed values."
            fix = with_fixed_noise if has_noise_tables(before.onnx.working) else without_noise
            before, after = (_repeatable(session, fix) for session in (before, after))
        verdict = _compare(before, after, freed_batch, suspect)
    except NotRunError as reason:
        return Verdict(f"The rewritten model cannot be compared with the original: {reason}.")
    if original.loads and not rewrite.loads:
        return Verdict("ONNX Runtime loads the original, and not the rewritten model.")
    return replace(verdict, conditions=conditions)


def _repeatable(
    session: ModelSession, fix: Callable[[WorkingGraph], WorkingGraph | None]
) -> ModelSession:
    working = fix(session.onnx.working)
    fixed = working and session.of_part(working, session.task.facts.outputs)
    if not fixed or fixed.random_nodes:
        raise NotRunError(f"its output {listing(list(session.random_nodes))} is random")
    return fixed


def _compare(
    before: ModelSession, after: ModelSession, freed_batch: str | None, suspect: list[Sizes]
) -> Verdict:
    verdict, finite, failure = Verdict(), False, ""
    usual_failures: set[str] = set()
    # Both have the same Q/DQ, so only their float type excuses a difference.
    tolerance = Tolerance(rounding_of(before).precision, producers=before.producers)
    comparison = Comparison(after.reference, before.reference, tolerance, before.graph)
    for batch, is_real in _batches(before, after, suspect):
        profile, at = before.profiles[batch.profile_index], label(batch.sizes)
        try:
            expected = before.reference.run(batch)
        except RunError as error:
            failure = f" At {at}: {before.cause(error)}."
            if not (singles := _by_sample(before, batch, freed_batch)):
                usual_failures.update([at] if batch.sizes == profile.corner("opt") else [])
                continue
            expected = {}
        try:
            if not expected:
                expected, verdict.by_sample = _joined(singles, after.reference.run(batch)), True
            differences = comparison.differences(batch, expected)
        except RunError as error:
            if not (expected or profile.allows(batch.sizes)):
                continue
            return Verdict(f"The rewritten model fails at {at}: {after.cause(error)}.")
        if wrong := [each.describe() for each in differences if each.problem]:
            return Verdict(f"The rewritten model answers differently at {at}: {listing(wrong, 3)}.")
        finite |= all(map(_is_mostly_numbers, expected.values()))
        verdict.max_error = max([verdict.max_error, *(each.max_abs_error for each in differences)])
        verdict.real_batches += is_real
        verdict.shapes += [] if at in verdict.shapes else [at]
    if not finite:
        problem = f"The original fails or gives NaN at each shape that was tried.{failure}"
        return Verdict(f"{problem} Give its sizes under `dims`, or `samples`.", model_fails=True)
    return replace(verdict, model_fails=not usual_failures.issubset(verdict.shapes))


def _batches(
    before: ModelSession, after: ModelSession, suspect: list[Sizes]
) -> Iterator[tuple[Batch, bool]]:
    """Yields each batch, and whether it holds the user's own inputs.

    ``suspect`` has further sizes for the first profile.
    """
    # Only the rewritten graph shows what a fused node takes, such as the size of a table.
    inputs = Inputs(before.task, before.profiles, after.graph, before.reference)
    for index, profile in enumerate(before.profiles):
        free, ran_varied = [name for name, dim in profile.dims.items() if dim.max > 1], False
        for sizes in sorted([*probes(profile), *([] if index else suspect)], key=volume):
            if ran_varied and _flops(after, profile, sizes) > _MOST_FLOPS:
                break
            if not profile.allows(sizes) and _empties_a_tensor(before, profile, sizes):
                continue
            # Finding another style of inputs takes a run at the profile's opt, so this goes first.
            batch = Batch(inputs.plain_generator.feed(profile, sizes), sizes, index)
            if not (runs := _runs(before, batch)):
                runs = _runs(before, batch := inputs.generated(sizes, index))
            batches = [b for each in inputs.both_ways(batch) for b in switched(each, before)]
            if runs and not ran_varied and all(sizes[name] > 1 for name in free):
                ran_varied, is_cheap = True, _flops(after, profile, sizes) < _FEW_FLOPS
                batches += widened(batch, before, _DRAWS if is_cheap else 1)
            yield from ((each, False) for each in batches)
    if inputs.real:
        yield from ((batch, True) for batch in inputs.from_archive(inputs.real, MAX_SAMPLE_BATCHES))


def _is_mostly_numbers(values: Any) -> bool:
    """Whether an output says much, though a generated input may make some of its rows NaN.

    A place that is NaN in every row has not been compared at all.
    """
    missing = np.atleast_1d(values != values)
    return bool(not missing.any() or (missing.mean() <= 0.5 and not missing.all(axis=0).any()))


def _runs(session: ModelSession, batch: Batch) -> bool:
    try:
        return not has_nan(session.reference.run(batch))
    except RunError:
        return False


def _empties_a_tensor(session: ModelSession, profile: ShapeProfile, sizes: Sizes) -> bool:
    """ONNX Runtime can crash on such a tensor, as in a Scan."""
    working = session.onnx.working
    shapes = at_one_shape(working, profile.shapes(sizes), profile.values(sizes)).static_shapes
    return any(0 in shapes.get(name, ()) for name in working.flow.data)


def _flops(session: ModelSession, profile: ShapeProfile, sizes: Sizes) -> float:
    return session.graph.flops(profile.shapes(sizes)).total


def _by_sample(session: ModelSession, batch: Batch, dimension: str | None) -> list[Tensors]:
    """Returns the outputs for each sample alone, or none if the model fails on one."""
    if not dimension or (samples := batch.sizes.get(dimension, 1)) < 2:
        return []
    axes = session.profiles[batch.profile_index].axes.items()
    split = Split(samples, {name: own.index(dimension) for name, own in axes if dimension in own})
    feeds = (split.sample(batch.feed, index) for index in range(samples))
    try:
        return [session.reference.run(replace(batch, feed=feed)) for feed in feeds]
    except RunError:
        return []


def _joined(singles: Sequence[Tensors], actual: Tensors) -> Tensors:
    """Joins the samples along the axis that has grown. An output that all share stays whole."""
    joined = {}
    for name, first in singles[0].items():
        parts = [np.asarray(each[name]) for each in singles]
        pairs = enumerate(zip(np.shape(first), np.shape(actual[name]), strict=False))
        grown = next((axis for axis, (one, all_) in pairs if one != all_), None)
        if grown is None and all(np.array_equal(part, first) for part in parts):
            joined[name] = first
        elif grown is None or len({part.shape for part in parts}) > 1:
            joined[name] = np.concatenate([part.reshape(-1) for part in parts])
        else:
            joined[name] = np.concatenate(parts, grown)
    return joined
