"""A model's FLOPs at one shape: by shape inference, or else from a run on the CPU."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trt_runner.backends.worker.backend import RunError
from trt_runner.backends.worker.ort import Session, session_options
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import NotRunError, activity
from trt_runner.models.onnx import flops
from trt_runner.models.profiles import Sizes
from trt_runner.suites.cost.figures import FlopCount


def count_flops(session: ModelSession, sizes: Sizes) -> FlopCount:
    profile = session.profiles[0]
    shapes = {spec.name: profile.shape_of(spec, sizes) for spec in profile.inputs}
    with activity("inferring shapes"):
        found = session.graph.flops(shapes)
    if found.needs_run:
        with suppress(RunError, NotRunError):
            found = flops.total_of(list(_executed(session, sizes)), session.onnx.working)
    return FlopCount(found.total, sizes, sorted(found.uncounted))


def _executed(session: ModelSession, sizes: Sizes) -> Iterator[flops.Execution]:
    """ONNX Runtime's profiler records each node's shapes, for every turn of a loop too."""
    feed = session.inputs.generated(sizes).feed
    with tempfile.TemporaryDirectory() as folder, activity("counting FLOPs"):
        options = session_options(optimize=False)
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        # The profiler leaves out a weight that a kernel has packed.
        options.add_session_config_entry("session.disable_prepacking", "1")
        engine = Session(
            session.reference.network.for_cpu().save(output_shapes=False),
            options,
            ["CPUExecutionProvider"],
        )
        engine.run(feed)
        events = json.loads(Path(engine.session.end_profiling()).read_bytes())
    nodes = {f"{n.name}_kernel_time": n for n in flops.counted_nodes(session.onnx.working)}
    for event in events:
        if node := nodes.get(event["name"]):
            inputs, outputs = (
                [shape for typed in event["args"][key] for shape in typed.values()]
                for key in ("input_type_shape", "output_type_shape")
            )
            yield flops.Execution(node, inputs, outputs[0])
