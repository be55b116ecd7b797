"""Remembers what a model gave for its latest inputs, within a limit on memory."""

import hashlib
import io
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_runner.backends.task import KeptOutputs
from trt_runner.backends.worker.backend import Tensors

_MOST_BYTES = 64_000_000
_KEPT_OF_COSTLY, _KEPT_OF_OTHERS = 8_000_000, 256_000
_COSTLY_SECONDS = 0.5
_HEADER_BYTES = 128


class RecentOutputs:
    def __init__(self) -> None:
        self._first: dict[str, Tensors] = {}
        """That is the usual shape, which every step asks for, so it stays however large it is."""
        self._later: dict[str, Tensors] = {}
        """The one used last comes last."""
        self._costly: list[str] = []
        """If the first batch was: the keys of its samples if it was split, or else its own."""

    def of(self, feed: Tensors, run: Callable[[], Tensors]) -> Tensors:
        """Returns a feed's outputs, from ``run`` if they are new. Callers must not change them."""
        key = digest_of_feed(feed)
        if not (self._first or key in self._later):
            started, outputs = time.process_time(), run()
            if time.process_time() - started >= _COSTLY_SECONDS:
                self._costly = [*self._first, *self._later] or [key]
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

    def to_keep(self) -> KeptOutputs:
        """Returns the smallest outputs, and the usual shape's if they are costly to compute."""
        plain = {key: each for key, each in (self._first | self._later).items() if _is_plain(each)}
        usual = {key: plain.pop(key) for key in self._costly if key in plain}
        others = dict(sorted(plain.items(), key=lambda item: _size(item[1])))
        return KeptOutputs(
            by_feed=_packed(usual, _KEPT_OF_COSTLY) | _packed(others, _KEPT_OF_OTHERS)
        )

    def add(self, kept: KeptOutputs) -> None:
        """Adds the outputs of an earlier check of the same model."""
        for key, outputs in kept.by_feed.items():
            self._later[key] = {name: np.load(io.BytesIO(data)) for name, data in outputs.items()}


def _is_plain(outputs: Tensors) -> bool:
    return all(
        isinstance(v, np.ndarray) and v.dtype.isbuiltin == 1 and v.dtype.kind in "biuf"
        for v in outputs.values()
    )


def _packed(by_feed: dict[str, Tensors], room: int) -> dict[str, dict[str, bytes]]:
    """Serializes as many of the first outputs as fit."""
    packed = {}
    for key, outputs in by_feed.items():
        if (room := room - _size(outputs) - _HEADER_BYTES * len(outputs)) < 0:
            break
        packed[key] = {name: _as_file(values) for name, values in outputs.items()}
    return packed


def _as_file(values: NDArray[Any]) -> bytes:
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def digest_of_feed(feed: Tensors) -> str:
    digest = hashlib.sha256()
    for name, values in sorted(feed.items()):
        array = np.asarray(values)
        digest.update(repr((name, array.dtype.name, array.shape)).encode())
        digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return digest.hexdigest()


def _size(outputs: object) -> int:
    """Returns the bytes of the outputs, which may hold sequences and maps."""
    if isinstance(outputs, dict | list):
        return sum(map(_size, outputs.values() if isinstance(outputs, dict) else outputs))
    return outputs.nbytes if isinstance(outputs, np.ndarray) else 8
