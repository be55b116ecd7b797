"""Subgraphs may reuse a name, and it then stands for another tensor in each of them."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.repository import BATCH, assert_quiet, by_id, model, only_failure
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.models.onnx import conversion, walk
from trt_runner.models.onnx.working_graph import WorkingGraph

ROWS = "float[batch, 8]"
HEADER = f"g ({ROWS} x, bool c) => ({ROWS} y)"
X = np.linspace(0.1, 0.9, 16, dtype=np.float32).reshape(2, 8)
# Both make `o` from `x`, by way of a `tmp` whose type differs.
INTEGERS = (
    "tmp = Cast<to = 7>(x) one = Constant<value_int = 1>() u = Add(tmp, one) o = Cast<to = 1>(u)"
)
FLOATS = "tmp = Tanh(x) o = Relu(tmp)"
ONES = np.ones_like(X)


def branch(body, initializers="", output="o"):
    return f"b () => ({ROWS} {output}) {initializers} {{ {body} }}"


def choice(then, otherwise):
    return f"If(c) <else_branch = {otherwise}, then_branch = {then}>"


def loop(body, over="x"):
    signature = f"(int64 i, bool going, {ROWS} x) => (bool again, {ROWS} o)"
    return f"Loop(two, yes, {over}) <body = b {signature} {{ again = Identity(going) {body} }}>"


def scan(body, over="x"):
    signature = "(float[8] x) => (float[8] o)"
    return f"Scan({over}) <num_scan_inputs = 1, body = b {signature} {{ {body} }}>"


def graph(body, functions="", **weights):
    domains = ', "local": 1' if functions else ""
    return model(f"{HEADER} {{ {body} }} {functions}", domains=domains, **weights)


BOTH = choice(branch(FLOATS), branch(INTEGERS))
FUNCTION = f'<domain: "local", opset_import: ["": 18]> pick (x, c) => (y) {{ y = {BOTH} }}'
# Each model, with its output where `c` is true and where it is false.
CASES = {
    "if": (graph(f"y = {BOTH}"), np.tanh(X), ONES),
    "if, the other way round": (
        graph(f"y = {choice(branch(INTEGERS), branch(FLOATS))}"),
        ONES,
        np.tanh(X),
    ),
    "nested": (
        graph(f"y = {choice(branch(f'r = {BOTH}', output='r'), branch(INTEGERS))}"),
        np.tanh(X),
        ONES,
    ),
    "loops": (
        graph(f"h = {loop(INTEGERS)} k = {loop(FLOATS)} y = Add(h, k)", two=2, yes=True),
        *[np.tanh(np.tanh(X)) + 2] * 2,
    ),
    "scans": (
        graph(f"h = {scan(INTEGERS)} k = {scan(FLOATS)} y = Add(h, k)"),
        *[np.tanh(X) + 1] * 2,
    ),
    "initializers": (
        graph(
            "y = "
            + choice(
                branch("o = Mul(x, k)", "<float k = {2}>"),
                branch("f = Cast<to = 1>(k) o = Mul(x, f)", "<int64 k = {3}>"),
            )
        ),
        2 * X,
        3 * X,
    ),
    "an initializer shadows an outer one": (
        graph(
            "f = Cast<to = 1>(k) y = "
            + choice(branch("o = Mul(x, k)", "<float k = {2}>"), branch("o = Mul(x, f)")),
            k=3,
        ),
        2 * X,
        3 * X,
    ),
    "an input shadows an outer tensor": (
        graph(
            "i = Tanh(x) h = "
            + loop("f = Cast<to = 1>(i) o = Add(x, f)", over="i")
            + " y = Add(h, i)",
            two=2,
            yes=True,
        ),
        *[2 * np.tanh(X) + 1] * 2,
    ),
    "the main graph takes the names later": (
        graph(
            f"h = {choice(branch(INTEGERS), branch('y = Abs(x)', output='y'))} "
            "tmp = Tanh(h) y = Relu(tmp)"
        ),
        np.tanh(ONES),
        np.tanh(X),
    ),
    "a function that is called twice": (
        graph("h = local.pick(x, c) k = local.pick(x, c) y = Add(h, k)", FUNCTION),
        2 * np.tanh(X),
        2 * ONES,
    ),
}


def working_graph(source, folder):
    return WorkingGraph(walk.copy_of(source), folder, folder)


@pytest.mark.parametrize("case", CASES)
def test_each_tensor_has_its_own_name_and_the_interface_is_kept(tmp_path, case):
    source = CASES[case][0]
    main = working_graph(source, tmp_path).model.graph
    names = Counter(name for node in walk.all_nodes(main.node) for name in node.output)
    names.update(name for part in walk.all_graphs(main) for name in walk.given_names(part))
    assert max(names.values()) == 1
    assert (main.input, main.output) == (source.graph.input, source.graph.output)
    assert [node.output for node in main.node] == [node.output for node in source.graph.node]


@pytest.mark.parametrize("case", CASES)
def test_the_working_graph_and_its_fp16_variant_compute_the_same(tmp_path, case):
    source, *expected = CASES[case]
    working = working_graph(source, tmp_path)
    half = conversion.at_precision(working, "fp16", set())
    assert TensorProto.FLOAT16 in half.types.values()
    for variant in (working.model, half.model):
        onnx.checker.check_model(variant, full_check=True)
        session = cpu_session(working.save(variant))
        for condition, wanted in zip((True, False), expected, strict=True):
            outputs = session.run({"x": X, "c": np.array(condition)})
            np.testing.assert_allclose(outputs["y"], wanted, rtol=5e-3)


def test_a_constant_of_one_branch_is_not_taken_for_a_tensor_of_the_other(tmp_path):
    constant, computed = "k = Constant<value_float = 2.0>() o = Mul(x, k)", "k = Abs(x) o = Neg(k)"
    working = working_graph(graph(f"y = {choice(branch(constant), branch(computed))}"), tmp_path)
    readers = {node.op_type: node for node in working.nodes.values()}
    assert working.value(readers["Mul"].input[1]) == 2
    assert working.value(readers["Neg"].input[0]) is None


def test_a_sparse_initializer_belongs_to_its_subgraph(tmp_path):
    source = graph(f"y = {choice(branch('o = Add(x, k)'), branch('o = Sub(x, k)'))}")
    for place, inner in enumerate(walk.subgraphs(source.graph.node[0]), 1):
        values = numpy_helper.from_array(np.ones(1, np.float32), "k")
        indices = numpy_helper.from_array(np.array([place]))
        inner.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [8]))
    working = working_graph(source, tmp_path)
    assert walk.reads(working.model.graph.node[0]) == ["c", "x"]
    outputs = cpu_session(working.save(working.model)).run({"x": X, "c": np.array(False)})
    np.testing.assert_allclose(outputs["y"], X - np.eye(8)[1])


def test_unsorted_nodes_are_sorted_by_the_names_of_their_own_scope(tmp_path):
    backwards = branch("o = Relu(tmp) tmp = Add(h, x)")
    working = working_graph(
        graph(f"y = {choice(backwards, branch(INTEGERS))} h = Tanh(x)"), tmp_path
    )
    outputs = cpu_session(working.save(working.model)).run({"x": X, "c": np.array(True)})
    np.testing.assert_allclose(outputs["y"], np.tanh(X) + X, rtol=1e-5)


def test_nodes_and_tensors_are_told_by_their_authors_names(tmp_path):
    working = working_graph(CASES["if"][0], tmp_path)
    told = [(working.untagged(name), node.op_type) for name, node in working.producers.items()]
    assert {("tmp", "Tanh"), ("tmp", "Cast")} <= set(told)
    assert {str(origin) for origin in working.origins.values()} >= {
        "tmp (Tanh, in the If y)",
        "tmp (Cast, in the If y)",
    }


@pytest.mark.parametrize("case", ["if", "loops", "initializers", "a function that is called twice"])
def test_a_healthy_model_passes_in_fp16(repo, case):
    settings = {"dims": BATCH, "precisions": ["fp16"], "inputs": {"x": {"range": [0.1, 0.9]}}}
    report = repo.holding(CASES[case][0], **settings).check()
    assert_quiet(report)
    assert by_id(report, "m/accuracy/fp16/build").evidence == "built"


def test_an_unsupported_node_is_found_under_a_reused_name(repo):
    unsupported = branch(
        'square = Einsum<equation = "bi,bj->ij">(x, x) tmp = Det(square) o = Mul(x, tmp)'
    )
    repo.holding(graph(f"y = {choice(unsupported, branch(INTEGERS))}"), dims=BATCH)
    failure = only_failure(repo.check(suites=["coverage"]))
    assert [(node.name, node.operator) for node in failure.nodes] == [("tmp", "Det")]
    assert "trtbot_" not in failure.message


def test_a_large_constant_is_told_by_its_authors_name(repo):
    masks = (branch("o = Div(x, mask)", f"<float mask = {{{low}}}>") for low in (-1e9, -1.0))
    repo.holding(graph(f"y = {choice(*masks)}"), dims=BATCH, precisions=["fp16"])
    warning = by_id(repo.check(suites=["accuracy"]), "m/accuracy/fp16/build/constants")
    assert "mask (read by o)" in warning.message


@pytest.mark.parametrize(
    "body",
    [
        f"tmp = Neg(x) h = {BOTH} y = Add(h, tmp)",
        f"y = {choice(branch(FLOATS), branch('tmp = Abs(x) tmp = Neg(x) o = Relu(tmp)'))}",
        f"y = {choice(branch(FLOATS), branch('o = Relu(tmp)'))}",
    ],
    ids=["assigns an outer tensor", "assigns twice", "reads the other branch"],
)
def test_an_invalid_use_of_a_name_is_still_an_invalid_graph(repo, body):
    failure = only_failure(repo.holding(graph(body), dims=BATCH).check(suites=["load"]))
    assert failure.id == "m/load/file"
    assert "'tmp'" in failure.message and "trtbot_" not in failure.message
