"""Moves a model's large tensors out of its graph, so that copies and rewrites of it are cheap."""

import copy
import math
import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.external_data_helper import uses_external_data

from trt_runner.models.onnx.walk import stored_tensors

_NOWHERE = "#nowhere"
"""ONNX's checker does not look for a file whose name starts with a hash sign."""
_INLINE_ELEMENTS = 256
_ALIGNMENT = 64
_CHUNK = 1 << 18
_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}
_BITS |= {"FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def read_model(file: Path) -> ModelProto:
    """Reads a model without its external data. Mapping the file saves a copy of its weights."""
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
    """Returns the file, offset and length of an external tensor."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return entries.get("location", ""), int(entries.get("offset") or 0), byte_size(tensor)


def is_dropped(tensor: TensorProto) -> bool:
    return uses_external_data(tensor) and place_of(tensor)[0] == _NOWHERE


def point_to(tensor: TensorProto, location: str, offset: int) -> None:
    """Makes it external, in place of whatever data it has."""
    for field in (*_DATA_FIELDS, "external_data"):
        tensor.ClearField(field)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": byte_size(tensor)}.items():
        tensor.external_data.add(key=key, value=str(value))


class WeightsFile:
    """A model's large tensors, aligned and in one file, as ONNX Runtime needs them.

    One that lies in another file has its place here, and is copied only once a model needs it.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._end = path, 0
        self._uncopied: dict[int, tuple[TensorProto, Path]] = {}
        """By its offset here: the tensor as it was, and the folder of its file."""
        path.write_bytes(b"")

    def add(self, tensor: TensorProto, folder: Path) -> None:
        """Gives a tensor its place in this file."""
        offset = self._end + -self._end % _ALIGNMENT
        self._end = offset + byte_size(tensor)
        if uses_external_data(tensor):
            self._uncopied[offset] = copy.copy(tensor), folder
        else:
            data = tensor.raw_data or numpy_helper.from_array(values_of(tensor, folder)).raw_data
            self._write([data], offset)
        point_to(tensor, self._path.name, offset)

    def complete_for(self, model: ModelProto) -> None:
        for tensor in stored_tensors(model) if self._uncopied else ():
            if source := self._source_of(tensor):
                offset = place_of(tensor)[1]
                self._write(_chunks(*source), offset)
                del self._uncopied[offset]

    def values(self, tensor: TensorProto) -> NDArray[Any]:
        return values_of(*self._source_of(tensor) or (tensor, self._path.parent))

    def _source_of(self, tensor: TensorProto) -> tuple[TensorProto, Path] | None:
        if not uses_external_data(tensor):
            return None
        location, offset, _ = place_of(tensor)
        return self._uncopied.get(offset) if location == self._path.name else None

    def _write(self, chunks: Iterable[bytes], offset: int) -> None:
        with self._path.open("r+b") as file:
            file.seek(offset)
            file.writelines(chunks)


def externalize_weights(model: ModelProto, folder: Path, weights: WeightsFile | None) -> ModelProto:
    """Takes over a model, and moves its large tensors to ``weights``. With none, it drops them."""
    for tensor in stored_tensors(model):
        if math.prod(tensor.dims) <= _INLINE_ELEMENTS or tensor.data_type == TensorProto.STRING:
            if uses_external_data(tensor):
                # Shape inference needs small constants at hand.
                make_inline(tensor, folder)
        elif weights:
            weights.add(tensor, folder)
        else:
            point_to(tensor, _NOWHERE, 0)
    # Protobuf frees cleared fields only with the whole message.
    return ModelProto.FromString(model.SerializeToString())


def data_files(model: ModelProto) -> list[str]:
    """Returns the model's external data files, relative to its folder."""
    return sorted({place_of(t)[0] for t in stored_tensors(model) if uses_external_data(t)})


def make_inline(tensor: TensorProto, folder: Path) -> None:
    """Reads an external tensor's data into it."""
    tensor.raw_data = read_external(tensor, folder)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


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


def _chunks(tensor: TensorProto, folder: Path) -> Iterator[bytes]:
    location, offset, length = place_of(tensor)
    with (folder / location).open("rb") as file:
        file.seek(offset)
        for start in range(0, length, _CHUNK):
            yield file.read(min(_CHUNK, length - start))
