"""A program's graph apart from the names of its nodes, which any edit of its code may change."""

import json
import math
from collections.abc import Mapping
from typing import Any

from trt_runner.models.graph import Structure
from trt_runner.models.pt2.archive import Archive
from trt_runner.models.pt2.interface import Interface
from trt_runner.models.pt2.program import Program
from trt_runner.models.pt2.state import write_backs

_NO_WEIGHTS = ("int32", "int64", "bool")
_NOT_COMPUTED = ("metadata", "tensor_values", "sym_int_values")


def structure_of(archive: Archive, program: Program, interface: Interface) -> Structure:
    constants = {name for name, stored in program.stored.items() if stored in archive.tensors}
    operations = program.operations.values()
    numbers = {name: number for number, name in enumerate(program.producers)}

    def label(name: str) -> int | str | None:
        return None if name in constants else numbers.get(name, name)

    wiring = (
        tuple((name, program.tensors[name].dtype) for name in program.inputs),
        tuple((name, label(output.tensor)) for name, output in interface.outputs.items()),
        tuple((target, label(value)) for target, value in write_backs(program)),
        tuple(
            (each.node.operator, json.dumps(_nameless(each.arguments)), *map(label, each.reads))
            for each in operations
        ),
    )
    # What a pickle holds, or what the repository's own operator does, would go unseen.
    hidden = (
        program.custom
        or constants != program.stored.keys()
        or any(output.tensor in constants for output in interface.outputs.values())
    )
    return Structure(
        [
            (each.node.operator, tuple(i for i, name in enumerate(each.reads) if name in constants))
            for each in operations
        ],
        [(name, each.tag) for each in operations for name in each.reads if name in constants],
        None if hidden else wiring,
        {name for name in constants if is_weight(program, name)},
        {each.tag for each in operations if each.kind == "embedding"},
    )


def is_weight(program: Program, name: str) -> bool:
    return program.tensors[name].dtype not in _NO_WEIGHTS and elements_of(program, name) > 1


def elements_of(program: Program, constant: str) -> int:
    return math.prod(size or 0 for size in program.tensors[constant].example)


def _nameless(value: Any, *, in_body: bool = False) -> Any:
    """A body keeps its names, since nothing else tells how its nodes are connected."""
    if isinstance(value, list):
        return [_nameless(item, in_body=in_body) for item in value]
    if not isinstance(value, Mapping):
        return value
    in_body |= "graph" in value
    return {
        key: _nameless(item, in_body=in_body) if in_body or key not in ("name", "as_name") else None
        for key, item in value.items()
        if not (in_body and key in _NOT_COMPUTED)
    }
