"""Whether one sample's output depends on the others in its batch."""

import numpy as np
import pytest

from tests.support.padded_models import KEYS, MEAN, attention, changed, encoder
from tests.support.repository import by_id, model, normal, only_failure

SHAPES = {"suites": ["shapes"], "backend": "ort-cpu"}
QUANTIZED = "q, s, z = DynamicQuantizeLinear(x) d = DequantizeLinear(q, s, z)"


def checked(repo, nodes, axis="batch", output=None, **weights):
    text = f"g (float[{axis}, 8] x) => (float{output or f'[{axis}, 8]'} y) {{ {nodes} }}"
    return repo.holding(model(text, **weights), dims={axis: [1, 2, 4]}, probes=3).check(**SHAPES)


@pytest.mark.parametrize(
    "nodes",
    [
        "[mixer] y = Softmax<axis = 0>(x)",
        "t = Transpose(x) [mixer] m = Softmax<axis = 1>(t) y = Transpose(m)",
        "[mixer] m = ReduceMax(x) y = Sub(x, m)",
        f"{QUANTIZED} [mixer] y = Softmax<axis = 0>(d)",
    ],
    ids=["softmax", "another layout", "the batch's maximum", "behind dynamic quantization"],
)
def test_the_node_that_mixes_samples_is_named(repo, nodes):
    [result] = [each for each in checked(repo, nodes).results if each.detail == ["batches"]]
    assert result.status == "warned" and [node.name for node in result.nodes] == ["mixer"]


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MatMul(d, w)",
        "i = MatMulInteger(q, steps, z) f = Cast<to = 1>(i) t = Mul(s, columns) y = Mul(f, t)",
    ],
    ids=["dequantized", "a scale for each column"],
)
def test_dynamic_quantization_is_no_mixing(repo, nodes):
    weights = {"w": normal(8, 8), "steps": np.int8(normal(8, 8, std=30)), "columns": normal(8)}
    report = checked(repo, f"{QUANTIZED} {nodes}", **weights)
    result = by_id(report, "m/shapes/int8/batches")
    assert result.status == "passed" and "dynamic quantization" in result.message


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        ("y = Softmax<axis = 0>(x)", {"axis": "frames"}),
        ("t = Transpose(x) y = MatMul(x, t)", {"output": "[batch, batch]"}),
        ("n = RandomNormalLike(x) y = Add(x, n)", {}),
    ],
    ids=["no batch axis", "no row for each sample", "random"],
)
def test_nothing_is_said_where_the_question_has_no_meaning(repo, nodes, options):
    report = checked(repo, nodes, **options)
    assert report.results and not any("batches" in result.detail for result in report.results)


def masked(repo, nodes, output, **weights):
    text = f"g (float[batch, 16, 8] x, bool[batch, 16] mask) => (float{output} y) {{ {nodes} }}"
    made = model(text, rows=[-1, 8], back=[-1, 16, 8], **weights)
    report = repo.holding(made, dims={"batch": [1, 2, 4]}, probes=3).check(**SHAPES)
    return by_id(report, "m/shapes/fp32/batches")


def test_padding_does_not_hide_a_last_token_that_reads_the_next_sample(repo):
    nodes = """f = Reshape(x, rows) rest = Slice(f, one, end) next = Pad(rest, pads)
        [mixer] s = Add(f, next) h = Reshape(s, back) m = Cast<to = 1>(mask) u = Unsqueeze(m, two)
        kept = Mul(h, u) y = ReduceSum<keepdims = 0>(kept, one)"""
    result = masked(repo, nodes, "[batch, 8]", one=[1], two=[2], end=[2**31], pads=[0, 0, 1, 0])
    assert result.status == "warned" and [node.name for node in result.nodes] == ["mixer"]


def test_what_padded_places_hold_is_no_mixing(repo):
    nodes = """f = Reshape(x, rows) m = Reshape(mask, flat) packed = Compress<axis = 0>(f, m)
        i = Cast<to = 7>(m) count = CumSum(i, zero) place = Mul(count, i) at = Sub(place, one)
        padded = Gather(packed, at) y = Reshape(padded, back)"""
    assert masked(repo, nodes, "[batch, 16, 8]", flat=[-1], zero=0, one=1).status == "passed"


@pytest.mark.parametrize("name", ["ids", "tokens", "pairs", "a", "b", "c"])
def test_short_rows_of_integers_show_mixing_whatever_seed_their_name_gives(repo, name):
    text = f"""g (int64[batch, 2] {name}) => (float[batch, 2, 8] y) {{
        e = Gather(table, {name}) [mixer] m = Softmax<axis = 0>(e) y = Tanh(m) }}"""
    repo.holding(model(text, table=normal(100, 8)), dims={"batch": [1, 2, 4]}, probes=3)
    result = by_id(repo.check(**SHAPES), "m/shapes/fp32/batches")
    assert [node.name for node in result.nodes] == ["mixer"]


@pytest.mark.parametrize(
    "nodes",
    [
        "[fault] y = CumSum(x, first)",
        "[fault] y = CumSum<reverse = 1>(x, first)",
        "[fault] f = Slice(x, zero, one, zero) h = Tanh(f) all = Shape(x) y = Expand(h, all)",
        """n = Shape<end = 1>(x) end = Squeeze(n) rows = Range(first, end, step)
            traced = Min(rows, step) [fault] g = Gather(x, traced) y = Tanh(g)""",
        """n = Shape<end = 1>(x) on = Slice(only_first, zero, n, zero) h = Tanh(x)
            [fault] y = Mul(h, on)""",
    ],
    ids=["earlier samples", "later samples", "the first's", "traced for two", "only the first"],
)
def test_head_fails_where_a_sample_no_longer_gets_its_own_answer(repo, nodes):
    weights = {"first": 0, "step": 1, "zero": [0], "one": [1], "only_first": np.eye(4, 1)}
    text = "g (float[batch, 8] x) => (float[batch, 8] y) {{ {} }}"
    base, head = (model(text.format(each), **weights) for each in ("y = Tanh(x)", nodes))
    failure = only_failure(changed(repo, base, head, "shapes", {"batch": [1, 2, 4]}))
    assert failure.detail == ["batches"] and [node.name for node in failure.nodes] == ["fault"]


def test_head_fails_where_all_samples_get_the_mask_of_the_first(repo):
    first = "first = Slice(mask, zero, one, zero) " + KEYS.replace("(mask", "(first")
    base, head = (encoder(f"{attention(each)} {MEAN}", zero=[0]) for each in (KEYS, first))
    assert only_failure(changed(repo, base, head, "shapes")).detail == ["batches"]


def test_mixing_that_base_has_too_is_no_regression(repo):
    text = "g (float[batch, 8] x) => (float[batch, 8] y) { h = Mul(x, w) y = Softmax<axis = 0>(h) }"
    report = changed(repo, model(text, w=1.0), model(text, w=3.0), "shapes", {"batch": [1, 2, 4]})
    result = by_id(report, "m/shapes/fp32/batches")
    assert (result.status, result.change) == ("warned", "unchanged")
