"""Proves that a batch runs exactly if each of its samples does, and gives their outputs joined.

Node by node, with the shapes for one sample and for all, each tensor is shown to be of one kind:

- the same for both;
- batched: along one axis it has a block for each sample, which no other sample affects;
- a small tensor with known values, which may give another tensor its shape and nothing else.

A node that no rule here covers ends the proof. A trial at one size would say nothing of others.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from onnx import NodeProto

from trt_runner.models.graph import Shape
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.sweep.propagation import at_one_shape
from trt_runner.models.onnx.working_graph import WorkingGraph, is_standard


def sample_axes(
    working: WorkingGraph, one: Mapping[str, Shape], batch: Mapping[str, Shape], samples: int
) -> dict[str, int] | None:
    """Gives the proof for ``OnnxGraph.sample_axes``."""
    if any(node.random for node in working.flow.nodes.values()):
        return None
    proof = _Proof(working, one, batch, samples)
    holds = (
        all(map(proof.takes, working.inputs))
        and all(map(proof.follows, working.model.graph.node))
        and all(name in proof.same or name in proof.axis for name in working.outputs)
    )
    ends = (*working.inputs, *working.outputs)
    return {name: proof.axis[name] for name in ends if name in proof.axis} if holds else None


class _Proof:
    def __init__(
        self,
        working: WorkingGraph,
        one: Mapping[str, Shape],
        batch: Mapping[str, Shape],
        samples: int,
    ) -> None:
        self._samples = samples
        self._one, self._batch = (at_one_shape(working, shapes) for shapes in (one, batch))
        self.opset = walk.opset(working.model)
        self.same = {"", *working.constants}
        self.axis: dict[str, int] = {}
        """Of each batched tensor."""

    def shape(self, name: str) -> Shape:
        return self._batch.static_shapes[name]

    def numbers(self, node: NodeProto, position: int, attribute: str) -> list[int] | None:
        """Returns an operand, or the attribute that older opsets have for it, if it is known."""
        if not (name := "".join(node.input[position : position + 1])):
            return list(walk.attribute(node, attribute, []))
        return self._batch.static_values(name) if name in self.same else None

    def takes(self, name: str) -> bool:
        if self._is_known(name) and self._one.static_shapes[name] == self.shape(name):
            self.same.add(name)
        return name in self.same or self._grows(name)

    def follows(self, node: NodeProto) -> bool:
        outputs = [name for name in node.output if name]
        if not is_standard(node) or any(walk.subgraphs(node)):
            return False
        if not all(map(self._is_known, filter(None, (*node.input, *outputs)))):
            return False
        if self.same.issuperset(node.input):
            self.same.update(outputs)
            return True
        if self._batches(node, outputs):
            return True
        for name in outputs:
            self.axis.pop(name, None)
        values = {n: (self._one.static_values(n), self._batch.static_values(n)) for n in outputs}
        if any(None in both for both in values.values()):
            return False
        self.same.update(name for name, (one, batch) in values.items() if one == batch)
        return True

    def _batches(self, node: NodeProto, outputs: list[str]) -> bool:
        shaping, rule = _GIVES_SHAPE.get(node.op_type), _RULES.get(node.op_type)
        operands = (name for place, name in enumerate(node.input) if place != shaping)
        if not rule or not all(name in self.same or name in self.axis for name in operands):
            return False
        return all(map(self._grows, outputs)) and rule(self, node)

    def _is_known(self, name: str) -> bool:
        return name in self._one.static_shapes and name in self._batch.static_shapes

    def _grows(self, name: str) -> bool:
        """Whether its shape is that of a batched tensor. If so, its axis is noted."""
        if not self._is_known(name):
            return False
        one = self._one.static_shapes[name]
        for axis, size in enumerate(one):
            if size and self.shape(name) == (*one[:axis], size * self._samples, *one[axis + 1 :]):
                self.axis[name] = axis
        return name in self.axis

    def from_end(self, name: str) -> int | None:
        """Returns a batched tensor's axis as a negative number, as broadcasting counts."""
        return self.axis[name] - len(self.shape(name)) if name in self.axis else None

    def is_along(self, name: str, axes: Sequence[float]) -> bool:
        return self.axis[name] in axes or self.from_end(name) in axes

    def only_first_is_batched(self, node: NodeProto) -> bool:
        return node.input[0] in self.axis and not self.axis.keys() & node.input[1:]

    def broadcast(self, names: Sequence[str], output: str) -> bool:
        """Whether each has the same blocks as this batched output, or repeats along their axis."""
        axis = self.axis[output] - len(self.shape(output))
        return all(
            self.from_end(name) == axis and self.shape(name)[axis] == self.shape(output)[axis]
            if name in self.axis
            else len(self.shape(name)) < -axis or self.shape(name)[axis] == 1
            for name in filter(None, names)
        )


def _elementwise(proof: _Proof, node: NodeProto) -> bool:
    operands = node.input[: _GIVES_SHAPE.get(node.op_type)]
    # Before opset 7, an attribute could align the operands otherwise.
    return proof.opset >= 7 and proof.broadcast(operands, node.output[0])


def _reshaping(proof: _Proof, node: NodeProto) -> bool:
    if not proof.only_first_is_batched(node):
        return False
    ends = node.input[0], node.output[0]
    return len({math.prod(proof.shape(name)[: proof.axis[name]]) for name in ends}) == 1


def _channels_first(proof: _Proof, node: NodeProto) -> bool:
    """The rule of a layer, unless it gives batch statistics or a MaxPool's flat indices."""
    whole = any(node.output[1:]) or walk.attribute(node, "training_mode")
    ends = proof.axis.get(node.input[0]), proof.axis[node.output[0]]
    return proof.only_first_is_batched(node) and ends == (0, 0) and not whole


def _on_one_axis(default: int) -> Callable[[_Proof, NodeProto], bool]:
    def rule(proof: _Proof, node: NodeProto) -> bool:
        data = node.input if node.op_type == "Concat" else node.input[:1]
        axes = [walk.attribute(node, "axis", default)]
        return proof.axis.keys() & node.input == set(data) and not any(
            proof.is_along(name, axes) or proof.axis[name] != proof.axis[data[0]] for name in data
        )

    return rule


def _on_last_axes(proof: _Proof, node: NodeProto, default: int = -1) -> bool:
    """The rule of a node that works on all axes from its ``axis`` on."""
    data, first = node.input[0], walk.attribute(node, "axis", default)
    if data not in proof.axis or proof.axis[data] >= first % len(proof.shape(data)):
        return False
    return proof.broadcast(node.input, node.output[0])


def _softmax(proof: _Proof, node: NodeProto) -> bool:
    return _on_one_axis(-1)(proof, node) if proof.opset >= 13 else _on_last_axes(proof, node, 1)


def _gather(proof: _Proof, node: NodeProto) -> bool:
    return node.input[0] in proof.same or _on_one_axis(0)(proof, node)


def _slice(proof: _Proof, node: NodeProto) -> bool:
    starts, axes = proof.numbers(node, 1, "starts"), proof.numbers(node, 3, "axes")
    if starts is None or axes is None or not proof.only_first_is_batched(node):
        return False
    return not proof.is_along(node.input[0], axes or range(len(starts)))


def _pad(proof: _Proof, node: NodeProto) -> bool:
    pads = proof.numbers(node, 1, "pads")
    if not pads or any(node.input[3:]) or not proof.only_first_is_batched(node):
        return False
    return not any(pads[proof.axis[node.input[0]] :: len(pads) // 2])


def _resize(proof: _Proof, node: NodeProto) -> bool:
    """The rule of a Resize, which must keep the batch's size by a scale of one or by sizes."""
    data, scales = node.input[0], proof.numbers(node, 2 if proof.opset > 10 else 1, "scales")
    crops = walk.attribute(node, "coordinate_transformation_mode") not in _KEEP_PLACES
    # With these, the scales are of other axes, or follow from the sizes of all.
    others = walk.attribute(node, "axes") or walk.attribute(node, "keep_aspect_ratio_policy")
    if scales is None or crops or others not in (None, b"stretch"):
        return False
    kept = proof.shape(data)[0] == proof.shape(node.output[0])[0] and scales[:1] in ([], [1])
    return kept and _channels_first(proof, node)


def _matmul(proof: _Proof, node: NodeProto) -> bool:
    left, right = node.input
    axis = proof.from_end(node.output[0])
    if min(len(proof.shape(left)), len(proof.shape(right))) < 2:
        return False
    if axis in (-2, -1):
        batched, other = (left, right) if axis == -2 else (right, left)
        return proof.from_end(batched) == axis and other in proof.same
    return proof.broadcast(node.input, node.output[0])


def _gemm(proof: _Proof, node: NodeProto) -> bool:
    rows = proof.axis.get(node.input[0]) == walk.attribute(node, "transA", 0)
    return rows and node.input[1] in proof.same and proof.broadcast(node.input[2:], node.output[0])


def _quantization(proof: _Proof, node: NodeProto) -> bool:
    one_scale = math.prod(proof.shape(node.input[1])) == 1
    return one_scale and proof.only_first_is_batched(node)


_GIVES_SHAPE = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 3}
"""The operand that does nothing else."""
_KEEP_PLACES = (None, b"half_pixel", b"pytorch_half_pixel", b"align_corners", b"asymmetric")
_RULES: dict[str, Callable[[_Proof, NodeProto], bool]] = {
    name: rule
    for rule, names in (
        (_elementwise, "Abs Add And Cast Ceil Clip ConstantOfShape Cos Div Elu Equal Erf Exp"),
        (_elementwise, "Expand Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity"),
        (_elementwise, "IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Min Mish Mul Neg Not Or"),
        (_elementwise, "Pow PRelu Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Sqrt Sub"),
        (_elementwise, "Sum Tanh Where"),
        (_reshaping, "Flatten Reshape Squeeze Unsqueeze"),
        (_channels_first, "AveragePool BatchNormalization Conv ConvTranspose DepthToSpace"),
        (_channels_first, "GlobalAveragePool GlobalMaxPool GroupNormalization"),
        (_channels_first, "InstanceNormalization LRN MaxPool SpaceToDepth"),
        # Their outputs grow only if the batch's axis is still there, and whole.
        (_Proof.only_first_is_batched, "ArgMax ArgMin ReduceL1 ReduceL2 ReduceMax ReduceMean"),
        (_Proof.only_first_is_batched, "ReduceMin ReduceProd ReduceSum Transpose"),
        (_on_one_axis(0), "Concat Split"),
        (_on_last_axes, "LayerNormalization RMSNormalization"),
        (_softmax, "LogSoftmax Softmax"),
        (_gather, "Gather"),
        (_slice, "Slice"),
        (_pad, "Pad"),
        (_resize, "Resize"),
        (_matmul, "MatMul"),
        (_gemm, "Gemm"),
        (_quantization, "DequantizeLinear QuantizeLinear"),
    )
    for name in names.split()
}
