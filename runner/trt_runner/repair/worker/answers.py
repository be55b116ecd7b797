"""Compares a patched model with what head answers: its own file, and its ``reference``."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import measure
from trt_runner.execution.session import ModelSession
from trt_runner.execution.user_code.model import UserModel
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.profiles import ShapeProfile, Sizes, label
from trt_runner.repair.records import Agreement, Versions
from trt_runner.suites.parity.worker.trial import Gap, Trials

_REAL_BATCHES = 2


class _DisagreementError(Exception):
    pass


def compare(versions: Versions) -> Iterator[Agreement]:
    """Yields at how many shapes each witness agrees, or the first shape at which one does not."""
    with ExitStack() as stack:
        witnesses = _Witnesses(versions, stack)
        try:
            yield witnesses.agreement()
        except _DisagreementError as disagreement:
            yield Agreement(objection=str(disagreement))
        except NotRunError as reason:
            unproven = f"it cannot be compared with head: {reason}"
            yield Agreement(objection=unproven if witnesses.can_answer() else "")


class _Witnesses:
    def __init__(self, versions: Versions, stack: ExitStack) -> None:
        self._versions, self._stack = versions, stack
        self._patched = stack.enter_context(closing(ModelSession(versions.patched)))
        self._head = versions.head and stack.enter_context(closing(ModelSession(versions.head)))
        self._counts = Counter[str]()
        self._as_head: list[Batch] = []

    def agreement(self) -> Agreement:
        for batch in self._batches():
            try:
                self._ask_about(batch, self._patched.reference.run(batch))
            except RunError:
                if self._heads_outputs(batch) is not None:
                    raise _DisagreementError(f"it fails {_at(batch)}, where head runs") from None
        for batch in self._as_head[:1]:
            self._compare_by_sample(batch)
        return Agreement(as_head=len(self._as_head), **self._counts)

    def can_answer(self) -> bool:
        """Whether head has a reference, or a file that the CPU loads."""
        if self._versions.meant or not (head := self._head):
            return bool(self._versions.meant)
        try:
            with suppress(RunError):
                head.reference.run(head.inputs.generated(head.profiles[0].corner("min"), 0))
        except NotRunError:
            return False
        return True

    def _batches(self) -> Iterator[Batch]:
        inputs = self._patched.inputs
        for index, profile in enumerate(self._patched.profiles):
            for sizes in {label(sizes): sizes for sizes in self._sizes(profile)}.values():
                yield from inputs.both_ways(inputs.generated(sizes, index))
        yield from islice(inputs.from_archive(inputs.real) if inputs.real else (), _REAL_BATCHES)

    def _sizes(self, profile: ShapeProfile) -> Iterator[Sizes]:
        """A model with a baked size may run only at the example's."""
        head = self._versions.head
        example = _sizes_in(profile, self._versions.examples)
        fixed = _sizes_in(profile, [spec.dims or [] for spec in head.facts.inputs] if head else [])
        corners = [profile.corner(which) for which in ("opt", "min", "max")]
        yield corners[0] | example | fixed
        if axis := batch_dimension(profile):
            yield from (corners[0] | example | {axis: size} | fixed for size in (1, 2))
        yield from (corner | fixed for corner in corners)
        yield from corners

    def _ask_about(self, batch: Batch, actual: Tensors) -> None:
        at, expected = _at(batch), self._heads_answer(batch, actual)
        if expected is not None and self._agree(batch, expected):
            self._as_head.append(batch)
            expected = None
        # Where the reference sides with the patch, head's answer is the fault itself.
        as_reference = self._as_reference(batch, actual)
        if as_reference is False:
            raise _DisagreementError(f"it answers differently from head's reference {at}")
        if as_reference:
            self._counts["as_reference"] += 1
        elif expected is not None:
            raise _DisagreementError(f"it answers differently from head {at}")

    def _heads_outputs(self, batch: Batch) -> Tensors | None:
        with suppress(RunError, NotRunError):
            return self._head.reference.run(batch) if self._head else None
        return None

    def _heads_answer(self, batch: Batch, like: Tensors) -> Tensors | None:
        """Returns None where head fails, or gives other shapes than it declares."""
        if not self._head or (answer := self._heads_outputs(batch)) is None:
            return None
        tensors = {name: value for name, value in answer.items() if isinstance(value, np.ndarray)}
        if all(value.shape == np.shape(like[name]) for name, value in tensors.items()):
            return tensors
        profile = self._patched.profiles[batch.profile_index]
        for spec in (spec for spec in self._head.task.facts.outputs if spec.name in tensors):
            shape, dims = tensors[spec.name].shape, spec.dims or []
            sizes = [profile.size_of(dim, batch.sizes) for dim in dims]
            if len(dims) != len(shape) or any(
                n not in (None, m) for n, m in zip(sizes, shape, strict=True)
            ):
                # An axis of size 1 that was lost changes no value.
                alike = all(
                    v.squeeze().shape == like[n].squeeze().shape for n, v in tensors.items()
                )
                return {n: v.reshape(like[n].shape) for n, v in tensors.items()} if alike else None
        return tensors

    def _agree(self, batch: Batch, expected: Tensors) -> bool:
        assert self._head
        patched = self._patched
        comparison = patched.comparison(patched.reference, patched.task.facts.precision)
        found = replace(comparison, reference=self._head.reference).differences(batch, expected)
        return bool(found) and not any(difference.problem for difference in found)

    @cached_property
    def _trials(self) -> Trials | None:
        if not (meant := self._versions.meant):
            return None
        return Trials(self._patched, self._stack.enter_context(closing(UserModel(meant))))

    def _as_reference(self, batch: Batch, actual: Tensors) -> bool | None:
        """Returns None where head's own code has the fault, or there is no reference."""
        if not self._trials or (gap := self._trials.on(batch).gap) is None:
            return None
        if gap is Gap.WIDE and self._versions.guess:
            answer = self._trials.model.run(batch)
            if any(value.shape != actual[name].shape for name, value in answer.items()):
                return None
        return gap is not Gap.WIDE

    def _compare_by_sample(self, known: Batch) -> None:
        """Compares a batch that is too large for head with head's answers for its parts."""
        patched, profile = self._patched, self._patched.profiles[known.profile_index]
        if not (axis := batch_dimension(profile)) or not known.sizes.get(axis):
            return
        step, dim = known.sizes[axis], profile.dims[axis]
        size = next((n for n in (step + 2, step + 1, dim.min) if step != n <= dim.max), 0)
        if not size:
            return
        whole = patched.inputs.generated(known.sizes | {axis: size}, known.profile_index, seed=1)
        with suppress(RunError):
            actual, like = patched.reference.run(whole), patched.reference.run(known)
            if self._heads_answer(whole, actual) is not None:
                return
            agrees = [
                self._rows_agree(whole, actual, like, np.arange(start, start + step) % size)
                for start in range(0, size, step)
            ]
            if all(agrees):
                self._counts["by_sample"] += 1
            elif self._versions.guess:
                raise _DisagreementError(
                    f"at {axis}={size} its samples get other answers than head gives each"
                )

    def _rows_agree(self, whole: Batch, actual: Tensors, like: Tensors, rows: np.ndarray) -> bool:
        patched, profile = self._patched, self._patched.profiles[whole.profile_index]
        axis = str(batch_dimension(profile))
        feed = {
            name: value.take(rows, axes.index(axis)) if axis in axes else value
            for name, value in whole.feed.items()
            for axes in [profile.axes[name]]
        }
        part = replace(whole, feed=feed, sizes=whole.sizes | {axis: len(rows)})
        if (expected := self._heads_answer(part, like)) is None:
            return False
        tolerance = patched.comparison(patched.reference, patched.task.facts.precision).tolerance
        for name in expected.keys() - patched.random_nodes.keys():
            ours = _rows(actual[name], expected[name].shape, rows, whole.sizes[axis])
            if measure(name, ours, expected[name], tolerance).problem:
                return False
        return True


def _at(batch: Batch) -> str:
    return f"at {label(batch.sizes)}" if batch.sizes else "on the same inputs"


def _sizes_in(profile: ShapeProfile, shapes: Sequence[Sequence[int | str | None]]) -> Sizes:
    """Returns the sizes that some inputs' shapes give a profile's dimensions."""
    return {
        axis: size
        for spec, shape in zip(profile.inputs, shapes, strict=False)
        for axis, size in zip(profile.axes[spec.name], shape, strict=False)
        if isinstance(axis, str) and axis in profile.dims and isinstance(size, int) and size
    }


def _rows(value: np.ndarray, shape: tuple[int, ...], rows: np.ndarray, samples: int) -> np.ndarray:
    """Returns some samples of an output. Each may take several places along its axis."""
    axes = [i for i, (ours, its) in enumerate(zip(value.shape, shape, strict=False)) if ours != its]
    if len(axes) != 1 or value.shape[axes[0]] % samples:
        return value
    each = value.shape[axes[0]] // samples
    return np.asarray(value.take((rows[:, None] * each + np.arange(each)).ravel(), axes[0]))
