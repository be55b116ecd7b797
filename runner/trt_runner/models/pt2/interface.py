"""A program's inputs, outputs and dynamic axes, under names that a re-export keeps.

A symbol such as ``s77`` goes by the first axis that has it, such as ``x:0``. An output goes by its
key in what ``forward`` returns, or else by its place, since its node's name follows the code.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from trt_runner.models.facts import AxisRange, TensorSpec
from trt_runner.models.formulas import evaluate
from trt_runner.models.pt2.archive import Archive, Json
from trt_runner.models.pt2.program import Program, names_in
from trt_runner.models.pt2.symbols import formula_of, symbols_in, value_of

_UNBOUNDED = 2**24
"""PyTorch derives bounds near 2^31 from the width of an index, which say nothing of the model."""
_CONTAINERS = {
    **{f"builtins.{name}": name for name in ("dict", "list", "tuple")},
    "collections.OrderedDict": "dict",
}
_NUMBERS = {"as_sym_int": "int64", "as_sym_float": "float64", "as_sym_bool": "bool"}


@dataclass(frozen=True)
class Output:
    place: int
    """Among all that ``forward`` returns, flattened."""
    tensor: str
    dtype: str


class Interface:
    def __init__(self, archive: Archive, program: Program) -> None:
        self._program, self._bounds = program, archive.program["range_constraints"]
        self.ranges: dict[str, AxisRange] = {}
        self._formulas: dict[str, str] = {}
        """Each symbol in terms of the named axes."""
        self._named: dict[str, str] = {}
        """The expressions that an axis is named for."""
        self._name_axes()
        call = archive.program["graph_module"]["module_call_graph"][0]["signature"]
        given, returned = (json.loads(call[key])[1] for key in ("in_spec", "out_spec"))
        self.outputs = dict(self._outputs(returned))
        self.call = _call(given, returned, program.signature)
        self.arguments = _arguments(given, call.get("forward_arg_names") or [], program.signature)

    def spec(self, name: str, tensor: str, dtype: str = "") -> TensorSpec:
        found = self._program.tensors.get(tensor)
        dims = [self.dim(size) for size in found.sizes] if found else []
        return TensorSpec(name=name, dtype=found.dtype if found else dtype, dims=dims)

    def dim(self, size: int | str) -> int | str | None:
        return self._named.get(str(size)) or formula_of(size, self._formulas)

    def symbols(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
        """Returns the symbols' values for inputs of these shapes."""
        sizes = {f"{name}:{i}": n for name, shape in shapes.items() for i, n in enumerate(shape)}
        values = {symbol: evaluate(formula, sizes) for symbol, formula in self._formulas.items()}
        return {symbol: value for symbol, value in values.items() if value is not None}

    def _name_axes(self) -> None:
        axes = [
            (f"{name}:{index}", size, example)
            for name in self._program.inputs
            if (tensor := self._program.tensors[name])
            for index, (size, example) in enumerate(zip(tensor.sizes, tensor.example, strict=True))
            if isinstance(size, str)
        ]
        # A symbol's own axis comes before one that is derived from it.
        for name, size, example in sorted(axes, key=lambda axis: not axis[1].startswith("Symbol")):
            if len(symbols := symbols_in(size)) == 1 and not symbols <= self._formulas.keys():
                self._name_axis(name, size, symbols.pop(), example or 2)

    def _name_axis(self, name: str, size: str, symbol: str, example: int) -> None:
        """Notes the range and formula of an axis, which may be ``scale * symbol + offset``."""
        offset, at_one = (value_of(size, {symbol: n}) or 0 for n in (0, 1))
        scale, bounds = max(1, at_one - offset), self._bounds.get(symbol, {})
        low, high = bounds.get("min_val") or 0, bounds.get("max_val")
        high = None if high is None or high >= _UNBOUNDED else scale * high + offset
        self.ranges[name] = AxisRange(
            min=scale * low + offset, max=high, example=example, step=scale
        )
        shifted = f"({name} {'-' if offset > 0 else '+'} {abs(offset)})" if offset else name
        self._named[size] = name
        self._formulas[symbol] = shifted if scale == 1 else f"{shifted} // {scale}"

    def _outputs(self, tree: Json) -> Iterator[tuple[str, Output]]:
        specs = self._program.signature["output_specs"]
        returned = [spec["user_output"]["arg"] for spec in specs if "user_output" in spec]
        taken: set[str] = set()
        for place, (path, argument) in enumerate(zip(_paths(tree), returned, strict=True)):
            for tensor in names_in(argument):
                keyed = not all(key.isdigit() for key in path) and ".".join(path) not in taken
                name = ".".join(path) if keyed else f"output{len(taken)}"
                taken.add(name)
                dtype = _NUMBERS.get(next(iter(argument)), "")
                yield name, Output(place, self._program.scope.get(tensor, tensor), dtype)


def _paths(tree: Json) -> Iterator[tuple[str, ...]]:
    """Yields the keys that lead to each leaf of a stored pytree."""
    if tree["type"] is None:
        yield ()
        return
    for key, child in zip(_keys(tree), tree["children_spec"], strict=True):
        yield from ((str(key), *path) for path in _paths(child))


def _keys(tree: Json) -> Sequence[object]:
    """Returns a container's keys, or a range if it goes by position."""
    children = tree["children_spec"]
    try:
        keys = json.loads(tree["context"])
    except (TypeError, ValueError):
        keys = None
    # A dataclass lists its fields with values, and then those that are None.
    if isinstance(keys, list) and len(keys) == 2 and isinstance(keys[0], list):
        keys = keys[0]
    return keys if isinstance(keys, list) and len(keys) == len(children) else range(len(children))


def _call(given: Json, returned: Json, signature: Json) -> str:
    """Returns a text like ``(Tensor, scale=2.0) -> [Tensor]``. Keys are sorted: any order works."""
    specs = (*signature["input_specs"], *signature["output_specs"])
    leaves = (
        _leaf(spec.get("arg") or spec["value"])
        for each in specs
        for kind, spec in each.items()
        if kind in ("user_input", "constant_input", "user_output")
    )

    def items(tree: Json, sign: str) -> list[str]:
        keys, children = _keys(tree), list(map(spelt, tree["children_spec"]))
        if isinstance(keys, range):
            return children
        return sorted(f"{key}{sign}{child}" for key, child in zip(keys, children, strict=True))

    def spelt(tree: Json) -> str:
        if tree["type"] is None:
            return next(leaves, "?")
        inner = ", ".join(items(tree, ": "))
        return f"[{inner}]" if isinstance(_keys(tree), range) else f"{{{inner}}}"

    arguments = [item for group in given["children_spec"] for item in items(group, "=")]
    return f"({', '.join(arguments)}) -> {spelt(returned)}"


def _arguments(given: Json, names: list[str], signature: Json) -> Json | None:
    """Returns ``ModelFacts.arguments``, or None if one is of a class, or a number that varies."""
    specs = (
        each.get("user_input") or each.get("constant_input") for each in signature["input_specs"]
    )
    leaves = (spec.get("arg") or spec["value"] for spec in specs if spec)

    def described(tree: Json) -> list[object]:
        if tree["type"] is not None:
            kind, items = _CONTAINERS[tree["type"]], list(map(described, tree["children_spec"]))
            return [kind, list(zip(_keys(tree), items, strict=True)) if kind == "dict" else items]
        [(kind, value)] = next(leaves).items()
        if isinstance(value, dict):
            return ["input", value["name"]]
        return ["constant", None if kind == "as_none" else value]

    try:
        positional, keywords = map(described, given["children_spec"])
    except KeyError:
        return None
    count = len(given["children_spec"][0]["children_spec"])
    return {"names": names[:count], "positional": positional, "keywords": keywords}


def _leaf(argument: Json) -> str:
    [(kind, value)] = argument.items()
    if kind == "as_none":
        return "None"
    if isinstance(value, dict):
        return "Tensor" if kind == "as_tensor" else kind.rpartition("_")[2]
    return repr(value)
