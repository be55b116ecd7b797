"""What a patch must show before it is offered, and what it may then claim."""

from pathlib import Path

import pytest

from tests.runner.repair.test_safety import PIXELS
from tests.support.reports import result
from tests.support.repository import BATCH, model, normal
from trt_ci.results import Failure
from trt_runner.check.judging import Assessment
from trt_runner.check.proof import gone
from trt_runner.repair.clues import symptom_of
from trt_runner.repair.worker.own_module import python_scripts

TORCH = """import shutil

class onnx:
    def export(net, args, f, dynamo, opset_version):
        shutil.copyfile(f"{opset_version}.pb", f)
"""
SCRIPT = 'import torch\ntorch.onnx.export(None, (), "m.onnx", dynamo=False, opset_version=18)\n'
GRAPH = "g (uint8[batch, 2] x) => (float[2, batch] y) { %s }"


@pytest.mark.parametrize(
    ("nodes", "refusal"),
    [
        ("y = Transpose(c)", ""),
        # ONNX Runtime has no Where for booleans.
        (
            "t = Transpose(c) b = Cast<to = 9>(t) s = Where(b, b, b) y = Cast<to = 1>(s)",
            "it cannot be compared with head",
        ),
        (
            "t = Transpose(c) s = Cast<to = 7>(t) r = Add(s, far) y = GatherElements(t, r)",
            "where head runs",
        ),
    ],
)
def test_a_patch_must_run_where_head_does_whichever_suites_are_on(
    repo, monkeypatch, nodes, refusal
):
    monkeypatch.setenv("TRTBOT_REPAIR_TRIALS", "2")
    monkeypatch.setattr("trt_runner.check.rewrites.rewritten", lambda *_: None)
    repo.write("18.pb", model(GRAPH % "t = Transpose(x) y = Cast<to = 1>(t)"))
    far = "far = Constant<value_int = 1000>()"
    repo.write("17.pb", model(GRAPH % f"c = Cast<to = 1>(x) {far} {nodes}", opset=17))
    repo.write("torch.py", TORCH).write("export.py", SCRIPT)
    repo.configure(export="python export.py", dims=BATCH, precisions=["fp32"]).commit()
    report = repo.check(suites=["coverage"])
    assert bool(report.suggestions) != bool(refusal), report.notes
    assert refusal in " ".join(note.message for note in report.notes)


@pytest.mark.parametrize(
    ("file", "refusal"),
    [("17.pb", "head gives no answer to compare it with"), ("other.pb", "m/load/export then says")],
)
def test_a_failed_export_needs_a_repair_that_runs_and_is_confirmed(
    repo, monkeypatch, file, refusal
):
    monkeypatch.setenv("TRTBOT_REPAIR_TRIALS", "1")
    repo.write(file, model(GRAPH % "c = Cast<to = 1>(x) y = Transpose(c)", opset=17))
    fails = "assert opset_version == 17, 'Please use opset version 17'\n        shutil."
    repo.write("torch.py", TORCH.replace("shutil.", fails)).write("export.py", SCRIPT)
    repo.configure(export="python export.py", dims=BATCH, precisions=["fp32"]).commit()
    report = repo.check(suites=["coverage"])
    assert not report.suggestions
    assert f"opset 17: {refusal}" in report.notes[-1].message


@pytest.mark.parametrize(
    ("command", "folder", "variables", "words"),
    [
        ("python3 -u e.py --out 'a b' > log", ".", {}, ["e.py", "--out", "a b"]),
        ("mkdir -m 755 out && cd tools && ./e.py", "tools", {}, ["./e.py"]),
        ("A=1 uv run python -m net.export n=2", ".", {"A": "1"}, ["-m", "net.export", "n=2"]),
    ],
)
def test_the_script_that_holds_heads_module_is_found(command, folder, variables, words):
    found = list(python_scripts(command, Path()))
    assert found == [{"folder": folder, "variables": variables, "words": words}]


def test_samples_that_mix_are_searched_for_a_baked_size():
    mixing = result("m/shapes/fp32/batches", "failed")
    mixing = mixing.but(failure=Failure(kind="samples-mix"), change="regressed")
    assert symptom_of(mixing) == "sizes"


def test_a_failure_that_was_not_measured_again_is_not_called_fixed():
    rejected, slow = result("m/coverage/fp32", "failed"), result("m/latency/fp32", "failed")
    after = Assessment([result("m/coverage/fp32"), result("m/latency/fp32", "skipped")])
    assert gone([rejected, slow], after, ("failed",)) == [rejected]


def test_fix_does_not_put_a_rewrite_of_bases_newer_model_over_heads(repo):
    other = model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    repo.write("m.onnx", model(PIXELS, w=normal(4))).write("other.onnx", other)
    repo.configure(path="other.onnx").commit()
    repo.git("branch", "work")
    repo.write("m.onnx", model(PIXELS, w=normal(4, seed=1))).commit()
    repo.git("switch", "--quiet", "work")
    repo.configure(dims=BATCH, precisions=["fp32"]).commit()
    report = repo.check("main", merge=True, fix=True, suites=["coverage"])
    assert not repo.git("status", "--porcelain")
    assert "Left out 1 suggested change to m.onnx" in report.notes[-1].message
