"""The code that converts a program and runs a compiled module, against the real library."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.gpu import without_gpu
from tests.support.programs import TRTBOT
from trt_ci.config.schema import Target
from trt_ci.errors import TrtbotError
from trt_runner.backends.gpu import Gpu
from trt_runner.backends.torch_versions import BACKEND
from trt_runner.backends.worker import torch_tensorrt
from trt_runner.models.profiles import OptimizationProfile
from trt_runner.models.pt2 import child
from trt_runner.models.pt2.archive import Archive
from trt_runner.models.pt2.graph import ProgramGraph
from trt_runner.models.pt2.recipe import Host

# With no GPU each part stays in the module as a graph, so PyTorch runs what the engines would.
AS_COMPILED = """
import json, sys
import numpy as np, torch
package = sys.modules["child"] = type(sys)("child")
package.__path__ = [sys.argv[1]]
from child import compiling, loading, no_gpu, on_cpu, on_gpu
no_gpu.answer_device_questions()
feed = {"ids": np.arange(15).reshape(3, 5), "mask": np.tri(3, 5, dtype=int)}
form = {"converted": None, "kept": [], "unrounded": [], "following": {}}
expected, _ = on_cpu.OnCpu(loading.load(sys.argv[2], "", "")).run(
    feed, form, [0, 1], [], [], False, [], False)
form |= {"converted": "fp16", "kept": ["softmax"]}
program, shapes = loading.load(sys.argv[2], "", ""), dict.fromkeys(feed, [[1, 1], [2, 6], [4, 12]])
with no_gpu.building_only(lambda *_: None, sys.exit):
    module = compiling._compiled(program, form, "cpu", shapes, ["aten.mean", "aten.NonZero"], False)
actual, best = on_gpu.Engine(program, module, "cpu", tf32=False).run(feed, [0, 1], False)
types = {n.name: str(n.meta["val"].dtype) for part in module.children() for n in part.graph.nodes
         if n.name in ("_softmax", "embedding")}
print(json.dumps([float((actual - expected).abs().max()), str(actual.dtype), str(best.dtype), types,
                  [node["operator"] for node in compiling._placement(module)["outside"]]]))
"""


@without_gpu
def test_a_converted_module_keeps_its_interface_its_kept_nodes_and_its_exclusions(
    exported, tmp_path, torch_env
):
    Archive(exported / "head/tokens.pt2").write_for_cpu(file := tmp_path / "m.pt2")
    command = [
        torch_env / "bin/python",
        "-B",
        "-c",
        AS_COMPILED,
        Path(child.__file__).parent,
        file,
    ]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    error, logits, best, types, outside = json.loads(printed.splitlines()[-1])

    assert 1e-6 < error < 1e-2 and (logits, best) == ("torch.float32", "torch.int64")
    assert types == {"embedding": "torch.float16", "_softmax": "torch.float32"}
    assert outside == ["aten.mean.dim"]


@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=without_gpu), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_a_module_runs_from_its_exported_state_and_no_failure_goes_unseen(
    exported, tmp_path, torch_env, device
):
    Archive(exported / "base/appending.pt2").write_for_cpu(file := tmp_path / "m.pt2")
    script, folder = Path(__file__).with_name("on_a_device.py"), Path(child.__file__).parent
    command = [torch_env / "bin/python", "-B", script, folder, device, file]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    seen = json.loads(printed.splitlines()[-1])

    assert bool(seen["unusable"]) == (device == "cpu")
    assert seen["sums"] == [1, 2, 1]
    assert seen["timed"] == 20, "The program has room for eight calls."
    assert seen["kernels"] == ["eager"] and seen["tf32"] != "tf32"
    failed = "IExecutionContext::enqueueV3: Error Code 3: API Usage Error"
    assert seen["errors"] == [failed, failed, None]
    assert ["cudaError 719" in fault for fault in seen["faults"]] == [True, False]


@without_gpu
@pytest.mark.no_forks
def test_a_gpu_that_pytorch_cannot_use_counts_as_none(exported, tmp_path, torch_env, monkeypatch):
    monkeypatch.setattr(torch_tensorrt, "find_gpu", lambda: Gpu("Tesla K80", 11040))
    host = Host(executable=torch_env / "bin/python", env={}, root=tmp_path)
    recipe = ProgramGraph(exported / "head/relu.pt2", tmp_path, host).original.save()
    profile = OptimizationProfile({"x": ((1, 16, 8), (2, 16, 8), (4, 16, 8))})

    [environment] = torch_tensorrt.identify(host)
    build = torch_tensorrt.TorchTensorRT(BACKEND, Target(), []).build(recipe, [profile])

    assert environment.gpu is None and build.load is None and build.metrics["plan_bytes"] > 0
    with pytest.raises(TrtbotError, match="cannot use the Tesla K80"):
        torch_tensorrt.TorchTensorRT(BACKEND, Target(gpu=True), []).build(recipe, [profile])


@pytest.mark.gpu
def test_doctor_executes_a_program(monkeypatch, torch_env):
    monkeypatch.setenv("VIRTUAL_ENV", str(torch_env))
    printed = subprocess.run([TRTBOT, "doctor"], capture_output=True, text=True).stdout
    assert "ok       torch-tensorrt 2.14.0 executed" in printed
