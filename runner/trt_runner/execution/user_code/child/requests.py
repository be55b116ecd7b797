"""What a worker may ask of a reference or a metric."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .calling import Model, as_array, leaves
from .importing import MisuseError, function_at

Reply = tuple[dict[str, Any], list[Any]]


class Requests:
    """One method a request. Each takes the request's arrays, and its fields by name."""

    def __init__(self) -> None:
        self._root = Path.cwd()
        self._outputs: list[dict[str, Any]] = []
        self._labels: list[Any] = []

    def load_model(self, _: list[Any], file: str, function: str, arguments: Any = None) -> Reply:
        make = function_at(self._root, file, function)
        self._make: Callable[[], Model] = lambda: Model(make(), arguments)
        model = self._model = self._as_loaded = self._make()
        return {"was_training": model.was_training, "types": model.weight_types}, []

    def start_afresh(self, _: list[Any]) -> Reply:
        """Drops what earlier calls left in the model."""
        self._model = self._as_loaded.copy() or self._make()
        return {}, []

    def run(self, arrays: list[Any], names: list[str]) -> Reply:
        answer = self._model(_named(names, arrays))
        found = list(leaves(answer))
        if not found:
            raise MisuseError(f"it answers with {type(answer).__name__}, which holds no array")
        fields = {
            "names": [name for name, _ in found],
            "types": [str(getattr(tensor, "dtype", "")) for _, tensor in found],
        }
        return fields, [as_array(tensor) for _, tensor in found]

    def load_metric(self, _: list[Any], file: str, function: str) -> Reply:
        self._metric = function_at(self._root, file, function)
        return {}, []

    def add_batch(self, arrays: list[Any], names: list[str]) -> Reply:
        self._outputs.append(_named(names, arrays))
        self._labels.append(arrays[-1])
        return {}, []

    def score(self, _: list[Any]) -> Reply:
        outputs, labels, self._outputs, self._labels = self._outputs, self._labels, [], []
        answer = self._metric(outputs, labels)
        value = as_array(answer)
        if value.size != 1 or value.dtype.kind not in "iuf":
            raise MisuseError(f"it returns {repr(answer)[:80]}, which is not one number")
        return {}, [value]

    def described(self, error: BaseException) -> dict[str, Any]:
        if isinstance(error, MisuseError):
            return {"error": str(error), "frames": []}
        traceback.print_exc()
        frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        return {"error": f"{type(error).__name__}: {error}".removesuffix(": "), "frames": frames}


def _named(names: list[str], arrays: list[Any]) -> dict[str, Any]:
    return {name: arrays[index] for index, name in enumerate(names)}
