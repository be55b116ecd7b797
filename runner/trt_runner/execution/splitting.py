"""Splits a costly batch into its samples, where the graph proves that this changes nothing.

One sample's tensors take a fraction of the memory, and a sample that is in several batches need
run only once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from trt_runner.backends.worker.backend import Tensors
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.graph import Shape
from trt_runner.models.profiles import ShapeProfile

if TYPE_CHECKING:
    from trt_runner.models.onnx.graph import OnnxGraph

_LEAST_FLOPS_A_NODE = 10**7
"""With fewer in a sample, the proof takes longer than it saves."""
_LEAST_FLOPS_A_BYTE = 50
"""With fewer, reading the weights again for each sample does."""


@dataclass(frozen=True)
class Split:
    samples: int
    axes: Mapping[str, int]
    """Of the inputs and outputs that are not the same for all samples."""

    def sample(self, feed: Tensors, index: int) -> Tensors:
        return {
            name: values.take([index], self.axes[name]) if name in self.axes else values
            for name, values in feed.items()
        }

    def joined(self, outputs: Sequence[Tensors]) -> Tensors:
        return {
            name: np.concatenate([each[name] for each in outputs], self.axes[name])
            if name in self.axes
            else first
            for name, first in outputs[0].items()
        }


def axes_of(profile: ShapeProfile, dimension: str | None) -> dict[str, int]:
    """Returns where each input that has this dimension has it."""
    return {name: axes.index(dimension) for name, axes in profile.axes.items() if dimension in axes}


class Splitter:
    def __init__(self, graph: OnnxGraph, profile: ShapeProfile, model_bytes: int) -> None:
        self._graph, self._profile = graph, profile
        self._axes = axes_of(profile, batch_dimension(profile))
        self._least_flops = max(
            _LEAST_FLOPS_A_NODE * len(graph.origins), _LEAST_FLOPS_A_BYTE * model_bytes
        )
        self._known: dict[tuple[tuple[str, Shape], ...], Split | None] = {}

    def split_of(self, feed: Tensors) -> Split | None:
        """Returns how to split a batch, or None for one that is to run whole."""
        shapes = tuple((name, np.shape(values)) for name, values in feed.items())
        if shapes not in self._known:
            # If inference has crashed before, the batch can still run whole.
            with suppress(NotRunError), activity("inferring shapes"):
                self._known[shapes] = self._proven(dict(shapes))
        return self._known.get(shapes)

    def _proven(self, batch: dict[str, Shape]) -> Split | None:
        one, counts = dict(batch), set[int]()
        for name, axis in self._axes.items():
            counts.update(batch[name][axis : axis + 1])
            one[name] = (*batch[name][:axis], 1, *batch[name][axis + 1 :])
        if len(counts) != 1 or (samples := counts.pop()) < 2:
            return None
        if self._flops_a_value * _values(one) < self._least_flops:
            return None
        axes = self._graph.sample_axes(one, batch, samples)
        return None if axes is None else Split(samples, axes)

    @cached_property
    def _flops_a_value(self) -> float:
        """For each value of the inputs at max, whose shapes are worked out anyway."""
        shapes = self._profile.shapes(self._profile.corner("max"))
        return self._graph.flops(shapes).total / max(1, _values(shapes))


def _values(shapes: Mapping[str, Shape]) -> int:
    return sum(map(math.prod, shapes.values()))
