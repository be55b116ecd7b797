"""The server whose forks become an export or a worker's child. It runs in PyTorch's Python."""

import importlib

from tests.support.forks.serving import serve

_LIBRARIES = (
    "numpy.random",
    "onnx",
    "onnxscript.function_libs.torch_lib.ops",
    "torch._dynamo",
    "torch._export.serde.serialize",
    "torch._inductor.fx_passes.joint_graph",
    "torch.export._trace",
    "torch.export.pt2_archive._package",
    "torch.onnx._internal.exporter._compat",
)


def _prepare():
    for name in _LIBRARIES:
        importlib.import_module(name)


if __name__ == "__main__":
    serve(_prepare)
