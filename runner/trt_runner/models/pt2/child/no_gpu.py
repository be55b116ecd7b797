"""Lets Torch-TensorRT's own ``compile`` build its engines on a machine that has no GPU.

This replaces private functions, so it is used only with the versions that were tested.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

_CAPABILITY = 8, 9
_MEMORY = 24 * 2**30


def answer_device_questions() -> None:
    """Answers what Torch-TensorRT asks even on import, only to choose what to compile for."""
    major, minor = _CAPABILITY
    device = SimpleNamespace(name="no GPU", major=major, minor=minor, total_memory=_MEMORY)
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_capability = lambda *_, **__: _CAPABILITY
    torch.cuda.get_device_properties = lambda *_, **__: device
    torch.cuda.mem_get_info = lambda *_, **__: (_MEMORY, _MEMORY)


@contextlib.contextmanager
def building_only(
    built: Callable[[Any, Any, int], None], rejected: Callable[[BaseException], None]
) -> Iterator[None]:
    """Makes ``compile`` build each part without loading it, and leave it in the module.

    ``built`` gets the part, the inputs that it was built for, and its plan's size.
    """
    from torch_tensorrt.dynamo import _compiler
    from torch_tensorrt.dynamo.lowering import _decompositions

    assert_aliased, all_built = _compiler.assert_predicted_kv_aliased, True

    def convert(part: Any, inputs: Any, settings: Any, **_: Any) -> Any:
        nonlocal all_built
        try:
            size, part.aliased_io = _build(part, inputs, settings)
        except Exception as error:
            all_built = False
            rejected(error)
        else:
            built(part, inputs, size)
        part.set_output_tensors_as_unowned = lambda _: None
        return part

    def assert_aliased_if_built(*args: Any, **kwargs: Any) -> None:
        """Checks that a cache which is written in place is an engine's input and its output."""
        if all_built:
            assert_aliased(*args, **kwargs)

    def on_cpu(_: Any) -> Any:
        return torch.device("cpu")

    with (
        mock.patch.object(_compiler, "convert_module", convert),
        mock.patch.object(_compiler, "assert_predicted_kv_aliased", assert_aliased_if_built),
        mock.patch.object(_compiler, "to_torch_device", on_cpu),
        mock.patch.object(_decompositions, "to_torch_device", on_cpu),
    ):
        yield


def _build(part: Any, inputs: Any, settings: Any) -> tuple[int, dict[str, Any]]:
    """Returns a plan's size and aliases. It follows ``TRTInterpreter.run`` up to the loading."""
    from torch_tensorrt.dynamo.conversion._conversion import infer_module_output_dtypes
    from torch_tensorrt.dynamo.conversion._TRTInterpreter import TRTInterpreter

    types = infer_module_output_dtypes(part, truncate_double=settings.truncate_double)
    interpreter = TRTInterpreter(part, inputs, output_dtypes=types, compilation_settings=settings)
    interpreter._construct_trt_network_def()
    config = interpreter._populate_trt_builder_config()
    if (plan := interpreter.builder.build_serialized_network(interpreter.ctx.net, config)) is None:
        raise RuntimeError("the builder gave no engine")
    return int(plan.nbytes), dict(interpreter._aliased_io)
