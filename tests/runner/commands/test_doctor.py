import os
import re
import subprocess

import pytest

from tests.support.gpu import without_gpu
from tests.support.programs import SCRIPTS, TRTBOT
from trt_runner.backends.gpu import Gpu
from trt_runner.commands.doctor import machine
from trt_runner.commands.doctor.machine import runner_findings

# The real ONNX Runtime, with each output a little off.
DRIFT = """
import onnxruntime
run = onnxruntime.InferenceSession.run
onnxruntime.InferenceSession.run = lambda *arguments: [out + 0.01 for out in run(*arguments)]
"""


def doctor(**env):
    done = subprocess.run([TRTBOT, "doctor"], capture_output=True, text=True, env=os.environ | env)
    rows = re.findall(r"^(\w+) +(\S+) +(.*(?:\n .*)*)", done.stdout, re.MULTILINE)
    return done, {topic: (state, " ".join(text.split())) for state, topic, text in rows}


@pytest.mark.slow
@without_gpu
def test_a_machine_with_no_gpu_lacks_things_but_is_not_broken():
    done, rows = doctor()

    assert done.returncode == 0
    assert rows["GPU"][0] == rows["ort-cuda"][0] == rows["ort-tensorrt"][0] == "lacking"
    assert "pip install" in rows["ort-cuda"][1] and "onnx 1." in rows["libraries"][1]
    assert "torch-tensorrt" in rows["torch-tensorrt"][1] or rows["torch-tensorrt"][0] == "ok"
    assert rows["tensorrt-rtx"][0] == "ok" and "not executed" in rows["tensorrt-rtx"][1]
    assert rows["ort-cpu"][0] == "ok" and "executed on the CPU" in rows["ort-cpu"][1]


@pytest.mark.slow
def test_wrong_numbers_are_broken_and_a_missing_sandbox_is_a_lack(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(DRIFT)
    done, rows = doctor(PYTHONPATH=str(tmp_path), PATH=str(SCRIPTS))

    assert done.returncode == 3 and "ort-cpu" in done.stderr
    assert rows["ort-cpu"][0] == "broken" and "largest error 0.01" in rows["ort-cpu"][1]
    assert rows["sandbox"][0] == "lacking" and "install the package" in rows["sandbox"][1]


@pytest.mark.parametrize(
    ("versions", "words"),
    [
        ({"onnxruntime": "1", "onnxruntime-gpu": "1"}, "overwrite"),
        ({"tensorrt-cu12-libs": "10.1", "tensorrt-cu12-bindings": "10.2"}, "parts of tensorrt"),
        ({"tensorrt-cu12": "10.1", "tensorrt-cu13": "10.1"}, "parts of tensorrt"),
        ({"tensorrt-rtx-cu13": "1.7"}, "the driver supports CUDA 12"),
        ({"onnxruntime-gpu": "1", "tensorrt": "11.0"}, "links TensorRT 10"),
    ],
)
def test_each_conflict_has_a_fix(versions, words):
    [_, conflict] = machine.libraries(versions, Gpu("a GPU", 12040))
    assert conflict.state != "ok" and words in conflict.text and conflict.fix


def test_a_hidden_gpu_is_explained():
    [_, gpu] = machine.hardware(None, "580.1", "")
    assert "CUDA_VISIBLE_DEVICES" in gpu.fix


def test_where_a_runner_is_set_up_a_missing_sandbox_is_broken_unless_it_is_turned_off():
    def found(problem=None, **variables):
        environ = {f"TRTBOT_{name}": value for name, value in variables.items()}
        findings = runner_findings(problem, environ | {"TRTBOT_RUNNER_TOKEN": "token"})
        return {f.topic: f"{f.state}: {f.text} {f.fix}" for f in findings}

    assert re.match("broken: .*takes no job.*no namespaces", found("no namespaces")["sandbox"])
    assert found("no namespaces", SANDBOX="false")["sandbox"].startswith("lacking")
    assert re.match("lacking: .*TRUSTED_REPOSITORIES", found(SECRET_KEY="value")["secrets"])
    assert "ok: for a/b only" in found(SECRET_KEY="value", TRUSTED_REPOSITORIES="a/b")["secrets"]
    assert re.match("broken: .*owner/name", found(TRUSTED_REPOSITORIES="acme")["settings"])
