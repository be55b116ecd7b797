"""With this folder on PYTHONPATH, each of trtbot's processes finds the simulated device."""

import functools
import sys

from trt_runner.backends import gpu


@functools.cache
def find_gpu():
    if "trt_runner.isolation.workers.worker" in sys.orig_argv:
        import simulated_tensorrt

        simulated_tensorrt.install()
    return gpu.Gpu("simulated GPU", 13000)


# A fork has imported its users already.
real = gpu.find_gpu
for name, module in list(sys.modules.items()):
    if name.startswith("trt_runner.") and getattr(module, "find_gpu", None) is real:
        module.find_gpu = find_gpu
