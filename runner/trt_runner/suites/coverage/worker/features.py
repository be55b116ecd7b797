"""Finds what a node uses that not every release of TensorRT supports."""

from collections.abc import Iterator

from onnx import NodeProto, TensorProto

from trt_runner.backends.releases import FORMS, NVIDIA_OPERATORS, STANDARD_OPERATORS, Feature
from trt_runner.models.onnx import walk
from trt_runner.models.onnx.working_graph import WorkingGraph

_T = TensorProto
_INTEGERS = (_T.INT8, _T.INT16, _T.INT32, _T.INT64, _T.UINT8, _T.UINT16, _T.UINT32, _T.UINT64)
_AXES_OPERAND = {"Slice": 3, "Pad": 3, "Squeeze": 1, "Unsqueeze": 1, "CumSum": 1}


def features_of(node: NodeProto, working: WorkingGraph) -> list[Feature]:
    forms = list(_narrow_types(node, working))
    if node.domain in walk.STANDARD_DOMAINS:
        operator = STANDARD_OPERATORS.get(node.op_type) or NVIDIA_OPERATORS.get(node.op_type)
        forms += filter(None, [_form(node, working)])
    else:
        operator = NVIDIA_OPERATORS.get(node.op_type)
    return [*filter(None, [operator]), *(FORMS[name] for name in forms)]


def _narrow_types(node: NodeProto, working: WorkingGraph) -> Iterator[str]:
    types = {working.element_type(name) for name in (*node.input, *node.output)}
    if _T.FLOAT4E2M1 in types or node.op_type.startswith("TRT_FP4"):
        yield "fp4"
    if _T.FLOAT8E8M0 in types or node.op_type.startswith("TRT_MXFP8"):
        yield "mxfp8"


def _form(node: NodeProto, working: WorkingGraph) -> str | None:
    types = [working.element_type(name) for name in node.input]
    match node.op_type:
        case operator if operator in _AXES_OPERAND:
            return _axes_form(node, working)
        case "ScatterElements" if walk.attribute(node, "reduction", b"none") != b"none":
            return "scatter-reduction"
        case "BatchNormalization" if len(set(filter(None, types))) > 1:
            return "mixed-batch-norm"
        case "Pow" if types[0] in _INTEGERS:
            return "integer-base"
        case "Pow" if types[1] in _INTEGERS:
            return "integer-exponent"
        case "GroupNormalization" if walk.opset(working.model) >= 21:
            return "group-norm-21"
        case "Einsum" if _is_general_einsum(node, working):
            return "einsum-form"
        case "GridSample" if any(len(_sizes(name, working)) == 5 for name in node.input):
            return "grid-sample-5d"
        case "Resize" if walk.attribute(node, "mode") == b"cubic":
            return "cubic-resize"
    return None


def _axes_form(node: NodeProto, working: WorkingGraph) -> str | None:
    axes = next(iter(node.input[_AXES_OPERAND[node.op_type] :]), "")
    if not axes or axes in working.constants:
        return None
    sources = working.flow.upstream([axes], by_value=True) - working.producers.keys()
    foldable = sources <= working.constants.keys()
    return f"{node.op_type}-{'computed' if foldable else 'dynamic'}-axes"


def _is_general_einsum(node: NodeProto, working: WorkingGraph) -> bool:
    equation = walk.attribute(node, "equation", b"").decode().replace(" ", "")
    terms = equation.partition("->")[0].split(",")
    if "..." in equation or any(len(set(term)) < len(term) for term in terms):
        return True
    known = {
        (letter, size)
        for term, name in zip(terms, node.input, strict=False)
        for letter, size in zip(term, _sizes(name, working), strict=False)
    }
    return any(size > 1 and (letter, 1) in known for letter, size in known)


def _sizes(name: str, working: WorkingGraph) -> list[int]:
    """Zero for a dynamic axis, and empty where the rank is not known."""
    known = working.types.get(name)
    return [dim.dim_value for dim in known.tensor_type.shape.dim] if known else []
