"""What is checked before and after a node that the CPU cannot run."""

import pytest

from tests.support.repository import BATCH, by_id, having, model, normal, only_failure

PLUGINS = ', "acme": 1'
SEQUENCE = {"batch": [1, 2, 4], "seq": [1, 8, 16]}


def net(body, declared="", output="float[batch, 8] y", inputs="float[batch, 8] x", **weights):
    between = f"<{declared}>" if declared else ""
    text = f"g ({inputs}) => ({output}) {between} {{ {body} }}"
    return model(text, domains=PLUGINS, **{"w": normal(8, 8)} | weights)


def check(repo, content, suite, base=None, dims=BATCH, **settings):
    return repo.holding(content, dims=dims, **settings).check(base, suites=[suite])


def troubles(report):
    return [r.message for status in ("failed", "error", "warned") for r in having(report, status)]


def test_a_baked_batch_before_two_kinds_of_plugin_fails_once(repo):
    body = "[baked] r = Reshape(x, rows) p = acme.First(r) q = Relu(p) y = acme.Second(q)"
    report = check(repo, net(body, rows=[4, 8]), "shapes")
    assert "baked (Reshape)" in only_failure(report).message
    left_out = by_id(report, "m/shapes/fp32/unknown")
    assert left_out.status == "not_run"
    assert all(word in left_out.message for word in ("First", "Second", "values of y"))


@pytest.mark.parametrize(
    ("declared", "status"),
    [("float[batch, 8] p", "failed"), ("", "warned"), ("float[4, 8] p", "warned")],
)
def test_a_baked_batch_after_a_plugin_fails_only_on_a_declared_shape(repo, declared, status):
    body = "h = MatMul(x, w) p = acme.Norm(h) [baked] y = Reshape(p, rows)"
    report = check(repo, net(body, declared, rows=[4, 8]), "shapes")
    [found] = [result for result in report.results if result.failure]
    assert (found.status, found.nodes[0].name) == (status, "baked")
    assert "Placeholder" in found.message


def test_a_batch_folded_into_the_boxes_of_nms_fails(repo):
    body = """b = Reshape(x, boxes) s = Sigmoid(b)
        n, y, p, c = acme.EfficientNMS_TRT<max_output_boxes=5>(b, s)"""
    report = check(repo, net(body, output="float[batch, 5, 4] y", boxes=[1, -1, 4]), "shapes")
    assert "the output y is [1, 5, 4]" in only_failure(report).message


@pytest.mark.parametrize(
    ("body", "declared"),
    [
        ("p = acme.Norm(h) y = Add(p, h)", ""),
        ("p = acme.Norm(h) y = Add(p, h)", "float[2, 8] p"),
        ("p = acme.Widen(h) y = MatMul(p, tall)", ""),
        ("p = acme.Choose(h) g = Gather(w, p) y = ReduceMax<keepdims=0>(g, one)", ""),
        ("p = acme.Sizes(h) y = Reshape(h, p)", "int64[2] p"),
        ("p = acme.Norm(h) n = Neg(p) y = Log(n)", "float[batch, 8] p"),
        ("y = If(yes) <then_branch = a () => (float[batch, 8] t) {t = acme.Norm(h)}, "
         "else_branch = b () => (float[batch, 8] e) {e = Relu(h)}>", ""),
    ],
)  # fmt: skip
def test_a_placeholder_raises_no_alarm(repo, body, declared):
    healthy = net(f"h = MatMul(x, w) {body}", declared, tall=normal(24, 8), one=[1], yes=True)
    repo.holding(healthy, dims=BATCH, precisions=["fp16"])
    report = repo.check(suites=["shapes", "accuracy"])
    assert not [r.message for r in report.results if r.failure and r.suite == "accuracy"]
    assert by_id(report, "m/shapes/fp32").status == "passed"
    assert by_id(report, "m/accuracy/fp16/estimate").status == "passed"
    assert [r.id for r in report.results if r.status in ("failed", "error", "warned")] in (
        [],
        ["m/shapes/fp32/profile"],
    )


@pytest.mark.parametrize(
    ("body", "result", "status"),
    [
        ("[big] b = Mul(x, k) s = Mul(b, b) r = Sqrt(s) y = acme.Norm(r)", "", "failed"),
        (
            "p = acme.Norm(x) b = Mul(p, k) [big] s = Mul(b, b) y = Sqrt(s)",
            "/after-unknown",
            "warned",
        ),
    ],
)
def test_an_overflow_fails_before_a_plugin_and_warns_after_it(repo, body, result, status):
    report = check(repo, net(body, k=1000.0), "accuracy", precisions=["fp16"])
    found = by_id(report, f"m/accuracy/fp16/estimate{result}")
    assert (found.status, found.nodes[0].operator) == (status, "Mul")
    assert len(troubles(report)) == 1


def test_an_old_opset_has_placeholders_too(repo):
    text = "g (float[batch, 8] x) => (float[batch, 8] y) {p = acme.Norm(x) y = Relu(p)}"
    report = check(repo, model(text, 9, domains=PLUGINS), "shapes")
    assert by_id(report, "m/shapes/fp32/after-unknown").status == "passed"


def test_a_mask_that_a_plugin_reads_is_no_overflow(repo):
    body = """f = Cast<to=1>(mask) hidden = Sub(unit, f) bias = Mul(hidden, lowest)
        h = MatMul(x, w) y = acme.Attend(h, bias)"""
    inputs = "float[batch, seq, 8] x, int64[batch, seq] mask"
    content = net(body, "", "float[batch, seq, 8] y", inputs, unit=1.0, lowest=-3.4e38)
    report = check(repo, content, "accuracy", dims=SEQUENCE, precisions=["fp16"])
    assert by_id(report, "m/accuracy/fp16/estimate").status == "passed"


def test_drift_before_a_plugin_is_seen_and_never_passes_a_gate(repo):
    body = "[dense] h = MatMul(x, w) p = acme.Norm(h) y = Mul(p, k)"
    repo.holding(net(body, k=1.0), dims=BATCH).commit()
    retrained = net(body, k=1.0, w=normal(8, 8, seed=1))
    moved = by_id(check(repo, retrained, "drift", "main"), "m/drift")
    assert (moved.status, moved.nodes[0].name) == ("warned", "dense")
    assert by_id(check(repo, net(body, k=2.0), "drift", "main"), "m/drift").status == "not_run"
    assert check(repo, net(body, k=2.0), "drift", "main", drift="forbid").outcome != "passed"


def test_no_fix_rules_out_an_empty_cache(repo):
    text = """g (float[batch, past, 6] keys) => (float[batch, past, 3, 2] y) {
        [heads] y = Reshape(keys, split)}"""
    dims = {"batch": [1, 2, 2], "past": [0, 4, 8]}
    report = check(repo, model(text, split=[0, 0, -1, 2]), "shapes", dims=dims)
    assert "empty for the first token" in only_failure(report).message
    assert not report.suggestions
