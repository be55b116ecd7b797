"""The part of an input's ``Usage`` that takes a program's own sizes and arguments."""

from dataclasses import dataclass

from trt_runner.models.dataflow import FlowNode
from trt_runner.models.pt2.interface import Interface
from trt_runner.models.pt2.program import Program
from trt_runner.models.pt2.symbols import Size
from trt_runner.models.usage import Usage


@dataclass(frozen=True)
class ProgramUsage(Usage):
    program: Program
    interface: Interface

    def dims(self, tensor: str) -> list[Size]:
        return self.program.tensors[tensor].sizes if tensor in self.program.tensors else []

    def indexed(self, node: FlowNode, position: int) -> list[tuple[int | str, int]]:
        size = None if self.spec.dtype == "bool" else self._axis(node.tag, node.operands[position])
        return [(dim, 0)] if size and (dim := self.interface.dim(size)) else []

    def positions(self) -> int | str | None:
        sizes = self.dims(self.compared[1]) if self.compared else []
        size = next((size for size in reversed(sizes) if size != 1), None)
        if not isinstance(size, str):
            return size
        # Behind a strided layer, the size is a formula of the input's axis.
        formula = str(self.interface.dim(size))
        return next((axis for axis in self.interface.ranges if axis in formula), formula)

    def _axis(self, tag: str, tensor: str) -> Size | None:
        """Returns the size of the axis that a node indexes with this tensor."""
        operation = self.program.operations[tag]
        kind, operands, given = operation.kind, operation.operands, operation.arguments
        if kind == "one_hot":
            return given["num_classes"] if type(given.get("num_classes")) is int else None
        is_index = tensor in (*operands.get("indices", ()), *operands.get("index", ()))
        if not (is_index and (sizes := self.dims(operation.reads[0]))):
            return None
        if kind in ("index", "index_put"):
            places = [place for place, each in enumerate(given["indices"]) if "as_none" not in each]
            return sizes[places[operands["indices"].index(tensor)]]
        axis = given.get("dim", 0)
        return sizes[axis % len(sizes)] if type(axis) is int else None
