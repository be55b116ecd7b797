"""A program's graph as plain data.

An input goes by its own name, a stored tensor by its name in the module, and a computed one by
``%name``, as FX prints it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from trt_ci.results import Node
from trt_runner.models.frames import frames_of
from trt_runner.models.pt2.archive import DTYPES, Archive, Json
from trt_runner.models.pt2.symbols import Size

_STORED = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}
_WRAPPERS = ("higher_order.wrap_with_set_grad_enabled", "higher_order.wrap_with_autocast")
_INDEX_TYPES = ("int32", "int64", "bool")
_BUILT_IN = ("aten", "prims", "higher_order")


@dataclass(frozen=True)
class Tensor:
    dtype: str
    sizes: list[Size]
    example: list[int | None]
    """Its shape at the export's example inputs."""


@dataclass(frozen=True)
class Operation:
    node: Node
    operands: dict[str, list[str]]
    """The tensors and sizes that it reads, by the names of its operator's parameters."""
    arguments: dict[str, Any]
    """Each argument as it is stored, without its type."""
    outputs: list[str]
    inner: list["Operation"]
    """Those in its branches or its body."""

    @property
    def tag(self) -> str:
        return self.node.name

    @property
    def kind(self) -> str:
        """``add`` for ``aten.add.Tensor``, and for ``aten.add_.Scalar`` too."""
        namespace, _, rest = self.node.operator.partition(".")
        return rest.partition(".")[0].strip("_") if namespace == "aten" else self.node.operator

    @property
    def reads(self) -> list[str]:
        return [name for names in self.operands.values() for name in names]

    def with_inner(self) -> Iterator["Operation"]:
        yield self
        yield from (each for operation in self.inner for each in operation.with_inner())


class Program:
    def __init__(self, archive: Archive) -> None:
        module = archive.program["graph_module"]
        self.signature, self.tensors = module["signature"], dict[str, Tensor]()
        self.inputs: list[str] = []
        self.stored: dict[str, str] = {}
        """Each stored tensor's name in the archive."""
        self.parameters: set[str] = set()
        """The stored tensors that training changes."""
        self.in_file: dict[str, str] = {}
        """The name of each tensor's node, once the program is loaded."""
        self.custom: set[str] = set()
        """The namespaces of the operators that PyTorch itself lacks."""
        self.scope = self._placeholders()
        self.operations = {each.tag: each for each in self._read(module["graph"], self.scope)}

    def elements(self, constant: str) -> int:
        return math.prod(size or 0 for size in self.tensors[constant].example)

    def is_weight(self, constant: str) -> bool:
        """Whether it holds several values, and no indices."""
        return self.tensors[constant].dtype not in _INDEX_TYPES and self.elements(constant) > 1

    def is_custom(self, operation: Operation) -> bool:
        return operation.node.operator.partition(".")[0] in self.custom

    def write_backs(self) -> list[tuple[str, str]]:
        """Returns each tensor that a decomposed program replaces after a call, and its value."""
        specs = (pair for spec in self.signature["output_specs"] for pair in spec.items())
        return [
            (spec.get("buffer_name") or spec["parameter_name"], self.scope[spec["arg"]["name"]])
            for kind, spec in specs
            if kind in ("buffer_mutation", "parameter_mutation")
        ]

    def _placeholders(self) -> dict[str, str]:
        specs = [next(iter(spec.items())) for spec in self.signature["input_specs"]]
        self.inputs = [
            spec["arg"]["as_tensor"]["name"]
            for kind, spec in specs
            if kind == "user_input" and "as_tensor" in spec["arg"]
        ]
        scope = {name: name for name in self.inputs}
        for kind, spec in specs:
            if kind in _STORED:
                name, target = spec["arg"]["name"], spec[_STORED[kind]]
                scope[name] = name if target in self.inputs else target
                self.stored[scope[name]] = target
                if kind == "parameter":
                    self.parameters.add(scope[name])
        self.in_file |= {ours: theirs for theirs, ours in scope.items()}
        return scope

    def _read(self, graph: Json, scope: dict[str, str], prefix: str = "%") -> list[Operation]:
        """Reads a graph. ``scope`` has our name for each of its tensors, and gets the new ones."""
        operations = []
        for node in graph["nodes"]:
            operator = node["target"].removeprefix("torch.ops.")
            given = {each["name"] or str(n): each["arg"] for n, each in enumerate(node["inputs"])}
            bodies = [arg["as_graph"]["graph"] for arg in given.values() if "as_graph" in arg]
            operands = {
                key: [scope.get(name, name) for name in names]
                for key, arg in given.items()
                if (names := list(names_in(arg)))
            }
            outputs = list(names_in(node["outputs"]))
            if operator in _WRAPPERS:
                # A `with torch.no_grad()` block only groups nodes, and may hold the whole model.
                [body], read = bodies, (name for names in operands.values() for name in names)
                own = dict(zip(names_in(body["inputs"]), read, strict=True))
                operations += self._read(body, own, prefix)
                scope |= zip(outputs, (own[n] for n in names_in(body["outputs"])), strict=False)
                continue
            if operator != node["target"] and (space := operator.split(".")[0]) not in _BUILT_IN:
                self.custom.add(space)
            scope |= {name: prefix + name for name in outputs}
            self.in_file |= {prefix + name: name for name in outputs}
            tag = node.get("name") or next(iter(outputs), f"node_{len(operations)}")
            frames = frames_of(node["metadata"].get("stack_trace", ""))
            operations.append(
                Operation(
                    Node(name=tag, operator=operator, frames=frames),
                    operands,
                    {key: _untyped(arg) for key, arg in given.items()},
                    [scope[name] for name in outputs],
                    [each for body in bodies for each in self._read(body, {}, f"{prefix}{tag}/")],
                )
            )
        for name, meta in graph["tensor_values"].items():
            if name in scope:
                self.tensors.setdefault(scope[name], _tensor(meta))
        return operations


def names_in(argument: Any) -> Iterator[str]:
    """Yields the names of the tensors and symbolic numbers in a stored argument, in order."""
    if isinstance(argument, list):
        yield from (name for item in argument for name in names_in(item))
    elif isinstance(argument, Mapping) and "graph" not in argument:
        for key, value in argument.items():
            yield from [value] if key in ("name", "as_name") else names_in(value)


def _untyped(argument: Json) -> Any:
    return None if "as_none" in argument else next(iter(argument.values()))


def _tensor(meta: Json) -> Tensor:
    sizes = [size.get("as_expr") or size["as_int"] for size in meta["sizes"]]
    return Tensor(
        DTYPES.get(meta["dtype"], "unknown type"),
        [size if isinstance(size, int) else size["expr_str"] for size in sizes],
        [s if isinstance(s, int) else (s.get("hint") or {}).get("as_int") for s in sizes],
    )
