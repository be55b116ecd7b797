"""Works out from a program's graph which values an input may take."""

from collections.abc import Iterator
from dataclasses import dataclass

from trt_runner.models.domains import (
    Domain,
    EmbeddingTable,
    Usage,
    is_pixel_scale,
    may_count,
    unindexed_domain,
)
from trt_runner.models.facts import TensorSpec
from trt_runner.models.pt2.archive import DTYPES
from trt_runner.models.pt2.interface import Interface
from trt_runner.models.pt2.operators import COMPARES, MOVES
from trt_runner.models.pt2.program import Operation, Program
from trt_runner.models.pt2.symbols import Size

_DATA = ("self", "input", "tensors")


def domain_of(spec: TensorSpec, program: Program, interface: Interface) -> Domain:
    uses = list(_uses(spec.name, program))
    tables = tuple(
        EmbeddingTable(dim, scale, offset)
        for operation, tensor, scale, offset in (uses if spec.dtype != "bool" else ())
        if (size := _indexed(operation, tensor, program)) and (dim := interface.dim(size))
    )
    usage = _Usage(spec.name, program, interface)
    if tables:
        return Domain(tables, usage=usage)
    readers = [use[0] for use in uses]
    switches = any(
        DTYPES.get(each.arguments.get("dtype", 0)) == "bool"
        or (each.kind == "rsub" and each.arguments.get("other") == 1)
        for each in readers
        if each.kind in ("rsub", "to", "to_copy")
    )
    gates = any(
        each.kind in COMPARES or (each.kind == "mul" and len({*each.reads} - {*program.stored}) > 1)
        for each in readers
    )
    counts = may_count(spec) and usage.positions() is not None
    return unindexed_domain(spec, usage, switches=switches, gates=gates, counts=counts)


@dataclass(frozen=True)
class _Usage(Usage):
    name: str
    program: Program
    interface: Interface

    def _readers(self) -> Iterator[Operation]:
        """Yields each node that its values reach, in the order of running."""
        own = {self.name}
        for operation in self.program.operations.values():
            if own.intersection(operation.reads) and not operation.kind.startswith("sym_"):
                own.update(operation.outputs)
                yield operation

    def positions(self) -> int | str | None:
        counting: dict[str, Size] = {}
        for each in self.program.operations.values():
            if each.kind == "arange" and (made := self.program.tensors.get(each.outputs[0])):
                counting[each.outputs[0]] = made.sizes[0]
            elif each.kind in MOVES and each.reads and each.reads[0] in counting:
                counting |= dict.fromkeys(each.outputs, counting[each.reads[0]])
        orders = (each for each in self._readers() if each.kind in ("ge", "gt", "le", "lt"))
        size = next((counting[n] for each in orders for n in each.reads if n in counting), None)
        if not isinstance(size, str):
            return size
        # Behind a strided layer, the size is a formula of the input's axis.
        formula = str(self.interface.dim(size))
        return next((axis for axis in self.interface.ranges if axis in formula), formula)

    def padding_token(self) -> int | None:
        readers = (use[0] for use in _uses(self.name, self.program))
        others = (e.arguments.get("other") for e in readers if e.kind in ("eq", "gt", "ne"))
        return next((other for other in others if type(other) is int), None)

    def scales_pixels(self) -> bool:
        for each in self._readers():
            other = each.arguments.get("other")
            if each.kind in ("div", "mul") and isinstance(other, int | float) and other:
                divisor = other if each.kind == "div" else 1 / other
                if is_pixel_scale(divisor) or is_pixel_scale(1 / divisor):
                    return divisor > 1
        return False


def _uses(name: str, program: Program) -> Iterator[tuple[Operation, str, int, int]]:
    """Each node that reads the input's values, with the tensor and the scale and offset so far."""
    pending, seen = [(name, 1, 0)], {name}
    while pending:
        tensor, scale, offset = pending.pop()
        for operation in program.consumers.get(tensor, []):
            yield operation, tensor, scale, offset
            if onward := _through(operation, tensor, scale, offset):
                pending += [(made, *onward) for made in operation.outputs if made not in seen]
                seen.update(operation.outputs)


def _through(operation: Operation, tensor: str, scale: int, offset: int) -> tuple[int, int] | None:
    kind, other = operation.kind, operation.arguments.get("other")
    if not any(tensor in operation.operands.get(key, ()) for key in _DATA):
        return None
    if kind in MOVES or kind in ("masked_fill", "where"):
        return scale, offset
    if type(other) is not int:
        return None
    if kind == "mul" and other > 0:
        return scale * other, offset * other
    return {"add": (scale, offset + other), "sub": (scale, offset - other)}.get(kind)


def _indexed(operation: Operation, tensor: str, program: Program) -> Size | None:
    """The size of the axis that this operand indexes."""
    kind, operands, given = operation.kind, operation.operands, operation.arguments
    if kind == "one_hot":
        return given["num_classes"] if type(given.get("num_classes")) is int else None
    if tensor not in (*operands.get("indices", ()), *operands.get("index", ())):
        return None
    if not (table := program.tensors.get(operation.reads[0])) or not table.sizes:
        return None
    if kind in ("index", "index_put"):
        places = [place for place, each in enumerate(given["indices"]) if "as_none" not in each]
        return table.sizes[places[operands["indices"].index(tensor)]]
    axis = given.get("dim", 0)
    return table.sizes[axis % len(table.sizes)] if type(axis) is int else None
