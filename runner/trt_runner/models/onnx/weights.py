"""Moves a model's large tensors out of its graph, so that copies and rewrites of it are cheap."""

import math
import mmap
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.external_data_helper import uses_external_data

from trt_runner.models.onnx.walk import stored_tensors

WEIGHTS_FILE = "weights.bin"
NOWHERE = "#nowhere"
"""ONNX's checker does not look for a file whose name starts with a hash sign."""
_INLINE_ELEMENTS = 256
_ALIGNMENT = 64
_CHUNK = 1 << 18
_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}
_BITS |= {"FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def read_model(file: Path) -> ModelProto:
    """Without its external data. Mapping the file saves a copy of the weights inside it."""
    with (
        file.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        memoryview(mapped) as content,
    ):
        return ModelProto.FromString(content)  # type: ignore[arg-type]


def byte_size(tensor: TensorProto) -> int:
    bits = _BITS.get(TensorProto.DataType.Name(tensor.data_type))
    bits = bits or 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return math.ceil(math.prod(tensor.dims) * bits / 8)


def place_of(tensor: TensorProto) -> tuple[str, int, int]:
    """The file, offset and length of an external tensor."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return entries.get("location", ""), int(entries.get("offset") or 0), byte_size(tensor)


def point_to(tensor: TensorProto, location: str, offset: int) -> None:
    """Makes it external, in place of whatever data it has."""
    for field in (*_DATA_FIELDS, "external_data"):
        tensor.ClearField(field)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": byte_size(tensor)}.items():
        tensor.external_data.add(key=key, value=str(value))


def externalize_weights(model: ModelProto, folder: Path, weights: IO[bytes] | None) -> ModelProto:
    """Takes the model apart. Without ``weights`` to write to, the large tensors are dropped."""
    for tensor in stored_tensors(model):
        external = uses_external_data(tensor)
        if math.prod(tensor.dims) <= _INLINE_ELEMENTS or tensor.data_type == TensorProto.STRING:
            if external:
                # Shape inference needs small constants at hand.
                tensor.raw_data = read_external(tensor, folder)
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
            continue
        offset = 0
        if weights:
            weights.write(bytes(-weights.tell() % _ALIGNMENT))
            offset = weights.tell()
            if external:
                _copy_external(tensor, folder, weights)
            else:
                packed = tensor.raw_data
                weights.write(
                    packed or numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
                )
        point_to(tensor, WEIGHTS_FILE if weights else NOWHERE, offset)
    # Protobuf frees cleared fields only with the whole message.
    return ModelProto.FromString(model.SerializeToString())


def read_external(tensor: TensorProto, folder: Path) -> bytes:
    location, offset, length = place_of(tensor)
    with (folder / location).open("rb") as file:
        file.seek(offset)
        return file.read(length)


def values_of(tensor: TensorProto, folder: Path) -> NDArray[Any]:
    if not uses_external_data(tensor):
        return numpy_helper.to_array(tensor)
    data = read_external(tensor, folder)
    if TensorProto.DataType.Name(tensor.data_type) in _BITS:
        packed = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
        return numpy_helper.to_array(packed)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return np.frombuffer(data, dtype).reshape(tensor.dims)


def _copy_external(tensor: TensorProto, folder: Path, weights: IO[bytes]) -> None:
    location, offset, length = place_of(tensor)
    with (folder / location).open("rb") as file:
        file.seek(offset)
        for start in range(0, length, _CHUNK):
            weights.write(file.read(min(_CHUNK, length - start)))
