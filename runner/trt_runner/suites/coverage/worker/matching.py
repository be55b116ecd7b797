"""Finds the nodes that a version rule is about."""

import math
from collections.abc import Callable, Iterator

import onnx
from onnx import NodeProto

from trt_runner.models.onnx.walk import attribute, opset
from trt_runner.suites.coverage.versions.plugins import PLUGINS
from trt_runner.suites.coverage.versions.rule import (
    Attribute,
    Condition,
    Dynamic,
    Either,
    Form,
    Input,
    NoAttribute,
    Opset,
    Output,
    Rule,
    Uses,
)
from trt_runner.suites.coverage.worker.parser_view import DYNAMIC, ParserView

_MOST_CANDIDATES = 5000


def matching(rule: Rule, view: ParserView) -> list[NodeProto]:
    """Returns the nodes that meet the rule's conditions, whatever the release.

    The parser imports a node that nothing reads too, but misreading it does no harm.
    """
    return [
        node
        for node in view.nodes
        if not rule.operators or node.op_type in rule.operators
        if all(_holds(condition, node, view) for condition in rule.when)
        if rule.effect != "wrong" or rule.rtx == "lacks" or view.affects_outputs(node)
    ]


def _holds(condition: Condition, node: NodeProto, view: ParserView) -> bool:
    match condition:
        case Attribute(name, values, other_than):
            value = attribute(node, name)
            value = value.decode(errors="replace") if isinstance(value, bytes) else value
            return value is not None and value not in other_than and (not values or value in values)
        case NoAttribute(name):
            return attribute(node, name) is None
        case Input(index, kinds, types, ranks):
            return (
                view.kind(node, index) in kinds
                and (not types or view.type(node.input[index]) in types)
                and (not ranks or view.rank(node.input[index]) in ranks)
            )
        case Dynamic(index, axis):
            sizes = view.sizes(node.input[index]) if index < len(node.input) else ()
            return DYNAMIC in (sizes if axis is None else sizes[axis : axis + 1])
        case Output(index, types):
            return index < len(node.output) and (
                not types or view.type(node.output[index]) in types
            )
        case Uses(type):
            return any(view.type(name) == type for name in (*node.input, *node.output))
        case Opset(since):
            return opset(view.working.model) >= since
        case Form(name):
            return _FORMS[name](node, view)
        case Either(conditions):
            return any(_holds(each, node, view) for each in conditions)


def _input(node: NodeProto, index: int) -> str:
    """Returns an input, or "": a custom operator may have a standard one's name, and fewer."""
    return node.input[index] if index < len(node.input) else ""


def _in_function(node: NodeProto, view: ParserView) -> bool:
    """Whether it lies in a function, and not one that is imported as an operator or plugin."""
    inside = view.working.origins[node.name].inside
    name = inside.removeprefix("the function ")
    return name != inside and not onnx.defs.has(name) and name not in PLUGINS


def _some_axes(node: NodeProto, view: ParserView) -> bool:
    """Whether the axes leave one out. Where they are not known, they are taken to."""
    axes = attribute(node, "axes")
    if axes is None and (value := view.working.value(_input(node, 1))) is not None:
        axes = value.ravel().tolist()
    return axes is None or len(axes) not in (0, view.rank(_input(node, 0)))


def _part_of_shape(node: NodeProto, view: ParserView) -> bool:
    start, end = attribute(node, "start", 0), attribute(node, "end")
    if not start and end is None:
        return False
    rank = view.rank(_input(node, 0))
    return rank is None or len(range(rank)[start:end]) < rank


def _static_size(name: str, axis: int, view: ParserView) -> int:
    """Returns 0 for an axis that is dynamic or not known."""
    sizes = view.sizes(name)
    size = sizes[axis] if -len(sizes) <= axis < len(sizes) else None
    return size if size and size != DYNAMIC else 0


def _uneven_split(node: NodeProto, view: ParserView) -> bool:
    return bool(_static_size(_input(node, 0), attribute(node, "axis", 0), view) % len(node.output))


def _several_channels_a_group(node: NodeProto, view: ParserView) -> bool:
    return bool(_static_size(_input(node, 1), 0, view) != attribute(node, "num_groups"))


def _unequal_pads(node: NodeProto, view: ParserView) -> bool:
    pads = attribute(node, "pads", [])
    return bool(pads[: len(pads) // 2] != pads[len(pads) // 2 :])


def _mixed_floats(node: NodeProto, view: ParserView) -> bool:
    """Whether its inputs have several float types. The parser reads DOUBLE as FLOAT."""
    types = {view.type(name).replace("DOUBLE", "FLOAT") for name in node.input}
    return len(types & {"FLOAT", "FLOAT16", "BFLOAT16"}) > 1


def _scaled_gemm(node: NodeProto, view: ParserView) -> bool:
    factors = ["alpha", "beta"] if len(node.input) > 2 else ["alpha"]
    return any(attribute(node, factor, 1) != 1 for factor in factors)


def _many_candidates(node: NodeProto, view: ParserView) -> bool:
    return math.prod(view.largest_sizes(_input(node, 1))[1:]) > _MOST_CANDIDATES


def _equation(node: NodeProto) -> str:
    return str(attribute(node, "equation", b"").decode(errors="replace").replace(" ", ""))


def _diagonal_or_broadcast(node: NodeProto, view: ParserView) -> bool:
    """Whether an Einsum repeats a letter in one input, or broadcasts one of them."""
    # From 10.0 the parser spells an ellipsis out, with the same letters in each input.
    terms = _equation(node).partition("->")[0].replace("...", ".").split(",")
    if any(len(set(term)) < len(term) for term in terms):
        return True
    sizes: set[tuple[str, int | None]] = set()
    ellipses = set()
    for term, name in zip(terms, node.input, strict=False):
        if (shape := view.inferred_sizes(name)) is not None:
            width = len(shape) - len(term) + 1
            ellipses |= {width} if "." in term else set()
            sizes.update(zip(_labels(term, width), shape, strict=False))
    stretched = any(size and size > 1 and (label, 1) in sizes for label, size in sizes)
    return stretched or len(ellipses) > 1


def _labels(term: str, ellipsis: int) -> Iterator[str]:
    for letter in term:
        yield from map(str, range(-ellipsis, 0)) if letter == "." else letter


_FORMS: dict[str, Callable[[NodeProto, ParserView], bool]] = {
    "diagonal-or-broadcast": _diagonal_or_broadcast,
    "ellipsis": lambda node, view: "..." in _equation(node),
    "in-function": _in_function,
    "many-candidates": _many_candidates,
    "mixed-floats": _mixed_floats,
    "odd-last-axis": lambda node, view: _static_size(_input(node, 0), -1, view) % 2 == 1,
    "own-domain": lambda node, view: bool(node.domain),
    "part-of-shape": _part_of_shape,
    "scaled-gemm": _scaled_gemm,
    "several-channels-a-group": _several_channels_a_group,
    "some-axes": _some_axes,
    "unequal-pads": _unequal_pads,
    "uneven-split": _uneven_split,
    "unnamed-outputs": lambda node, view: not any(node.output[1:]),
}
