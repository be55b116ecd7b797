"""Messages between a worker and the repository's Python: a line of JSON, then raw arrays.

Nothing is pickled, so the two may differ in their versions of Python and NumPy.
"""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

PLAIN_KINDS = "biufcSU"
_LONGEST_HEADER = 1 << 24


def plain(array: Any) -> Any:
    """Returns it in a type that every NumPy has: text for objects, FP32 for BF16 and the like."""
    array = np.asarray(array)
    if array.dtype.kind == "O":
        return array.astype(str)
    known = array.dtype.kind in PLAIN_KINDS and array.dtype.type.__module__ == "numpy"
    return array if known else array.astype(np.float32)


def send(stream: io.BufferedIOBase, fields: dict[str, Any], arrays: Sequence[Any] = ()) -> None:
    arrays = [plain(array) for array in arrays]
    header = [fields, [(array.dtype.str, array.shape) for array in arrays]]
    stream.write(json.dumps(header).encode() + b"\n")
    for array in arrays:
        stream.write(array.tobytes())
    stream.flush()


def receive(stream: io.BufferedIOBase) -> tuple[dict[str, Any], list[Any]]:
    """Returns a message. Raises ``EOFError`` at the end, and ``ValueError`` for nonsense."""
    line = stream.readline(_LONGEST_HEADER)
    if not line:
        raise EOFError
    fields, layouts = json.loads(line)
    arrays = []
    for name, shape in layouts:
        if np.dtype(name).kind not in PLAIN_KINDS:
            raise ValueError(f"an array of {name}")
        array = np.empty(shape, name)
        if array.size and stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            raise EOFError
        arrays.append(array)
    return dict(fields), arrays
