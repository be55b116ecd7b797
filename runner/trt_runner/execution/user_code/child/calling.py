"""Calls the user's model, and takes its answer apart into named arrays."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .importing import MisuseError


class Model:
    """A PyTorch module, which gets tensors, or any other callable, which gets arrays."""

    def __init__(self, model: Any, arguments: dict[str, Any] | None = None) -> None:
        """``arguments`` are those that a program was exported with."""
        if not callable(model):
            raise MisuseError(
                f"it returns {type(model).__name__}, which is no torch.nn.Module or other callable"
            )
        # Only a model that has imported PyTorch can be one of its modules.
        torch = sys.modules.get("torch")
        self._torch: Any = torch if torch and isinstance(model, torch.nn.Module) else None
        self._model, self._arguments = model, arguments
        self.was_training = bool(self._torch and model.training)
        self._weights = list(model.parameters()) if self._torch else []
        if self._torch:
            self._leave_training()

    @property
    def weight_types(self) -> list[str]:
        return sorted({str(weight.dtype) for weight in self._weights})

    def copy(self) -> Model | None:
        """Returns a module with its own state and the same weights. None for any other model."""
        if not self._torch:
            return None
        shared = {id(weight): weight for weight in self._weights if weight.requires_grad}
        try:
            return Model(copy.deepcopy(self._model, shared), self._arguments)
        except (RuntimeError, TypeError):
            return None

    def __call__(self, feed: dict[str, Any]) -> Any:
        if not self._torch:
            return self._call(self._model, feed)
        with self._torch.no_grad():
            try:
                return self._forward(feed, own_types=False)
            except (RuntimeError, ValueError) as error:
                # A file often keeps FP32 or INT32 inputs where the module takes FP16 or INT64.
                try:
                    return self._forward(feed, own_types=True)
                except (RuntimeError, ValueError):
                    if self.weight_types in ([], ["torch.float32"]):
                        raise error from None
                    raise

    def _leave_training(self) -> None:
        try:
            self._model.eval()
        except NotImplementedError:
            # The module of an exported program has its mode built in.
            self.was_training = False

    def _forward(self, feed: dict[str, Any], *, own_types: bool) -> Any:
        torch = self._torch
        device = self._weights[0].device if self._weights else "cpu"
        floats = next((w.dtype for w in self._weights if w.is_floating_point()), torch.float32)
        tensors = {}
        for name, array in feed.items():
            dtype = None
            if own_types:
                dtype = {"f": floats, "i": torch.int64}.get(array.dtype.kind)
            tensors[name] = torch.tensor(array, dtype=dtype, device=device)
        return self._call(self._model.forward, tensors)

    def _call(self, function: Any, inputs: dict[str, Any]) -> Any:
        if self._arguments:
            args, kwargs = (_filled(self._arguments[k], inputs) for k in ("positional", "keywords"))
            if _takes(function, self._arguments["names"], args, kwargs):
                return self._model(*args, **kwargs)
        if _skips_parameters(function, list(inputs)):
            return self._model(**inputs)
        return self._model(*inputs.values())


def _filled(argument: list[Any], inputs: dict[str, Any]) -> Any:
    kind, content = argument
    if kind in ("input", "constant"):
        return inputs[content] if kind == "input" else content
    if kind == "dict":
        return {key: _filled(item, inputs) for key, item in content}
    items = [_filled(item, inputs) for item in content]
    return tuple(items) if kind == "tuple" else items


def _takes(function: Any, names: list[str], args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether it has the exported parameters, unlike a wrapper that takes the tensors in a row."""
    try:
        signature = inspect.signature(function)
        signature.bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return list(signature.parameters)[: len(args)] == names


def _skips_parameters(function: Any, names: list[str]) -> bool:
    """Whether the inputs name its parameters in order, and pass over only optional ones.

    So ``attention_mask`` does not land in the ``past_key_values`` that comes before it.
    """
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return False
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    in_order = [p.name for p in named if p.name in names] == names
    return in_order and all(p.name in names or p.default is not p.empty for p in named)


def leaves(answer: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yields each tensor, under a name such as ``logits``, ``1`` or ``hidden_states.0``."""
    if hasattr(answer, "__array__") or _is_numbers(answer):
        yield ".".join(path), answer
    else:
        for key, value in _parts(answer):
            yield from leaves(value, (*path, str(key)))


def as_array(tensor: Any) -> Any:
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu()
        # NumPy has no BF16.
        tensor = (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()
    return np.asarray(tensor)


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list) and value:
        return all(map(_is_numbers, value)) and not hasattr(value[0], "__array__")
    return isinstance(value, numbers.Number)


def _parts(answer: Any) -> list[tuple[Any, Any]]:
    """Returns a container's keys and items. None or a string, which hold no tensors, have none."""
    if isinstance(answer, Mapping):
        return list(answer.items())
    if hasattr(answer, "_asdict"):
        return list(answer._asdict().items())
    if dataclasses.is_dataclass(answer):
        return [(field.name, getattr(answer, field.name)) for field in dataclasses.fields(answer)]
    # Hugging Face's KV caches are no sequences, but give each layer's tensors in turn.
    if hasattr(answer, "__iter__") and not isinstance(answer, (str, bytes, set)):
        return list(enumerate(answer))
    return []
