"""Remembers what a model gave for its latest inputs, within a limit on memory."""

import hashlib
from collections.abc import Callable

import numpy as np

from trt_runner.backends.worker.backend import Tensors

_MOST_BYTES = 64_000_000


class RecentOutputs:
    def __init__(self) -> None:
        self._first: dict[bytes, Tensors] = {}
        """That is the usual shape, which every step asks for, so it stays however large it is."""
        self._later: dict[bytes, Tensors] = {}
        """The one used last comes last."""

    def of(self, feed: Tensors, run: Callable[[], Tensors]) -> Tensors:
        """Callers must not change the arrays."""
        key = _digest(feed)
        if not self._first:
            outputs = run()
            # A batch that was split has left its first sample here.
            self._later, self._first = self._first | self._later, {key: outputs}
        if key in self._first:
            return self._first[key]
        outputs = self._later.pop(key) if key in self._later else run()
        if _size(outputs) <= _MOST_BYTES:
            self._later[key] = outputs
            while _size(self._later) > _MOST_BYTES:
                del self._later[next(iter(self._later))]
        return outputs


def _digest(feed: Tensors) -> bytes:
    digest = hashlib.sha256()
    for name, values in sorted(feed.items()):
        array = np.asarray(values)
        digest.update(repr((name, array.dtype.name, array.shape)).encode())
        digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return digest.digest()


def _size(outputs: object) -> int:
    """An output may be a sequence or a map."""
    if isinstance(outputs, dict | list):
        return sum(map(_size, outputs.values() if isinstance(outputs, dict) else outputs))
    return outputs.nbytes if isinstance(outputs, np.ndarray) else 8
