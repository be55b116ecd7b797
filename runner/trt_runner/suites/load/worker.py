"""Runs in a worker: reads a model file."""

from collections.abc import Iterator
from pathlib import Path

from trt_ci.formats import is_program
from trt_runner.backends.worker.backend import RunError
from trt_runner.models.facts import Inspection, ModelFile
from trt_runner.models.onnx.file_difference import difference
from trt_runner.models.onnx.inspection import inspect
from trt_runner.suites.load.tracked import Mismatch, TwoFiles


def read(where: ModelFile) -> Iterator[Inspection]:
    if is_program(where.shown):
        from trt_runner.models.pt2 import inspection

        yield inspection.inspect(where)
    else:
        yield inspect(where, _loads)


def compare(files: TwoFiles) -> Iterator[Mismatch]:
    from trt_runner.models.pt2 import inspection

    differ = inspection.difference if is_program(files.committed) else difference
    yield Mismatch(what=differ(files.committed, files.exported))


def _loads(model: Path | bytes) -> bool:
    # Most models never get here, and their build need not wait for this import.
    from trt_runner.backends.worker.ort import cpu_session

    try:
        cpu_session(model)
    except RunError:
        return False
    return True
