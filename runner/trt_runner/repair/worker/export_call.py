"""A call that exports a model, however its arguments are written."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import libcst as cst

from trt_runner.repair.records import Clues
from trt_runner.repair.worker.sizes import keywords, listed_sizes
from trt_runner.repair.worker.source import Source, Splice, called, literal, positional

_ONNX = (
    *("model", "args", "f", "export_params", "verbose", "training", "input_names", "output_names"),
    *("operator_export_type", "opset_version", "do_constant_folding", "dynamic_axes"),
)
_PROGRAM = ("model", "args", "kwargs")
_PARAMETERS = {
    "torch.onnx.export": _ONNX,
    "torch.onnx._export": _ONNX,
    "torch.onnx.utils.export": _ONNX,
    "torch.export.export": _PROGRAM,
}
NEWEST_FOR_TRACER, OLDEST_FOR_DYNAMO = 20, 18
"""The opsets."""
_LIGHTNING = ("f", "args")
_FACTORIES = ("rand", "randn", "zeros", "ones", "empty")
_WRAPPERS = ("from_numpy", "tensor", "as_tensor", "Variable")
_KEEP_SHAPE = ("to", "cpu", "cuda", "float", "half", "long", "int", "bool", "type", "astype")

Entries = dict[int | str, cst.BaseExpression]


@dataclass(frozen=True)
class ExportCall:
    source: Source
    node: cst.Call
    parameters: tuple[str, ...]
    clues: Clues

    @property
    def to_onnx(self) -> bool:
        return self.parameters != _PROGRAM

    @cached_property
    def arguments(self) -> Entries:
        given = (arg.value for arg in positional(self.node))
        found: Entries = dict(zip(self.parameters, given, strict=False))
        for arg in self.node.args:
            if arg.keyword:
                found["args" if arg.keyword.value == "input_sample" else arg.keyword.value] = (
                    arg.value
                )
            elif arg.star == "**":
                found |= self.entries(arg.value)
        return found

    def get(self, name: str) -> cst.BaseExpression | None:
        """Returns the expression that gives an argument its value. None for a literal None too."""
        value = self.resolved(given) if (given := self.arguments.get(name)) else None
        return None if isinstance(value, cst.Name) and value.value == "None" else value

    def resolved(self, node: cst.BaseExpression) -> cst.BaseExpression:
        """Follows variables, items, and the default of an option or of a parameter."""
        match node := self.source.value(node):
            case cst.Subscript(slice=[cst.SubscriptElement(slice=cst.Index(value=key))]):
                item = self.entries(node.value).get(literal(key))  # type: ignore[arg-type]
                return self.resolved(item) if item else node
            case cst.Attribute() if (option := self._option(node)) and not self._flag(option):
                default = keywords(option, "default")
                return self.resolved(default[0].value) if default else node
            case cst.Name() if isinstance(parameter := self.source.binding(node), cst.Param):
                passed = self._passed(parameter)
                return self.resolved(passed) if passed else node
        return node

    def _passed(self, parameter: cst.Param) -> cst.BaseExpression | None:
        """Returns what the file's one call of a function gives a parameter."""
        if not (function := self.source.enclosing(parameter, cst.FunctionDef)):
            return None
        calls = [
            call
            for call in self.source.calls
            if isinstance(call.func, cst.Name) and call.func.value == function.name.value
            if function not in self.source.ancestors(call)
        ]
        if len(calls) != 1 or any(arg.star for arg in calls[0].args):
            return None
        by_place = zip(function.params.params, positional(calls[0]), strict=False)
        given = keywords(calls[0], parameter.name.value) + [
            a for p, a in by_place if p is parameter
        ]
        return given[0].value if given else parameter.default

    def _option(self, node: cst.BaseExpression) -> cst.Call | None:
        """Returns the ``add_argument`` that makes ``args.name``."""
        name = node.attr.value if isinstance(node, cst.Attribute) else ""
        for call in (call for call in self.source.calls if called(call) == "add_argument"):
            if name in (flag.lstrip("-").replace("-", "_") for flag in _flags(call)):
                return call
        return None

    def _flag(self, option: cst.Call) -> re.Match[str] | None:
        """Finds the number that the config's command gives an option."""
        flags = "|".join(map(re.escape, _flags(option)))
        return re.search(rf"(?<!\S)(?:{flags})[ =]+(\d+)(?!\S)", self.clues.command)

    def constant(self, node: cst.BaseExpression | None) -> int | str | bool | None:
        """Returns the value that an expression has in this export, where the source shows it."""
        node = node and self.resolved(node)
        if node and (option := self._option(node)) and (flag := self._flag(option)):
            return int(flag[1])
        return literal(node)

    def entries(self, node: cst.BaseExpression) -> Entries:
        """Returns the items of a literal dictionary or sequence, by their keys or places."""
        stored = self._stored_in(node) if isinstance(node, cst.Name) else {}
        return self._written(node) | stored

    def _stored_in(self, name: cst.Name) -> Entries:
        """Returns the items that ``name[key] = value`` has set before this use."""
        source, found = self.source, Entries()
        for assign in source.nodes(cst.Assign):
            match assign.targets[0].target:
                case cst.Subscript(
                    value=cst.Name(value=name.value) as whole,
                    slice=[cst.SubscriptElement(slice=cst.Index(value=cst.SimpleString() as key))],
                ) if source.binding(whole) is source.binding(name):
                    if source.span(assign)[1] < source.span(name)[0]:
                        found[str(literal(key))] = assign.value
        return found

    def _written(self, node: cst.BaseExpression) -> Entries:
        match node := self.resolved(node):
            case cst.Dict():
                pairs = (e for e in node.elements if isinstance(e, cst.DictElement))
                return {key: e.value for e in pairs if (key := self.constant(e.key)) is not None}
            case cst.Call() if called(node) == "dict":
                return {arg.keyword.value: arg.value for arg in node.args if arg.keyword}
            case cst.Tuple() | cst.List():
                return dict(enumerate(element.value for element in node.elements))
        return {}

    def changed(self, node: cst.BaseExpression, code: str) -> Splice:
        """Gives an expression another value, at the place that its present one comes from."""
        origin, config = self.resolved(node), self.clues.config
        flag = self._flag(option) if (option := self._option(origin)) else None
        if flag and config and (at := config.text.find(self.clues.command)) >= 0:
            return Splice(config.path, at + flag.start(1), at + flag.end(1), code)
        return self.source.replace(node if literal(origin) is None else origin, code)

    def having(self, **values: object) -> list[Splice]:
        """Returns the splices that give arguments these values, each written as code."""
        given = self.arguments
        splices = [self.changed(given[name], str(v)) for name, v in values.items() if name in given]
        new = [f"{name}={value}" for name, value in values.items() if name not in given]
        return splices + ([self.source.append(self.node, *new)] if new else [])

    @property
    def uses_dynamo(self) -> bool:
        """Whether it goes through ``torch.export``. The default depends on PyTorch's version."""
        if isinstance(given := self.constant(self.get("dynamo")), bool):
            return given
        if self.to_onnx and self.clues.by_dynamo is not None:
            return self.clues.by_dynamo
        return not self.to_onnx or "dynamic_shapes" in self.arguments

    @cached_property
    def examples(self) -> list[cst.BaseExpression]:
        """The example inputs, in their order."""

        def leaves(node: cst.BaseExpression) -> list[cst.BaseExpression]:
            items = self.entries(node).values()
            return [leaf for item in items for leaf in leaves(item)] if items else [node]

        given = [self.arguments[name] for name in ("args", "kwargs") if self.get(name)]
        found = (leaf for node in given for leaf in leaves(node))
        no_tensors = cst.Tuple | cst.Dict | cst.Float
        return [
            leaf
            for leaf in found
            if not isinstance(value := self.resolved(leaf), no_tensors) and literal(value) is None
            if self.source.code(value) != "None"
        ]

    def sizes_of(self, example: cst.BaseExpression) -> list[cst.BaseExpression]:
        """Returns the sizes that an example input is made with, or none if it comes otherwise."""
        node = self.resolved(example)
        if isinstance(node, cst.BinaryOperation):
            return self.sizes_of(node.left)
        if not isinstance(node, cst.Call):
            return []
        name, args = called(node), keywords(node, "size", "shape") or positional(node)
        if name in _KEEP_SHAPE and isinstance(node.func, cst.Attribute):
            return self.sizes_of(node.func.value)
        if args and (name in _WRAPPERS or name.endswith("_like")):
            return self.sizes_of(args[0].value)
        sizes = {"full": args[:1], "randint": args[-1:]}.get(
            name, args if name in _FACTORIES else []
        )
        whole = self.entries(sizes[0].value) if sizes else {}
        return list(whole.values()) or listed_sizes(self.source, sizes)

    @cached_property
    def distance(self) -> float:
        """How unlikely it is to be the call that writes the failing model."""
        if self.clues.symptoms == ["export"] and self.source.is_blamed(self.node):
            return 0
        file = self.get("f")
        parts = self.source.within(file, cst.SimpleString) if file else []
        names = {PurePosixPath(str(literal(part))).name for part in parts}
        files = {name for name in names if name.endswith(".onnx") and name != ".onnx"}
        if PurePosixPath(self.clues.model_path).name in files:
            return 0
        inputs = self.entries(given) if (given := self.get("input_names")) else {}
        named = {self.constant(name) for name in inputs.values()}
        unlike = named and self.clues.axes and named.isdisjoint(a.tensor for a in self.clues.axes)
        return 1 + bool(files) + bool(unlike)


def _flags(option: cst.Call) -> list[str]:
    return [str(literal(arg.value)) for arg in positional(option)]


def export_calls(sources: list[Source], clues: Clues) -> list[ExportCall]:
    """Returns the calls that are likeliest to write the failing model."""
    found = [
        ExportCall(source, call, parameters, clues)
        for source in sources
        if re.search("export|to_onnx", source.file.text)
        for call in source.calls
        if (parameters := _parameters(source, call))
    ]
    # A repository's own to_onnx() does not take the keywords of Lightning's.
    if any(re.search(r"\bdef to_onnx\(", source.file.text) for source in sources):
        found = [call for call in found if call.parameters != _LIGHTNING]
    onnx = [call for call in found if call.to_onnx]
    nearest = min((call.distance for call in onnx), default=0)
    return [call for call in found if call.distance == nearest or not call.to_onnx]


def _parameters(source: Source, call: cst.Call) -> tuple[str, ...] | None:
    if called(call) == "to_onnx":
        return _LIGHTNING
    return _PARAMETERS.get(source.imported_name(call.func))
