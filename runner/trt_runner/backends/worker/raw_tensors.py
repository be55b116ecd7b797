"""Arrays as the bytes that an engine binds. Polygraphy has no NumPy type for BF16, FP8 or INT4."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

_ONNX_NAMES = {
    "HALF": "FLOAT16",
    "BF16": "BFLOAT16",
    "FP8": "FLOAT8E4M3FN",
    "FP4": "FLOAT4E2M1",
    "E8M0": "FLOAT8E8M0",
}


def _element_type(bound_as: str) -> int:
    return int(TensorProto.DataType.Value(_ONNX_NAMES.get(bound_as, bound_as)))


def to_bytes(array: NDArray[Any], bound_as: str) -> NDArray[np.uint8]:
    """``bound_as`` is TensorRT's name of the type. It binds a float64 input as FLOAT."""
    typed = np.asarray(array, helper.tensor_dtype_to_np_dtype(_element_type(bound_as)))
    return np.array(np.frombuffer(numpy_helper.from_array(typed).raw_data, np.uint8))


def from_bytes(raw: NDArray[np.uint8], shape: Sequence[int], bound_as: str) -> NDArray[Any]:
    tensor = TensorProto(dims=shape, data_type=_element_type(bound_as), raw_data=raw.tobytes())
    return np.array(numpy_helper.to_array(tensor))
