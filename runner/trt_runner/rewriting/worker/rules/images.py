"""Operators on images that TensorRT lacks, and that a MatMul or a ConvTranspose can stand for."""

import math
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from trt_runner.backends.worker.ort import cpu_session
from trt_runner.rewriting.worker.rule import Outputs, Rule
from trt_runner.rewriting.worker.site import Site, require


def _filter(site: Site, before: int, after: int, scale: Any) -> Any:
    """Returns the matrix that resizes one axis, which is what the node makes of the identity."""
    node = ir.serde.serialize_node(site.node)
    operands = ["x", "", "", "to"] if scale is None else ["x", "", "to"]
    alone = onnx.helper.make_node("Resize", operands, ["y"])
    alone.attribute.extend(each for each in node.attribute if each.name != "axes")
    to = np.array([before, after]) if scale is None else np.array([1, scale], np.float32)
    stored = {"x": np.eye(before, dtype=np.float32), "to": to}
    tensors = [onnx.numpy_helper.from_array(values, name) for name, values in stored.items()]
    made = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = onnx.helper.make_graph([alone], "filter", [], [made], tensors)
    opset = onnx.helper.make_opsetid("", site.opset)
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[opset])
    return cpu_session(model.SerializeToString()).run({})["y"].astype(site.float_type.numpy())


def antialiased(site: Site) -> Outputs:
    op, (x, _, scales, sizes), [resized] = site.op, site.inputs(4), site.node.outputs
    require(site.attribute("coordinate_transformation_mode") != "tf_crop_and_resize", "it crops")
    y, rank, before, after = x, site.rank(x), site.shape(x), site.shape(resized)
    axes = [axis % rank for axis in site.attribute("axes", range(rank))]
    factors = {} if sizes else dict(zip(axes, site.constant(scales), strict=True))
    for axis in (axis for axis in axes if before[axis] != after[axis]):
        old, new = (site.static_size(each, axis) for each in (x, resized))
        matrix = _filter(site, old, new, factors.get(axis))
        order = list(range(rank))
        order[axis], order[-1] = order[-1], order[axis]
        y = op.Transpose(op.MatMul(op.Transpose(y, perm=order), matrix), perm=order)
    return [y]


def folded(site: Site) -> Outputs:
    """A kernel with a single 1 for each place of a block adds the blocks up where they belong."""
    op, (x, image, block) = site.op, site.inputs(3)
    kernel = site.constant(block)
    places, ones = math.prod(kernel), [1] * kernel.size
    strides, dilations = (np.array(site.attribute(name, ones)) for name in ("strides", "dilations"))
    before, after = np.reshape(site.attribute("pads") or [0] * 2 * kernel.size, (2, -1))
    blocks = op.Add(
        op.Div(op.Add(image, before + after - dilations * (kernel - 1) - 1), strides), 1
    )
    weights = np.eye(places, dtype=site.float_type.numpy()).reshape(places, 1, *kernel)
    planes = op.Reshape(x, op.Concat([-1, places], blocks, axis=0))
    sums = op.ConvTranspose(planes, weights, strides=strides.tolist(), dilations=dilations.tolist())
    # The last stride may leave a border that no block covers.
    whole = op.Pad(sums, [0] * (4 + kernel.size) + strides.tolist())
    cut = op.Slice(whole, before, op.Add(image, before), list(range(2, 2 + kernel.size)))
    return [op.Reshape(cut, op.Concat(op.size(x, 0), [-1], image, axis=0))]


def affine_grid(site: Site) -> Outputs:
    """ONNX's own definition has a Squeeze that drops a batch of 1."""
    op, (theta, size) = site.op, site.inputs(2)
    sides, dtype = site.static_size(size, 0) - 2, site.float_type
    spatial, coordinates = op.Slice(size, [2], [2 + sides], [0]), []
    for axis in reversed(range(sides)):
        side = op.Gather(spatial, [axis])
        steps, count = (op.Cast(each, to=dtype) for each in (op.positions(side), side))
        if site.attribute("align_corners"):
            line = op.Div(op.Mul(steps, 2.0), op.Max(op.Sub(count, 1.0), 1.0))
        else:
            line = op.Div(op.Add(op.Mul(steps, 2.0), 1.0), count)
        line = op.Reshape(op.Sub(line, 1.0), [-1] + [1] * (sides - 1 - axis))
        coordinates.append(op.Reshape(op.Expand(line, spatial), [-1, 1]))
    points = op.Pad(op.Concat(*coordinates, axis=1), [0, 0, 0, 1], 1.0)
    moved = op.MatMul(points, op.Transpose(theta, perm=[0, 2, 1]))
    return [op.Reshape(moved, op.Concat([0], spatial, [sides], axis=0))]


RULES = (
    Rule(
        id="antialias",
        title="Write an antialiased Resize as MatMul",
        operators=["Resize"],
        condition=lambda site: site.attribute("antialias"),
        replacement=antialiased,
    ),
    Rule(
        id="col2im", title="Write Col2Im as ConvTranspose", operators=["Col2Im"], replacement=folded
    ),
    Rule(
        id="affine-grid",
        title="Write AffineGrid as MatMul",
        operators=["AffineGrid"],
        replacement=affine_grid,
    ),
)
