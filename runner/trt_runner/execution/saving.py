"""Writes a model at each of its precisions, as the builder was given it."""

from collections.abc import Iterator
from contextlib import closing

from trt_ci.report import Note
from trt_runner.backends.task import SaveRequest
from trt_runner.backends.trtexec import saved_name
from trt_runner.backends.worker.backend import RunError
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError, activity


def save(request: SaveRequest) -> Iterator[Note]:
    """Yields a note for each precision that the model cannot be converted to."""
    task = request.task
    if task.is_program:
        message = f"{task.name} was not saved, since trtexec takes no .pt2 file."
        yield Note(kind="info", message=message)
        return
    with closing(ModelSession(task)) as session:
        for precision in task.precisions:
            try:
                network = session.variants.for_builder(precision)
            except (NotRunError, RunError) as error:
                message = (
                    f"{task.name} was not saved in {precision.upper()}: {session.cause(error)}."
                )
                yield Note(kind="info", message=message)
                continue
            with activity(f"saving the model in {precision}"):
                session.onnx.write(network, request.folder / saved_name(task, precision))
