"""Makes a program compute in FP16 or BF16, as ``model.half()`` would, behind the same interface.

Torch-TensorRT's own autocast fails on any node that gives a size or several tensors.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Collection
from typing import Any

import torch

HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_FILLS = ("clamp", "fill", "full", "scalar_tensor", "where")
_MASKING = 1e8


def convert(program: Any, low: Any, kept: Collection[str]) -> None:
    """Converts it in place. Lowering traces it again, and so works out each tensor's type."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            _convert_graph(module.graph, low, kept, top=module is program.graph_module)
            module.recompile()
    returned, specs = program.graph.output_node().args[0], program.graph_signature.output_specs
    for place, spec in enumerate(specs):
        if isinstance(returned[place], torch.fx.Node):
            spec.arg.name = returned[place].name


def fitted(node: Any, low: Any, argument: Any) -> Any:
    """Returns an argument, with a masking number such as FP32's lowest fitted into ``low``."""
    if type(argument) not in (int, float) or not math.isfinite(argument):
        return argument
    largest = torch.finfo(low).max
    fills = any(word in str(node.target) for word in _FILLS)
    # A positive integer may be a size.
    is_value = isinstance(argument, float) or argument < 0
    masks = is_value and (fills or abs(argument) >= _MASKING)
    if _is_fp32(node) and abs(argument) > largest and masks:
        return math.copysign(largest, argument)
    return argument


def _convert_graph(graph: Any, low: Any, kept: Collection[str], *, top: bool) -> None:
    wide: set[Any] = set()
    """The nodes whose FP32 result stays FP32, and is cast for each reader that is not kept."""
    casts: dict[tuple[Any, Any], Any] = {}

    def as_type(reader: Any, dtype: Any, source: Any) -> Any:
        if not _is_fp32(source) or (source in wide) == (dtype == torch.float32):
            return source
        if (source, dtype) not in casts:
            with graph.inserting_before(reader):
                casts[source, dtype] = _cast(graph, source, dtype)
        return casts[source, dtype]

    def lowered(node: Any, argument: Any) -> Any:
        is_type = argument is torch.float32 and node not in wide
        return low if is_type else fitted(node, low, argument)

    for node in list(graph.nodes):
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.op in ("placeholder", "get_attr") or node.target is operator.getitem:
            if (top and node.op == "placeholder") or wide.intersection(node.all_input_nodes):
                wide.add(node)
        else:
            # A block's own nodes are kept or not, so it takes and gives the lower precision.
            is_block = isinstance(node.target, torch._ops.HigherOrderOperator)
            is_kept = node.name in kept or _gives_complex(node)
            stays = top if node.op == "output" else is_kept and not is_block
            is_source = not any(map(_is_fp32, node.all_input_nodes)) and not is_block
            cast = functools.partial(as_type, node, torch.float32 if stays else low)
            arguments = torch.fx.node.map_arg((node.args, node.kwargs), cast)
            if stays or is_source:
                wide.add(node)
            if not stays:
                arguments = torch.fx.node.map_aggregate(arguments, functools.partial(lowered, node))
            node.args, node.kwargs = arguments


def _cast(graph: Any, source: Any, dtype: Any) -> Any:
    fake = source.meta["val"].to(dtype)
    cast = graph.call_function(torch.ops.aten.to.dtype, (source, dtype))
    cast.meta.update(source.meta, val=fake)
    if not any(isinstance(size, torch.SymInt) for size in fake.shape):
        return cast
    # Next to a fallback, a cast may lead from an engine's input straight to its output. With a
    # dynamic axis Torch-TensorRT has no converter for that, so a node that does nothing follows.
    same = graph.call_function(torch.ops.aten.permute.default, (cast, list(range(fake.dim()))))
    same.meta.update(cast.meta)
    return same


def _gives_complex(node: Any) -> bool:
    """Whether it is an FFT or the like, which has no form in the lower precision."""
    return bool(getattr(node.meta.get("val"), "dtype", None) == torch.complex64)


def _is_fp32(node: Any) -> bool:
    return bool(getattr(node.meta.get("val"), "dtype", None) == torch.float32)
