"""What changed in the graph."""

import random

import numpy as np
import pytest
from onnx import helper

from tests.support.repository import BATCH, by_id, model, normal
from trt_runner.models.graph_diff import GraphDiff
from trt_runner.models.onnx.graph import OnnxGraph
from trt_runner.models.onnx.working_graph import WorkingGraph
from trt_runner.suites.drift.graph.changes import graph_result
from trt_runner.suites.step import Step


@pytest.fixture
def changes(tmp_path_factory):
    def between(base, head, other_exporter=False):
        folders = (tmp_path_factory.mktemp(side) for side in ("base", "head"))
        graphs = (WorkingGraph(m, f, f) for m, f in zip((base, head), folders, strict=True))
        diff = GraphDiff(*(OnnxGraph(graph).outline() for graph in graphs))
        results = graph_result(Step(model="m", suite="drift"), diff, other_exporter=other_exporter)
        return [change for result in results for change in result.graph_changes]

    return between


def texts(found):
    return [change.text for change in found]


def small(body, opset=18, **weights):
    text = f"g (float[batch, 4, 8, 8] x) => (float[] y) {{ {body} }}"
    usual = {"k": normal(4, 4, 3, 3), "two": 2.0, "three": 3.0}
    return model(text, opset, **usual | weights)


def stack(layers=12, act="[act{i}] a{i} = Relu(p{i})", seed=0, epsilon="1e-5", only=None):
    """Residual blocks. ``only`` are the layers that get ``act``."""
    body, weights = "", {"gain": np.ones(8)}
    numbers = list(range(layers)) if isinstance(layers, int) else layers
    for place, i in enumerate(numbers):
        own = act if only is None or i in only else "[act{i}] a{i} = Relu(p{i})"
        body += f"""[norm{i}] n{i} = LayerNormalization<epsilon = {epsilon}>(h{place}, gain)
            [up{i}] p{i} = MatMul(n{i}, w{i}) {own.format(i=i)}
            [sum{i}] h{place + 1} = Add(h{place}, a{i}) """
        weights[f"w{i}"] = normal(8, 8, seed=10_000 * seed + i)
    text = f"g (float[batch, 8] h0) => (float[batch, 8] y) {{ {body} y = Tanh(h{len(numbers)}) }}"
    return model(text, **weights)


def disguised(made, seed):
    """The same graph with other names, in another order, and with each Add's operands swapped."""
    draw, graph = random.Random(seed), made.graph
    kept = {value.name for value in (*graph.input, *graph.output, *graph.initializer)}
    nodes = list(graph.node)
    draw.shuffle(nodes)
    for node, name in zip(nodes, [node.name for node in graph.node], strict=True):
        node.name = f"other/{name}"
        operands = node.input[::-1] if node.op_type == "Add" else node.input
        node.input[:] = [n if n in kept else f"t{n}" for n in operands]
        node.output[:] = [n if n in kept else f"t{n}" for n in node.output]
    graph.CopyFrom(helper.make_graph(nodes, "g", graph.input, graph.output, graph.initializer))
    return made


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        (
            "[stem] y = Conv<strides = [2, 2]>(x, k)",
            "[stem] y = Conv(x, k)",
            "stem (Conv): strides 2 → 1",
        ),
        ("[n] y = Conv(x, k)", "[n] y = Conv(x, wide)", "weight shape [4, 4, 3, 3] → [6, 4, 3, 3]"),
        ("[n] y = Mul(x, two)", "[n] y = Mul(three, x)", "n (Mul): constant 2 → 3"),
        ("[n] y = Softmax(x)", "[n] y = Softmax<axis = -2>(x)", "n (Softmax): axis -1 → -2"),
        ("[n] y = Cast<to = 1>(x)", "[n] y = Cast<to = 10>(x)", "n (Cast): to FP32 → FP16"),
        ("[n] y = Relu(x)", "[n] y = Tanh(x)", "n: Relu → Tanh"),
        ("[a] a = Abs(x) y = Neg(a)", "y = Neg(x)", "removed a (Abs) after x"),
        (
            "[a] a = Abs(x) [b] b = Exp(a) [n] y = Sub(a, b)",
            "[a] a = Abs(x) [b] b = Exp(a) [n] y = Sub(b, a)",
            "n (Sub): reads b instead of a and reads a instead of b",
        ),
        (
            "[n] a, b = Split<axis = 1, num_outputs = 2>(x) [m] y = Relu(a)",
            "[n] a, b = Split<axis = 1, num_outputs = 2>(x) [m] y = Relu(b)",
            "m (Relu): reads output 1 of n instead of output 0 of n",
        ),
    ],
)
def test_one_edit_is_one_change(changes, base, head, expected):
    [change] = changes(small(base), small(head, wide=normal(6, 4, 3, 3)))
    assert change.text.endswith(expected)


def test_a_change_inside_a_branch_is_found(changes):
    body = """s = ReduceSum<keepdims = 0>(x) c = Less(s, two) y = If(c) <
        then_branch = a () => (float[] t) { [inner] t = Mul(x, %s) },
        else_branch = b () => (float[] e) { e = Mul(x, two) }>"""
    found = changes(small(body % "two"), small(body % "three"))
    assert texts(found) == ["inner (Mul): constant 2 → 3"]


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (
            "y = Conv(x, k)",
            "y = Conv<strides = [1, 1], pads = [0, 0, 0, 0], dilations = [1, 1], group = 1, "
            'kernel_shape = [3, 3], auto_pad = "NOTSET">(x, k)',
        ),
        ("y = Softmax<axis = 3>(x)", "y = Softmax(x)"),
        (
            "y = ReduceMean<axes = [2, 3]>(x)",
            "a = Constant<value_ints = [-2, -1]>() y = ReduceMean(x, a)",
        ),
        ("y = Mul(x, two)", "c = Constant<value_float = 2.0>() t = Mul(c, x) y = Identity(t)"),
        ("y = Reshape(x, flat)", "y = Reshape<allowzero = 1>(x, flat)"),
    ],
)
def test_another_spelling_is_no_change(changes, base, head):
    assert not changes(small(base, 13, flat=[-1, 256]), small(head, flat=[-1, 256]))


def test_training_and_calibration_are_no_change(changes):
    body = """q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
        c = Conv(d, k, b) m = MatMul(c, w) y = Add(m, offset)"""

    def trained(n):
        weights = {"k": normal(1, 4, 3, 3, seed=n), "b": [n / 2], "w": normal(6, 1, seed=n)}
        return small(body, scale=n / 9, zero=np.int8(0), offset=[n / 3], **weights)

    assert not changes(trained(1), trained(2))


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_retrained_scalar_parameter_is_no_change_but_a_literal_is(changes, exporter):
    body = "m = Mul(x, gain) [shift] y = Add(m, c)"

    def exported(gain, offset):
        if exporter == "dynamo":
            made = small(f"c = Identity(val_0) {body}", val_0=offset, gain=gain)
            signature = "# inputs\np_gain: PARAMETER target='gain'\nx: USER_INPUT"
            key = "pkg.torch.export.ExportedProgram.graph_signature"
            made.graph.metadata_props.add(key=key, value=signature)
        else:
            made = small(f"c = Constant<value_float = {offset}>() {body}", gain=gain)
            made.ir_version = 8
        made.producer_name = "pytorch"
        return made

    assert not changes(exported(2.5, 1.0), exported(2.7, 1.0))
    assert texts(changes(exported(2.5, 1.0), exported(2.7, 2.0))) == ["shift (Add): constant 1 → 2"]


@pytest.mark.parametrize("seed", range(4))
def test_names_order_and_retraining_hide_nothing_and_add_nothing(changes, seed):
    def found(**head):
        return texts(changes(stack(), disguised(stack(seed=seed, **head), seed)))

    assert not found()
    [text] = found(epsilon="1e-6")
    assert text.endswith("(LayerNormalization): epsilon 1e-05 → 1e-06, in all 12 layers")
    [text] = found(act="a{i} = Elu(p{i})")
    assert text.endswith("Relu → Elu, in all 12 layers")
    [text] = found(act="a{i} = Elu(p{i})", only=[2, 3, 7])
    assert text.endswith("Relu → Elu, in 3 places")
    [text] = found(layers=13)
    assert text.startswith("added") and "with MatMul, Relu and Add" in text


def test_the_weights_tell_which_layer_was_removed(changes):
    [change] = changes(stack(6), stack([0, 1, 3, 4, 5]))
    assert change.text.startswith("removed norm2 (LayerNormalization) with MatMul, Relu and Add")


def test_changes_come_in_the_order_of_what_matters_to_tensorrt(changes):
    body = "a = %s(x) b = Conv%s(a, k) c = Exp(b) d = %s(c) e = Neg(d) y = %s(e)"
    head = small(body % ("Abs", "<pads = [1, 1, 1, 1]>", "Cast<to = 10>", "NonZero"))
    found = changes(small(body % ("Sin", "", "Cos", "Tan")), head)
    assert [change.node.operator for change in found] == ["NonZero", "Cast", "Conv", "Abs"]


def test_another_exporter_gives_one_line_and_hides_no_real_change(changes):
    def exported(first, second, third, fourth, strides=""):
        return small(
            f"a = {first}(x) [stem] b = Conv{strides}(a, k) c = {second}(b) d = Neg(c) "
            f"e = {third}(d) f = Sin(e) y = {fourth}(f)"
        )

    ours, theirs = ("Abs", "Exp", "Cos", "Tan"), ("Identity", "Erf", "Flatten", "Transpose")
    assert texts(changes(exported(*ours), exported(*theirs), other_exporter=True)) == [
        "rewritten in many places, as by another exporter: 7 → 6 nodes, convolutions and matrix "
        "products still 1, now with Erf, without Abs, Exp, Cos and 1 more"
    ]
    edited = exported("Sin", "Erf", "Elu", "Atan")
    assert len(changes(exported(*ours), edited, other_exporter=True)) == 4
    head = exported(*theirs, "<strides = [2, 2]>")
    first, rest = texts(changes(exported(*ours), head, other_exporter=True))
    assert first == "stem (Conv): strides 1 → 2" and "many other places" in rest


def test_a_large_graph_gives_a_small_result(changes):
    found = changes(stack(1000), stack(1001, "[act{i}] a{i} = Elu(p{i})", seed=1))
    assert len(found) == 2 and "Relu → Elu, in " in found[1].text
    assert all(len(change.excerpt.nodes) <= 12 for change in found)


def test_an_excerpt_has_the_neighbors_and_each_side_s_edges(changes):
    [change] = changes(stack(2), stack(2, "[new] a{i} = Elu(p{i})", only=[1]))
    nodes = change.excerpt.nodes
    states = {node.name: node.state for node in nodes}
    assert states == {"up1": "same", "act1": "removed", "new": "added", "sum1": "same"}
    for edges, own in ((change.excerpt.base_edges, "act1"), (change.excerpt.head_edges, "new")):
        assert {(nodes[a].name, nodes[b].name) for a, b in edges} == {("up1", own), (own, "sum1")}


@pytest.mark.parametrize("side", ["base", "head"])
def test_an_excerpt_stays_connected_through_the_nodes_that_it_omits(changes, side):
    chain = " ".join(f"t{i + 1} = Sin(t{i})" for i in range(12))
    pair = small("y = Relu(x)"), small(f"t0 = Conv(x, k) {chain} y = Neg(t12)")
    [change] = changes(*(pair if side == "head" else pair[::-1]))
    excerpt, names = change.excerpt, [node.name for node in change.excerpt.nodes]
    [(start, end)] = getattr(excerpt, f"{side}_paths")
    assert excerpt.omitted and len(excerpt.base_paths + excerpt.head_paths) == 1
    assert (excerpt.nodes[start].operator, excerpt.nodes[end].operator) == ("Sin", "output")
    assert start < end == len(names) - 1


def test_a_check_reports_the_change_with_its_source_line(repo):
    options = {"suites": ["drift"], "backend": "ort-cpu"}
    repo.write("net.py", "\n" * 9).holding(small("y = Conv(x, k)"), dims=BATCH).commit()
    head = small("[stem] y = Conv<dilations = [2, 2]>(x, k)")
    trace = 'File "/build/net.py", line 7, in forward'
    head.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    result = by_id(repo.write("m.onnx", head).check("main", **options), "m/drift/graph")
    assert (result.status, result.summary) == ("passed", "stem (Conv): dilations 1 → 2")
    node = result.graph_changes[0].node
    assert (node.source.path, node.source.line, node.frames) == ("net.py", 7, [])

    repo.write("m.onnx", small("y = Conv(x, k)", k=normal(4, 4, 3, 3, seed=1)))
    assert not any(result.graph_changes for result in repo.check("main", **options).results)
