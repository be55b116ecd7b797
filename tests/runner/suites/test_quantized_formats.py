"""FP8, INT4 and FP4 models: their names, and NVIDIA's operators on the CPU."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support.repository import BATCH, assert_quiet, by_id, model, normal, only_failure
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.models.onnx.graph import OnnxGraph

FP8, FP4 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
PAIR = "q = trt.TRT_{0}QuantizeLinear{1}({2}, s) d = trt.TRT_{0}DequantizeLinear{1}(q, s)"
NVFP4 = """q, qs = trt.TRT_FP4DynamicQuantize<axis=-1, block_size=16, scale_type=17>(x, s)
    ds = trt.DequantizeLinear(qs, s) d = trt.DequantizeLinear<axis=-1, block_size=16>(q, ds)"""
MXFP8 = """q, qs = trt.TRT_MXFP8DynamicQuantize<axis=-1, block_size=32, output_dtype=17>(x)
    d = trt.TRT_MXFP8DequantizeLinear<axis=-1, block_size=32, output_dtype=1>(q, qs)"""
X = normal(4, 64, std=3).astype(np.float32)


def net(body, opset=18, **weights):
    text = f"g (float[batch, 64] x) => (float[batch, 64] y) {{ {body} }}"
    return model(text, opset, ir=11, domains=', "trt": 1', **weights)


def stored(values, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return values.clip(-largest, largest).astype(dtype).astype(np.float32)


def peaks(block):
    return np.abs(X).reshape(4, -1, block).max(-1).repeat(block, -1)


ROWS, BLOCKS = np.float32([0.01, 0.02, 0.5, 3]), np.float32([[0.3] * 64, [0.7] * 64])
NV_SCALES, MX_SCALES = stored(peaks(16) / 6 / 0.25, FP8) / 4, 2 ** np.ceil(np.log2(peaks(32) / 448))


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize(
    ("body", "scale", "spread", "dtype"),
    [
        (PAIR.format("FP8", "", "x"), 0.01, np.float32(0.01), FP8),
        (PAIR.format("FP8", "<axis=0>", "x"), ROWS, ROWS[:, None], FP8),
        (PAIR.format("INT4", "<axis=0, block_size=2>", "x"), BLOCKS, BLOCKS.repeat(2, 0), None),
        (NVFP4, 0.25, NV_SCALES, FP4),
        (MXFP8, 1.0, MX_SCALES, FP8),
    ],
    ids=["fp8", "fp8-channels", "int4-blocks", "nvfp4", "mxfp8"],
)
def test_the_cpu_rounds_as_the_type_does(tmp_path, opset, body, scale, spread, dtype):
    onnx.save(net(f"{body} y = Identity(d)", opset, s=scale), tmp_path / "m.onnx")
    path = OnnxGraph.read(tmp_path / "m.onnx", tmp_path).original.save(for_cpu=True)
    steps = stored(X / spread, dtype) if dtype else np.round(X / spread).clip(-8, 7)
    np.testing.assert_allclose(cpu_session(path).run({"x": X})["y"], steps * spread, rtol=1e-6)


def weights_in(dtype):
    body = "d = DequantizeLinear<axis=0, block_size=32>(w, s) y = MatMul(x, d)"
    return net(body, 23, w=normal(64, 64, std=2).astype(dtype), s=np.full((2, 64), 0.1))


def fp8(last="y = Relu(h)", **more):
    body = f"{PAIR.format('FP8', '', 'x')} h = MatMul(d, w) {last}"
    return net(body, s=0.01, w=normal(64, 64), **more)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (fp8(), "fp8"),
        (weights_in(ml_dtypes.int4), "int4"),
        (weights_in(FP4), "fp4"),
        (net(f"{NVFP4} y = MatMul(d, w)", s=0.01, w=normal(64, 64)), "fp4"),
        (net(f"{MXFP8} y = MatMul(d, w)", w=normal(64, 64)), "fp8"),
    ],
    ids=["fp8", "int4", "fp4", "nvfp4", "mxfp8"],
)
def test_a_quantized_model_runs_under_its_own_name(repo, content, name):
    repo.holding(content, {"targets": {"cpu": {"backend": "tensorrt-rtx"}}}, dims=BATCH)
    report = repo.check(suites=["shapes", "accuracy"])
    assert_quiet(report)
    assert by_id(report, f"m/shapes/{name}").status == "passed"
    assert by_id(report, f"m/accuracy/{name}/outputs").precision == name


@pytest.mark.parametrize(
    "rule",
    [
        {"match": "m/shapes/int8"},
        {"match": "*/fp8/*"},
        {"match": "m/shapes", "when": {"precision": "int8"}},
        {"match": "m/shapes", "when": {"precision": "fp8"}},
    ],
)
def test_a_rule_matches_by_either_name(repo, rule):
    top = {"rules": [rule | {"action": "xfail", "reason": "Known"}]}
    report = repo.holding(fp8("y = Reshape(h, rows)", rows=[4, 64]), top, dims=BATCH).check(
        suites=["shapes"]
    )
    assert report.outcome == "passed"
    assert {result.status for result in report.results} >= {"xfailed"}


def test_quantizing_to_fp8_is_compared_with_base(repo):
    repo.holding(net("h = MatMul(x, w) y = Relu(h)", w=normal(64, 64)), dims=BATCH).commit()
    report = repo.write("m.onnx", fp8()).check("main", suites=["shapes", "drift"])
    assert report.outcome == "passed"
    assert "from FP32 to FP8" in by_id(report, "m/drift").message
    repo.write("m.onnx", fp8("[baked] y = Reshape(h, rows)", rows=[4, 64]))
    assert only_failure(repo.check("main", suites=["shapes"])).change == "regressed"
