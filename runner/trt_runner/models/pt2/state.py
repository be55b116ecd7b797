"""Finds the buffers that a program writes, and so carries from one call to the next."""

from trt_runner.models.pt2.operators import MOVES
from trt_runner.models.pt2.program import Operation, Program

_COPIES = ("cat", "clone", "gather", "index", "index_select", "pad", "repeat", "stack")
_VIEWS = MOVES.difference(_COPIES) | {"as_strided", "diagonal", "reshape_as", "view_as"}


def written_by(program: Program) -> list[str]:
    """Returns the names, in the module, of the stored tensors that a call may change."""
    behind = dict(program.stored)
    written = [target for target, _ in write_backs(program)]
    for operation in program.operations.values():
        stored = [behind[name] for name in _destinations(operation) if name in behind]
        written += stored
        source = next(iter(operation.reads), "")
        if source in behind and (operation.kind in _VIEWS or behind[source] in stored):
            behind |= dict.fromkeys(operation.outputs, behind[source])
    return list(dict.fromkeys(written))


def write_backs(program: Program) -> list[tuple[str, str]]:
    """Returns each tensor that a decomposed program replaces after a call, with its new value."""
    specs = (pair for spec in program.signature["output_specs"] for pair in spec.items())
    return [
        (spec.get("buffer_name") or spec["parameter_name"], program.scope[spec["arg"]["name"]])
        for kind, spec in specs
        if kind in ("buffer_mutation", "parameter_mutation")
    ]


def _destinations(operation: Operation) -> list[str]:
    """Returns the operands that it may write. The file does not say which a custom one does."""
    namespace, name, *_ = (*operation.node.operator.split("."), "")
    if namespace != "aten":
        return [] if operation.outputs and not name.endswith("_") else operation.reads
    in_place = name.startswith("__i") if name.endswith("__") else name.endswith("_")
    return (
        next(iter(operation.operands.values()), [])
        if in_place
        else operation.operands.get("out", [])
    )
