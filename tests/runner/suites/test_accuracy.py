import numpy as np
import onnx
import pytest

from tests.support.repository import (
    BATCH,
    assert_quiet,
    by_id,
    having,
    healthy,
    model,
    normal,
    only_failure,
)
from trt_ci.config.schema import ToleranceConfig
from trt_runner.execution.comparison.agreement import measure
from trt_runner.execution.comparison.tolerance import Tolerance
from trt_runner.models.onnx import conversion
from trt_runner.models.onnx.working_graph import WorkingGraph

ALL = ["fp32", "fp16", "bf16", "int8"]
NETWORK = """g (float[batch, 3, 8, 8] image) => (float[batch, 5] y, int64[batch, 8, 8] best) {
    c = Conv<pads=[1, 1, 1, 1]>(image, filter, bias) r = Relu(c)
    up = Resize(r, "", scales) p = GlobalAveragePool(up) f = Flatten(p)
    logits = Gemm<transB=1>(f, w) y = Softmax(logits) best = ArgMax<axis=1, keepdims=0>(c)
}"""
SQUARED = (
    "g (float[batch, 8] x) => (float[batch, 8] y) {b = Mul(x, gain) [square] s = Mul(b, b) "
    "[root] y = Sqrt(s)}"
)


def network(**more):
    weights = {"filter": normal(16, 3, 3, 3), "bias": normal(16), "w": normal(5, 16)}
    return model(NETWORK, scales=[1.0, 1, 2, 2], **weights, **more)


def accuracy(repo, content, precision, backend=None, **settings):
    repo.holding(content, dims=BATCH, precisions=precision, **settings)
    return repo.check(suites=["accuracy"], backend=backend)


@pytest.mark.parametrize("opset", [11, 18])
def test_every_precision_is_built_and_estimated(repo, opset):
    content = network(opset=opset)
    if opset == 11:
        content.graph.node[2].input[1] = "roi"
        content.graph.initializer.append(
            onnx.numpy_helper.from_array(np.zeros(0, np.float32), "roi")
        )
    report = accuracy(repo, content, ALL)
    assert_quiet(report)
    errors = {}
    for precision in ALL[1:]:
        assert by_id(report, f"m/accuracy/{precision}/build").evidence == "built"
        assert by_id(report, f"m/accuracy/{precision}/engine").status == "not_run"
        estimate = by_id(report, f"m/accuracy/{precision}/estimate")
        assert (estimate.evidence, estimate.estimate) == ("cpu", True), estimate.message
        assert "y: max absolute error" in estimate.message
        errors[precision] = estimate.metrics["max_abs_error"]
    assert 0 < errors["fp16"] < errors["bf16"] < 0.05
    assert errors["fp16"] < errors["int8"] < 0.05


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
def test_a_derived_model_is_valid_and_keeps_interface_and_metadata(tmp_path, precision):
    original = network(opset=22)
    original.metadata_props.add(key="labels", value="cat,dog")
    original.producer_name, original.doc_string = "trainer", "A classifier"
    working = WorkingGraph(
        onnx.ModelProto.FromString(original.SerializeToString()), tmp_path, tmp_path
    )
    if precision == "int8":
        file = conversion.quantized(working, set(), {"image": 1.0, "f": 2.0}).save()
    else:
        file = conversion.at_precision(working, precision, set()).save()

    onnx.checker.check_model(file, full_check=True)
    derived = onnx.load(file, load_external_data=False)
    assert len(derived.graph.node) > len(original.graph.node)
    assert (derived.graph.input, derived.graph.output) == (
        original.graph.input,
        original.graph.output,
    )
    for field in ("metadata_props", "producer_name", "doc_string"):
        assert getattr(derived, field) == getattr(original, field)
    zero_points = [
        onnx.numpy_helper.to_array(t) for t in derived.graph.initializer if t.name.endswith("_zero")
    ]
    assert len(zero_points) == 4 * (precision == "int8")
    assert not any(zero.any() for zero in zero_points)


def test_an_overflow_that_onnx_runtime_hides_is_named_and_keep_fp32_fixes_it(repo):
    failure = only_failure(accuracy(repo, model(SQUARED, gain=900.0), ["fp16", "bf16"]))
    assert failure.id == "m/accuracy/fp16/estimate"
    assert failure.message.startswith("Node square (Mul) overflows FP16")
    assert_quiet(accuracy(repo, model(SQUARED, gain=900.0), ["fp16"], keep_fp32=["squ*", "root"]))


def test_a_model_that_is_already_fp16_is_checked_as_exported(repo):
    half = model(SQUARED.replace("float[", "float16["), gain=np.float16(900))
    report = accuracy(repo, half, ["fp32", "int8"])
    assert {result.precision for result in report.results} == {"fp16"}
    assert "FP32 and INT8 of `precisions`" in by_id(report, "m/accuracy/fp16/precisions").message
    assert only_failure(report).message.startswith("Node square (Mul) overflows FP16")


def test_a_constant_beyond_fp16_is_named_and_a_harmless_mask_is_not_blamed(repo):
    text = """g (float[batch, 8] x, int64[batch, 8] mask) => (float[batch, 8] y) {
        m = Cast<to=1>(mask) hidden = Sub(one, m) [masking] bias = Mul(hidden, lowest)
        scores = Add(x, bias) p = Softmax(scores) [rescale] y = Mul(p, factor)
    }"""
    harmless = accuracy(repo, model(text, one=1.0, lowest=-3.4e38, factor=2.0), ["fp16"])
    assert harmless.exit_status == 0
    assert "lowest (read by masking)" in by_id(harmless, "m/accuracy/fp16/build/constants").message
    failure = only_failure(
        accuracy(repo, model(text, one=1.0, lowest=-3.4e38, factor=1e6), ["fp16"])
    )
    assert failure.message.startswith("The constant factor, read by node rescale (Mul), overflows")


def test_a_loss_with_no_overflow_names_the_first_tensor_that_diverges(repo):
    text = (
        "g (float[batch, 8] x) => (float[batch, 8] y) {[shift] h = Add(x, big) [unshift] d = "
        "Sub(h, big) y = Tanh(d)}"
    )
    failure = only_failure(accuracy(repo, model(text, big=3000.0), ["fp16"]))
    assert "The first tensor that diverges is d, from node unshift (Sub)" in failure.message


def test_loops_and_size_arithmetic_survive_fp16(repo):
    text = """g (float[batch, 8] x) => (float[batch, 8] y, float[n] flat) {
        y = Loop(three, "", x) <
            body = b (int64 i, bool go, float[batch, 8] h) => (bool on, float[?, 8] next) {
            on = Identity(go) s = Mul(h, half) next = Tanh(s)
        }>
        size = Size(x) f = Cast<to=1>(size) big = Mul(f, huge) back = Div(big, huge)
        n = Cast<to=7>(back)
        shape = Unsqueeze(n, zero) flat = Reshape(y, shape)
    }"""
    report = accuracy(repo, model(text, three=3, half=0.5, huge=4096.0, zero=[0]), ["fp16"])
    assert_quiet(report)
    assert by_id(report, "m/accuracy/fp16/estimate").metrics["max_abs_error"] > 0


def test_ties_are_no_mismatch_even_for_what_is_gathered_by_them(repo):
    text = """g (float[batch, 64] x)
        => (int64[batch, 5] index, float[batch, 5] picked, int64[batch] best) {
        close = Mul(x, tiny) scores = Add(close, one) top, index = TopK(scores, k)
        picked = GatherElements<axis=1>(x, index) best = ArgMax<axis=1, keepdims=0>(scores)
    }"""
    assert_quiet(accuracy(repo, model(text, tiny=1e-4, one=1.0, k=[5]), ["fp16"]))


def test_a_wrong_choice_is_no_tie(repo):
    text = """g (float[batch, 64] x) => (int64[batch] best) {
        h = Add(x, big) scores = Sub(h, big) best = ArgMax<axis=1, keepdims=0>(scores)
    }"""
    assert "best has" in only_failure(accuracy(repo, model(text, big=30000.0), ["fp16"])).message


def test_executed_outputs_are_compared_through_ort_cpu(repo):
    report = repo.holding(network(), dims=BATCH, precisions=ALL).check(backend="ort-cpu")
    assert_quiet(report)
    assert by_id(report, "m/accuracy/fp32/engine").metrics["cosine"] == pytest.approx(1)
    assert by_id(report, "m/accuracy/int8/engine").metrics["max_abs_error"] > 1e-5
    assert by_id(report, "m/accuracy/bf16/engine").status == "not_run"
    assert "max_abs_error" in by_id(report, "m/shapes/fp32/batch=8").metrics
    assert {result.evidence for result in having(report, "passed")} == {"static", "cpu"}


def test_executed_outputs_beyond_the_tolerance_fail_at_the_node_where_they_diverge(repo):
    tight = {"int8": {"rtol": 0, "atol": 1e-6}}
    assert (
        only_failure(accuracy(repo, healthy(), ["int8"], "ort-cpu", tolerance=tight)).id
        == "m/accuracy/int8/engine"
    )
    text = (
        "g (float[batch, 16] x) => (float[batch, 4] y) {s = Mul(x, outlier) [dense] h = "
        "MatMul(s, w) y = Tanh(h)}"
    )
    weights = normal(16, 4) * ([[0]] + [[1]] * 15)
    failure = only_failure(
        accuracy(repo, model(text, outlier=[1e4] + [1.0] * 15, w=weights), ["int8"], "ort-cpu")
    )
    assert "The first tensor that diverges is h, from node dense (MatMul)" in failure.message


@pytest.mark.parametrize(
    ("actual", "expected", "problem"),
    [
        (np.float32([1, 2]), np.float32([1, 2.001]), ""),
        (np.float32([1, -np.inf, np.nan]), np.float32([1, -np.inf, np.nan]), ""),
        (np.float32([1, 2]), np.float32([1, 2.1]), "has 1 of 2 values beyond the tolerance"),
        (np.float32([1, -3e38]), np.float32([2, -3e38]), "has 1 of 2 values beyond the tolerance"),
        (np.float32([1, np.nan]), np.float32([1, 2]), "values NaN where"),
        (np.int32([1]), np.int64([1]), "is int32, and the reference's is int64"),
        (np.float32([[1]]), np.float32([1]), "has the shape [1, 1]"),
        (np.int64([2**60]), np.int64([2**60 + 1]), "beyond the tolerance"),
    ],
)
def test_what_counts_as_a_mismatch(actual, expected, problem):
    found = measure("y", actual, expected, Tolerance("fp32")).problem
    assert problem in found
    assert bool(found) == bool(problem)


def test_the_figures_and_a_given_tolerance():
    actual, expected = np.float32([3, 4]), np.float32([4, 3])
    found = measure("y", actual, expected, Tolerance("fp32", ToleranceConfig(rtol=0, atol=1)))
    assert (found.problem, found.max_abs_error, found.cosine) == ("", 1, 24 / 25)
    assert found.max_rel_error == pytest.approx(1 / 3)


def test_a_value_on_a_threshold_may_fall_either_way_and_one_far_from_it_may_not(repo):
    text = """g (float[batch, 4000] x) => (float[batch, 4000] y, float[batch, 4000] steps) {
        h = Add(x, shift) back = Sub(h, shift) s = Sigmoid(back) keep = Greater(s, half)
        y = Where(keep, half, shift) wide = Mul(s, four) steps = Floor(wide)
    }"""
    assert_quiet(accuracy(repo, model(text, shift=0.0, half=0.5, four=4.0), ["fp16", "bf16"]))
    assert only_failure(accuracy(repo, model(text, shift=3000.0, half=0.5, four=4.0), ["fp16"]))


def test_a_mask_at_the_lowest_float_survives_bf16(repo):
    text = """g (float[batch, 8] x, float[batch, 8] mask) => (float[batch, 8] y) {
        hidden = Sub(one, mask) bias = Mul(hidden, lowest) scores = Add(x, bias) y = Softmax(scores)
    }"""
    assert_quiet(accuracy(repo, model(text, one=1.0, lowest=np.finfo(np.float32).min), ["bf16"]))


def test_a_second_overflow_is_a_regression(repo):
    text = """g (float[batch, 8] x) => (float[batch, 8] y) {
        a = Mul(x, first) [old] aa = Mul(a, a) p = Sqrt(aa)
        b = Mul(x, second) [new] bb = Mul(b, b) q = Sqrt(bb) y = Add(p, q)
    }"""
    repo.holding(model(text, first=900.0, second=2.0), dims=BATCH, precisions="fp16").commit()
    failure = only_failure(
        repo.write("m.onnx", model(text, first=900.0, second=900.0)).check("main")
    )
    assert (failure.change, [node.name for node in failure.nodes]) == ("regressed", ["old", "new"])


def test_an_epsilon_that_underflows_is_named(repo):
    text = (
        "g (float[batch, 8] x) => (float[batch, 8] y) {r = Relu(x) s = Add(r, eps) y = Div(r, s)}"
    )
    failure = only_failure(accuracy(repo, model(text, eps=1e-12), ["fp16"]))
    assert "the constant eps underflows to zero" in failure.message


def cancels(offset, name="x", seed=0, gain=1.0):
    text = f"""g (float[batch, 64] {name}) => (float[batch, 64] y) {{
        h = MatMul({name}, w) [shift] a = Add(h, k) [unshift] d = Sub(a, k) y = Mul(d, gain)
    }}"""
    return model(text, k=float(offset), w=normal(64, 64, std=0.1, seed=seed), gain=gain)


def test_a_failure_on_base_excuses_retraining_but_not_a_larger_error(repo):
    repo.holding(cancels(600), dims=BATCH, precisions="fp16").commit()
    changes = [
        only_failure(repo.write("m.onnx", head).check("main", suites=["accuracy"])).change
        for head in (cancels(600, seed=1, gain=40.0), cancels(1200))
    ]
    assert changes == ["unchanged", "regressed"]


def test_more_nan_than_on_base_is_a_regression(repo):
    text = "g (float[batch, 64] x) => (float[batch, 64] y) {h = Add(x, k) y = Sqrt(h)}"
    repo.holding(model(text, k=0.9), dims=BATCH, inputs={"x": {"range": [-1, 1]}}).commit()
    report = repo.write("m.onnx", model(text, k=0.0)).check("main", suites=["accuracy"])
    assert only_failure(report).change == "regressed"


@pytest.mark.parametrize(
    "few",
    [
        "h = Cast<to=10>(x) k = Relu(h) r = Cast<to=1>(k)",
        "h = Cast<to=16>(x) k = Relu(h) r = Cast<to=1>(k)",
        "q = QuantizeLinear(x, step, zero) r = DequantizeLinear(q, step, zero)",
    ],
    ids=["fp16", "bf16", "int8"],
)
def test_a_few_reduced_nodes_do_not_end_the_fp16_check(repo, few):
    text = SQUARED.replace("b = Mul(x,", f"{few} b = Mul(r,")
    content = model(text, gain=900.0, step=0.01, zero=np.int8(0))
    failure = only_failure(accuracy(repo, content, ["fp32", "fp16"]))
    assert failure.id == "m/accuracy/fp16/estimate"
    assert failure.message.startswith("Node square (Mul) overflows FP16")


def test_the_few_fp16_nodes_of_a_file_are_checked_as_exported(repo):
    text = """g (float[batch, 8] x) => (float[batch, 8] y) {
        b = Mul(x, gain) h = Cast<to=10>(b) [square] s = Mul(h, h) f = Cast<to=1>(s) y = Sqrt(f)
    }"""
    assert_quiet(accuracy(repo, model(text, gain=2.0), ["fp32"], "ort-cpu"))
    failure = only_failure(accuracy(repo, model(text, gain=900.0), ["fp32"]))
    assert failure.id == "m/accuracy/fp32/estimate"
    assert failure.message.startswith("Node square (Mul) overflows FP16")


def test_a_file_whose_layers_are_quantized_is_checked_as_exported(repo):
    text = """g (float[batch, 8] x) => (float[batch, 8] y) {
        w = DequantizeLinear(stored, step, zero) h = MatMul(x, w) r = Relu(h) y = Tanh(r)
    }"""
    content = model(text, stored=np.eye(8, dtype=np.int8), step=0.5, zero=np.int8(0))
    assert {r.precision for r in accuracy(repo, content, ["fp32", "fp16"]).results} == {"int8"}
