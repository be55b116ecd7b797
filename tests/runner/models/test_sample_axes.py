"""The proof that a batch gives what its samples do, compared with real runs."""

import os
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.repository import model, normal
from trt_runner.backends.worker.backend import RunError
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.execution.splitting import Split
from trt_runner.models.onnx.graph import OnnxGraph
from trt_runner.models.onnx.working_graph import WorkingGraph

MANY = 4
GRAPHS = int(os.environ.get("TRTBOT_TEST_GRAPHS", "1000"))


def proof(made, folder, rest):
    graph = OnnxGraph(WorkingGraph(onnx.load_from_string(made.SerializeToString()), folder, None))
    return graph.sample_axes({"x": (1, *rest)}, {"x": (MANY, *rest)}, MANY)


class RandomGraph:
    """Nodes with any axes and constants, as long as they run on one sample, or else on a batch.

    Most sizes are 1 or that batch's, so that a node may fit it by chance.
    """

    def __init__(self, seed):
        self.rng, self.nodes, self.constants = random.Random(seed), [], []
        self.opset = self.rng.choice([11, 13, 18])
        self.rest = tuple(self.rng.choice([1, 2, 4, 4]) for _ in range(self.rng.randint(1, 3)))
        self.x = normal(MANY, *self.rest, std=1, seed=seed).astype(np.float32)
        self.fitted = self.x[: self.rng.choice([1, MANY])]
        self.shapes = {"x": self.fitted.shape}
        wanted = self.rng.randint(2, 4)
        for _ in range(12):
            if len(self.shapes) < wanted:
                self._try_node()

    def model(self, output=None):
        given = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *self.rest])
        made = helper.make_tensor_value_info(output or [*self.shapes][-1], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "g", [given], [made], self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, x, output=None):
        session = cpu_session(self.model(output).SerializeToString())
        return next(iter(session.run({"x": x}).values()))

    def node(self, operator, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[-1]

    def constant(self, values, dtype=np.int64):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def weights(self, *shape):
        return self.constant(abs(normal(*shape, seed=len(self.constants))) + 0.5, np.float32)

    def with_axes(self, operator, x, axes, since, **attributes):
        if self.opset < since:
            return self.node(operator, x, axes=axes, **attributes)
        return self.node(operator, x, self.constant(axes), **attributes)

    def _try_node(self):
        count = len(self.nodes)
        name = self.rng.choice(self._choices([*self.shapes][-1]))()
        try:
            onnx.shape_inference.infer_shapes(self.model(name), strict_mode=True)
            shape = self.run(self.fitted, name).shape
        except (RunError, onnx.shape_inference.InferenceError):
            shape = ()
        if shape and 0 not in shape and len(shape) < 6:
            self.shapes[name] = shape
        else:
            del self.nodes[count:]

    def _choices(self, x):
        pick, node, ints, weights = self.rng.choice, self.node, self.constant, self.weights
        shape, rank = self.shapes[x], len(self.shapes[x])
        axis, channels = self.rng.randrange(-rank, rank), shape[1 % rank]
        ones, matrix = [1] * max(1, rank - 2), (shape[-1], pick([1, 4]))

        def some():
            return pick([*self.shapes])

        def fitting():
            return weights(*(pick([1, size]) for size in shape[self.rng.randrange(rank + 1) :]))

        def operand():
            return pick([some, fitting, samples])()

        def size():
            return node("Gather", node("Shape", some()), ints([pick([0, 0, -1])]))

        def samples():
            return node("Cast", size(), to=TensorProto.FLOAT)

        def target():
            sizes = [pick([size, lambda: ints([pick([1, 2, 4])])])() for _ in range(pick([1, 2]))]
            sizes.insert(pick([0, 1, 2]), ints([pick([-1, -1, 1])]))
            return node("Concat", *sizes, axis=0)

        def resize():
            scales = [pick([1, 1, 1.2, 2]) for _ in shape]
            empty, mode = ints([], np.float32), pick(["nearest", "linear"])
            return node("Resize", x, empty, ints(scales, np.float32), mode=mode)

        def cut():
            start, end, step = pick([(0, 99, 1), (1, 99, 1), (0, 2, 1), (-1, -99, -1), (0, 99, 2)])
            return node("Slice", x, ints([start]), ints([end]), ints([axis]), ints([step]))

        def pad():
            pads = [0] * 2 * rank
            pads[axis % rank], pads[axis % rank + rank] = pick([(1, 0), (1, -1), (2, 2)])
            return node("Pad", x, ints(pads))

        def quantized():
            scale = pick([weights(), weights(shape[axis])])
            more = {"axis": axis} if self.opset >= 13 else {}
            return node("DequantizeLinear", node("QuantizeLinear", x, scale, **more), scale, **more)

        def batch_norm():
            trains = {"training_mode": 1, "outputs": 3} if self.opset > 13 and pick([0, 1]) else {}
            node("BatchNormalization", x, *(weights(channels) for _ in range(4)), **trains)
            return self.nodes[-1].output[0]

        def indices():
            return node("ArgMax", x, axis=axis, keepdims=pick([0, 1]))

        turned = {"transA": pick([0, 1]), "transB": pick([0, 1])}
        return [
            lambda: node(pick(["Add", "Mul", "Max", "PRelu"]), x, operand()),
            lambda: node("Where", node("Less", x, operand()), operand(), x),
            lambda: node("Transpose", x, perm=self.rng.sample(range(rank), rank)),
            lambda: node("Transpose", x, perm=self.rng.sample(range(rank), rank)),
            lambda: node("Reshape", x, target()),
            lambda: node("Expand", pick([x, fitting()]), pick([target(), node("Shape", some())])),
            lambda: node("Add", x, node("ConstantOfShape", target())),
            lambda: node("Flatten", x, axis=axis),
            lambda: self.with_axes(pick(["Squeeze", "Unsqueeze"]), x, [axis], 13),
            lambda: node("Squeeze", x),
            lambda: self.with_axes("ReduceMean", x, [axis], 18, keepdims=pick([0, 1])),
            lambda: node(pick(["Softmax", "LogSoftmax"]), x, axis=axis),
            lambda: node("LayerNormalization", x, fitting(), axis=axis),
            lambda: node("Concat", x, pick([some(), weights(*shape)]), axis=axis),
            lambda: node("Split", x, axis=axis, outputs=2),
            lambda: node("Gather", x, ints(pick([0, [0], [*range(shape[axis])][::-1]])), axis=axis),
            lambda: node("Gather", pick([x, weights(64, 64)]), indices(), axis=pick([0, 1])),
            lambda: node("MatMul", x, pick([some(), weights(*matrix), weights(MANY, *matrix)])),
            lambda: node("MatMul", pick([some(), weights(4, shape[-2 % rank])]), x),
            lambda: node("Gemm", x, pick([some(), weights(4, 4)]), fitting(), **turned),
            lambda: node("Conv", x, pick([some(), weights(4, channels, *ones)])),
            lambda: node(pick(["MaxPool", "AveragePool"]), x, kernel_shape=[2 * n for n in ones]),
            lambda: node("InstanceNormalization", x, weights(channels), weights(channels)),
            lambda: node("CumSum", x, ints(axis), reverse=1),
            lambda: node("Cast", node("MaxPool", x, kernel_shape=ones, outputs=2), to=1),
            batch_norm,
            resize,
            cut,
            pad,
            quantized,
        ]


@pytest.mark.slow
def test_whatever_is_proven_holds_in_a_run(tmp_path):
    """The others are not run: ONNX Runtime can crash on an operand that does not fit."""
    proven = 0
    for seed in range(GRAPHS):
        graph = RandomGraph(seed)
        if (axes := proof(graph.model(), tmp_path, graph.rest)) is not None:
            split, output, proven = Split(MANY, axes), [*graph.shapes][-1], proven + 1
            samples = (split.sample({"x": graph.x}, index)["x"] for index in range(MANY))
            session = cpu_session(graph.model().SerializeToString())
            joined = split.joined([session.run({"x": x}) for x in samples])[output]
            text = f"seed {seed}: {onnx.printer.to_text(graph.model())}"
            np.testing.assert_allclose(
                joined, session.run({"x": graph.x})[output], 1e-4, 1e-4, err_msg=text, strict=True
            )
    assert proven > GRAPHS / 3


ATTENTION = """
    shape = Shape(x) samples = Slice(shape, zero, one) width = Gather(shape, last)
    target = Concat<axis = 0>(samples, heads) split = Reshape(x, target)
    turned = Transpose<perm = [2, 0, 1, 3]>(split) keys = Transpose<perm = [0, 1, 3, 2]>(turned)
    scores = MatMul(turned, keys) wide = Cast<to = 1>(width) root = Sqrt(wide)
    scaled = Div(scores, root) y = Softmax(scaled)
"""
CLASS_TOKEN = """
    shape = Shape(x) samples = Slice(shape, zero, one) target = Concat<axis = 0>(samples, one, one)
    tokens = Expand(token, target) y = Concat<axis = 1>(tokens, x)
"""
CONSTANTS = {"zero": [0], "one": [1], "last": [2], "heads": [6, 2, 4], "token": normal(1, 1, 8)}


@pytest.mark.parametrize(
    ("nodes", "axes"),
    [
        (ATTENTION, {"x": 0, "y": 1}),
        (CLASS_TOKEN, {"x": 0, "y": 0}),
        (ATTENTION.replace("shape, last", "shape, zero"), None),
        ("n = RandomNormal<shape = [8]>() y = Add(x, n)", None),
        ("y = other.Relu(x)", None),
    ],
    ids=["attention", "class token", "scaled by the batch's size", "random", "a plugin"],
)
def test_what_exporters_write_is_proven_and_nothing_unknown(tmp_path, nodes, axes):
    text = f"g (float[batch, 6, 8] x) => (float[a, b, c] y) {{ {nodes} }}"
    found = proof(model(text, domains=', "other": 1', **CONSTANTS), tmp_path, (6, 8))
    assert found == axes
