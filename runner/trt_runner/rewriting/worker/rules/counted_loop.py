"""A Loop that counts up to a limit in its condition, as tf2onnx writes a Keras RNN.

TensorRT needs the number of iterations in advance, to stack an output of each.
"""

from typing import Any

import onnx_ir as ir

from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import RefusalError, Site, is_a, require

_NO_COUNT = "its condition is not that a counter, which grows by 1, is below a fixed limit"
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


def replacement(site: Site) -> Outputs:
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


RULE = Rule(
    id="counted-loop",
    title="Give a counting Loop its number of iterations",
    operators=["Loop"],
    condition=lambda site: site.inputs(1)[0] is None,
    replacement=replacement,
    only_where_blamed=True,
)
