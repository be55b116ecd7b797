"""Recognizes the expressions that stand for a tensor's shape or one of its sizes."""

import re

import libcst as cst

from trt_runner.repair.worker.source import Source, called, literal, positional

_KEEP_INTEGERS = (cst.Add, cst.Subtract, cst.Multiply, cst.Modulo)


def is_shape(source: Source, node: cst.BaseExpression) -> bool:
    """Whether it is ``x.shape``, ``x.size()`` or a slice of them."""
    match node := source.value(node):
        case cst.Attribute(attr=cst.Name(value="shape")):
            return True
        case cst.Subscript(slice=[cst.SubscriptElement(slice=cst.Slice())]):
            return is_shape(source, node.value)
        case cst.Call(args=[cst.Arg(value=inner)]) if called(node) in ("list", "tuple"):
            return is_shape(source, inner)
    return isinstance(node, cst.Call) and called(node) == "size" and not node.args


def is_size(source: Source, node: cst.BaseExpression) -> bool:
    """Whether it is an integer that follows from a shape."""
    match node := source.value(node):
        case cst.Subscript(slice=[cst.SubscriptElement(slice=cst.Index())]):
            return is_shape(source, node.value)
        case cst.Call():
            return called(node) == "numel" or (called(node) == "size" and bool(node.args))
        case cst.BinaryOperation(operator=cst.FloorDivide()):
            return is_size(source, node.left)
        case cst.BinaryOperation() if isinstance(node.operator, _KEEP_INTEGERS):
            sides = [source.value(node.left), source.value(node.right)]
            others = [side for side in sides if not is_size(source, side)]
            return len(others) < 2 and all(isinstance(literal(side), int) for side in others)
        case cst.Name():
            whole = (source.unpacked(node) or (0, _iterated(source, node)))[1]
            return whole is not None and is_shape(source, whole)
    return False


def _iterated(source: Source, name: cst.Name) -> cst.BaseExpression | None:
    loop = source.parents.get(target) if (target := source.binding(name)) else None
    return loop.iter if isinstance(loop, cst.For | cst.CompFor) else None


def listed_sizes(source: Source, args: list[cst.Arg]) -> list[cst.BaseExpression]:
    """Returns the sizes that a call is given, one by one or as a sequence, up to one unknown."""
    items: list[cst.Arg | cst.BaseElement] = list(args)
    sizes: list[cst.BaseExpression] = []
    while items:
        item = items.pop(0)
        if isinstance(whole := source.value(item.value), cst.Tuple | cst.List):
            items[:0] = whole.elements
        elif isinstance(item, cst.StarredElement) or (isinstance(item, cst.Arg) and item.star):
            break
        else:
            sizes.append(item.value)
    return sizes


def receiver(source: Source, call: cst.Call) -> tuple[cst.BaseExpression | None, list[cst.Arg]]:
    """Returns the tensor and the other arguments of ``x.f(...)`` or ``torch.f(x, ...)``."""
    args = positional(call) + keywords(call, "shape", "size")
    if source.imported_name(call.func) == f"torch.{called(call)}":
        return (args[0].value if args else None), args[1:]
    return (call.func.value if isinstance(call.func, cst.Attribute) else None), args


def keywords(call: cst.Call, *names: str) -> list[cst.Arg]:
    return [arg for arg in call.args if arg.keyword and arg.keyword.value in names]


def activations(source: Source, node: cst.CSTNode) -> list[str]:
    """Returns the variables in an expression that follow from their function's arguments."""
    return list(
        dict.fromkeys(n.value for n in _variables(source, node) if _flows(source, n, set()))
    )


def follows_inputs(source: Source, node: cst.BaseExpression) -> bool:
    """Whether an expression may depend on its function's arguments, or on a tensor's sizes."""
    names = (name for name in _variables(source, node) if source.binding(name))
    has_local = any(source.enclosing(source.binding(n) or n, cst.FunctionDef) for n in names)
    return has_local or bool(re.search(r"\.(shape|size)\b", source.code(node)))


def _variables(source: Source, node: cst.CSTNode) -> list[cst.Name]:
    def is_variable(name: cst.Name) -> bool:
        parent = source.parents[name]
        labels = (getattr(parent, field, None) for field in ("attr", "keyword", "func"))
        return name.value not in ("self", "cls") and all(name is not label for label in labels)

    return list(filter(is_variable, source.within(node, cst.Name)))


def _flows(source: Source, name: cst.Name, seen: set[cst.CSTNode]) -> bool:
    target = source.binding(name)
    if target is None or target in seen or is_size(source, name):
        return False
    if isinstance(target, cst.Param):
        return True
    seen.add(target)
    for statement in source.ancestors(target):
        if isinstance(statement, cst.Assign | cst.AnnAssign | cst.AugAssign | cst.For):
            given = statement.iter if isinstance(statement, cst.For) else statement.value
            names = _variables(source, given) if given else []
            return isinstance(statement, cst.AugAssign) or any(
                _flows(source, n, seen) for n in names
            )
    return False
