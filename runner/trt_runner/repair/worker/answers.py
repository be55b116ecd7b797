"""Compares a patched model with what head answers: its own file, and its Python code."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from trt_ci.errors import TrtbotError
from trt_runner.backends.task import Task
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.comparison.agreement import Comparison, measure
from trt_runner.execution.session import ModelSession
from trt_runner.execution.user_code.model import UserModel
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.profiles import ShapeProfile, Sizes, label
from trt_runner.repair.records import Agreement, Versions
from trt_runner.repair.worker.own_module import OwnModule
from trt_runner.suites.parity.worker.trial import Gap, Trials
from trt_runner.suites.shapes.worker import plan

_REAL_BATCHES = 2
_MODULE, _ADVICE = "the module that it exports", "so set `reference`"


class _DisagreementError(Exception):
    pass


@dataclass(frozen=True)
class _Verdict:
    """Whether each witness answers a batch as the patched model does. None where it has none."""

    batch: Batch
    file: bool | None
    code: bool | None

    def agrees(self) -> bool:
        """Returns whether a witness agrees, and raises if one objects."""
        if self.code is False:
            raise _DisagreementError(f"it answers differently from head's code {_at(self.batch)}")
        # Where the code sides with the patch, the file's answer is the fault itself.
        if self.file is False and not self.code:
            raise _DisagreementError(f"it answers differently from head {_at(self.batch)}")
        return bool(self.file or self.code)


def compare(versions: Versions) -> Iterator[Agreement]:
    """Yields at how many shapes each witness agrees, or the first shape at which one does not."""
    with ExitStack() as stack:
        try:
            yield _Witnesses(versions, stack).agreement()
        except _DisagreementError as disagreement:
            yield Agreement(objection=str(disagreement))
        except NotRunError as reason:
            yield Agreement(objection=f"it cannot be compared with head: {reason}")


class _Witnesses:
    def __init__(self, versions: Versions, stack: ExitStack) -> None:
        self._versions, self._stack = versions, stack
        self._patched = stack.enter_context(closing(ModelSession(versions.patched)))
        self._head = versions.head and stack.enter_context(closing(ModelSession(versions.head)))
        self._code: Trials | None = None
        self._examples = versions.examples

    def agreement(self) -> Agreement:
        self._patched.reference.engine()  # Before a script can write over its file.
        lacking = self._load_code()
        batches = list(self._batches())
        # A later step of the export may have changed what the model computes.
        module = None if self._versions.meant else self._code
        if module and all(module.on(batch).gap in (None, Gap.WIDE) for batch in batches):
            self._code, lacking = None, f": {_MODULE} answers otherwise on every input, {_ADVICE}"
        verdicts = [self._ask_about(batch) for batch in batches]
        agreed = [verdict for verdict in verdicts if verdict.agrees()]
        as_code = sum(bool(verdict.code) for verdict in agreed)
        if not (as_code if self._versions.needs_code else agreed):
            raise _DisagreementError(f"head gives no answer to compare it with{lacking}")
        as_head = sum(bool(verdict.file) for verdict in agreed)
        file_runs = any(verdict.file is not None for verdict in verdicts)
        # Run eagerly, a module may leave out what its code does only for an export.
        if file_runs and not (as_head or self._versions.meant):
            raise _DisagreementError("it answers differently from head wherever that runs")
        if self._head and self._versions.needs_file and not file_runs:
            raise _DisagreementError("head's file runs on none of the inputs that were tried")
        if self._versions.texts and not self._versions.meant:
            self._run_patched_module([verdict.batch for verdict in agreed if verdict.code])
        return Agreement(
            as_head=as_head,
            as_code=as_code,
            head_errs=next((_at(each.batch) for each in agreed if each.file is False), ""),
            by_sample=self._agrees_by_sample(agreed[0].batch),
        )

    def _load_code(self) -> str:
        """Loads head's ``reference``, or else the module that it exports. Returns why it cannot."""
        if meant := self._versions.meant:
            self._code = self._trials(meant)
            return ""
        if not self._own.scripts:
            return f": its export starts no Python script, {_ADVICE}"
        try:
            trials = self._trials(self._own.as_reference({}))
            self._examples = self._own.examples()
            trials.on(next(self._batches()))
        except TrtbotError:
            return f": {_MODULE} could not be run, {_ADVICE}"
        self._code = trials
        return ""

    @cached_property
    def _own(self) -> OwnModule:
        return OwnModule(self._versions.patched, self._versions.command)

    def _run_patched_module(self, batches: list[Batch]) -> None:
        """Raises unless the edited code also works outside a trace, where sizes are integers."""
        trials = self._trials(self._own.as_reference(self._versions.texts))
        for batch in batches:
            if trials.on(batch).gap in (None, Gap.WIDE):
                raise _DisagreementError(f"it changes what the module does in Python {_at(batch)}")

    def _trials(self, task: Task) -> Trials:
        return Trials(self._patched, self._stack.enter_context(closing(UserModel(task))))

    def _batches(self) -> Iterator[Batch]:
        inputs = self._patched.inputs
        for index, profile in enumerate(self._patched.profiles):
            for sizes in {label(sizes): sizes for sizes in self._sizes(profile)}.values():
                yield from inputs.both_ways(inputs.generated(sizes, index))
        yield from islice(inputs.from_archive(inputs.real) if inputs.real else (), _REAL_BATCHES)

    def _sizes(self, profile: ShapeProfile) -> Iterator[Sizes]:
        """A model with a baked size may run only at the example's."""
        head = self._versions.head
        example = _sizes_in(profile, self._examples)
        fixed = _sizes_in(profile, [spec.dims or [] for spec in head.facts.inputs] if head else [])
        corners = [profile.corner(which) for which in ("opt", "min", "max")]
        yield corners[0] | example | fixed
        if axis := batch_dimension(profile):
            yield from (corners[0] | example | {axis: size} | fixed for size in (1, 2))
        yield from (corner | fixed for corner in corners)
        yield from corners
        named = (corners[0] | {dim: n} for dim in profile.dims for n in self._versions.named_sizes)
        yield from filter(profile.allows, named)
        # The parity suite has asked a reference at these.
        if not self._versions.meant:
            yield from plan.beyond_corners(profile, corners[1], self._patched.task.model.probes)

    def _ask_about(self, batch: Batch) -> _Verdict:
        try:
            actual = self._patched.reference.run(batch)
        except RunError:
            if self._heads_outputs(batch) is not None:
                raise _DisagreementError(f"it fails {_at(batch)}, where head runs") from None
            return _Verdict(batch, None, None)
        return _Verdict(batch, self._as_file(batch, actual), self._as_code(batch, actual))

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

    def _as_file(self, batch: Batch, actual: Tensors) -> bool | None:
        if not self._head or (expected := self._heads_answer(batch, actual)) is None:
            return None
        found = replace(self._comparison, reference=self._head.reference).differences(
            batch, expected
        )
        return bool(found) and not any(difference.problem for difference in found)

    def _as_code(self, batch: Batch, actual: Tensors) -> bool | None:
        """Returns None where head's own code has the fault, or cannot be run."""
        if not self._code or (gap := self._code.on(batch).gap) is None:
            return None
        if gap is Gap.WIDE and self._versions.guess:
            answer = self._code.model.run(batch)
            if any(value.shape != actual[name].shape for name, value in answer.items()):
                return None
        return gap is not Gap.WIDE

    @property
    def _comparison(self) -> Comparison:
        patched = self._patched
        return patched.comparison(patched.reference, patched.task.facts.precision)

    def _agrees_by_sample(self, known: Batch) -> bool:
        """Compares a batch that is too large for head with head's answers for its parts."""
        patched, profile = self._patched, self._patched.profiles[known.profile_index]
        if not (axis := batch_dimension(profile)) or not known.sizes.get(axis):
            return False
        step, dim = known.sizes[axis], profile.dims[axis]
        size = next((n for n in (step + 2, step + 1, dim.min) if step != n <= dim.max), 0)
        if not size:
            return False
        whole = patched.inputs.generated(known.sizes | {axis: size}, known.profile_index, seed=1)
        if self._ask_about(whole).agrees():
            return False
        with suppress(RunError):
            actual = patched.reference.run(whole)
            parts = (np.arange(start, start + step) % size for start in range(0, size, step))
            if all(self._rows_agree(whole, actual, axis, rows) for rows in parts):
                return True
            if self._versions.guess:
                raise _DisagreementError(
                    f"at {axis}={size} its samples get other answers than head gives each"
                )
        return False

    def _rows_agree(self, whole: Batch, actual: Tensors, axis: str, rows: np.ndarray) -> bool:
        patched, profile = self._patched, self._patched.profiles[whole.profile_index]
        feed = {
            name: value.take(rows, axes.index(axis)) if axis in axes else value
            for name, value in whole.feed.items()
            for axes in [profile.axes[name]]
        }
        part = replace(whole, feed=feed, sizes=whole.sizes | {axis: len(rows)})
        if not self._ask_about(part).agrees():
            return False
        for name, expected in patched.reference.run(part).items():
            if isinstance(expected, np.ndarray) and name not in patched.random_nodes:
                ours = _rows(actual[name], expected.shape, rows, whole.sizes[axis])
                if measure(name, ours, expected, self._comparison.tolerance).problem:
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
