"""TensorRT-RTX's runtime, engine and context, with ONNX Runtime computing the outputs.

The parser, the builder and Polygraphy stay real. It shows what trtbot does with a device's
answers, and nothing about what TensorRT would answer.
"""

import ctypes
import math
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import tensorrt_rtx as trt
from polygraphy.cuda import cuda
from polygraphy.exception import PolygraphyException
from simulated_cuda import CUDART, FAULTS, ILLEGAL_ADDRESS

MILLISECONDS_A_NODE, MILLISECONDS_A_CALLBACK = 1.0, 100.0
ERROR, WARNING = trt.ILogger.Severity.ERROR, trt.ILogger.Severity.WARNING


@dataclass
class Source:
    """What a plan was built from."""

    model: bytes = b""
    operators: list = field(default_factory=list)
    inputs: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)
    profiles: list = field(default_factory=list)


building = Source()
sources = {}


def _tensors(get, count):
    return {
        t.name: SimpleNamespace(dtype=t.dtype, shape=tuple(t.shape), is_shape=t.is_shape_tensor)
        for t in map(get, range(count))
    }


def _bounds(profile, inputs):
    return {
        name: [
            tuple(b) for b in (profile.get_shape_input if t.is_shape else profile.get_shape)(name)
        ]
        for name, t in inputs.items()
        if t.is_shape or -1 in t.shape
    }


def _wrap(owner, name):
    def replace(function):
        real = getattr(owner, name)
        setattr(owner, name, lambda *arguments: function(real, *arguments))

    return replace


def install():
    @_wrap(trt, "init_libnvinfer_plugins")
    def _(real, logger, namespace):
        Source.log = staticmethod(logger.log)
        return real(logger, namespace)

    @_wrap(trt.Builder, "create_network")
    def _(real, *arguments):
        global building
        building = Source()
        return real(*arguments)

    @_wrap(trt.OnnxParser, "parse")
    def _(real, parser, data, path):
        model = onnx.load(path)
        building.model = model.SerializeToString()
        building.operators = [node.op_type for node in model.graph.node]
        return real(parser, data, path)

    @_wrap(trt.IBuilderConfig, "add_optimization_profile")
    def _(real, config, profile):
        building.profiles.append(profile)
        return real(config, profile)

    @_wrap(trt.Builder, "build_serialized_network")
    def _(real, builder, network, config):
        if FAULTS.get("starved") in building.operators:
            Source.log(WARNING, "Skipping tactic 0 due to insufficient memory on requested size")
            Source.log(ERROR, "Could not find any implementation for node {ForeignNode[a]}.")
            return None
        if (plan := real(builder, network, config)) is not None:
            building.inputs = _tensors(network.get_input, network.num_inputs)
            building.outputs = _tensors(network.get_output, network.num_outputs)
            building.profiles = [_bounds(each, building.inputs) for each in building.profiles]
            sources[id(plan)] = building
        return plan

    cuda.Cuda.__init__ = lambda self: setattr(self, "handle", CUDART)
    trt.ComputeCapability = SimpleNamespace(CURRENT=trt.ComputeCapability.SM89)
    trt.Runtime, trt.IExecutionContext = Runtime, Context


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, plan):
        source = sources[id(plan)]
        if FAULTS.get("unloadable") in ("*", *source.operators) or CUDART.sticky:
            Source.log(ERROR, "catchCudaError: no kernel image is available for the device")
            return None
        return Engine(source)


class Engine:
    def __init__(self, source):
        self.source, self.tensors = source, source.inputs | source.outputs
        self.num_io_tensors = len(self.tensors)

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if name in self.source.inputs else trt.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self.tensors[name].dtype

    def get_tensor_format(self, name, profile=0):
        return trt.TensorFormat.LINEAR

    def is_shape_inference_io(self, name):
        return self.tensors[name].is_shape

    def create_runtime_config(self):
        return SimpleNamespace()

    def create_execution_context(self, config):
        return Context(self)


class Context:
    def __init__(self, engine):
        self.engine, self.active_optimization_profile = engine, 0
        self._shapes = {name: tensor.shape for name, tensor in engine.tensors.items()}
        self._addresses, self._allocators, self._session = {}, {}, None

    def set_optimization_profile_async(self, index, stream):
        self.active_optimization_profile = index
        return index < len(self.engine.source.profiles)

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def set_input_shape(self, name, shape):
        self._shapes[name] = tuple(shape)
        return True

    def get_tensor_address(self, name):
        return self._addresses.get(name, 0)

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator
        return True

    def execute_async_v3(self, stream):
        source = self.engine.source
        feed = {name: self._read(name) for name in source.inputs}
        if outside := [name for name, array in feed.items() if not self._in_profile(name, array)]:
            Source.log(ERROR, f"The input {outside[0]} does not satisfy the optimization profile.")
            return False
        if any(array.shape[:1] == (FAULTS.get("illegal_at"),) for array in feed.values()):
            CUDART.sticky = ILLEGAL_ADDRESS
        if CUDART.sticky:
            Source.log(ERROR, "Cuda Runtime (an illegal memory access was encountered)")
            return False
        if self._session is None:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            providers = ["CPUExecutionProvider"]
            self._session = onnxruntime.InferenceSession(source.model, options, providers)
        feed = {name.removeprefix("__"): array for name, array in feed.items()}
        CUDART.clock += MILLISECONDS_A_NODE * len(source.operators)
        outputs = self._session.run(list(source.outputs), feed)
        return all(map(self._write, source.outputs, outputs))

    def _read(self, name):
        dtype, shape = np.dtype(trt.nptype(self.engine.get_tensor_dtype(name))), self._shapes[name]
        raw = ctypes.string_at(self._addresses[name] or 0, math.prod(shape) * dtype.itemsize)
        return np.frombuffer(raw, dtype).reshape(shape)

    def _in_profile(self, name, array):
        profiles = self.engine.source.profiles or [{}]
        if not (bounds := profiles[self.active_optimization_profile].get(name)):
            return True
        given = array.ravel() if self.engine.is_shape_inference_io(name) else array.shape
        return all(a <= n <= b for a, n, b in zip(bounds[0], given, bounds[2], strict=True))

    def _write(self, name, array):
        self._shapes[name], address = array.shape, self._addresses.get(name)
        if allocator := self._allocators.get(name):
            CUDART.clock += MILLISECONDS_A_CALLBACK
            try:
                address = allocator.reallocate_output(name, address, array.nbytes, 256)
            except PolygraphyException:
                # As the bindings do, which leaves TensorRT with a null pointer and no reason.
                Source.log(ERROR, f"No address for the output {name}.")
                return False
            allocator.notify_shape(name, array.shape)
        ctypes.memmove(address, array.tobytes(), array.nbytes)
        return True
