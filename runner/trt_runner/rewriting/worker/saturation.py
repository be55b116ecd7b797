"""A model whose integer operators ONNX Runtime computes as ONNX defines them, on any CPU.

Without VNNI, its kernels for UINT8 inputs and INT8 weights saturate at 16 bits. Those for two UINT8
operands do not, and adding 128 to both the weights and their zero point changes no difference.
"""

from onnx import NodeProto, TensorProto

from trt_runner.models.onnx.emitter import Emitter, rewritten
from trt_runner.models.onnx.working_graph import WorkingGraph

_WEIGHTS = {"MatMulInteger": 1, "QLinearMatMul": 3, "QLinearConv": 3, "QGemm": 3}
"""The index of each operator's weights. Their zero point comes two places later."""


def without_saturation(working: WorkingGraph) -> WorkingGraph | None:
    """Returns None if no node can saturate."""
    if not any(_saturates(node, working) for node in working.nodes.values()):
        return None

    def unsigned(node: NodeProto, emit: Emitter) -> None:
        if _saturates(node, working):
            index = _WEIGHTS[node.op_type]
            node.input.extend([""] * (index + 3 - len(node.input)))
            for place in (index, index + 2):
                signed = emit.as_float(node.input[place]) if node.input[place] else emit.floats(0)
                shifted = emit("Add", signed, emit.floats(128))
                node.input[place] = emit("Cast", shifted, to=TensorProto.UINT8)
            emit.nodes.append(node)

    return working.derived(rewritten(working.model, "unsigned", unsigned))


def _saturates(node: NodeProto, working: WorkingGraph) -> bool:
    if node.op_type not in _WEIGHTS:
        return False
    # After one of ONNX Runtime's own operators, only the zero point shows the input's type.
    is_unsigned = TensorProto.UINT8 in map(working.element_type, node.input[:3:2])
    weights = node.input[_WEIGHTS[node.op_type]]
    return is_unsigned and working.element_type(weights) == TensorProto.INT8
