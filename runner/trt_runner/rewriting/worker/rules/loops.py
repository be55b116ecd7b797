"""Loops with no trip limit, with a sequence, or with a state that changes shape."""

from typing import Any

import numpy as np
import onnx_ir as ir

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import RefusalError, Site, inner_nodes, is_a, require

_NO_COUNT = "its condition is not that a counter, which grows by 1, is below a fixed limit"
_MOST_UNROLLED = 5000
"""Nodes that an unrolled Loop may have."""
_WIDE = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE)


def _source(value: Any) -> Any:
    """Returns a value from before any Identity, and any Cast that keeps a count."""
    node = value.producer()
    is_cast = is_a(node, "Cast") and node.attributes.get_int("to") in _WIDE
    return _source(node.inputs[0]) if is_cast or is_a(node, "Identity") else value


def _operands(value: Any, operator: str) -> list[Any]:
    if value is None or not is_a(node := _source(value).producer(), operator):
        raise RefusalError(_NO_COUNT)
    return list(map(_source, node.inputs))


def _has_no_limit(site: Site) -> bool:
    """Whether a Loop omits its trip limit, or gives the largest integer in its place."""
    [trips] = site.inputs(1)
    return trips is None or bool(site.constant(trips).item() >= np.iinfo(np.int32).max)


def counted(site: Site) -> Outputs:
    """tf2onnx writes a Keras RNN as a Loop that counts up to a limit in its condition.

    TensorRT needs the number of iterations in advance, to stack an output of each.
    """
    op, body = site.op, site.attribute("body")
    _, enters, *given = site.inputs(len(site.node.inputs))
    first = dict(zip(body.inputs[2:], map(_source, given), strict=True))
    following = dict(zip(body.inputs[2:], map(_source, body.outputs[1:]), strict=False))
    count, limit = _operands(body.outputs[0], "Less")
    counter, step = _operands(count, "Add")
    require(following.get(counter) is count and site.constant(step) == 1, _NO_COUNT)
    limit = first[limit] if following.get(limit) is limit else limit
    require(site.dtype(limit).is_integer(), _NO_COUNT)
    start, (below, above) = site.constant(first[counter]), _operands(enters, "Less")
    # The condition on entry reads the same limit, so no iteration can have changed it.
    require(above is limit and site.constant(below) == start, _NO_COUNT)
    trips = op.Sub(op.Cast(limit, to=ir.DataType.INT64), int(start.item()))
    return op.copy(site.node, [trips, enters, *given])


def _lists(site: Site) -> list[int]:
    """Returns the places of the states that start empty, and gain one item in each iteration."""
    body, found = site.attribute("body"), []
    for place, first in enumerate(site.node.inputs[2:]):
        state, append = body.inputs[place + 2], _source(body.outputs[place + 1]).producer()
        if (
            is_a(empty := _source(first).producer(), "SequenceEmpty")
            and is_a(append, "SequenceInsert")
            and not any(append.inputs[2:])
            and list(state.consumers()) == [append]
            and all(is_a(reader, "Identity") for reader in append.outputs[0].consumers())
        ):
            site.matched += [empty, append]
            found.append(place)
    return found


def stacked(site: Site) -> Outputs:
    op, body, lists = site.op, site.attribute("body"), _lists(site)
    states = len(site.node.inputs) - 2
    kept = [place for place in range(states) if place not in lists]
    others = [*kept, *range(states, len(site.node.outputs))]
    inputs = [*body.inputs[:2], *(body.inputs[place + 2] for place in kept)]
    items = [_source(body.outputs[place + 1]).producer().inputs[1] for place in lists]
    outputs = [body.outputs[0], *(body.outputs[place + 1] for place in others), *items]
    new_body = site.subgraph(
        inputs,
        lambda inner, *new: inner.op.inline(body, dict(zip(inputs, new, strict=True)), outputs),
    )
    operands = [*site.node.inputs[:2], *(site.node.inputs[place + 2] for place in kept)]
    made = op.Loop(*operands, body=new_body, _outputs=len(site.node.outputs))
    results = dict(
        zip([*others, *lists], [made] if isinstance(made, ir.Value) else made, strict=True)
    )
    results |= {place: op.SplitToSequence(results[place], keepdims=0) for place in lists}
    return [results[place] for place in sorted(results)]


def _is_for_loop(site: Site) -> bool:
    """Whether it has a constant number of iterations, and never ends early."""
    (trips, enters), body = site.inputs(2), site.attribute("body")
    sources = (value.producer() for value in site.node.inputs if value)
    site.matched += [
        *inner_nodes(site.node),
        *(n for n in sources if n and "Sequence" in n.op_type),
    ]
    goes_on = _source(body.outputs[0])
    tests = [each for each in (enters, goes_on) if each not in (None, body.inputs[1])]
    return trips is not None and site.constant(trips).item() > 0 and all(map(site.constant, tests))


def unrolled(site: Site) -> Outputs:
    op, body = site.op, site.attribute("body")
    trips, states = site.constant(site.inputs(1)[0]).item(), site.node.inputs[2:]
    require(trips * len(inner_nodes(site.node)) <= _MOST_UNROLLED, f"it has {trips:,} iterations")
    is_seeded = any("seed" in node.attributes for node in inner_nodes(site.node))
    require(not is_seeded, "each copy of a random node with a seed would draw the same values")
    rows = []
    for trip in range(trips):
        counter = np.full([1] * len(body.inputs[0].shape or ()), trip)
        given = zip(body.inputs, map(op.value, [counter, np.True_, *states]), strict=True)
        _, *made = op.inline(body, dict(given))
        states = made[: len(states)]
        rows.append([op.Unsqueeze(value, axes=[0]) for value in made[len(states) :]])
    return [*states, *(op.Concat(*column, axis=0) for column in zip(*rows, strict=True))]


COUNTED = Rule(
    id="counted-loop",
    title="Give a counting Loop its number of iterations",
    operators=["Loop"],
    condition=_has_no_limit,
    replacement=counted,
    only_where_blamed=True,
)
STACKED = Rule(
    id="loop-sequence",
    title="Make the sequence that a Loop fills a scan output",
    operators=["Loop"],
    condition=_lists,
    replacement=stacked,
)
UNROLLED = Rule(
    id="unroll-loop",
    title="Unroll a Loop",
    operators=["Loop"],
    condition=_is_for_loop,
    replacement=unrolled,
    only_where_blamed=True,
)
