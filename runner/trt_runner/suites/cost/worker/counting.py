"""Counts the FLOPs of an ONNX model whose shapes only a run can tell."""

import json
import tempfile
from pathlib import Path

from trt_runner.backends.worker.ort import Session, session_options
from trt_runner.execution.session import ModelSession
from trt_runner.isolation.workers.channel import activity
from trt_runner.models.flops import Flops
from trt_runner.models.onnx import flops
from trt_runner.models.profiles import Sizes


def counted_in_a_run(session: ModelSession, sizes: Sizes) -> Flops:
    """Takes each node's shapes from ONNX Runtime's profiler, for every turn of a loop too."""
    feed = session.inputs.generated(sizes).feed
    with tempfile.TemporaryDirectory() as folder, activity("counting FLOPs"):
        options = session_options(optimize=False)
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        # The profiler leaves out a weight that a kernel has packed.
        options.add_session_config_entry("session.disable_prepacking", "1")
        file = session.reference.network.save(for_cpu=True)
        engine = Session(file, options, ["CPUExecutionProvider"])
        engine.run(feed)
        events = json.loads(Path(engine.session.end_profiling()).read_bytes())
    nodes = {f"{n.name}_kernel_time": n for n in flops.counted_nodes(session.onnx.working)}
    runs = []
    for event in events:
        if node := nodes.get(event["name"]):
            inputs, outputs = (
                [shape for typed in event["args"][key] for shape in typed.values()]
                for key in ("input_type_shape", "output_type_shape")
            )
            runs.append(flops.Execution(node, inputs, outputs[0]))
    return flops.total_of(runs, session.onnx.working)
