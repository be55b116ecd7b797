"""Healthy models that must not fail, causes that must not be named, and the fixes that follow."""

import numpy as np
import pytest

from tests.support.repository import BATCH, assert_quiet, by_id, having, model, normal, only_failure
from trt_ci.results import Node
from trt_runner.execution.comparison import search
from trt_runner.models.onnx.large_constants import is_harmless
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.suites.accuracy.worker.globs import short_globs
from trt_runner.workspace.side import find_config

ESTIMATE = "m/accuracy/fp16/estimate"
SIZE = "n = Shape<end=1>(x) rows = Cast<to=1>(n)"


def in_fp16(repo, content, **settings):
    repo.holding(content, dims=BATCH, precisions="fp16", **settings)
    return repo.check(suites=["accuracy"])


def test_two_logits_that_are_small_at_one_shape_are_judged_by_the_outputs_scale(repo):
    text = f"""g (float[batch, 2] x) => (float[batch, 2] y) {{
        {SIZE} gain = Sub(rows, nearly_one) s = Mul(x, gain) h = Add(s, k) y = Sub(h, k)
    }}"""
    assert_quiet(in_fp16(repo, model(text, nearly_one=0.98, k=16.0)))


def test_a_model_that_is_wrong_only_at_max_fails(repo):
    text = f"""g (float[batch, 2] x) => (float[batch, 2] y) {{
        {SIZE} over = Sub(rows, seven) on = Relu(over) k = Mul(on, big) h = Add(x, k) y = Sub(h, k)
    }}"""
    failure = only_failure(in_fp16(repo, model(text, seven=7.0, big=3000.0)))
    assert failure.shape == {"batch": 8}


def test_a_few_badly_wrong_values_fail_and_are_traced(repo):
    text = """g (float[batch, 2000] x) => (float[batch, 2000] y) {
        [shift] h = Add(x, k) [unshift] y = Sub(h, k)
    }"""
    failure = only_failure(in_fp16(repo, model(text, k=[30000.0] * 2 + [0.0] * 1998)))
    assert "With shift and unshift in FP32 (keep_fp32) it matches." in failure.message


def test_a_miss_on_one_generated_input_alone_is_a_warning_and_on_a_real_one_a_failure(repo):
    # The first generated index is the last row, and only that row cancels.
    text = """g (int64[1] id) => (float[1, 4] y) {
        v = Gather(values, id) k = Gather(offsets, id) h = Add(v, k) y = Sub(h, k)
    }"""
    offsets = np.zeros((5000, 1))
    offsets[-1] = 30000
    content = model(text, values=normal(5000, 4), offsets=offsets)
    report = repo.holding(content, precisions="fp16").check(suites=["accuracy"])
    assert (report.exit_status, by_id(report, ESTIMATE).status) == (0, "warned")
    assert "Only 1 of 8 generated inputs showed this" in by_id(report, ESTIMATE).message
    np.savez(repo.root / "real.npz", id=[[4999]])
    repo.configure(precisions="fp16", samples="real.npz")
    assert only_failure(repo.check(suites=["accuracy"])).id == ESTIMATE


def test_the_one_wrong_sample_of_a_real_batch_is_traced(repo):
    text = """g (float[batch, 64] x, float[batch, 1] k) => (float[batch, 64] y) {
        [shift] h = Add(x, k) [unshift] y = Sub(h, k)
    }"""
    np.savez(repo.root / "real.npz", x=normal(8, 64), k=[[0]] * 5 + [[3000]] + [[0]] * 2)
    failure = only_failure(in_fp16(repo, model(text), samples="real.npz"))
    assert [node.name for node in failure.nodes] == ["unshift"]


def test_an_outputs_tolerance_comes_from_the_config_and_a_misspelt_one_is_reported(repo):
    text = "g (float[batch, 64] x) => (float[batch, 64] y) {h = Add(x, k) y = Sub(h, k)}"
    given = {"fp16": {"outputs": {"y": {"atol": 1}, "why": {"atol": 1}}}}
    repo.holding(model(text, k=1000.0), dims=BATCH, precisions="fp16", tolerance=given)
    report = repo.check(suites=["accuracy", "shapes"])
    [warning] = having(report, "warned")
    assert report.exit_status == 0 and "tolerance.fp16.outputs.why," in warning.message


def test_a_harmless_overflow_is_not_blamed_for_another_loss(repo):
    text = """g (float[batch, 64] x, bool[batch, 64] keep) => (float[batch, 64] y) {
        [hide] scores = Where(keep, x, lowest) p = Softmax(scores)
        [shift] h = Add(x, k) [unshift] d = Sub(h, k) y = Add(p, d)
    }"""
    report = in_fp16(repo, model(text, lowest=-1e6, k=3000.0))
    assert [node.name for node in only_failure(report).nodes] == ["unshift"]
    assert not [result.id for result in report.results if "lowest" in result.message]


@pytest.mark.parametrize(
    ("nodes", "constant", "harmless"),
    [
        ("s = Where(keep, x, c) t = Add(s, x) y = Softmax(t)", -3e38, True),
        ("s = Where(keep, x, c) y = Softmax(s)", 3e38, False),
        ("s = Mul(x, c) y = Softmax(s)", -3e38, False),
        ('s = Clip(x, "", c) y = Mul(s, s)', 1e9, True),
        ("s = Max(x, c) y = Mul(s, s)", -1e9, True),
        ("s = Max(x, c) y = Mul(s, s)", 1e9, False),
        ("y = Div(x, c)", 1e6, False),
    ],
)
def test_which_constants_beyond_fp16_can_do_harm(tmp_path, nodes, constant, harmless):
    content = model(f"g (float[4] x, bool[4] keep) => (float[4] y) {{{nodes}}}", c=constant)
    assert is_harmless(WorkingGraph(content, tmp_path, tmp_path), "c") == harmless


def test_norms_that_overflow_at_different_shapes_are_fixed_by_one_glob(repo):
    layers = "".join(
        f"""["/block.{n}/dense/MatMul"] d{n} = MatMul(h{n}, w)
        ["/block.{n}/scale/Mul"] b{n} = Mul(d{n}, {"gain" if n else "growing"})
        ["/block.{n}/rms/Mul"] s{n} = Mul(b{n}, b{n})
        ["/block.{n}/rms/ReduceMean"] m{n} = ReduceMean(s{n}, last)
        ["/block.{n}/rms/Sqrt"] r{n} = Sqrt(m{n})
        ["/block.{n}/rms/Div"] h{n + 1} = Div(b{n}, r{n})"""
        for n in range(5)
    )
    text = f"""g (float[batch, 64] x) => (float[batch, 64] h5) {{
        {SIZE} growing = Mul(rows, hundred) h0 = Identity(x) {layers} }}"""
    weights = {"w": np.eye(64), "gain": 200.0, "hundred": 100.0, "last": [-1]}
    repo.write("m.onnx", model(text, **weights))
    repo.write(
        "trtbot.yml",
        "models:\n  m:\n    path: m.onnx\n    dims: {batch: [1, 2, 4]}\n    precisions: fp16\n",
    )
    assert repo.check(suites=["accuracy"], fix=True).exit_status == 0
    assert find_config(repo.root).config.models["m"].keep_fp32 == ["*rms/*"]


def test_an_overflow_beside_another_loss_says_why_there_is_no_fix(repo):
    text = """g (float[batch, 64] x) => (float[batch, 64] y) {
        b = Mul(x, gain) [square] s = Mul(b, b) [root] r = Sqrt(s) small = Div(r, gain)
        h = Add(small, k) y = Sub(h, k)
    }"""
    report = in_fp16(repo, model(text, gain=900.0, k=1000.0))
    said = only_failure(report).message
    assert "Keeping square and root in FP32 helps, but is no fix: even then y has" in said
    assert not report.suggestions


def test_a_glob_keeps_no_other_costly_node():
    names = {f"node_pow_{n}": "Pow" for n in range(4)} | {f"/l.{n}/Mul": "Mul" for n in range(4)}
    wanted = set(names)
    names |= {"node_conv": "Conv", "/l.0/MatMul": "MatMul"}
    nodes = {name: Node(name=name, operator=operator) for name, operator in names.items()}
    assert sorted(short_globs(wanted, nodes)) == ["*pow*", "/l.*/Mul"]


def test_the_tensors_shown_to_locate_a_mismatch_stay_within_the_budget():
    sizes = {f"t{n}": 13_500_000 if n % 10 == 0 else 500_000 for n in range(200)}
    shares = search._shares(list(sizes), sizes)
    shown = [name for share in shares for name in share]
    assert len(shares) <= 4 and sum(map(sizes.get, shown)) <= 2**27
    assert [name for name in shown if sizes[name] < 1e6] == [n for n in sizes if sizes[n] < 1e6]
