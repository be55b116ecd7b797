"""An operator that an exporter or TensorRT lacks, written in others that compute the same."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import libcst as cst

from trt_runner.repair.worker.copying import defining, stand_ins, takes
from trt_runner.repair.worker.sizes import is_shape, is_size, keywords
from trt_runner.repair.worker.source import (
    ELSEWHERE,
    Edit,
    Source,
    Splice,
    called,
    literal,
    positional,
)
from trt_runner.repair.worker.suspects import Suspects

_ALIASES = {"inv": "inverse"}
_ALSO_NAMED = {
    "inverse": "linalg_inv",
    "fold": "col2im",
    "adaptive": "adaptive pooling",
    "avg_pool": "averagepool",
    "|=": "__ior_|bitwise_?or",
    "&=": "__iand_|bitwise_?and",
}
"""What errors call an operation, besides its own name."""
_POOLING = re.compile(r"(avg|max)_pool([123])d")
_MAKES_NEW = re.compile(
    r"(new_)?(zeros|ones|full)(_like)?|clone|eq|ne|[lg][te]|is(nan|inf)|tri[lu]"
)
_EXPORTING = "torch.onnx.is_in_onnx_export()"
_Found = Iterator[tuple[str, str, cst.CSTNode, list[Splice]]]
"""An operation's name, the title of its edit, where it is, and the splices."""


def edits(suspects: Suspects) -> Iterator[Edit]:
    alike: dict[tuple[str, float], list[Splice]] = defaultdict(list)
    for source in suspects.sources:
        found = chain(_whole_poolings(source), _with_stand_ins(source, suspects), _in_place(source))
        for name, title, node, splices in found:
            distance = source.distance(node)
            if _is_named(name, suspects):
                # The pull request may only have brought an older module into the model.
                alike[title, min(distance, 1) - 0.5] += splices
            elif distance == 0 and suspects.shows("export"):
                alike[title, 0.4] += splices
            elif distance < ELSEWHERE and not suspects.shows("mismatch"):
                alike[title, 2 + distance] += splices
    for title, rank in alike:
        near = [s for key in alike if key[0] == title and key[1] <= rank for s in alike[key]]
        freezes = any(" int(" in splice.text for splice in near)
        yield Edit(title, near, rank, needs_code=True, freezes=freezes)


def _is_named(name: str, suspects: Suspects) -> bool:
    def plain(text: str) -> str:
        return re.sub(r"(?<=[^\W_])_(?=[^\W_])", "", text.lower())

    clues = suspects.clues
    # The tracer's messages often leave the operator to the last frames of their traceback.
    frames = re.findall(r"symbolic_opset\d+\.py.*, in (\w+)", clues.output)
    said = plain(" ".join([clues.error, *clues.operators, *frames]))
    others = [plain(other) for key, other in _ALSO_NAMED.items() if key in name.lower()]
    return bool(re.search("|".join([rf"(?<![a-z]){re.escape(plain(name))}", *others]), said))


def _with_stand_ins(source: Source, suspects: Suspects) -> _Found:
    for name, node, splices in chain(_modules(source), _functions(source, suspects)):
        if splices and not source.is_stand_in(node):
            splices += defining(source, _stand_in(name))
            yield name, f"Write {name} in operators that export", node, splices


def _stand_in(name: str) -> str:
    return f"Exportable{name}" if name[:1].isupper() else f"exportable_{name}"


def _modules(source: Source) -> Iterator[tuple[str, cst.CSTNode, list[Splice]]]:
    """A class may be passed around before it is called. Its stand-in is a subclass."""
    nodes: list[cst.BaseExpression] = [
        *source.nodes(cst.Attribute),
        *(c.func for c in source.calls),
    ]
    for node in dict.fromkeys(nodes):
        last = node.attr if isinstance(node, cst.Attribute) else node
        name = last.value if isinstance(last, cst.Name) else ""
        if f"Exportable{name}" in stand_ins() and source.imported_name(node).startswith("torch."):
            owner = source.enclosing(node, cst.ClassDef)
            is_copy = owner and owner.name.value == _stand_in(name)
            if not (is_copy or called(source.enclosing(node, cst.Call)) == "isinstance"):
                yield name, node, [source.replace(node, _stand_in(name))]


def _functions(
    source: Source, suspects: Suspects
) -> Iterator[tuple[str, cst.CSTNode, list[Splice]]]:
    for call in source.calls:
        name = _ALIASES.get(called(call), called(call))
        if (stand_in := f"exportable_{name}") not in stand_ins():
            continue
        origin = source.imported_name(call.func)
        if not origin.startswith("torch.") or origin == "torch.nn.functional.unfold":
            # Outside the model, it may be a method of an array or a table.
            if suspects.is_in_model(source, call):
                yield name, call, _as_function(source, call, stand_in)
        elif takes(stand_in, call):
            yield name, call, [source.replace(call.func, stand_in)]


def _as_function(source: Source, call: cst.Call, name: str) -> list[Splice]:
    """Returns the splices that turn ``x.f(a)`` into ``name(x, a)``."""
    match call.func:
        case cst.Attribute(value=tensor) if takes(name, call, method=True):
            # Neither self.fold(x) nor numpy.diff(x) is a tensor's method.
            first = source.within(tensor, cst.Name)[:1]
            is_library = any(map(source.is_module, first)) and not source.within(tensor, cst.Call)
            if is_library or source.code(tensor) == "self":
                return []
            start, path = source.span(call)[0], source.file.path
            dot = source.span(call.func.dot)[0]
            opening = source.file.text.index("(", source.span(call.func)[1])
            rest = Splice(path, dot, opening + 1, ", " if call.args else "")
            return [Splice(path, start, start, f"{name}("), rest]
    return []


def _whole_poolings(source: Source) -> _Found:
    """``avg_pool2d(x, x.shape[2:])`` is a mean, which needs no constant kernel.

    Only the proof shows that the kernel covers its axes, so the pooling stays outside an export.
    """
    for call in source.calls:
        pooling, args = _POOLING.fullmatch(called(call)), positional(call)
        kernel = args[1:2] + keywords(call, "kernel_size")
        if not (pooling and args and kernel) or list(call.args[2:]) != keywords(call, "stride"):
            continue
        is_done = _EXPORTING in source.code(source.parents[call])
        if not is_done and (axes := _whole_axes(source, kernel[0].value, int(pooling[2]))):
            reduction = "mean" if pooling[1] == "avg" else "amax"
            code = f"{source.operand(args[0].value)}.{reduction}({axes}, keepdim=True)"
            code += f" if {_EXPORTING} else {source.file.text[slice(*source.span(call))]}"
            splice = source.replace(call, code if source.stands_alone(call) else f"({code})")
            title = f"Export {reduction}() for a pooling over whole axes"
            yield called(call), title, call, [splice, *source.importing("torch")]


def _whole_axes(source: Source, kernel: cst.BaseExpression, count: int) -> list[int]:
    axes, value = range(-count, 0), source.value(kernel)
    if is_shape(source, kernel) or is_size(source, kernel):
        return list(axes)
    sizes = [e.value for e in value.elements] if isinstance(value, cst.Tuple | cst.List) else []
    if len(sizes) == count and all(is_size(source, n) or literal(n) == 1 for n in sizes):
        return [axis for axis, size in zip(axes, sizes, strict=True) if literal(size) != 1]
    return []


def _in_place(source: Source) -> _Found:
    """``mask |= other`` has no ONNX form. Without it, an alias of ``mask`` would miss the write."""
    for statement in source.nodes(cst.AugAssign):
        is_bitwise = isinstance(statement.operator, cst.BitOrAssign | cst.BitAndAssign)
        if is_bitwise and _is_own(source, statement.target):
            sign, target = source.code(statement.operator).strip(), source.code(statement.target)
            code = f"{target} = {target} {sign[0]} {source.operand(statement.value)}"
            yield sign, f"Use {sign[0]} for {sign}", statement, [source.replace(statement, code)]


def _is_own(source: Source, target: cst.BaseExpression) -> bool:
    """Whether it is a variable that its function has given a new tensor."""
    if not (isinstance(target, cst.Name) and source.enclosing(target, cst.FunctionDef)):
        return False
    updates = (each.target for each in source.nodes(cst.AugAssign))
    names = [n for n in updates if isinstance(n, cst.Name) and n.value == target.value]
    name = target
    # An update binds the variable too.
    while (earlier := source.binding(name)) in names and earlier is not name:
        name = cst.ensure_type(earlier, cst.Name)
    value = source.assigned(name)
    is_computed = isinstance(value, cst.Comparison | cst.BinaryOperation | cst.UnaryOperation)
    return is_computed or bool(_MAKES_NEW.fullmatch(called(value)))
