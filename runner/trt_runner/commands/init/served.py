"""Runs in a worker: the sizes that a model's Triton config asks for."""

from trt_ci.config.schema import Dim
from trt_runner.backends.task import Task
from trt_runner.models.profiles import ShapeProfile
from trt_runner.suites.contract.triton.worker import pbtxt
from trt_runner.suites.contract.triton.worker.served import Served
from trt_runner.workspace.triton_layout import layout_of


def served_dims(task: Task, profile: ShapeProfile) -> dict[str, Dim]:
    """The batch range, and each dynamic axis that the config fixes."""
    layout = layout_of(task)
    if not layout or (file := pbtxt.read(task.root, layout.config)).config is None:
        return {}
    served, most = Served(file, task.facts, as_plan=True), file.config.max_batch_size
    dims: dict[str, Dim] = {}
    preferred = max(file.config.dynamic_batching.preferred_batch_size, default=most)
    for entry, spec in served.pairs:
        if entry.direction != "input" or not served.has_plain_shape(entry) or spec.is_shape:
            continue
        wanted = [Dim(min=n, opt=n, max=n) if n > 0 else None for n in entry.shape]
        if served.batches:
            usual = min(max(preferred, 1), most)
            wanted.insert(0, Dim(min=1, opt=usual, max=most) if most > 0 else None)
        if len(axes := profile.axes[spec.name]) == len(wanted):
            pairs = zip(axes, wanted, strict=True)
            dims |= {a: dim for a, dim in pairs if dim and isinstance(a, str) and a in profile.dims}
    return dims
