"""The inputs that one model is checked on: the user's own where there are any, else generated."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, count, islice

import numpy as np

from trt_ci.errors import TrtbotError
from trt_runner.backends.task import Task
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch, has_nan, later_calls, smallest_filled
from trt_runner.execution.inputs.archive import Archive, batches
from trt_runner.execution.inputs.generate import STYLES, Generator
from trt_runner.execution.inputs.padding import Padding, paddings
from trt_runner.execution.reference import OnCpu
from trt_runner.execution.splitting import Split, axes_of
from trt_runner.isolation.workers.channel import NotRunError
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.graph import Graph
from trt_runner.models.profiles import ShapeProfile, Sizes, distinct

MAX_SAMPLE_BATCHES = 8
MAX_CALIBRATION_BATCHES = 32
_FEW_SAMPLES, _FEW_LONG_SAMPLES = 4, 2
"""So many run at max, whatever opt has: of opt's shape, and of a larger one."""
_SHORT = 7
"""Long enough to hold padding, and a size that no other axis of a model is likely to have."""


class Inputs:
    def __init__(
        self, task: Task, profiles: list[ShapeProfile], graph: Graph, reference: OnCpu
    ) -> None:
        self._task, self._profiles, self._graph, self._reference = task, profiles, graph, reference
        self._archives: dict[str, Archive] = {}

    @cached_property
    def plain_generator(self) -> Generator:
        model = self._task.model
        domains = {spec.name: self._graph.domain(spec) for spec in self._task.facts.inputs}
        return Generator(
            model, domains, self._archive(model.samples).first if model.samples else {}
        )

    @cached_property
    def generator(self) -> Generator:
        """In the first style that the model runs on without a NaN."""
        profile = self._profiles[0]
        for sizes in map(profile.corner, ("opt", "min", "max")):
            ran = []
            for generator in (replace(self.plain_generator, style=style) for style in STYLES):
                try:
                    outputs = self._reference.run(Batch(generator.feed(profile, sizes), sizes))
                except RunError:
                    continue
                except NotRunError:
                    return self.plain_generator
                if not has_nan(outputs):
                    return generator
                ran.append(generator)
            if ran:
                return ran[0]
        return self.plain_generator

    def generated(self, sizes: Sizes, profile_index: int = 0, seed: int = 0) -> Batch:
        feed = self.generator.feed(self._profiles[profile_index], sizes, seed)
        return Batch(feed, sizes, profile_index)

    @cached_property
    def small(self) -> Batch:
        """The cheapest batch whose sequences have room for padding, in a profile that has one.

        Raises ``NotRunError`` if the model runs at none of the sizes that it tries.
        """
        index, profile = max(enumerate(self._profiles), key=lambda pair: _room(pair[1]))
        samples = batch_dimension(profile) or ""
        short = {}
        for name, dim in profile.dims.items():
            steps = max(0, math.ceil((_SHORT - dim.min) / dim.multiple_of))
            short[name] = min(dim.min + steps * dim.multiple_of, dim.max)
        fewest = {samples: max(1, profile.dims[samples].min)} if samples in short else {}
        opt = profile.corner("opt")
        for sizes in (short | fewest, opt | fewest, opt):
            with suppress(RunError, TrtbotError):
                if not has_nan(self._reference.run(batch := self.generated(sizes, index))):
                    return batch
        raise NotRunError("the model fails or gives NaN on ordinary inputs")

    @cached_property
    def paddings(self) -> list[Padding]:
        """One for each mask or length that tells the padded places of other inputs."""
        profile = self._profiles[self.small.profile_index]
        return paddings(self.generator, profile, self.small, self._reference)

    def both_ways(self, batch: Batch) -> list[Batch]:
        """Returns the batch, and one with each lone boolean flipped for an If's other branch."""
        flipped = {
            name: np.asarray(~value)
            for name, value in batch.feed.items()
            if value.dtype == np.bool_ and value.size == 1 and name not in self._task.model.inputs
            if not any(isinstance(axis, str) for axis in self._profiles[0].axes[name])
        }
        return [batch, replace(batch, feed=batch.feed | flipped)] if flipped else [batch]

    def single_samples(self, whole: Batch) -> Iterator[Batch]:
        """Yields each sample of a batch of several as a batch, if the profile has those."""
        profile = self._profiles[whole.profile_index]
        later = {axis for axes in profile.axes.values() for axis in axes[1:]}
        firsts = (str(axes[0]) for axes in profile.axes.values() if axes and axes[0] not in later)
        axis = next((a for a in firsts if a in profile.dims and profile.dims[a].min <= 1), None)
        if axis and (samples := whole.sizes[axis]) > 1:
            split = Split(samples, axes_of(profile, axis))
            for row in range(samples):
                yield Batch(
                    split.sample(whole.feed, row), whole.sizes | {axis: 1}, whole.profile_index
                )

    def corner_sizes(self, profile: ShapeProfile, profile_index: int) -> list[Sizes]:
        """Returns min, opt and max, once each.

        Where the CPU would only run the samples of max in turn, more than opt has show little.
        """
        low, opt, high = map(profile.corner, ("min", "opt", "max"))
        if (axis := batch_dimension(profile)) and not self._task.executes:
            least = _FEW_SAMPLES if opt | {axis: high[axis]} == high else _FEW_LONG_SAMPLES
            samples = max(opt[axis], least + -least % profile.dims[axis].multiple_of)
            if samples < high[axis] and self._reference.split_of(
                self.generated(high, profile_index)
            ):
                high = high | {axis: samples}
        return distinct([low, opt, high])

    def corners(self) -> Iterator[Batch]:
        """Yields generated inputs at the corners of each profile."""
        for index, profile in enumerate(self._profiles):
            yield from (self.generated(s, index) for s in self.corner_sizes(profile, index))

    def from_archive(self, relative: str, most: int | None = None) -> Iterator[Batch]:
        """Yields its batches, or at ``most`` so many, shared among a folder's files."""
        archive = self._archive(relative)
        files = archive.spread(most) if most else archive.files
        for file in files:
            arrays = archive.first if file == archive.files[0] else archive.read(file)
            cut = batches(arrays, file, self._profiles, self.generator)
            yield from islice(cut, most and most // len(files))

    def real_batches(self) -> Iterator[Batch]:
        """Yields the first batches of the user's own inputs, if there are any."""
        yield from self.from_archive(self.real, MAX_SAMPLE_BATCHES) if self.real else ()

    def _archive(self, relative: str) -> Archive:
        task, dataset = self._task, self._task.model.dataset
        archive = Archive(task.root, relative, task.facts, dataset.labels if dataset else None)
        return self._archives.setdefault(relative, archive)

    @property
    def real(self) -> str | None:
        """The path of the user's own inputs."""
        model = self._task.model
        return model.samples or (model.dataset.path if model.dataset else None)

    def trials(self) -> Iterator[tuple[Batch, Tensors]]:
        """Inputs for comparing, with the reference's outputs. Real ones where there are any."""
        ran = False
        for batch in chain(
            self.real_batches() if self.real else self.corners(), self._later_calls()
        ):
            try:
                outputs = self._reference.run(batch)
            except RunError:
                continue  # The shapes suite reports this.
            ran = True
            yield batch, outputs
        if not ran:
            raise NotRunError("the model fails on the CPU at each shape that was tried")

    def _later_calls(self) -> Iterator[Batch]:
        """Yields, for a program that writes its buffers, calls that follow others."""
        if self._task.facts.written:
            sizes = smallest_filled(self._profiles[0])
            draws = (self.generated(sizes, 0, seed) for seed in count())
            yield from later_calls(self.from_archive(self.real) if self.real else draws)

    def for_calibration(self) -> list[Batch]:
        usable = [batch for batch, _ in self.trials()]
        if self.real:
            return list(self.from_archive(self.real, MAX_CALIBRATION_BATCHES))
        middle = usable[len(usable) // 2]
        more = [self.generated(middle.sizes, middle.profile_index, seed) for seed in (1, 2, 3)]
        return usable + more


def _room(profile: ShapeProfile) -> int:
    """Returns how long its short samples can be. A decoder's first profile may hold one token."""
    samples = batch_dimension(profile)
    return math.prod(min(d.max, _SHORT) for name, d in profile.dims.items() if name != samples)
