"""A size that became a Python number, which an exporter takes for a constant.

``int(x.shape[0])`` becomes ``x.shape[0]``, and so do ``len(x)`` and ``.item()`` on a size.
"""

from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from trt_runner.repair.worker.sizes import activations, is_shape, is_size
from trt_runner.repair.worker.source import ELSEWHERE, Edit, Source, Splice, called, together
from trt_runner.repair.worker.suspects import Suspects

_ATOMS = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)
_SEQUENCES = (cst.List, cst.Tuple, cst.ListComp, cst.Dict)


def edits(suspects: Suspects) -> Iterator[Edit]:
    if not (suspects.baked_size or suspects.shows("rejected")):
        return
    found = [
        Edit(f"Keep the size dynamic: {what}", splices, source.distance(call), guess)
        for source, call in suspects.calls("int", "float", "len", "item", "map", "sqrt")
        for what, splices, guess in _without_cast(source, call)
        # The tracer warns of each cast that it meets.
        if source.is_blamed(call) or (suspects.baked_size and _is_silent(suspects))
    ]
    # One line often has several, and a model that has one often has more.
    for reach in sorted({edit.rank for edit in found}):
        near = [edit for edit in found if edit.rank <= reach]
        yield together("Keep {} sizes dynamic: do not convert them to Python numbers", near, reach)
    yield from (replace(edit, rank=edit.rank + 3) for edit in found if edit.rank < ELSEWHERE)


def _is_silent(suspects: Suspects) -> bool:
    """Whether the export may have met a cast and not warned of it."""
    return not any(file.blamed for file in suspects.clues.files) or any(
        call.uses_dynamo for call in suspects.exports
    )


def _without_cast(source: Source, call: cst.Call) -> Iterator[tuple[str, list[Splice], bool]]:
    """Yields what to do in words and as splices, and whether that is a guess."""
    name = called(call)
    match call:
        case cst.Call(func=cst.Attribute(value=tensor), args=[]) if name == "item":
            if unwrapped := _unwrapped(source, tensor, call):
                yield "drop .item()", unwrapped, False
        case cst.Call(args=[cst.Arg(value=cst.Name(value="int")), cst.Arg(value=shape)]):
            if name == "map" and is_shape(source, shape):
                yield "drop map(int, ...)", [source.replace(call, source.code(shape))], False
        case cst.Call(func=cst.Name(), args=[cst.Arg(value=inner)]) if name == "len":
            if _may_be_tensor(source, inner):
                shape_0 = source.replace(call, f"{source.code(inner)}.shape[0]")
                yield "use .shape[0] for len()", [shape_0], False
        case cst.Call(args=[cst.Arg(value=inner)]) if name == "sqrt":
            if source.imported_name(call.func) in ("math.sqrt", "numpy.sqrt") and is_size(
                source, inner
            ):
                power = f"({_operand(source, inner)} ** 0.5)"
                yield "use ** 0.5 for sqrt()", [source.replace(call, power)], False
        case cst.Call(func=cst.Name(), args=[cst.Arg(value=inner)]) if name in ("int", "float"):
            yield from _without_number(source, call, inner)


def _without_number(
    source: Source, call: cst.Call, inner: cst.BaseExpression
) -> Iterator[tuple[str, list[Splice], bool]]:
    what = f"drop {called(call)}()"
    divisions = [
        node.operator
        for node in source.within(inner, cst.BinaryOperation)
        if isinstance(node.operator, cst.Divide)
    ]
    parts = source.within(inner, cst.BaseExpression)  # type: ignore[type-abstract]
    if is_size(source, inner):
        yield what, _dropped(source, call, inner), False
    elif unwrapped := _unwrapped(source, inner, call):
        yield what, unwrapped, False
    elif divisions and called(call) == "int" and any(is_size(source, part) for part in parts):
        floors = [source.replace(operator, "//") for operator in divisions]
        top = isinstance(inner, cst.BinaryOperation) and is_size(source, inner.left)
        exact = top and divisions == [getattr(inner, "operator", None)]
        yield "use // for int(a / b)", _dropped(source, call, inner) + floors, not exact
    elif source.is_blamed(call) and _is_parameter(source, inner):
        yield what, _dropped(source, call, inner), True


def _is_parameter(source: Source, node: cst.BaseExpression) -> bool:
    """Whether a caller gives the value, which may then be a size."""
    return isinstance(node, cst.Name) and isinstance(source.binding(node), cst.Param)


def _dropped(source: Source, call: cst.Call, inner: cst.BaseExpression) -> list[Splice]:
    """Returns the splices that leave only a part of a call, with parentheses if it needs them."""
    (start, stop), (first, last) = source.span(call), source.span(inner)
    alone = isinstance(source.parents[call], cst.Arg | cst.Element | cst.Assign | cst.Return)
    one_line = "\n" not in source.file.text[first:last]
    left, right = ("", "") if one_line and (alone or isinstance(inner, _ATOMS)) else "()"
    path = source.file.path
    return [Splice(path, start, first, left), Splice(path, last, stop, right)]


def _unwrapped(source: Source, tensor: cst.BaseExpression, cast: cst.Call) -> list[Splice]:
    """Returns the splices that take a size out of ``torch.tensor(size)`` and its cast."""
    whole = tensor.value if isinstance(tensor, cst.Subscript) else tensor
    if is_size(source, tensor):
        return _dropped(source, cast, tensor)
    match made := source.value(whole):
        case cst.Call(args=[cst.Arg(value=inner), *_]) if called(made) in ("tensor", "as_tensor"):
            if (is_size if whole is tensor else is_shape)(source, inner):
                return _dropped(source, cast, tensor) + _dropped(source, made, inner)
    return []


def _may_be_tensor(source: Source, node: cst.BaseExpression) -> bool:
    if not isinstance(node, _ATOMS) or isinstance(source.value(node), _SEQUENCES):
        return False
    loop = any(called(each) == "range" for each in source.ancestors(node))
    return not (loop or is_shape(source, node)) and bool(activations(source, node))


def _operand(source: Source, node: cst.BaseExpression) -> str:
    return source.code(node) if isinstance(node, _ATOMS) or node.lpar else f"({source.code(node)})"
