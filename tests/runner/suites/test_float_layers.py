"""For a model that quantization fails, a few layers to leave in float are found."""

import io
import json
import re

import numpy as np
import onnx
import pytest

from tests.support.onnx_runtime_tools import FOR_TENSORRT, quantize_static
from tests.support.processes import require_sandbox
from tests.support.repository import BATCH, by_id, having, model, normal
from trt_runner.isolation.sandbox import Isolation

pytestmark = pytest.mark.slow

X = normal(400, 16, std=1).astype(np.float32)
NAMES = [f"layer{index}" for index in range(6)]


def network(*spoiled, opset=18):
    """Six dense layers. The input of a spoiled one has a huge channel, which its weights undo."""
    text, constants, tensor, values = "", {}, "x", X
    for index, name in enumerate(NAMES):
        weights = np.linalg.qr(normal(16, 16, seed=index))[0]
        gain = np.ones(16)
        gain[0] = 300 if index in spoiled else 1
        constants |= {f"{name}_g": gain, f"{name}_w": weights / gain[:, None]}
        text += f"[{name}_gain] {name}_in = Mul({tensor}, {name}_g) "
        text += f"[{name}] {name}_out = MatMul({name}_in, {name}_w) "
        tensor, values = f"{name}_out", values @ weights
    header = "g (float[batch, 16] x) => (float[batch, 16] y)"
    made = model(f"{header} {{{text} [end] y = Identity({tensor})}}", opset, **constants)
    return made, values.argmax(1)


@pytest.fixture
def labeled(repo):
    np.savez(file := io.BytesIO(), x=X, labels=network()[1])
    return repo.write("eval.npz", file.getvalue())


SCORED = {"dims": {"batch": [1, 50, 100]}, "dataset": {"path": "eval.npz", "max_drop": 0.1}}


def checked(repo, base=None, **options):
    return repo.check(base, suites=["accuracy"], **options)


def test_the_layers_that_cost_the_score_become_a_verified_keep_fp32(labeled):
    labeled.holding(network(1, 4)[0], precisions=["int8"], **SCORED)
    report = checked(labeled)
    [fix] = report.suggestions
    assert (fix.title, fix.verified) == ("Keep layer1 and layer4 in FP32", True)
    assert by_id(report, "m/accuracy/int8/build").evidence == "built"
    assert fix.evidence == "cpu"
    assert set(fix.fixes) == {result.id for result in having(report, "failed")}
    before, after = map(float, re.findall(r"top-1 ([\d.]+)%", fix.cost))
    assert before == pytest.approx(
        100 * by_id(report, "m/accuracy/int8/dataset").metrics["score"], abs=0.06
    )
    assert before < 50 < 90 <= after
    assert "67% of the FLOPs stay quantized (100% before)" in fix.cost
    assert any("trial 3 of at most" in line for line in labeled.steps)


def test_with_no_dataset_the_tolerance_is_the_limit_and_kept_layers_stay(repo):
    settings = {"precisions": ["int8"], "keep_fp32": ["layer0"], "dims": BATCH}
    [fix] = checked(repo.holding(network(0, 3, opset=11)[0], **settings)).suggestions
    assert re.search(r'keep_fp32": \["?layer0"?, "?layer3"?\]', fix.replacement)


def test_a_search_that_finds_no_small_set_says_what_it_tried(labeled):
    report = checked(labeled.holding(network(0, 1, 2, 4, 5)[0], precisions=["int8"], **SCORED))
    assert not report.suggestions
    message = by_id(report, "m/accuracy/int8/dataset").message
    assert "32 trials, 300 s). Tried were the worst 1, 2 and 3 of 6 layers" in message


@pytest.mark.parametrize(
    "options",
    [
        {"extra_options": FOR_TENSORRT},
        {
            "op_types_to_quantize": ["MatMul"],
            "per_channel": True,
            "extra_options": FOR_TENSORRT | {"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        },
    ],
    ids=["every operator", "only inputs"],
)
def test_the_named_nodes_make_onnx_runtimes_quantizer_write_a_file_that_passes(
    labeled, tmp_path, options
):
    original = network(2)[0]
    labeled.holding(original, **SCORED).commit()
    labeled.write("m.onnx", quantize_static(tmp_path, original, [{"x": X}], **options))
    failure = by_id(checked(labeled, "main"), "m/accuracy/int8/dataset")
    assert failure.blocks
    [names] = re.findall(r"`nodes_to_exclude` of quantize_static: `(.*?)`", failure.message)
    assert "layer2" in names
    assert not re.search("layer[0145]", names.replace("layer1_out", ""))
    options = options | {"nodes_to_exclude": json.loads(names)}
    labeled.write("m.onnx", quantize_static(tmp_path, original, [{"x": X}], **options))
    report = checked(labeled, "main")
    assert report.exit_status == 0
    assert f"becomes {by_id(report, failure.id).summary}" in failure.message


def test_a_loss_that_is_not_quantizations_is_said_to_be_so(labeled, tmp_path):
    other = network()[0]
    labeled.holding(other, **SCORED).commit()
    other.graph.node[-1].op_type = "Neg"
    labeled.write(
        "m.onnx", quantize_static(tmp_path, other, [{"x": X}], extra_options=FOR_TENSORRT)
    )
    message = by_id(checked(labeled, "main"), "m/accuracy/int8/dataset").message
    assert "with all of them in float it still misses its limits (top-1 0.0%)" in message


def test_fix_replaces_a_committed_file_with_one_that_passes(labeled, tmp_path, monkeypatch):
    require_sandbox()
    monkeypatch.setattr(Isolation, "local", lambda: Isolation(sandbox=True))
    original = network(2)[0]
    labeled.holding(original, **SCORED).commit()
    quantized = quantize_static(tmp_path, original, [{"x": X}], extra_options=FOR_TENSORRT)
    report = labeled.write("m.onnx", quantized).check("main", fix=True)
    assert report.exit_status == 0
    assert re.match(
        r"Fixed m.onnx: Leave .*layer2.* in float\. On the CPU, top-1", report.notes[0].message
    )
    written = onnx.load(labeled.root / "m.onnx")
    made_by = {node.output[0]: node.op_type for node in written.graph.node}
    weights = {
        node.name: made_by.get(node.input[1]) for node in written.graph.node if node.name in NAMES
    }
    assert weights == dict.fromkeys(NAMES, "DequantizeLinear") | {"layer2": "Constant"}
    assert "Cast" not in made_by.values()
    assert not list(labeled.root.glob("*.data"))
