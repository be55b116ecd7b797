"""ONNX Runtime's Attention and MultiHeadAttention, written as MatMul and Softmax."""

from typing import Any

import onnx_ir as ir

from trt_runner.rewriting.worker.obstacles import REJECTED
from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require

_INT64 = ir.DataType.INT64


def _heads(site: Site, x: Any, width: int) -> Any:
    heads = site.attribute("num_heads")
    return site.op.Transpose(site.op.Reshape(x, [0, 0, heads, width // heads]), perm=[0, 2, 1, 3])


def _visible(site: Site, mask: Any, keys: Any, batch: Any) -> Any:
    """Returns which keys each query may see, by any of the mask's three forms."""
    op, rank = site.op, site.rank(mask)
    require(rank in (1, 2, 3), f"its mask has {rank} dimensions")
    mask = op.Cast(mask, to=_INT64)
    if rank > 1:
        return op.Unsqueeze(op.Greater(mask, 0), axes=[1, 2] if rank == 2 else [1])
    # Each sample's end, and then perhaps each one's start, which the zeros stand in for.
    bounds, samples = op.Concat(mask, op.Sub(mask, mask), axis=0), op.positions(batch)
    ends, starts = (
        op.Unsqueeze(op.Gather(bounds, places), axes=[1, 2, 3])
        for places in (samples, op.Add(samples, batch))
    )
    return op.And(op.Less(keys, ends), op.Not(op.Less(keys, starts)))


def _attend(site: Site, q: Any, k: Any, v: Any, widths: list[int], mask: Any, bias: Any) -> Any:
    op, head = site.op, widths[0] // site.attribute("num_heads")
    lowest = -site.largest_float
    scores = op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2]))
    scores = op.Mul(scores, site.attribute("scale") or head**-0.5)
    scores = scores if bias is None else op.Add(scores, bias)
    keys = op.positions(total := op.size(k, 2))
    if mask is not None:
        hidden = max(lowest, site.attribute("mask_filter_value", -10000.0))
        scores = op.Add(scores, op.Where(_visible(site, mask, keys, op.size(q, 0)), 0.0, hidden))
    if site.attribute("unidirectional"):
        queries = op.Add(op.positions(new := op.size(q, 2)), op.Sub(total, new))
        scores = op.Where(op.Greater(keys, op.Unsqueeze(queries, axes=[1])), lowest, scores)
    mixed = op.MatMul(op.Softmax(scores, axis=3), v)
    return op.Reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, widths[2]])


def _parts(site: Site, packed: Any, widths: list[int]) -> list[Any]:
    return list(site.op.Split(packed, split=widths, axis=-1, _outputs=3))


def packed(site: Site) -> Outputs:
    op, (x, weights, bias, mask, past, scores_bias) = site.op, site.inputs(6)
    require(not site.attribute("do_rotary"), "it has a rotary embedding")
    require(not site.attribute("past_present_share_buffer"), "it writes its cache in place")
    widths = list(site.attribute("qkv_hidden_sizes") or [site.static_size(weights, -1) // 3] * 3)
    projected = op.MatMul(x, weights)
    parts = _parts(site, projected if bias is None else op.Add(projected, bias), widths)
    q, k, v = (_heads(site, part, width) for part, width in zip(parts, widths, strict=True))
    if past is not None:
        k, v = (op.Concat(op.Gather(past, i, axis=0), new, axis=2) for i, new in enumerate((k, v)))
    y = _attend(site, q, k, v, widths, mask, scores_bias)
    return [y, op.Concat(op.Unsqueeze(k, axes=[0]), op.Unsqueeze(v, axes=[0]), axis=0)]


def separate(site: Site) -> Outputs:
    op, (*given, bias, mask, scores_bias, past_k, past_v, shared) = site.op, site.inputs(9)
    require(shared is None, "it writes its cache in place")
    require(all(x is not None and site.rank(x) == 3 for x in given), "its inputs are packed")
    widths = [site.static_size(x, -1) for x in given]
    if bias is not None:
        given = list(map(op.Add, given, _parts(site, bias, widths)))
    q, k, v = (_heads(site, x, width) for x, width in zip(given, widths, strict=True))
    if past_k is not None:
        k, v = op.Concat(past_k, k, axis=2), op.Concat(past_v, v, axis=2)
    return [_attend(site, q, k, v, widths, mask, scores_bias), k, v]


_FORMS = {"Attention": packed, "MultiHeadAttention": separate}
RULE = Rule(
    id="attention",
    title="Write a fused attention as MatMul and Softmax",
    operators=_FORMS,
    domains=[MICROSOFT],
    replacement=lambda site: _FORMS[site.node.op_type](site),
    fixes=[REJECTED, *_FORMS],
)
