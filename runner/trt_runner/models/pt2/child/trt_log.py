"""Reads TensorRT's log, since its calls only say that they failed and not why."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Iterator

_LOGGER = "torch_tensorrt [TensorRT Conversion Context]"
_MEMORY = re.compile(r"Total (?:Activation|Weights) Memory: (\d+)")
_CUDA_ERROR = re.compile(r"catchCudaError|cudaError 35")
_NATIVE_ERROR = re.compile(r"ERROR: \S*\[Torch-TensorRT[^]]*\] - (.+)")
_STDERR = 2


class Log(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.errors: list[str] = []
        self.of_device: list[str] = []
        """CUDA's errors. With no GPU, one follows every other error."""
        self.memory = 0

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        self.memory += sum(map(int, _MEMORY.findall(text)))
        if record.levelno >= logging.ERROR:
            (self.of_device if _CUDA_ERROR.search(text) else self.errors).append(text)


def listen() -> Log:
    """Returns the log of all that TensorRT says from now on through its Python bindings."""
    log, logger = Log(), logging.getLogger(_LOGGER)
    logger.handlers, logger.propagate = [log], False
    logger.setLevel(logging.INFO)
    return log


@contextlib.contextmanager
def raising_logged_errors() -> Iterator[None]:
    """Raises the first error that TensorRT logs in the block.

    Torch-TensorRT ignores the result of ``enqueueV3``, and returns the outputs' memory as it was.
    Its C++ runtime logs only to standard error.
    """
    log, stderr = listen(), os.dup(_STDERR)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr, _STDERR)
            os.close(stderr)
            file.seek(0)
            os.write(_STDERR, printed := file.read())
    native = _NATIVE_ERROR.findall(printed.decode(errors="replace"))
    if errors := [*log.errors, *log.of_device, *native]:
        raise RuntimeError(errors[0])
