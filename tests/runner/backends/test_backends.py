"""All of the GPU backends that a machine with no GPU can show, with the real libraries."""

import ast
import inspect
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

from tests.support.gpu import without_gpu
from tests.support.programs import TRTBOT
from tests.support.repository import Repository, healthy, model
from trt_ci.config.schema import Target
from trt_ci.judge import judge
from trt_ci.results import Node
from trt_runner.backends import kinds
from trt_runner.backends.worker import ort_gpu, tensorrt, tensorrt_engine
from trt_runner.backends.worker.backend import (
    OutOfMemoryError,
    Placement,
    RunError,
    raise_if_out_of_memory,
)
from trt_runner.backends.worker.ort import Session
from trt_runner.backends.worker.raw_tensors import from_bytes, to_bytes
from trt_runner.models.profiles import OptimizationProfile
from trt_runner.suites.coverage.messages import fallback
from trt_runner.suites.coverage.suite import Coverage
from trt_runner.suites.step import Step
from trt_runner.suites.suite import Checked

STEP = Step(model="m", suite="coverage", precision="fp32", name="fallback")


def python(script):
    """Native libraries and Polygraphy's choice of TensorRT last as long as their process."""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def attributes_of(owner, *modules):
    """The names that the modules take from expressions that end in ``owner``."""
    nodes = (node for module in modules for node in ast.walk(ast.parse(inspect.getsource(module))))
    return {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute)
        and ast.unparse(node.value).rpartition(".")[2].lstrip("_") == owner
    }


@pytest.mark.slow
@without_gpu
@pytest.mark.parametrize("backend", ["ort-tensorrt", "ort-cuda", "tensorrt"])
@pytest.mark.parametrize("command", ["check", "conformance"])
def test_a_backend_that_cannot_start_never_falls_back(tmp_path, backend, command):
    repo = Repository(tmp_path).holding(healthy())
    done = subprocess.run(
        [TRTBOT, command, "--backend", backend], cwd=repo.root, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (3, "")
    assert f"The backend {backend} " in done.stderr and "Traceback" not in done.stderr


def test_each_name_that_runs_an_engine_exists_in_the_real_bindings():
    trt = pytest.importorskip("tensorrt_rtx")
    owners = {
        "trt": trt,
        "builder": trt.Builder,
        "network": trt.INetworkDefinition,
        "runtime": trt.Runtime,
        "engine": trt.ICudaEngine,
        "context": trt.IExecutionContext,
        "ComputeCapability": trt.ComputeCapability,
        "DynamicShapesKernelSpecializationStrategy": trt.DynamicShapesKernelSpecializationStrategy,
    }
    for owner, real in owners.items():
        used = attributes_of(owner, tensorrt, tensorrt_engine)
        assert used and used <= set(dir(real)), owner
    assert attributes_of("config", tensorrt) <= set(dir(trt.IBuilderConfig))
    assert attributes_of("config", tensorrt_engine) <= set(dir(trt.IRuntimeConfig))
    for name in trt.DataType.__members__:
        assert to_bytes(np.ones(2), name).size


def test_each_name_that_runs_an_engine_exists_in_polygraphy():
    from polygraphy.backend.trt import TrtRunner

    source = inspect.getsource(TrtRunner)
    used = attributes_of("runner", tensorrt_engine)
    assert {"infer", "output_allocator"} <= used
    assert [n for n in used if not hasattr(TrtRunner, n) and f"self.{n} = " not in source] == []
    assert "check_inputs" in inspect.signature(TrtRunner.infer).parameters
    assert "return_raw_buffers" in inspect.signature(TrtRunner.infer_impl).parameters


@without_gpu
def test_rtx_only_builds_on_a_gpu_that_it_cannot_use_and_says_why():
    """The real library, told of a GPU that is not there."""
    output = python("""
from trt_ci.config.schema import Target
from trt_runner.backends.worker import tensorrt
from trt_runner.backends.worker.backend import BackendUnavailableError
from trt_runner.backends.gpu import Gpu
tensorrt.find_gpu = lambda: Gpu("absent GPU", 13000)
backend = tensorrt.TensorRT("tensorrt-rtx", Target(), [])
print(backend.environment.gpu, backend.gpu_problem)
try:
    tensorrt.TensorRT("tensorrt-rtx", Target(gpu=True), [])
except BackendUnavailableError as error:
    print("refused:", error)
""")
    assert "None The backend tensorrt-rtx cannot run on the absent GPU" in output
    assert "refused: The backend tensorrt-rtx cannot run" in output


@without_gpu
def test_loading_a_real_plan_and_calling_the_real_cuda_runtime_fail_in_words():
    output = python("""
import inspect, re
from trt_ci.config.schema import Target
from trt_runner.backends.worker import cuda
from trt_runner.backends.worker import tensorrt
from trt_runner.backends.worker.backend import BackendUnavailableError, RunError
backend = tensorrt.TensorRT("tensorrt-rtx", Target(), [])
network = backend._network()
layer = network.add_identity(network.add_input("x", backend.trt.float32, (1,)))
network.mark_output(layer.get_output(0))
plan = backend._builder.build_serialized_network(network, backend._config())
for attempt in (lambda: backend._load(plan), lambda: cuda.Stopwatch(0), cuda.keep_memory):
    try:
        attempt()
    except (RunError, BackendUnavailableError) as error:
        print(type(error).__name__, error)
for name in re.findall(r"\\bcuda(?:Event|Device|MemPoolSet)\\w+", inspect.getsource(cuda)):
    getattr(cuda.runtime(), name)
""")
    assert output.count("RunError") == 2 and "cudaEventCreate failed with cudaError 35" in output
    assert "keep_gpu_memory does not work here" in output


@pytest.mark.parametrize(
    ("array", "bound_as", "size"),
    [
        (np.array([[1.5, -2]], ml_dtypes.bfloat16), "BF16", 4),
        (np.array([1, -2, 3, 7], ml_dtypes.int4), "INT4", 2),
        (np.array([0.5], ml_dtypes.float8_e4m3fn), "FP8", 1),
        (np.array(3), "INT64", 8),
        (np.zeros((0, 3), np.float16), "HALF", 0),
        (np.arange(6, dtype=np.float32).reshape(2, 3).T, "FLOAT", 24),
        (np.array([True, False]), "BOOL", 2),
    ],
)
def test_tensors_survive_as_bytes(array, bound_as, size):
    raw = to_bytes(array, bound_as)
    back = from_bytes(raw, array.shape, bound_as)
    assert (raw.nbytes, back.dtype, back.shape) == (size, array.dtype, array.shape)
    assert (back == array).all()


def test_running_out_of_memory_is_no_failure_of_the_model():
    for complaint in ("CUDA Error: 2. To figure out", "Error Code 2: OutOfMemory", "cudaError 2"):
        with pytest.raises(OutOfMemoryError, match="while building"):
            raise_if_out_of_memory(complaint, "building")
    raise_if_out_of_memory("cudaError 209 and Error Code 2: Internal Error", "building")


def test_provider_options():
    profile = OptimizationProfile(
        {"x": ((1, 3), (4, 3), (8, 3))}, {"size": ((1, 2), (2, 2), (3, 2))}
    )
    options = ort_gpu.profile_options(profile)
    assert options["trt_profile_max_shapes"] == "x:8x3,size:3x2"
    assert ort_gpu.profile_options(OptimizationProfile({"x:0": ((1,), (1,), (2,))})) == {}
    options |= ort_gpu.target_options(Target(exclude_ops=["NonZero", "TopK"]), ["a.so"])
    assert options["trt_op_types_to_exclude"] == "NonZero,TopK"
    assert ort_gpu.precision_options(healthy()) == {}
    lowered = """g (float[2] x) => (float[2] y) {
        h = Cast<to=10>(x) b = Cast<to=16>(x)
        q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)}"""
    options |= ort_gpu.precision_options(model(lowered, s=0.1))
    assert len(options) == 8

    if "TensorrtExecutionProvider" in onnxruntime.get_available_providers():
        library = Path(onnxruntime.__path__[0], "capi/libonnxruntime_providers_tensorrt.so")
        content = library.read_bytes()
        assert [name for name in options if name.encode() not in content] == []


with_placement = pytest.mark.skipif(not ort_gpu.TELLS_PLACEMENT, reason="needs ONNX Runtime 1.24")


@with_placement
def test_placement_is_read_from_a_real_session():
    cpu = "CPUExecutionProvider"
    session = Session(healthy().SerializeToString(), ort_gpu.recording_options(), [cpu])

    assert ort_gpu.placement_of(session, cpu).inside == 2
    elsewhere = ort_gpu.placement_of(session, ort_gpu.TENSORRT)
    assert (elsewhere.inside, elsewhere.partitions) == (0, 0)
    assert [node.operator for node in elsewhere.outside] == ["MatMul", "Tanh"]


@with_placement
def test_a_gpu_session_keeps_the_dequantization_of_its_weights():
    text = "g (float[2, 4] x) => (float[2, 4] y) {d = DequantizeLinear(w, s) y = Add(x, d)}"
    quantized = model(text, w=np.ones((2, 4), np.int8), s=0.1).SerializeToString()
    session = Session(quantized, ort_gpu.recording_options(), ["CPUExecutionProvider"])

    nodes = ort_gpu.placement_of(session, ort_gpu.TENSORRT).outside
    assert "DequantizeLinear" in [node.operator for node in nodes]


def test_the_provider_that_made_no_engine_is_given_its_logged_reason(capfd):
    with (
        pytest.raises(RunError, match=r"create engine.*OutOfMemory"),
        ort_gpu._with_logged_reason(),
    ):
        os.write(2, b"[ERROR] Error Code 2: OutOfMemory\n")
        raise RunError("TensorRT EP failed to create engine from network")
    assert "OutOfMemory" in capfd.readouterr().err


def test_an_old_provider_cannot_swap_a_shape_inputs_opt_and_max(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.24.1")
    options = ort_gpu.profile_options(OptimizationProfile(values={"n": ((1,), (2,), (9,))}))
    assert list(options.values()) == ["n:1", "n:9", "n:9"]


@pytest.mark.parametrize(
    ("library", "first"),
    [
        ("tensorrt-10.9", "tensorrt"),
        ("tensorrt_cu12-10.9", "tensorrt"),
        ("tensorrt_cu12_libs-10.9", "tensorrt-rtx"),
        ("tensorrt_rtx_cu13-1.7", "tensorrt-rtx"),
    ],
)
def test_auto_finds_standard_tensorrt_under_each_of_its_names(monkeypatch, library, first):
    monkeypatch.setattr(kinds, "installed_libraries", lambda: [library])
    assert kinds.candidates("auto")[0] == first


def placed(outside, partitions, allowed=True):
    nodes = [Node(name=f"n{index}", operator="Det") for index in range(outside)]
    return fallback(STEP, Placement(10 - outside, partitions, nodes), allowed=allowed)


@pytest.mark.parametrize(
    ("base", "head", "blocks"),
    [
        (placed(1, 2), placed(1, 2), False),
        (placed(2, 2), placed(1, 2), False),
        (placed(1, 2), placed(2, 2), True),
        (placed(2, 2), placed(2, 3), True),
        (placed(0, 1, False), placed(0, 1, False), False),
        (placed(0, 1, False), placed(1, 2, False), True),
        (placed(1, 2, False), placed(2, 2, False), True),
    ],
)
def test_more_fallback_than_base_is_a_regression(base, head, blocks):
    compared = Coverage().compare_models(Checked("h", results=[head]), Checked("b", results=[base]))
    [result] = judge(compared, [base])
    assert result.blocks is blocks


def test_fallback_is_reported_and_can_be_forbidden():
    assert "8/10 nodes in 3 partitions (80.0%). These fall back: 2 Det" in placed(2, 3).message
    assert (placed(2, 3).status, placed(2, 3, allowed=False).status) == ("passed", "failed")
