"""Python's arithmetic on a size, which leaves a trace, in a form that stays in it.

``math.ceil(h / 2)`` becomes ``(h + 1) // 2``. No float is left, since ONNX would round one
otherwise than Python does at some size.
"""

from collections.abc import Iterator
from fractions import Fraction

import libcst as cst

from trt_runner.repair.worker.copying import defining, takes
from trt_runner.repair.worker.sizes import follows_inputs, is_shape, is_size
from trt_runner.repair.worker.source import Source, Splice, called, positional

NAMES = ("ceil", "floor", "max", "min", "prod", "tensor", "as_tensor", "Tensor", "FloatTensor")
_LIBRARIES = ("math", "numpy")
_LARGEST_DENOMINATOR = 256
_Factors = list[str]


def traced_forms(source: Source, call: cst.Call) -> Iterator[tuple[str, list[Splice]]]:
    """Yields what to do in words and as splices."""
    name, args = called(call), [arg.value for arg in positional(call)]
    library = source.imported_name(call.func).partition(".")[0]
    if not any(follows_inputs(source, arg) for arg in args) or any(a.star for a in call.args):
        return
    if name == "int" or (name in ("ceil", "floor") and library in _LIBRARIES):
        yield from _rounded(source, call, args[0])
    elif name in ("max", "min") and library == "builtins" and len(args) == len(call.args) == 2:
        yield _by_stand_in(source, call, f"traced_{name}")
    elif name == "prod" and library == "numpy" and is_shape(source, args[0]):
        product = source.replace(call.func, "math.prod")
        yield "use math.prod() on a shape", [product, *source.importing("math")]
    elif library == "torch" and name.lower().endswith("tensor") and takes("traced_tensor", call):
        what, splices = _by_stand_in(source, call, "traced_tensor")
        is_list = isinstance(args[0], cst.List | cst.Tuple)
        # Given a tensor, as_tensor() keeps its gradient, which the stand-in does not.
        is_new = is_list or is_shape(source, args[0]) or is_size(source, args[0])
        if name == "tensor" or (name == "as_tensor" and is_new):
            yield what, splices
        elif is_list:
            yield what, [*splices, source.append(call, "torch.float32")]


def _by_stand_in(source: Source, call: cst.Call, name: str) -> tuple[str, list[Splice]]:
    splices = [source.replace(call.func, name), *defining(source, name)]
    return f"use a form of {called(call)}() that the trace follows", splices


def _rounded(
    source: Source, call: cst.Call, inner: cst.BaseExpression
) -> Iterator[tuple[str, list[Splice]]]:
    name, upward = called(call), called(call) == "ceil"
    if (square := _under_root(source, inner)) and not upward:
        root = source.replace(call, f"traced_isqrt({source.code(square)})")
        yield "use a root that the trace follows", [root, *defining(source, "traced_isqrt")]
    elif (pair := _size_and_factor(source, inner)) and not upward:
        product = source.replace(call, f"traced_times({', '.join(map(source.code, pair))})")
        yield "use a product that the trace follows", [product, *defining(source, "traced_times")]
    elif name == "int" and _is_element(source, inner):
        yield _by_stand_in(source, call, "traced_int")
    elif (fraction := _fraction(source, inner)) and fraction[1]:
        top, bottom = (" * ".join(factors) or "1" for factors in fraction)
        if upward:
            top = f"({top} + {int(bottom) - 1 if bottom.isdigit() else f'{bottom} - 1'})"
        code = f"{top} // {f'({bottom})' if fraction[1][1:] else bottom}"
        code = code if source.stands_alone(call) else f"({code})"
        yield f"use // for {name}(a / b)", [source.replace(call, code)]


def _under_root(source: Source, node: cst.BaseExpression) -> cst.BaseExpression | None:
    match node:
        case cst.Call(args=[cst.Arg(value=square)]) if called(node) == "sqrt":
            return square
        case cst.BinaryOperation(operator=cst.Power(), right=cst.Float(evaluated_value=0.5)):
            return node.left
    return None


def _is_element(source: Source, node: cst.BaseExpression) -> bool:
    """Whether it looks like one of a tensor's values, which may be a float."""
    match node:
        case cst.Subscript(value=whole):
            return not isinstance(source.value(whole), cst.List | cst.Tuple | cst.ListComp)
        case cst.Call(func=cst.Attribute()):
            return called(node) in ("sum", "mean", "max", "min", "round", "item")
    return False


def _size_and_factor(source: Source, node: cst.BaseExpression) -> list[cst.BaseExpression]:
    """Returns the sides of ``size * self.scale``, whose factor may be a float."""
    if not (isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Multiply)):
        return []
    size, factor = sorted((node.left, node.right), key=lambda side: not is_size(source, side))
    is_setting = isinstance(factor, cst.Attribute | cst.Name | cst.Subscript)
    return [size, factor] if is_setting and is_size(source, size) > is_size(source, factor) else []


def has_float(node: cst.CSTNode) -> bool:
    """Whether an expression has a float or a division that it does not round."""
    if isinstance(node, cst.Float | cst.Divide):
        return True
    is_rounded = called(node) in ("int", "ceil", "floor")
    return not is_rounded and any(has_float(child) for child in node.children)


def _fraction(source: Source, node: cst.BaseExpression) -> tuple[_Factors, _Factors] | None:
    """Returns the factors above and below the line, or None if a float may be among them."""
    match node:
        case cst.Float():
            exact = Fraction(node.evaluated_value)
            top, bottom = ([str(n)] * (n != 1) for n in exact.as_integer_ratio())
            return (top, bottom) if exact.denominator <= _LARGEST_DENOMINATOR else None
        case cst.Call(func=cst.Name(value="float"), args=[cst.Arg(value=inner)]):
            return _fraction(source, inner)
        case cst.BinaryOperation(operator=cst.Multiply() | cst.Divide()):
            left, right = _fraction(source, node.left), _fraction(source, node.right)
            if not (left and right):
                return None
            top, bottom = right[::-1] if isinstance(node.operator, cst.Divide) else right
            return left[0] + top, left[1] + bottom
    # A rounding inside is another edit's.
    if source.within(node, cst.Divide) or has_float(node):
        return None
    return [source.operand(node)], []
