"""ONNX Runtime's fusion of BERT's three embedding tables with their layer normalization."""

import onnx_ir as ir

from trt_runner.rewriting.worker.rule import MICROSOFT, Outputs, Rule
from trt_runner.rewriting.worker.rules.normalization import layer_normalization
from trt_runner.rewriting.worker.site import Site


def replacement(site: Site) -> Outputs:
    op = site.op
    ids, segments, words, places, kinds, scale, shift, mask, positions = site.inputs(9)
    positions = op.positions(op.size(ids, 1)) if positions is None else positions
    total = op.Add(op.Gather(words, ids), op.Gather(places, positions))
    total = total if segments is None else op.Add(total, op.Gather(kinds, segments))
    y = layer_normalization(site, total, scale, shift, site.attribute("epsilon", 1e-12))
    # The second output counts the mask's ones, and is 0 with no mask.
    ones = op.Less(ids, ids) if mask is None else op.Equal(op.Cast(mask, to=ir.DataType.INT64), 1)
    return [y, op.ReduceSum(op.Cast(ones, to=ir.DataType.INT32), axes=[1], keepdims=0), total]


RULE = Rule(
    id="embed-normalization",
    title="Write EmbedLayerNormalization as Gather, Add and a normalization",
    operators=["EmbedLayerNormalization"],
    domains=[MICROSOFT],
    replacement=replacement,
)
