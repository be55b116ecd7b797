"""Walks a graph once, and applies each node's shape rule."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.sweep import arithmetic, layers, layout  # noqa: F401 - fill RULES
from trt_runner.models.onnx.sweep.operation import (
    RULES,
    SMALL,
    FailsEverywhereError,
    Operation,
    Tensor,
    UndecidedError,
    static,
)
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard
from trt_runner.models.sweep import Dims, Suspect
from trt_runner.models.vectors import UNKNOWN, Size, Vector, any_of, equal, negated, where

_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)
"""What a rule raises for a node that does not match its operator. A run reports that node."""
_Given = tuple[tuple[str, Dims], ...]
_UNINFERRED = (
    *(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError),
    *(RuntimeError, ValueError),
)


def at_one_shape(
    working: WorkingGraph,
    shapes: Mapping[str, Sequence[int]],
    values: Mapping[str, Sequence[int]] | None = None,
) -> "Propagation":
    """Returns the propagation of one shape of the inputs. Suites ask for the same few."""
    given = (tuple((n, tuple(own)) for n, own in each.items()) for each in (shapes, values or {}))
    return _kept(working, *given)


@functools.lru_cache(maxsize=4)
def _kept(working: WorkingGraph, shapes: _Given, values: _Given) -> "Propagation":
    return Propagation(working, dict(shapes), dict(values), {})


class Propagation:
    """Each tensor's shape, as far as it follows from those of the inputs.

    It lacks those in a Loop, and those after a plugin whose outputs have no declared shape.
    """

    def __init__(
        self,
        working: WorkingGraph,
        shapes: Mapping[str, Dims],
        values: Mapping[str, Dims],
        bounds: Mapping[str, tuple[Size, Size]],
    ) -> None:
        """Takes the inputs' shapes, the shape inputs' values, and the bounds of any indices."""
        self._working, self._opset = working, walk.opset(working.model)
        self._answers: dict[Hashable, tuple[Operation, Sequence[Tensor | None]]] = {}
        self.suspects: list[Suspect] = []
        """In the order in which their nodes run."""
        self.undecided: list[str] = []
        """The tags of the nodes whose shapes only a run can tell or check."""
        self.tensors = {name: _constant(tensor) for name, tensor in working.constants.items()}
        for given in (value for value in working.model.graph.input if value.name in shapes):
            name, element_type = given.name, given.type.tensor_type.elem_type
            own = (0, 1) if element_type == TensorProto.BOOL else None
            self.tensors[name] = Tensor(
                shapes[name], values.get(name) or None, element_type, bounds.get(name, own)
            )
        self._follow(working.model.graph, reached=True)
        self._suspect_empty_outputs(any_of(equal(n, 0) for shape in shapes.values() for n in shape))

    @functools.cached_property
    def shapes(self) -> dict[str, Dims]:
        """Of each tensor whose rank is known."""
        return {name: tensor.shape for name, tensor in self.tensors.items()}

    @functools.cached_property
    def static_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each tensor whose sizes are all known, and the same at every shape."""
        known = self.shapes.items()
        return {n: tuple(static(s)) for n, s in known if Vector not in map(type, s)}

    def static_values(self, name: str) -> list[int] | None:
        """Returns a small tensor's values, flattened, if they are the same at every shape."""
        values = self.tensors[name].values if name in self.tensors else None
        return None if values is None or Vector in map(type, values) else static(values)

    def _suspect_empty_outputs(self, given_none: Size) -> None:
        for output in self._working.outputs:
            shape = tensor.shape if (tensor := self.tensors.get(output)) else ()
            sizes = (size for size in shape if isinstance(size, Vector) and size is not UNKNOWN)
            at = any_of(equal(size, 0) for size in sizes) & negated(given_none)
            if at and (producer := self._working.producers.get(output)):
                self.suspects.append(Suspect(producer.name, "empty", at, output))

    def _follow(self, graph: GraphProto, reached: Size) -> None:
        """Applies the rules to a graph, which may run at the shapes where ``reached`` holds."""
        for node in graph.node:
            if all(name in self.tensors for name in node.output):
                continue
            if node.op_type == "If":
                outputs = self._follow_branches(node, reached)
            else:
                op, outputs = self._answer(node)
                for kind, condition in op.suspects:
                    shown = node.input[0] if kind == "empty" else node.output[0]
                    if at := condition if reached is True else condition & reached:
                        self.suspects.append(Suspect(node.name, kind, at, shown))
                self.undecided += [] if op.decided else [node.name]
            pairs = zip(node.output, outputs, strict=False)
            self.tensors.update((name, tensor) for name, tensor in pairs if name and tensor)

    def _answer(self, node: NodeProto) -> tuple[Operation, Sequence[Tensor | None]]:
        """Applies a node's rule. Layers are alike, so most nodes repeat an earlier answer."""
        operands = tuple(map(self.tensors.get, node.input))
        op = Operation(node, self._opset, operands)
        if node.domain not in walk.STANDARD_DOMAINS or node.op_type not in RULES:
            return op, self._without_rule(op)
        attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
        given = tuple(map(bool, node.input))
        question = node.op_type, attributes, operands, given, len(node.output)
        if question not in self._answers:
            try:
                made = RULES[node.op_type](op)
            except FailsEverywhereError:
                made = []
            except (UndecidedError, *_MALFORMED):
                return op, self._without_rule(op)
            self._answers[question] = op, [made] if isinstance(made, Tensor) else made
        return self._answers[question]

    def _without_rule(self, op: Operation) -> list[Tensor | None]:
        """Returns the sizes that the file declares, or that ONNX's own inference passes on."""
        node, working = op.node, self._working
        read = {name: self.tensors.get(name) for name in walk.reads(node)}
        known = {name: tensor for name, tensor in read.items() if tensor}
        sizes = [size for t in known.values() for size in (*t.shape, *(t.values or ()))]
        symbols = {str(id(size)): size for size in sizes if isinstance(size, Vector)}
        if not is_standard(node):
            types = {value.name: value.type for value in working.model.graph.value_info}
        else:
            types = self._inferred(node, known) if len(known) == len(read) else {}
        outputs = [_described(types.get(name), symbols) for name in node.output]
        # What is the same at every shape is checked by any one run.
        made = [size for tensor in outputs for size in (tensor.shape if tensor else [UNKNOWN])]
        op.decided = len(known) == len(read) and not symbols and UNKNOWN not in made
        return outputs

    def _inferred(self, node: NodeProto, read: Mapping[str, Tensor]) -> dict[str, TypeProto]:
        types, values = {}, {}
        for name, tensor in read.items():
            element_type = self._working.element_type(name)
            dims = [size if isinstance(size, int) else str(id(size)) for size in tensor.shape]
            types[name] = helper.make_tensor_type_proto(element_type, dims)
            with suppress(UndecidedError, *_MALFORMED):
                if tensor.values is not None:
                    shape, numbers = static(tensor.shape), static(tensor.values)
                    values[name] = helper.make_tensor(name, element_type, shape, numbers)
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opset)
            opsets = list(self._working.model.opset_import)
            return onnx.shape_inference.infer_node_outputs(
                schema, node, types, values, opset_imports=opsets
            )
        except _UNINFERRED:
            return {}

    def _follow_branches(self, node: NodeProto, reached: Size) -> Sequence[Tensor | None]:
        given = self.tensors.get(node.input[0])
        condition = given.values[0] if given and given.values else UNKNOWN
        results = []
        for name, taken in (("then_branch", condition), ("else_branch", negated(condition))):
            if taken:
                branch = walk.attribute(node, name)
                self._follow(branch, reached if taken is UNKNOWN else reached & taken)
                results.append([self.tensors.get(value.name) for value in branch.output])
        if len(results) == 1:
            return results[0]
        outputs = [_either(condition, *pair) for pair in zip(*results, strict=False)]
        if not all(tensor and UNKNOWN not in tensor.shape for tensor in outputs):
            self.undecided.append(node.name)
        return outputs


def _either(condition: Size, first: Tensor | None, second: Tensor | None) -> Tensor | None:
    if not (first and second and len(first.shape) == len(second.shape)):
        return None
    pick = functools.partial(where, condition)
    shape = tuple(map(pick, first.shape, second.shape))
    if first.values is None or second.values is None or first.shape != second.shape:
        return Tensor(shape)
    return Tensor(shape, tuple(map(pick, first.values, second.values)), first.element_type)


def _constant(tensor: TensorProto) -> Tensor:
    shape = tuple(tensor.dims)
    if math.prod(shape) > SMALL or uses_external_data(tensor):
        return Tensor(shape)
    values = numpy_helper.to_array(tensor)
    if values.dtype.kind not in "biuf":
        return Tensor(shape)
    return Tensor(shape, tuple(values.ravel().tolist()), tensor.data_type)


def _described(kind: TypeProto | None, symbols: Mapping[str, Size]) -> Tensor | None:
    if (dims := walk.dims_of(kind)) is None:
        return None
    return Tensor(tuple(d if isinstance(d, int) else symbols.get(d or "", UNKNOWN) for d in dims))
