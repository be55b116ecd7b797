"""Inputs that reach what ordinary ones miss: an If's other branch, saturation and far leaves."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_runner.execution.batch import Batch
from trt_runner.execution.session import ModelSession

_WITH_THRESHOLDS = {
    "QuantizeLinear",
    "TreeEnsemble",
    "TreeEnsembleClassifier",
    "TreeEnsembleRegressor",
}
_DECADES = (-2, 4)


def switched(batch: Batch, session: ModelSession) -> list[Batch]:
    """Returns the batch, and the same with each number that a lone integer is compared with."""
    working, found = session.onnx.working, [batch]
    free = (s for s in session.task.facts.inputs if not s.is_shape and "int" in s.dtype)
    for name in (spec.name for spec in free if batch.feed[spec.name].size == 1):
        readers = working.flow.onward([name], True, lambda node, *_: node.moved and True)
        tests = (node for node, *_ in readers if node.operator == "Equal")
        constants = (working.value(operand, 1) for node in tests for operand in node.operands)
        for number in {values.item() for values in constants if values is not None}:
            given = np.full_like(batch.feed[name], number)
            found.append(replace(batch, feed=batch.feed | {name: given}))
    return found


def widened(batch: Batch, session: ModelSession, draws: int) -> list[Batch]:
    """Returns the batch with floats of many magnitudes, if the model has quantizers or trees."""
    if _WITH_THRESHOLDS.isdisjoint(session.task.facts.operators):
        return []
    rng = np.random.default_rng(0)
    floats = {name: x for name, x in batch.feed.items() if x.dtype in (np.float32, np.float64)}

    def wide(x: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(x * 10 ** rng.uniform(*_DECADES, x.shape), x.dtype)

    feeds = ({name: wide(x) for name, x in floats.items()} for _ in range(draws))
    return [replace(batch, feed=batch.feed | feed) for feed in feeds if feed]
