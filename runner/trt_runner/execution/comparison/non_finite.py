"""Finds where a NaN or an infinity in a model's outputs begins."""

import math
from dataclasses import dataclass

import numpy as np

from trt_runner.backends.worker.backend import Tensors
from trt_runner.execution.batch import Batch, has_nan
from trt_runner.execution.reference import OnCpu
from trt_runner.models.graph import Graph


@dataclass(frozen=True)
class NonFinite:
    kind: str
    outputs: list[str]
    tag: str | None
    """The first node on the way to them that gives such a value."""


def non_finite(reference: OnCpu, graph: Graph, batch: Batch, outputs: Tensors) -> NonFinite | None:
    """The outputs with a NaN or, failing that, an infinity that is no mask."""
    floats = {n: v for n, v in outputs.items() if isinstance(v, np.ndarray) and v.dtype.kind == "f"}
    if not (bad := [name for name, values in floats.items() if not np.isfinite(values).all()]):
        return None
    nans = has_nan(outputs)
    names, is_bad = graph.flow.floats_before(nans or bad), math.isnan if nans else math.isinf
    peaks = reference.peaks([batch], names)
    first = next((name for name in names if is_bad(peaks[name])), "")
    tag = graph.flow.producer(first) if first else None
    # Minus infinity is how a model masks a score, unless arithmetic on data made it.
    made = tag is not None and graph.flow.producing_operators(first) & {"Div", "Log", "Reciprocal"}
    if not (nans or made or any(np.isposinf(floats[name]).any() for name in bad)):
        return None
    return NonFinite("NaN" if nans else "infinity", nans or bad, tag)
