"""What ONNX Runtime makes of a model's interface, which is what its Triton backend goes by."""

import onnx

from trt_runner.backends.task import Task
from trt_runner.backends.worker.backend import RunError
from trt_runner.backends.worker.ort import Session
from trt_runner.models.facts import TensorSpec


def outputs(task: Task) -> list[TensorSpec]:
    """Returns the outputs, with each size that ONNX Runtime infers in place of a declared name."""
    specs = task.facts.outputs
    of_inputs = {dim for spec in task.facts.inputs for dim in spec.dims or [] if dim}
    settled = all(
        spec.dims == spec.true_dims and all(isinstance(d, int) or d in of_inputs for d in spec.dims)
        for spec in specs
    )
    if settled or task.is_program:
        return specs
    try:
        session = Session(task.file, None, ["CPUExecutionProvider"]).session
    except RunError:
        # It may need a GPU or a library of operators.
        return specs
    shapes = {output.name: output.shape for output in session.get_outputs()}
    return [spec.but(dims=shapes.get(spec.name, spec.dims), inferred=[]) for spec in specs]


def overridable(task: Task) -> set[str]:
    """Returns the graph's inputs, with those that have an initializer for a request to override."""
    if task.is_program or task.facts.ir_version < 4:
        return set()
    return {value.name for value in onnx.load(task.file, load_external_data=False).graph.input}
