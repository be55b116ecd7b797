"""Describes a program as an ``Outline``."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from trt_runner.models.outline import (
    COMPUTED,
    MOST_VALUES,
    Outline,
    OutlineNode,
    input_node,
    output_node,
    setting,
)
from trt_runner.models.pt2.archive import DTYPES
from trt_runner.models.pt2.interface import Interface
from trt_runner.models.pt2.operators import flow_node
from trt_runner.models.pt2.program import Operation, Program

_DEFAULTS: dict[str, Hashable] = {
    **dict.fromkeys(("stride", "dilation", "groups", "alpha", "beta", "step"), 1),
    **dict.fromkeys(("padding", "output_padding", "dropout_p"), 0),
    **dict.fromkeys(("ceil_mode", "keepdim", "is_causal", "enable_gqa", "sparse"), False),
    "eps": 1e-5,
    "approximate": "none",
    "padding_idx": -1,
    "negative_slope": 0.01,
    "type": "float32",
}
"""A program leaves out trailing arguments that have their default, and has no schemas."""
_NO_EFFECT = ("cudnn_enable", "cudnn_enabled", "device", "pin_memory", "layout", "momentum")
_ASSERTIONS = ("assert", "sym_constrain")


def outline_of(
    program: Program, interface: Interface, value: Callable[[str], Any | None]
) -> Outline:
    def rank(tensor: str) -> int | None:
        return len(program.tensors[tensor].sizes) if tensor in program.tensors else None

    def nodes() -> Iterator[OutlineNode]:
        every = [each for outer in program.operations.values() for each in outer.with_inner()]
        known = {*program.stored, *(name for each in every for name in each.outputs)}
        # A branch or a body has inputs of its own.
        given = [name for each in every for name in each.reads if name not in known]
        yield from (input_node(name, name) for name in dict.fromkeys([*program.inputs, *given]))
        yield from (_node(e, program, value) for e in every if not e.kind.startswith(_ASSERTIONS))
        yield from (output_node(output.tensor, name) for name, output in interface.outputs.items())

    return Outline(nodes(), value, rank)


def _node(operation: Operation, program: Program, value: Callable[[str], Any]) -> OutlineNode:
    given, defaults = dict[str, Hashable](), dict(_DEFAULTS)
    reads, weights = list[str](), list[str]()
    for key, argument in operation.arguments.items():
        names = operation.operands.get(key, [])
        stored = [name for name in names if name in program.stored and name in program.tensors]
        reads += [name for name in names if name not in stored]
        if stored:
            given[key] = setting(key, [_constant(name, program, value) for name in stored])
            weights += [name for name in stored if program.is_weight(name)]
            if program.is_weight(stored[0]):
                given["type"] = program.tensors[stored[0]].dtype
        elif names and not isinstance(argument, list):
            defaults[key] = COMPUTED
        elif key == "dtype":
            given[key] = DTYPES.get(argument, argument)
        elif key not in _NO_EFFECT and (plain := _plain(argument)) != [COMPUTED] * len(names):
            given[key] = setting(key, plain)
    # Nothing else connects a body to its node.
    reads += [name for last in operation.inner[-1:] for name in last.outputs]
    flow = flow_node(operation)
    return OutlineNode(
        operation.node,
        flow.operator,
        list(enumerate(reads)),
        operation.outputs,
        {key: each for key, each in given.items() if each != defaults.get(key)},
        defaults,
        weights,
        operation.tag,
        moves=flow.moved is not None and not weights,
        reads_only_shape=flow.reads_only_shape,
        has_subgraphs=bool(operation.inner),
        custom=program.is_custom(operation),
    )


def _constant(name: str, program: Program, value: Callable[[str], Any]) -> object:
    is_small = not program.is_weight(name) and program.elements(name) <= MOST_VALUES
    is_learned = name in program.parameters or name.endswith(("weight", "bias"))
    if is_small and not is_learned and (values := value(name)) is not None:
        return values.ravel().tolist()
    return f"of shape {program.tensors[name].example}"


def _plain(argument: Any) -> Any:
    """Returns a stored argument with no names in it."""
    if isinstance(argument, list):
        return list(map(_plain, argument))
    if isinstance(argument, Mapping):
        numbers = (argument[key] for key in ("as_int", "as_float", "as_bool") if key in argument)
        return None if "graph" in argument else next(numbers, COMPUTED)
    return argument
