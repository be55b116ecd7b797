"""``trtbot check --save``, and the trtexec lines of a report."""

import shlex
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

from tests.support.repository import BATCH, by_id, healthy, model, normal
from trt_ci.config.schema import Model, Target
from trt_ci.errors import UsageError
from trt_ci.render.formats import render
from trt_ci.report import Environment
from trt_runner.backends.task import SaveRequest, Task
from trt_runner.backends.trtexec import trtexec_lines
from trt_runner.execution.saving import save
from trt_runner.models.facts import ModelFacts, TensorSpec

X = normal(4, 16).astype(np.float32)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "saved models"


def saving(repo, out):
    return repo.check(suites=["load"], save=out)


def run(file, **feed):
    options = onnxruntime.SessionOptions()
    # Its fused INT8 kernels lose far more than the model does.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(file, options).run(None, feed)[0]


def names(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".trtbot-saved")


def with_input(name):
    content = healthy()
    content.graph.input[0].name = content.graph.node[0].input[0] = name
    return content


@pytest.mark.slow
def test_each_precision_is_saved_with_its_weights_and_builds_again(repo, out):
    repo.configure(dims=BATCH, precisions=["fp32", "fp16", "bf16", "int8"])
    onnx.save(healthy(), repo.root / "m.onnx", save_as_external_data=True, location="w.bin")
    done = repo.command("--suite", "load", "--save", str(out))

    line = (
        "trtexec --onnx=m.fp16.onnx --saveEngine=m.fp16.plan --stronglyTyped --noTF32 "
        "--minShapes=x:1x16 --optShapes=x:4x16 --maxShapes=x:8x16"
    )
    assert done.returncode == 0 and line in done.stdout
    assert line in (out / "trtexec.sh").read_text().splitlines()
    expected = run(repo.root / "m.onnx", x=X)
    (repo.root / "w.bin").unlink()
    for precision, atol in {"fp32": 0, "fp16": 0.01, "int8": 0.05}.items():
        assert np.abs(run(out / f"m.{precision}.onnx", x=X) - expected).max() <= atol
    half = onnx.load(out / "m.fp16.onnx").graph
    assert [weight.data_type for weight in half.initializer] == [TensorProto.FLOAT16]
    assert {"dense", "act"} <= {node.name for node in half.node}
    for precision in ("fp16", "bf16", "int8"):
        for file in out.glob(f"m.{precision}.*"):
            repo.write(file.name, file.read_bytes())
        report = repo.configure(path=f"m.{precision}.onnx", dims=BATCH).check(
            suites=["coverage", "accuracy"]
        )
        assert by_id(report, f"m/accuracy/{precision}/outputs").status == "passed"
        assert by_id(report, f"m/coverage/{precision}").status == "passed"


def test_clamped_constants_kept_nodes_and_branches_are_saved_as_checked(repo, out):
    text = """g (float[4, 16] x, bool flag) => (float[4, 16] y) {
        [kept] k = Mul(x, third) low = Max(k, lowest)
        y = If(flag) <
            then_branch = a () => (float[4, 16] t) {t = MatMul(low, w)},
            else_branch = b () => (float[4, 16] e) {e = Neg(low)}
        >
    }"""
    content = model(text, third=1 / 3, lowest=-1e9, w=normal(16, 16))
    saving(repo.holding(content, precisions="fp16", keep_fp32="kept"), out)

    saved = onnx.load(out / "m.fp16.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert b"trtbot_tensor" not in saved.SerializeToString()
    values = [onnx.numpy_helper.to_array(tensor) for tensor in saved.graph.initializer]
    assert {(v.dtype.name, v.item()) for v in values} == {
        ("float32", np.float32(1 / 3).item()),
        ("float16", -65504),
    }
    feed = {"x": X, "flag": np.array(True)}
    assert np.allclose(
        run(out / "m.fp16.onnx", **feed), run(repo.root / "m.onnx", **feed), atol=0.01
    )


def test_every_report_but_the_terminals_shows_the_lines_unasked(repo):
    profiles = {"small": {"batch": [1, 1, 2]}, "large": {"batch": [4, 8, 16]}}
    report = repo.holding(with_input("x:0"), profiles=profiles).check(suites=["load"])

    assert shlex.split(report.models[0].trtexec["fp32"])[5:] == [
        *("--profile=0", "--minShapes='x:0':1x16", "--optShapes='x:0':1x16"),
        *("--maxShapes='x:0':2x16", "--profile=1", "--minShapes='x:0':4x16"),
        *("--optShapes='x:0':8x16", "--maxShapes='x:0':16x16"),
    ]
    for form in ("markdown", "html", "json"):
        assert "trtexec --onnx=m.fp32.onnx" in render(report, form)
    assert "trtexec" not in render(report, "text")


def test_names_stay_text_in_the_script_and_in_the_folder(repo, out):
    odd = '$(echo hi) `date`; "x" *'
    repo.write("-a b;$c.onnx", with_input(odd)).write("comma.onnx", with_input("a,b\nc"))
    report = saving(repo.commit(), out)

    assert len(list(out.glob("*.onnx"))) == 2
    assert all(shlex.quote(name) == name and name[0] not in ".-" for name in names(out))
    # A shell function stands in the program's place, to show the words that the shell passes.
    script = 'trtexec() { printf "%s\\n" "$@"; }; . "$0"'
    words = subprocess.check_output(["sh", "-c", script, out / "trtexec.sh"], text=True)
    assert f"--minShapes={odd}:1x16" in words.splitlines() and "comma" not in words
    assert "# comma.fp32.onnx: trtexec cannot take the input name" in render(report, "text")


def test_a_link_in_the_folder_is_replaced_and_not_followed(repo, out, tmp_path):
    (other := tmp_path / "other").write_text("untouched")
    out.mkdir()
    for name in ("m.fp32.onnx", "m.fp32.onnx.data", "trtexec.sh"):
        (out / name).symlink_to(other)
    with pytest.raises(UsageError, match="would overwrite"):
        saving(repo.holding(healthy(), dims=BATCH), out)

    assert other.read_text() == "untouched"
    assert names(out) == ["m.fp32.onnx", "m.fp32.onnx.data", "trtexec.sh"]


def test_only_what_was_saved_before_and_not_edited_is_replaced(repo, out):
    saving(repo.holding(healthy(), dims=BATCH), out)
    saving(repo.holding(healthy(1), dims={"batch": [1, 2, 16]}), out)
    script, before = out / "trtexec.sh", (out / "m.fp32.onnx.data").read_bytes()
    assert "16x16" in script.read_text()

    script.write_text(edited := script.read_text() + "echo done\n")
    with pytest.raises(UsageError, match=r"would overwrite .*trtexec\.sh"):
        saving(repo.holding(healthy(2), dims=BATCH), out)
    assert (script.read_text(), (out / "m.fp32.onnx.data").read_bytes()) == (edited, before)


def test_a_model_of_the_repository_is_never_overwritten(repo):
    repo.write("m.fp32.onnx", healthy()).configure(path="m.fp32.onnx", dims=BATCH)
    with pytest.raises(UsageError, match="would overwrite"):
        saving(repo, repo.root)
    assert names(repo.root) == [".git", "m.fp32.onnx", "trtbot.yml"]


def test_a_precision_that_cannot_be_made_is_named_and_has_no_line(repo, out):
    text = "g (float[4, 16] x) => (float[4, 32] y) {h = own.Mystery(x) y = MatMul(h, w)}"
    content = model(text, domains=', "own": 1', w=normal(16, 32))
    content.graph.value_info.append(onnx.helper.make_tensor_value_info("h", 1, [4, 16]))
    report = saving(repo.holding(content, precisions=["fp32", "int8"]), out)

    assert list(report.models[0].trtexec) == ["fp32"]
    assert "m was not saved in INT8" in report.notes[-1].message


def test_a_weakly_typed_model_is_saved_in_fp32_with_its_flags(repo, tmp_path):
    repo.write("m.onnx", healthy())
    spec = TensorSpec(name="x", dtype="float32", dims=[4, 16])
    empty = {"outputs": [], "opsets": {}, "metadata": {}, "operators": {}}
    task = Task(
        name="m",
        root=repo.root,
        file=repo.root / "m.onnx",
        model=Model(path="m.onnx", precisions=["fp32", "fp16"], keep_fp32=["a*t"]),
        configured=True,
        facts=ModelFacts(inputs=[spec], precision="fp32", ir_version=10, size=0, **empty),
        target=Target(weakly_typed=True, plugins=["build/libnms.so"]),
        environment=Environment(backend="tensorrt", version="10.3.0", gpu="Orin"),
    )
    assert not list(save(SaveRequest(task=task, folder=tmp_path)))

    graph = onnx.load(tmp_path / "m.fp16.onnx").graph
    assert [node.name for node in graph.node] == ["dense", "keep_fp32/act"]
    lines = trtexec_lines(task)
    assert "--stronglyTyped" in lines["fp32"]
    assert shlex.split(lines["fp16"])[3:] == [
        *("--fp16", "--precisionConstraints=obey", "--layerPrecisions=keep_fp32/*:fp32"),
        *("--layerOutputTypes=keep_fp32/*:fp32", "--noTF32", "--staticPlugins=./plugin0-libnms.so"),
    ]


@pytest.mark.parametrize(
    ("version", "precision", "settings", "expected"),
    [
        ("8.5", "fp32", {}, "m.fp32.plan --noTF32 --plugins=./plugin0-libnms.so"),
        ("8.6", "fp16", {}, "m.fp16.plan --fp16 --noTF32 --staticPlugins=./plugin0-libnms.so"),
        ("8.6", "int8", {}, "m.int8.plan --int8 --noTF32"),
        ("8.6", "fp16", {"keep_fp32": ["act"]}, "  # For keep_fp32, add"),
        ("8.6", "bf16", {}, "# m.bf16.onnx: TensorRT 8.6 has no BF16."),
        ("8.6", "fp32", {"profiles": {"a": BATCH, "b": BATCH}}, "takes one optimization profile"),
        ("10.0", "bf16", {}, "m.bf16.plan --stronglyTyped"),
    ],
)
def test_the_line_has_only_flags_that_the_targets_trtexec_knows(
    repo, version, precision, settings, expected
):
    empty = {"outputs": [], "opsets": {}, "metadata": {}, "operators": {}}
    spec = TensorSpec(name="x", dtype="float32", dims=["batch", 16])
    task = Task(
        name="m",
        root=repo.root,
        file=repo.root / "m.onnx",
        model=Model(path="m.onnx", precisions=[precision], **settings),
        configured=True,
        facts=ModelFacts(inputs=[spec], precision="fp32", ir_version=10, size=0, **empty),
        target=Target(tensorrt=version, plugins=["libnms.so"]),
        environment=Environment(backend="tensorrt-rtx", version="1.7.1"),
    )
    assert expected in trtexec_lines(task)[precision]
