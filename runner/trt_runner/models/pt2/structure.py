"""A program's graph apart from the names of its nodes, which any edit of its code may change."""

import json
from collections.abc import Mapping
from typing import Any

from trt_runner.models.graph import Structure
from trt_runner.models.pt2.archive import Archive
from trt_runner.models.pt2.interface import Interface
from trt_runner.models.pt2.program import Program

_NOT_COMPUTED = ("metadata", "tensor_values", "sym_int_values")


def structure_of(archive: Archive, program: Program, interface: Interface) -> Structure:
    constants = {name for name, stored in program.stored.items() if stored in archive.tensors}
    operations = program.operations.values()
    numbers = {name: n for n, name in enumerate(o for each in operations for o in each.outputs)}

    def label(name: str) -> int | str | None:
        return None if name in constants else numbers.get(name, name)

    wiring = (
        tuple((name, program.tensors[name].dtype) for name in program.inputs),
        tuple((name, label(output.tensor)) for name, output in interface.outputs.items()),
        tuple((target, label(value)) for target, value in program.write_backs()),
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
        {name for name in constants if program.is_weight(name)},
        {each.tag for each in operations if each.kind == "embedding"},
    )


def _nameless(value: Any, *, in_body: bool = False) -> Any:
    """Returns arguments without names, but for a body's, which alone connect its nodes."""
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
