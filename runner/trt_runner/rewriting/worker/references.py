"""Forms of a model that ONNX Runtime computes alike on any CPU, and in each run."""

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from trt_runner.models.onnx import walk
from trt_runner.models.onnx.emitter import Emitter, rewritten
from trt_runner.models.onnx.working_graph import WorkingGraph

_WEIGHTS = {
    "MatMulInteger": {1: 3},
    "MatMulIntegerToFloat": {1: 5},
    "DynamicQuantizeMatMul": {1: 3},
    "DynamicQuantizeLSTM": {1: 9, 2: 11},
    **{name: {3: 5} for name in ("QLinearMatMul", "QLinearConv", "QGemm")},
}
"""The index of each operator's weights, with that of their zero point."""


def without_saturation(working: WorkingGraph) -> WorkingGraph | None:
    """Returns the model with integer operators that cannot saturate. None if none can as it is.

    Without VNNI, the kernels for UINT8 inputs and INT8 weights saturate at 16 bits. Those for two
    UINT8 operands do not, and adding 128 to the weights and their zero point changes no difference.
    """
    if not any(_saturates(node, working) for node in working.nodes.values()):
        return None

    def unsigned(node: NodeProto, emit: Emitter) -> None:
        if _saturates(node, working):
            places = _WEIGHTS[node.op_type]
            node.input.extend([""] * (max(places.values()) + 1 - len(node.input)))
            for place in (*places, *places.values()):
                signed = emit.as_float(node.input[place]) if node.input[place] else emit.floats(0)
                shifted = emit("Add", signed, emit.floats(128))
                node.input[place] = emit("Cast", shifted, to=TensorProto.UINT8)
            emit.nodes.append(node)

    return working.derived(rewritten(working.model, "unsigned", unsigned))


def _saturates(node: NodeProto, working: WorkingGraph) -> bool:
    if node.op_type not in _WEIGHTS:
        return False
    # After one of ONNX Runtime's own operators, only the zero point shows the input's type.
    given = node.input[:5:4] if node.op_type == "MatMulIntegerToFloat" else node.input[:3:2]
    is_unsigned = TensorProto.UINT8 in map(working.element_type, given) or "Dynamic" in node.op_type
    weights = node.input[min(_WEIGHTS[node.op_type])]
    return is_unsigned and working.element_type(weights) == TensorProto.INT8


def has_noise_tables(working: WorkingGraph) -> bool:
    """Whether ``with_fixed_noise`` can take the place of all the model's random nodes."""
    drawing = {node.operator for node in working.flow.nodes.values() if node.tag in node.random}
    return walk.opset(working.model) >= 11 and drawing.isdisjoint({"Multinomial", "Dropout"})


def without_noise(working: WorkingGraph) -> WorkingGraph:
    """Returns the model with one high value for all noise.

    So a Multinomial gives its likeliest class, and a Dropout keeps every value.
    """

    def likeliest(node: NodeProto, emit: Emitter) -> None:
        if node.op_type == "Multinomial" and walk.attribute(node, "sample_size", 1) == 1:
            drawn = emit("ArgMax", node.input[0], axis=1)
        elif node.op_type == "Dropout" and working.flow.nodes[node.name].random:
            ratio = emit.as_float(node.input[1]) if node.input[1] else emit.floats(0.5)
            drawn = emit("Div", emit.as_float(node.input[0]), emit("Sub", emit.floats(1), ratio))
        elif node.op_type in ("RandomNormalLike", "RandomUniformLike"):
            high = numpy_helper.from_array(np.array([0.999], np.float32))
            drawn = emit("ConstantOfShape", emit("Shape", node.input[0]), value=high)
        else:
            return
        emit("Cast", drawn, output=node.output[0], to=working.element_type(node.output[0]))

    return working.derived(rewritten(working.model, "noise", likeliest))
