"""Runs and times a compiled module."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .loading import as_call, user_inputs
from .trt_log import raising_logged_errors


def why_unusable() -> str:
    """Returns why this PyTorch cannot use the GPU, or nothing if it can.

    One that has no kernels for the GPU's architecture still calls CUDA available.
    """
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (AssertionError, RuntimeError) as error:
        return str(error).strip().partition("\n")[0]
    return ""


def allow_tf32(allowed: bool) -> None:
    """Sets TF32 for PyTorch's own convolutions, which ``disable_tf32`` does not reach."""
    torch.backends.cudnn.allow_tf32 = allowed


class Engine:
    def __init__(self, program: Any, module: Any, device: str, *, tf32: bool) -> None:
        self._program, self._module, self._device, self._tf32 = program, module, device, tf32
        held = (value for part in module.modules() for value in vars(part).values())
        self._exported = _with_copies([*module.buffers(), *held])
        self._changed: list[tuple[Any, Any]] = []
        for part in module.modules():
            # By default RTX swaps in a kernel for the shape whenever that has been compiled.
            if settings := getattr(part, "runtime_settings", None):
                eager = settings.merge(dynamic_shapes_kernel_specialization_strategy="eager")
                part.runtime_settings = eager

    def run(self, feed: dict[str, Any], places: list[int], resume: bool) -> list[Any]:
        """Runs one call: from the exported state like the reference, unless it is to ``resume``."""

        def tensor(name: str, fake: Any) -> Any:
            return torch.tensor(feed[name]).to(self._device, fake.dtype)

        inputs = user_inputs(self._program, tensor)
        self._call, before = as_call(self._program, inputs), self._exported + _with_copies(inputs)
        _restore([] if resume else _changed(self._exported))
        with self._running():
            made = pytree.tree_leaves(self._forward())
        self._changed = _changed(before)
        return [made[place] for place in places]

    def time(self) -> float:
        """Returns the milliseconds of one call on the last inputs, from the exported state."""
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        _restore(self._changed)
        with self._running():
            start.record()
            self._forward()
            stop.record()
        return float(start.elapsed_time(stop))

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Waits for the device at both ends, so that no copy is timed and no error comes late."""
        allow_tf32(self._tf32)
        wait = torch.get_device_module(self._device).synchronize
        with torch.no_grad(), raising_logged_errors():
            wait()
            yield
            wait()

    def _forward(self) -> Any:
        return self._module(*self._call[0], **self._call[1])


def _with_copies(values: list[Any]) -> list[tuple[Any, Any]]:
    return [(value.detach(), value.detach().clone()) for value in values if torch.is_tensor(value)]


def _changed(tensors: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    return [(tensor, copy) for tensor, copy in tensors if not torch.equal(tensor, copy)]


def _restore(tensors: list[tuple[Any, Any]]) -> None:
    for tensor, copy in tensors:
        tensor.copy_(copy)
