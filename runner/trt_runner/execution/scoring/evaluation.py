"""Runs a model over a dataset, and hands each batch's outputs and labels to the metric."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trt_ci.config.dataset import Dataset
from trt_ci.errors import TrtbotError
from trt_ci.wording import count, listing
from trt_runner.backends.task import Task
from trt_runner.backends.worker.backend import RunError, Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.inputs.archive import Archive, batches
from trt_runner.execution.runnable import Runnable
from trt_runner.execution.scoring.classification import NextToken, TopK
from trt_runner.execution.scoring.metric import Array, Metric, Regression, Score, UnscorableError
from trt_runner.execution.session import ModelSession
from trt_runner.execution.user_code.process import UserProcess
from trt_runner.isolation.python.child.wire import plain
from trt_runner.models.correspondence import pairings
from trt_runner.models.facts import TensorSpec
from trt_runner.models.profiles import ShapeProfile, label


@dataclass(frozen=True)
class _Labeled:
    batch: Batch
    labels: Array
    """With one row for each sample of the batch."""
    whole: bool
    """The batch is one sample, so no axis of an output counts samples."""


class Evaluation:
    """One model on one dataset. Each error is a ``TrtbotError`` that names its cause."""

    def __init__(
        self,
        session: ModelSession,
        dataset: Dataset,
        owner: Task | None = None,
        more_profiles: Sequence[ShapeProfile] = (),
    ) -> None:
        """The dataset and the metric's code are ``owner``'s, which by default is the model's."""
        self._session, self._dataset, self._owner = session, dataset, owner or session.task
        self._profiles = [*session.profiles, *more_profiles]
        self._facts = session.task.facts
        self._shifts: bool | None = None
        """Whether labels that are the input get shifted. The first model scored decides for all."""

    def close(self) -> None:
        if "_own_metric" in self.__dict__:
            self._own_metric.close()

    def score(self, runnable: Runnable) -> Score:
        dataset = self._dataset
        try:
            return self._by_own(runnable) if dataset.own_metric else self._by_built_in(runnable)
        except UnscorableError as error:
            raise TrtbotError(
                f"The labels of {dataset.path} give no {dataset.metric} score, because {error}."
            ) from None

    @cached_property
    def scored_output(self) -> TensorSpec:
        outputs = {spec.name: spec for spec in self._facts.outputs}
        if (name := self._dataset.output or next(iter(outputs))) not in outputs:
            raise TrtbotError(
                f"The dataset scores the output {name}, but the model has {listing(list(outputs))}."
            )
        return outputs[name]

    @cached_property
    def _own_metric(self) -> UserProcess:
        process = UserProcess(self._owner, "metric", self._dataset.metric)
        process.load("load_metric")
        return process

    def _by_own(self, runnable: Runnable) -> Score:
        process, samples = self._own_metric, 0
        for each, outputs in self._runs(runnable):
            specs = [s for s in self._facts.outputs if isinstance(outputs.get(s.name), np.ndarray)]
            arrays = [self._unpadded(spec, outputs[spec.name], each) for spec in specs]
            names = [spec.name for spec in specs]
            process.ask("add_batch", "running", [*arrays, each.labels], names=names)
            samples += len(each.labels)
        _, [value] = process.ask("score", "running")
        return Score(float(value.item()), samples)

    def _by_built_in(self, runnable: Runnable) -> Score:
        spec, dataset, samples = self.scored_output, self._dataset, 0
        metric: Metric = Regression(dataset)
        next_token = None
        if k := dataset.top_k:
            metric = TopK(dataset, k, self._dynamic_axes(spec))
            next_token = NextToken(dataset, TopK(dataset, k, self._dynamic_axes(spec)))
        for each, outputs in self._runs(runnable):
            output = outputs[spec.name]
            if not isinstance(output, np.ndarray) or output.dtype.kind in "OSU":
                raise UnscorableError(f"the output {spec.name} holds no numbers. Set `output`")
            if each.labels.dtype.kind not in "biuf":
                raise UnscorableError("they are not numbers. Give your own function as `metric`")
            if not np.isfinite(each.labels).all():
                raise UnscorableError("some are NaN or infinite. Use `ignore_label` for gaps")
            rows = self._by_sample(spec, plain(output), each)
            metric.add(rows, each.labels)
            if next_token:
                next_token.add(rows, each.labels, each.batch.feed)
            samples += len(each.labels)
        score = metric.score(samples)
        if next_token:
            score = next_token.in_place_of(score, self._shifts)
            self._shifts = score.labels_are_inputs == "shifted"
        return score

    def _runs(self, runnable: Runnable) -> Iterator[tuple[_Labeled, Tensors]]:
        # A wrong guess would lower base's score, and so hide a drop.
        names, *rivals = pairings(self._owner.facts.inputs, self._facts.inputs) or [{}]
        renamed = {new: old for new, old in names.items() if new != old and not rivals}
        dataset = self._dataset
        archive = Archive(self._owner.root, dataset.path, self._facts, dataset.labels, renamed)
        for file in archive.files:
            for each in self._labeled(file, archive.read(file)):
                try:
                    yield each, runnable.run(each.batch)
                except RunError as error:
                    raise TrtbotError(
                        f"The model fails on {file} at {label(each.batch.sizes)}: "
                        f"{self._session.cause(error)}."
                    ) from None

    def _labeled(self, file: str, arrays: Tensors) -> Iterator[_Labeled]:
        if (labels := arrays.get(self._dataset.labels)) is None:
            raise TrtbotError(
                f"{file} has no array {self._dataset.labels}, only {listing(list(arrays))}. Name "
                "the right one as `labels`."
            )
        if missing := [spec.name for spec in self._facts.inputs if spec.name not in arrays]:
            raise TrtbotError(
                f"{file} has no array for the input {listing(missing)}, only "
                f"{listing(list(arrays))}. Name each array after its input."
            )
        cut = list(batches(arrays, file, self._profiles, None))
        rows = cut[-1].rows.stop
        # The first axis of a model with no batch axis runs through one sample.
        one_label = not labels.ndim and len(cut) == 1 and rows > 1 and not cut[0].padding
        if one_label and self._sample_axis(self.scored_output) is None:
            yield _Labeled(cut[0], labels[None], whole=True)
            return
        if len(labels := np.atleast_1d(labels)) != rows:
            raise TrtbotError(f"{file} has {count(len(labels), 'label')} for {rows:,} inputs.")
        yield from (_Labeled(batch, labels[batch.rows], batch.stacked) for batch in cut)

    def _sample_axis(self, spec: TensorSpec) -> int | None:
        """Returns the output's axis that is declared as the inputs' first."""
        firsts = {s.dims[0] for s in self._facts.inputs if s.dims and isinstance(s.dims[0], str)}
        return next((axis for axis, dim in enumerate(spec.dims or []) if dim in firsts), None)

    def _dynamic_axes(self, spec: TensorSpec) -> list[int]:
        of_inputs = {
            dim for s in self._facts.inputs for dim in s.dims or [] if isinstance(dim, str)
        }
        dims, first = list(spec.dims or []), self._sample_axis(spec)
        if first:
            dims.insert(0, dims.pop(first))
        return [axis - len(dims) for axis, dim in enumerate(dims) if dim in of_inputs]

    def _by_sample(self, spec: TensorSpec, output: Array, each: _Labeled) -> Array:
        """Returns an output with the samples along its first axis, and no padding rows."""
        samples, axis = len(each.labels), self._sample_axis(spec) or 0
        fed = samples + each.batch.padding
        if not each.whole and output.ndim > axis and output.shape[axis] == fed:
            return np.moveaxis(output, axis, 0)[:samples]
        if fed == 1 or each.whole:
            return output[None]
        raise UnscorableError(
            f"the output {spec.name} has the shape {list(output.shape)} for {fed} samples, so its "
            "rows are not theirs. Give your own function as `metric`"
        )

    def _unpadded(self, spec: TensorSpec, output: Any, each: _Labeled) -> Array:
        samples, axis = len(each.labels), self._sample_axis(spec) or 0
        if not each.batch.padding:
            return np.asarray(output)
        if output.ndim > axis and output.shape[axis] == samples + each.batch.padding:
            return np.asarray(output.take(range(samples), axis))
        raise UnscorableError(
            f"the last batch is padded, and the output {spec.name} has no row for each sample. "
            f"Give a multiple of {samples + each.batch.padding} samples"
        )
