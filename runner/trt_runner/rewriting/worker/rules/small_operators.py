"""Operators that some releases lack or misread, and that a few other nodes can stand for."""

import functools
from string import ascii_lowercase

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, is_a, require

_PAST_ANY_RANK = 64


def shape_range(site: Site) -> Outputs:
    start, end = site.attribute("start", 0), site.attribute("end", _PAST_ANY_RANK)
    return [site.op.Slice(site.op.Shape(*site.inputs(1)), [start], [end], [0])]


def mean(site: Site) -> Outputs:
    op, share = site.op, 1 / len(site.node.inputs)
    return [functools.reduce(op.Add, (op.Mul(x, share) for x in site.node.inputs))]


def is_inf(site: Site) -> Outputs:
    op, [x] = site.op, site.inputs(1)
    largest = site.largest_float
    sides = [op.Greater(x, largest)] if site.attribute("detect_positive", 1) else []
    sides += [op.Less(x, -largest)] if site.attribute("detect_negative", 1) else []
    return [functools.reduce(op.Or, sides) if sides else op.Less(x, x)]


def uneven_split(site: Site) -> Outputs:
    [x], parts, axis = site.inputs(1), len(site.node.outputs), site.attribute("axis", 0)
    size = site.static_size(x, axis)
    each = -(-size // parts)
    sizes = [each] * (parts - 1) + [size - each * (parts - 1)]
    return site.op.copy(site.node, [x, sizes], num_outputs=None)


def _counts(site: Site) -> bool:
    """Whether it is the NonZero of a vector of ones, which was PyTorch's ``arange``."""
    [x] = site.inputs(1)
    is_filled = is_a(ones := x.producer(), "ConstantOfShape") and "value" in ones.attributes
    return is_filled and ones.attributes["value"].value.numpy().all() and site.rank(x) == 1


def counting(site: Site) -> Outputs:
    return [site.op.Unsqueeze(site.op.positions(site.op.Shape(*site.inputs(1))), axes=[0])]


def eye(site: Site) -> Outputs:
    op, [x] = site.op, site.inputs(1)
    rows = op.Unsqueeze(op.Add(op.positions(op.size(x, 0)), site.attribute("k", 0)), axes=[1])
    diagonal = op.Equal(rows, op.positions(op.size(x, 1)))
    return [op.Cast(diagonal, to=site.attribute("dtype") or site.dtype(x))]


def lowercase_einsum(site: Site) -> Outputs:
    """The letters keep their order, which is that of the result's axes if it names none."""
    equation = site.attribute("equation")
    letters = sorted(set(filter(str.isalpha, equation)))
    require(len(letters) <= len(ascii_lowercase), "it has more than 26 letters")
    renamed = equation.translate(dict(zip(map(ord, letters), ascii_lowercase, strict=False)))
    return site.op.copy(site.node, equation=renamed)


RULES = (
    Rule(id="eye", title="Write EyeLike as a comparison", operators=["EyeLike"], replacement=eye),
    Rule(
        id="einsum-letters",
        title="Spell an Einsum in lowercase",
        operators=["Einsum"],
        condition=lambda site: any(map(str.isupper, site.attribute("equation"))),
        replacement=lowercase_einsum,
    ),
    Rule(
        id="arange",
        title="Write the NonZero of a vector of ones as Range",
        operators=["NonZero"],
        condition=_counts,
        replacement=counting,
    ),
    Rule(
        id="shape-range",
        title="Write a part of a shape as Shape and Slice",
        operators=["Shape"],
        replacement=shape_range,
        fixes=["Shape-range"],
    ),
    Rule(
        id="mean",
        title="Write Mean as Mul and Add",
        operators=["Mean"],
        replacement=mean,
        fixes=["Mean-half"],
    ),
    Rule(
        id="is-inf",
        title="Write IsInf as a comparison",
        operators=["IsInf"],
        replacement=is_inf,
        fixes=["IsInf"],
    ),
    Rule(
        id="uneven-split",
        title="Give a Split the sizes of its parts",
        operators=["Split"],
        replacement=uneven_split,
        fixes=["Split-uneven"],
    ),
)
