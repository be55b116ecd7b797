"""A quantized file is judged against its float form."""

import io
import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

from tests.support.repository import (
    BATCH,
    assert_quiet,
    by_id,
    having,
    model,
    normal,
    only_failure,
)

ID = "m/accuracy/int8/quantization"
X = np.random.default_rng(0).uniform(-1, 1, (16, 32)).astype(np.float32)
LAYERS = ("first", "second", "third")


def dense(form="pairs", *, seed=0, gain=1.0, dtype=np.int8, largest=127, **factors):
    """Three calibrated MatMuls with a scale for each column. ``factors`` multiply constants."""
    text, x, values, constants = "", "x", X * gain, {"zero": np.zeros((), dtype)}
    constants["zeros"] = np.zeros(32, dtype)
    for index, n in enumerate(LAYERS):
        w = normal(32, 32, seed=seed + index).astype(np.float32)
        scale = np.abs(w).max(0) / largest
        constants |= {f"{n}_s": np.abs(values).max() / largest, f"{n}_ws": scale, f"{n}_w": w}
        values, operands = np.maximum(values @ w, 0), f"{n}_d, {n}_wd"
        if form == "float":
            operands = f"{x}, {n}_w"
        else:
            text += f"{n}_q = QuantizeLinear({x}, {n}_s, zero) {n}_m = Flatten({n}_q) " * (
                dtype == np.int8
            )
            text += f"{n}_m = QuantizeLinear({x}, {n}_s, zero) " * (dtype != np.int8)
            text += f"{n}_d = DequantizeLinear({n}_m, {n}_s, zero) "
            if form == "stored":
                constants[f"{n}_wq"] = np.round(w / scale).astype(dtype)
            else:
                text += f"{n}_wq = QuantizeLinear({n}_w, {n}_ws, zeros) "
            text += f"{n}_wd = DequantizeLinear({n}_wq, {n}_ws, zeros) "
        text += f"[{n}] {n}_h = MatMul({operands}) {n}_r = Relu({n}_h) "
        x = f"{n}_r"
    constants |= {name: np.float32(constants[name] * factor) for name, factor in factors.items()}
    used = {
        name: value for name, value in constants.items() if f"{name}," in text.replace(")", ",")
    }
    return model(
        f"g (float[batch, 32] x) => (float[batch, 32] y) {{{text} y = Identity({x})}}", 21, **used
    )


@pytest.fixture
def real(repo):
    np.savez(file := io.BytesIO(), x=X)
    return repo.write("real.npz", file.getvalue())


def checked(repo, content, base=None, **settings):
    return repo.holding(content, dims=BATCH, **settings).check(base, suites=["accuracy"])


def beside(repo, content, original):
    entry = {"dims": BATCH, "samples": "real.npz"}
    models = {"m": entry | {"path": "m.onnx"}, "big": entry | {"path": "big.onnx"}}
    repo.write("trtbot.yml", json.dumps({"models": models}))
    return repo.write("m.onnx", content).write("big.onnx", original).check(suites=["accuracy"])


@pytest.mark.parametrize(
    ("constant", "factor"),
    [("first_s", 100), ("second_s", 100), ("third_s", 0.03), ("second_ws", 150)],
)
def test_a_ruined_scale_fails_on_samples_and_names_its_layer(real, constant, factor):
    failure = only_failure(checked(real, dense(**{constant: factor}), samples="real.npz"))
    assert (failure.id, failure.nodes[0].name) == (ID, constant.partition("_")[0])
    assert f" {constant}" in failure.message
    assert f"of its spread, most through {failure.nodes[0].name}" in failure.summary


def test_two_ruined_layers_are_ranked(real):
    content = dense(first_s=100, third_s=0.02)
    message = only_failure(checked(real, content, samples="real.npz")).message
    assert message.index("third (MatMul)") < message.index("first (MatMul)")
    assert "second (MatMul)" not in message


def test_generated_inputs_only_warn(repo):
    report = checked(repo, dense(second_s=100))
    [warning] = having(report, "warned")
    assert (report.exit_status, warning.id, warning.nodes[0].name) == (0, ID, "second")


def test_a_somewhat_coarse_scale_counts_only_on_real_inputs(real):
    assert_quiet(checked(real, dense(second_s=28)))
    assert only_failure(checked(real, dense(second_s=28), samples="real.npz")).id == ID


@pytest.mark.parametrize("gain", [1, 255, 0.01])
def test_a_calibrated_file_is_quiet_whatever_range_its_inputs_have(repo, gain):
    report = checked(repo, dense(gain=gain))
    assert by_id(report, ID).status == "passed"
    assert by_id(report, ID).metrics["cosine"] > 0.99


def test_fp8_is_judged_too(real):
    fp8 = {"dtype": ml_dtypes.float8_e4m3fn, "largest": 448}
    assert_quiet(checked(real, dense(**fp8), samples="real.npz"))
    failure = only_failure(checked(real, dense(**fp8, second_s=0.02), samples="real.npz"))
    assert (failure.precision, failure.nodes[0].name) == ("fp8", "second")


PAIR = "q = QuantizeLinear({}, s, zero) {} = DequantizeLinear(q, s, zero)"


@pytest.mark.parametrize(
    "body",
    [
        f"[dense] h = MatMul(x, w) {PAIR.format('h', 'y')}",
        f"{PAIR.format('x', 'd')} [dense] h = MatMul(d, w) y = Softmax(h)",
        f"""y = If(yes) <else_branch = e () => (float[?, 32] r) {{r = Identity(x)}},
            then_branch = t () => (float[?, 32] p) {{
                {PAIR.format("x", "d")} [dense] p = MatMul(d, w)
            }}>""",
        """q = trt.TRT_FP8QuantizeLinear(x, s) d = trt.TRT_FP8DequantizeLinear(q, s)
            [dense] y = MatMul(d, w)""",
    ],
    ids=["on a result", "before a softmax", "in a branch", "NVIDIA's"],
)
def test_a_pair_is_taken_out_wherever_it_is(real, body):
    text = f"g (float[batch, 32] x) => (float[batch, 32] y) {{ {body} }}"
    constants = {"w": normal(32, 32), "zero": np.int8(0), "yes": True}
    healthy, clipped = (model(text, domains=', "trt": 1', s=s, **constants) for s in (0.03, 2e-4))
    assert_quiet(checked(real, healthy, samples="real.npz"))
    assert only_failure(checked(real, clipped, samples="real.npz")).nodes[0].name == "dense"


def test_a_known_loss_is_no_regression_until_it_grows(real):
    real.holding(dense(second_s=40), dims=BATCH, samples="real.npz").commit()
    changes = [
        only_failure(checked(real, dense(second_s=factor), "main", samples="real.npz")).change
        for factor in (41, 150)
    ]
    assert changes == ["unchanged", "regressed"]


def test_stored_weights_are_judged_by_the_original_beside_them(real):
    ruined = dense("stored", third_ws=np.tile([1, 3], 16))
    alone = by_id(checked(real, ruined, samples="real.npz"), ID)
    assert alone.status == "passed"
    assert "Not judged: 3 constants stored only as integers" in alone.message
    failure = only_failure(beside(real, ruined, dense("float")))
    assert (failure.id, failure.nodes[0].name) == (ID, "third")
    assert "the weights of big.onnx" in failure.message
    assert_quiet(beside(real, dense("stored"), dense("float")))


def test_stored_weights_are_judged_by_bases_float_file(real):
    real.holding(dense("float"), dims=BATCH, samples="real.npz").commit()
    failure = only_failure(checked(real, dense("stored", third_ws=3), "main", samples="real.npz"))
    assert (failure.id, failure.change, failure.nodes[0].name) == (ID, "regressed", "third")


def test_a_model_with_other_weights_or_nodes_is_no_original(real):
    other_nodes = dense("float")
    other_nodes.graph.node[1].op_type = "Tanh"
    for other in (dense("float", seed=7), other_nodes):
        report = beside(real, dense("stored"), other)
        assert_quiet(report)
        assert "without Q/DQ" in by_id(report, ID).message


def test_int4_weights_in_blocks_need_their_original(real):
    w = normal(32, 32)
    scales = np.abs(w).reshape(2, 16, 32).max(1) / 7
    text = "g (float[batch, 32] x) => (float[batch, 32] y) { %s [dense] y = MatMul(x, w) }"
    original, nodes = model(text % "", w=w), "w = DequantizeLinear<axis=0, block_size=16>(q, s)"
    stored = np.round(w / scales.repeat(16, 0)).astype(ml_dtypes.int4)
    healthy, ruined = (
        model(text % nodes, 21, q=stored, s=s) for s in (scales, scales * [[1], [3]])
    )
    assert by_id(checked(real, ruined), "m/accuracy/int4/quantization").status == "not_run"
    assert_quiet(beside(real, healthy, original))
    assert only_failure(beside(real, ruined, original)).nodes[0].name == "dense"


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self._left = [{"x": X}]

    def get_next(self):
        return self._left.pop() if self._left else None


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_files_from_onnx_runtimes_quantizer(real, tmp_path, form):
    """Its asymmetric ranges take the place of each Relu."""
    onnx.save(dense("float"), source := tmp_path / "float.onnx")
    if form == "dynamic":
        quantization.quantize_dynamic(source, made := tmp_path / "made.onnx")
    else:
        chosen = quantization.QuantFormat[form]
        quantization.quantize_static(source, made := tmp_path / "made.onnx", Samples(), chosen)
    report = beside(real, file := onnx.load(made), dense("float"))
    assert_quiet(report)
    assert by_id(report, ID).status == "passed" and "big.onnx" in by_id(report, ID).message
    if form == "QDQ":
        return

    [scale] = (each for each in file.graph.initializer if each.name == "second_w_scale")
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) / 3, scale.name))
    [warning] = having(beside(real, file, dense("float")), "warned")
    assert warning.id == ID and warning.summary.startswith("quantizing moves y by ")
    alone = by_id(beside(real, file, dense("float", seed=7)), ID)
    assert alone.status == "not_run"
    assert {"QOperator": "QLinearMatMul", "dynamic": "MatMulInteger"}[form] in alone.message


@pytest.mark.parametrize(("seed", "status"), [(0, "passed"), (1, "not_run")])
def test_a_layer_of_two_outputs_is_compared_only_with_its_own_original(
    real, tmp_path, seed, status
):
    text = "g (float[batch, 32] x) => (float[batch, 2] y) { y = MatMul(x, w) }"
    onnx.save(model(text, w=normal(32, 2)), source := tmp_path / "float.onnx")
    quantization.quantize_dynamic(source, made := tmp_path / "made.onnx")
    report = beside(real, onnx.load(made), model(text, w=normal(32, 2, seed=seed)))
    assert by_id(report, ID).status == status
