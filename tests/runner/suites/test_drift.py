"""What a pull request did to a model's outputs."""

import io
import platform

import numpy as np
import onnx
import pytest

from tests.support.repository import BATCH, by_id, model, normal

DRIFT = {"suites": ["drift"], "backend": "ort-cpu"}
ROWS = "g (float[batch, 8] x) => (float[batch, 8] y) { %s }"


def classifier(act="Relu", reverse=False, opset=18, prefix="", last="logits = MatMul(e, v)"):
    text = f"""g (float[batch, 3, 16, 16] image) => (float[batch, 10] logits) {{
        [{prefix}stem] b = Conv(image, w)  [{prefix}act] c = {act}(b)
        [{prefix}pool] d = GlobalAveragePool(c)  [{prefix}flat] e = Flatten(d)
        [{prefix}classify] {last} }}"""
    classes = normal(16, 10, seed=1)[:, :: -1 if reverse else 1].copy()
    return model(text, opset, w=normal(16, 3, 3, 3), v=classes)


def lookup(table):
    text = "g (int64[batch, 4] ids) => (float[batch, 4, 8] y) { [embed] y = Gather(table, ids) }"
    return model(text, table=table)


@pytest.fixture
def drift(repo):
    def drift(base, head, dims=BATCH, **settings):
        repo.holding(base, dims=dims).commit().holding(head, dims=dims, **settings)
        return by_id(repo.check("main", **DRIFT), "m/drift")

    return drift


def test_reordered_classes_warn_with_the_node_the_weight_and_the_source_line(repo, drift):
    head = classifier(reverse=True)
    trace = {"pkg.torch.onnx.stack_trace": 'File "/src/net.py", line 2, in forward'}
    onnx.helper.set_metadata_props(head.graph.node[-1], trace)
    repo.write("net.py", "\n\n")
    result = drift(classifier(), head)

    assert (result.status, result.location.path, result.location.line) == ("warned", "net.py", 2)
    assert "1 of 2 weights changed: v (read by classify)" in result.message
    assert [node.name for node in result.nodes] == ["classify"]
    assert result.metrics["agreement"] == 0 and "of 100 predictions" in result.message


def test_reordered_classes_fail_by_agreement_and_may_be_accepted(drift):
    result = drift(classifier(), classifier(reverse=True), drift={"min_agreement": 0.9})
    assert result.blocks and result.acceptable and "min_agreement: 0.9" in result.message


def test_a_swapped_activation_is_found_although_every_node_has_a_new_name(drift):
    result = drift(classifier(), classifier("Tanh", prefix="new_"), drift="forbid")

    assert result.blocks and "The weights are the same" in result.message
    assert "base has act (Relu), the first node that differs is new_act (Tanh)" in result.message


def test_weights_that_cancel_out_are_not_blamed(drift):
    text = ROWS % "[up] a = MatMul(x, u) r = Relu(a) [down] b = MatMul(r, v) [last] y = Mul(b, w)"
    u, v, w = normal(8, 8), normal(8, 8, seed=1), normal(8, seed=2)
    result = drift(model(text, u=u, v=v, w=w), model(text, u=2 * u, v=v / 2, w=-w))
    assert "3 of 3 weights changed" in result.message
    assert [node.name for node in result.nodes] == ["last"]


def test_the_first_changed_weight_is_blamed_on_whichever_branch_it_lies(drift):
    nodes = "r = Relu(x) t = Transpose(u) [first] a = MatMul(r, t) b = Mul(x, w) y = Add(a, b)"
    u, w = normal(8, 8), normal(8, seed=1)
    result = drift(model(ROWS % nodes, u=u, w=w), model(ROWS % nodes, u=u + 1, w=w + 1))
    assert [node.name for node in result.nodes] == ["first"]


def test_a_changed_weight_that_only_gives_a_shape_is_not_blamed(drift):
    nodes = "a = MatMul(x, u) s = Shape(a) r = Reshape(x, s) [last] y = Mul(r, w)"
    u, w = normal(8, 8), normal(8, seed=1)
    result = drift(model(ROWS % nodes, u=u, w=w), model(ROWS % nodes, u=u + 1, w=w + 1))
    assert [node.name for node in result.nodes] == ["last"]


def test_a_refactor_keeps_the_numbers(drift):
    last = "t = Transpose(v) f = Identity(e) logits = Gemm<transB = 1>(f, t)"
    result = drift(classifier(), classifier(opset=21, last=last), drift="forbid")
    assert (result.status, result.summary) == ("passed", "outputs identical")


def test_a_formula_that_is_spelt_another_way_is_not_blamed(drift):
    base = model(ROWS % "s = Sigmoid(x) [last] y = Relu(s)")
    head = "n = Neg(x) e = Exp(n) d = Add(e, one) s = Reciprocal(d) [last] y = Sqrt(s)"
    assert [node.name for node in drift(base, model(ROWS % head, one=1.0)).nodes] == ["last"]


def test_the_node_is_found_behind_an_operator_whose_types_are_unknown(drift):
    base = model(ROWS % "g = Gelu(x) h = Neg(g) [last] k = Relu(h) y = Exp(k)", 20)
    nodes = "g = com.microsoft.Gelu(x) h = Neg(g) [last] k = Tanh(h) y = Exp(k)"
    head = model(ROWS % nodes, domains=', "com.microsoft": 1')
    assert [node.name for node in drift(base, head).nodes] == ["last"]


def test_a_change_at_the_largest_shape_alone_is_found(drift):
    nodes = "s = Size(x) m = Min(s, most) n = Cast<to = 1>(m) y = Sub(x, n)"
    base, head = (model(ROWS % nodes, most=np.int64(most)) for most in (64, 32))
    assert "differ at batch=8, and not at" in drift(base, head).message


def test_a_slight_change_to_a_tiny_output_is_no_rounding(drift):
    base, head = (model(ROWS % "y = Mul(x, k)", k=k) for k in (1e-8, 1.0005e-8))
    assert drift(base, head, drift="forbid").blocks


def test_a_change_within_the_limits_passes_with_its_figures(drift):
    base, head = (model(ROWS % "y = Add(x, k)", k=k) for k in (0.0, 0.01))
    result = drift(base, head, drift={"min_cosine": 0.99})

    assert result.status == "passed" and set(result.metrics) == {
        "cosine",
        "largest_error",
        "changed_weights",
    }
    assert result.metrics["largest_error"] == pytest.approx(0.01, rel=1e-3)


def test_renamed_and_reordered_inputs_and_outputs_are_paired_by_what_they_give(drift):
    row = "float[batch, 8]"
    base = f"g ({row} a, {row} b) => ({row} c, {row} d) {{ c = Sub(a, b) d = Tanh(a) }}"
    head = f"g ({row} p, {row} q) => ({row} r, {row} s) {{ s = Sub(q, p) r = Tanh(q) }}"
    assert drift(model(base), model(head), drift="forbid").status == "passed"


def test_a_frozen_axis_and_a_larger_table_leave_inputs_that_suit_both(drift):
    table = normal(60, 8)
    base = model("g (int64[3, 4] ids) => (float[3, 4, 8] y) { y = Gather(t, ids) }", t=table[:20])
    assert drift(base, lookup(table), drift="forbid").status == "passed"


def test_one_changed_row_of_a_large_table_is_reached(drift):
    table = normal(20_000, 8)
    edited = table.copy()
    edited[12_345] += 1
    assert drift(lookup(table), lookup(edited), drift="forbid").blocks


def test_a_changed_weight_that_the_inputs_do_not_reach_is_not_called_identical(drift):
    base, head = (model(ROWS % "y = Min(x, cap)", cap=cap) for cap in (6.0, 3.0))
    result = drift(base, head)
    assert result.status == "warned" and result.summary.startswith("weights changed, to no effect")


def test_a_tie_is_no_change(drift):
    text = "g (float[batch, 8] x) => (int64[batch, 1] label) { t = Concat<axis = 1>(x, x) %s }"
    base = model(text % "label = ArgMax<axis = 1>(t)")
    head = model(text % "label = ArgMax<axis = 1, select_last_index = 1>(t)")
    assert drift(base, head, drift="forbid").status == "passed"


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("i = Identity(x) n = RandomNormalLike(i) y = Add(n, i)", "passed"),
        ("n = RandomNormalLike(x) y = Sub(n, x)", "failed"),
        ("n = RandomUniformLike(x) y = Add(n, x)", "error"),
    ],
)
def test_random_outputs_are_compared_only_where_both_sides_draw_alike(drift, head, status):
    base = model(ROWS % "n = RandomNormalLike(x) y = Add(x, n)")
    assert drift(base, model(ROWS % head), drift="forbid").status == status


@pytest.mark.parametrize(
    "draws",
    [
        ("a = RandomNormalLike(x)", "b = RandomNormalLike(x)"),
        ("a = RandomNormalLike(x)", "b = RandomUniformLike(x)"),
        ("p = Sigmoid(x) a = Bernoulli(p)", "b = RandomNormalLike(x)"),
    ],
)
def test_draws_in_another_order_are_no_drift(drift, draws):
    base, head = (model(ROWS % f"{' '.join(way)} y = Sub(a, b)") for way in (draws, draws[::-1]))
    assert drift(base, head, drift="forbid").status == "passed"


def test_noise_of_another_kind_fails_nothing_without_a_gate(drift):
    nodes = "n = Random%sLike(x) y = Add(x, n)"
    base, head = (model(ROWS % (nodes % kind)) for kind in ("Normal", "Uniform"))
    assert drift(base, head).status == "not_run"


def test_random_nodes_in_fp16_are_seeded_too(drift):
    nodes = "n = RandomNormalLike(x) s = Add(%s) h = Cast<to=10>(s) t = Tanh(h) y = Cast<to=1>(t)"
    result = drift(model(ROWS % (nodes % "x, n")), model(ROWS % (nodes % "n, x")))

    assert result.status == "passed" and "the same seeds" in result.message


def test_real_inputs_decide_the_limits_and_generated_ones_reach_further(repo, drift):
    np.savez(samples := io.BytesIO(), x=normal(2, 8))
    repo.write("real.npz", samples.getvalue())
    nodes = "s = Size(x) n = Cast<to = 1>(s) k = Min(n, most) y = Sub(x, k)"
    base, head = (model(ROWS % nodes, most=most) for most in (64.0, 32.0))
    result = drift(base, head, samples="real.npz", drift={"min_cosine": 1})

    assert result.status == "warned" and "identical on 1 batch of real.npz" in result.message


def test_a_file_that_is_quantized_is_told_as_that(drift):
    nodes = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Tanh(d)"
    result = drift(model(ROWS % "y = Tanh(x)"), model(ROWS % nodes, s=0.01, z=np.int8(0)))

    assert result.status == "warned" and "from FP32 to INT8" in result.message
    assert result.metrics["cosine"] > 0.999 and not result.nodes


@pytest.mark.parametrize(("gate", "status"), [(None, "not_run"), ("forbid", "error")])
def test_a_model_that_the_cpu_cannot_run_passes_no_gate(drift, gate, status):
    base, head = (
        model(ROWS % "y = acme.Plugin(x, k)", domains=', "acme": 1', k=k) for k in (1.0, 2.0)
    )
    assert drift(base, head, drift=gate).status == status


def test_a_base_that_does_not_load_passes_no_gate(drift):
    result = drift(b"no model", classifier(), drift="forbid")
    assert result.blocks and result.acceptable and "does not load" in result.message


def test_a_changed_config_alone_runs_nothing(repo, drift):
    result = drift(classifier(), classifier(), drift="forbid")
    assert (result.status, result.role) == ("passed", "check") and "head: m/drift" not in repo.steps


def mask(operator):
    text = "g (float[batch, 8] x) => (uint8[batch, 8] y) {b = %s(x, zero) y = Cast<to=2>(b)}"
    return model(text % operator, zero=0.0)


def detector(operator):
    text = """g (float16[batch, 8] x) => (float16[batch, 16] y) {s = Sigmoid(x) box = Mul(s, side)
        n = %s(x) p = Sigmoid(n) y = Concat<axis=1>(box, p)}"""
    return model(text % operator, side=np.float16(640))


def beside_bf16(factor, branch):
    text = "g (float[batch, 8] x) => (float[batch, 8] y, float[batch, 8] aux) {y = Mul(x, k) "
    text += "a = Tanh(y) b = Tanh(a) c = Add(a, b) %s}"
    return model(text % branch, k=factor)


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (mask("Greater"), mask("Less")),
        (detector("Identity"), detector("Neg")),
        (
            beside_bf16(1.0, "aux = Add(c, c)"),
            beside_bf16(1.02, "h = Cast<to=16>(c) d = Add(h, h) aux = Cast<to=1>(d)"),
        ),
    ],
    ids=["a mask of bytes", "scores beside boxes", "an FP32 output beside a BF16 one"],
)
def test_no_other_values_scale_passes_a_change_off_as_rounding(drift, base, head):
    assert drift(base, head, drift="forbid").status == "failed"


def test_a_probability_behind_a_squeeze_has_its_threshold_at_a_half(drift):
    text = """g (float[batch, 8] x) => (float[batch] score) {
        h = MatMul(x, w) p = Sigmoid(h) score = Squeeze(p, last)}"""
    base, head = (model(text, w=sign * normal(8, 1, std=2), last=[1]) for sign in (1, -1))
    result = drift(base, head, drift={"min_agreement": 0.99})
    assert (result.status, result.metrics["agreement"]) == ("failed", 0)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Only x86 traps this division.")
def test_a_crash_in_another_suite_does_not_stop_drift(repo):
    nodes = """n = Shape<end = 1>(x) d = Gather(divisors, n) q = Div(lowest, d) f = Cast<to = 1>(q)
        nothing = Mul(f, zero) [dense] h = MatMul(x, w) y = Add(h, nothing)"""
    fixed = {
        "divisors": np.where(np.isin(range(9), (1, 4, 8)), 1, -1),
        "lowest": [-(2**63)],
        "zero": 0.0,
    }
    base, head = (model(ROWS % nodes, w=normal(8, 8, seed=seed), **fixed) for seed in (0, 1))
    repo.holding(base, dims={"batch": [1, 4, 8]}).commit().write("m.onnx", head)
    report = repo.check("main", suites=["shapes", "drift"])

    assert "crashed" in by_id(report, "m/shapes/fp32").message
    assert [node.name for node in by_id(report, "m/drift").nodes] == ["dense"]


@pytest.mark.slow
def test_a_sample_that_is_in_several_batches_is_one_prediction(drift):
    text = "g (float[batch, 1500] x) => (float[batch, 12000] logits) { logits = MatMul(x, w) }"
    w = normal(1500, 12000)
    sides = model(text, w=w), model(text, w=w[:, ::-1].copy())
    warning = drift(*sides)
    assert "in 0.0% of 4 predictions" in warning.message and "agrees in 0 of 4" in warning.summary

    # A limit is judged on as many further batches as the model's 72 MB allow.
    assert "in 0.0% of 40 predictions" in drift(*sides, drift={"min_agreement": 0.9}).message


def test_one_prediction_is_held_to_the_limit_but_not_reported_as_an_agreement(repo, drift):
    np.savez(samples := io.BytesIO(), image=normal(1, 3, 16, 16))
    repo.write("real.npz", samples.getvalue())
    sides = classifier(), classifier(reverse=True)
    result = drift(*sides, samples="real.npz", drift={"min_agreement": 0.9})

    assert result.blocks and "`min_agreement: 0.9` is not met by logits" in result.message
    assert "top class" not in result.message + result.summary
    assert "agreement" not in result.metrics


def test_classes_that_differ_only_for_a_lone_sample_break_a_limit(drift):
    last = """scores = MatMul(e, v) n = Shape<end = 1>(e) one = Constant<value_ints = [1]>()
        alone = Equal(n, one) opposite = Neg(scores) logits = Where(alone, opposite, scores)"""
    result = drift(classifier(), classifier(last=last), drift={"min_agreement": 1})
    assert result.blocks and result.metrics["agreement"] == pytest.approx(0.99)
