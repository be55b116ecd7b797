"""Run with PyTorch: tries the code for a GPU on the given device, and prints what it saw as JSON.

On the CPU a program's own module stands in for the compiled one, and only CUDA's clock is replaced.
"""

import json
import os
import sys
from unittest import mock

import numpy as np
import torch

folder, device, file = sys.argv[1:]
package = sys.modules["child"] = type(sys)("child")
package.__path__ = [folder]
from child import compiling, loading, no_gpu, on_gpu  # noqa: E402

if device == "cpu":
    no_gpu.answer_device_questions()
import torch_tensorrt  # noqa: E402

FEED = {"x": np.ones((1, 8), "f")}
FORM = {"converted": None, "kept": []}
HOW = {"shapes": {}, "excluded": [], "tf32": False}
SOURCE = {"file": file, "namespaces": "", "reference": ""}
LOG = torch_tensorrt.logging.TRT_LOGGER
FAILED = "IExecutionContext::enqueueV3: Error Code 3: API Usage Error"
LOST = "Error Code 1: Cuda Runtime (In catchCudaError: cudaError 719)"


def error_of(engine, act):
    with engine._module.register_forward_hook(lambda *_: act() and None):
        try:
            engine.run(FEED, [0], False)
        except RuntimeError as error:
            return str(error)
    return None


def fault_of(logged):
    def fail(*_, **__):
        LOG.log(LOG.ERROR, logged)
        raise RuntimeError("no engine")

    with mock.patch.object(compiling, "_compiled", fail):
        return compiling.compile_program(SOURCE, FORM, True, **HOW)[0]["fault"]


if device == "cpu":
    program = loading.load(**SOURCE)
    module = program.module()
    module.part = torch_tensorrt.runtime.TorchTensorRTModule()
    engine = on_gpu.Engine(program, module, device, tf32=False)
    torch.cuda.Event = lambda **_: mock.Mock(elapsed_time=lambda _: 1.0)
else:
    _, engine = compiling.compile_program(SOURCE, FORM, True, **HOW)

seen = {"unusable": on_gpu.why_unusable()}
seen["sums"] = [float(engine.run(FEED, [0], resume)[0][0]) for resume in (False, True, False)]
seen["timed"] = sum(engine.time() > 0 for _ in range(20))
settings = (getattr(part, "runtime_settings", None) for part in engine._module.modules())
seen["kernels"] = list({s.dynamic_shapes_kernel_specialization_strategy for s in settings if s})
torch.backends.cudnn.allow_tf32 = True
error_of(engine, lambda: seen.update(tf32=torch.backends.cudnn.conv.fp32_precision))
seen["errors"] = [
    error_of(engine, act)
    for act in (
        lambda: LOG.log(LOG.ERROR, FAILED),
        lambda: os.write(2, f"ERROR: [Torch-TensorRT] - {FAILED}\n".encode()),
        lambda: os.write(2, b"WARNING: [Torch-TensorRT] - Using default stream in enqueueV3()\n"),
    )
]
seen["faults"] = [fault_of(LOST), fault_of("Error Code 4: API Usage Error")]
print(json.dumps(seen))
