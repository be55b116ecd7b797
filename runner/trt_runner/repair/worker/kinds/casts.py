"""A size that became a Python number, which an exporter takes for a constant.

``int(x.shape[0])`` becomes ``x.shape[0]``, and so do ``len(x)`` and ``.item()`` on a size.
"""

from collections.abc import Iterator
from dataclasses import astuple, replace
from itertools import chain, islice

import libcst as cst

from trt_runner.repair.worker.kinds import arithmetic
from trt_runner.repair.worker.sizes import activations, follows_inputs, is_shape, is_size
from trt_runner.repair.worker.source import ATOMS, ELSEWHERE, Edit, Source, Splice, called, together
from trt_runner.repair.worker.suspects import Suspects

_TOGETHER = "Keep {} sizes dynamic: do not convert them to Python numbers"
_CASTS = ("int", "float", "len", "item", "map", "sqrt")
_SEQUENCES = (cst.List, cst.Tuple, cst.ListComp, cst.Dict)


def edits(suspects: Suspects) -> Iterator[Edit]:
    if not (suspects.baked_size or suspects.shows("rejected", "mismatch", "traced")):
        return
    found = [
        edit
        for source, call in suspects.calls(*_CASTS, *arithmetic.NAMES)
        # The tracer warns of each cast that it meets.
        if source.is_blamed(call) or (suspects.baked_size and _is_silent(suspects))
        if not source.is_stand_in(call)
        for edit in _edit_of(source, call, suspects)
    ]
    # A call that a plain edit removes needs no other form.
    taken = {(s.path, s.start) for edit in found if not edit.needs_code for s in edit.splices}
    found = [e for e in found if not (e.needs_code and astuple(e.splices[0])[:2] in taken)]
    # One line often has several, and a model that has one often has more.
    for reach in sorted({edit.rank for edit in found}):
        near = [edit for edit in found if edit.rank <= reach]
        yield together(_TOGETHER, near, reach)
        if plain := [edit for edit in near if not edit.needs_code]:
            yield replace(together(_TOGETHER, plain, reach), rank=reach + 0.75)
    yield from (replace(edit, rank=edit.rank + 3) for edit in found if edit.rank < ELSEWHERE)


def _edit_of(source: Source, call: cst.Call, suspects: Suspects) -> Iterator[Edit]:
    title, rank = "Keep the size dynamic: {}".format, source.distance(call)
    # A rounding is rewritten whole, with the casts in it.
    for outer in (each for each in source.ancestors(call) if isinstance(each, cst.Call)):
        if called(outer) in ("int", "ceil", "floor") and called(call) in ("float", "sqrt"):
            return
    for what, splices in _without_cast(source, call):
        yield Edit(title(what), splices, rank)
        return
    # The source does not show that these leave Python's answers as they are.
    forms = chain(arithmetic.traced_forms(source, call), _of_unknown(source, call))
    by_dynamo = any(export.uses_dynamo for export in suspects.exports)
    is_likely = rank < ELSEWHERE and suspects.is_in_model(source, call)
    if is_likely and (called(call) in (*_CASTS, "ceil", "floor") or not by_dynamo):
        yield from (Edit(title(w), s, rank, needs_code=True) for w, s in islice(forms, 1))


def _is_silent(suspects: Suspects) -> bool:
    """Whether the export may have met a cast and not warned of it."""
    return not any(file.blamed for file in suspects.clues.files) or any(
        call.uses_dynamo for call in suspects.exports
    )


def _without_cast(source: Source, call: cst.Call) -> Iterator[tuple[str, list[Splice]]]:
    """Yields what to do in words and as splices, for a cast of what is plainly a size."""
    name = called(call)
    match call:
        case cst.Call(func=cst.Attribute(value=tensor), args=[]) if name == "item":
            if unwrapped := _unwrapped(source, tensor, call):
                yield "drop .item()", unwrapped
        case cst.Call(args=[cst.Arg(value=cst.Name(value="int")), cst.Arg(value=shape)]):
            if name == "map" and is_shape(source, shape):
                yield "drop map(int, ...)", [source.replace(call, source.code(shape))]
        case cst.Call(func=cst.Name(), args=[cst.Arg(value=inner)]) if name == "len":
            if _may_be_tensor(source, inner):
                shape_0 = source.replace(call, f"{source.code(inner)}.shape[0]")
                yield "use .shape[0] for len()", [shape_0]
        case cst.Call(args=[cst.Arg(value=inner)]) if name == "sqrt":
            if source.imported_name(call.func) in ("math.sqrt", "numpy.sqrt") and is_size(
                source, inner
            ):
                power = f"({source.operand(inner)} ** 0.5)"
                yield "use ** 0.5 for sqrt()", [source.replace(call, power)]
        case cst.Call(func=cst.Name(), args=[cst.Arg(value=inner)]) if name in ("int", "float"):
            if is_size(source, inner):
                yield f"drop {name}()", _dropped(source, call, inner)
            elif unwrapped := _unwrapped(source, inner, call):
                yield f"drop {name}()", unwrapped
            elif name == "int" and _is_share_of_size(source, inner):
                floor = source.replace(cst.ensure_type(inner, cst.BinaryOperation).operator, "//")
                yield "use // for int(a / b)", [*_dropped(source, call, inner), floor]


def _is_share_of_size(source: Source, node: cst.BaseExpression) -> bool:
    match node:
        case cst.BinaryOperation(operator=cst.Divide(), right=cst.Integer()):
            return is_size(source, node.left)
    return False


def _of_unknown(source: Source, call: cst.Call) -> Iterator[tuple[str, list[Splice]]]:
    """A tensor of one integer serves as that integer, and a caller may have given a size."""
    match call:
        case cst.Call(func=cst.Attribute(value=inner, attr=cst.Name("item") as item), args=[]):
            # In training, no gradient passes through a number.
            if follows_inputs(source, inner):
                yield "use .detach() for .item()", [source.replace(item, "detach")]
        case cst.Call(func=cst.Name(value="int" | "float" as name), args=[cst.Arg(value=inner)]):
            calls = map(called, source.within(source.value(inner), cst.Call))
            has_gradient = any(each != "size" for each in calls)
            is_exact = not (has_gradient if name == "float" else arithmetic.has_float(inner))
            if is_exact and follows_inputs(source, inner):
                yield f"drop {name}()", _dropped(source, call, inner)


def _dropped(source: Source, call: cst.Call, inner: cst.BaseExpression) -> list[Splice]:
    """Returns the splices that leave only a part of a call, with parentheses if it needs them."""
    (start, stop), (first, last) = source.span(call), source.span(inner)
    alone = source.stands_alone(call)
    one_line = "\n" not in source.file.text[first:last]
    left, right = ("", "") if one_line and (alone or isinstance(inner, ATOMS)) else "()"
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
    if not isinstance(node, ATOMS) or isinstance(source.value(node), _SEQUENCES):
        return False
    loop = any(called(each) == "range" for each in source.ancestors(node))
    return not (loop or is_shape(source, node)) and bool(activations(source, node))
