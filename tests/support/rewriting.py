"""Rewrites a model as ``trtbot rewrite`` does, and compares the result on inputs of its own."""

import numpy as np
import onnx
import onnxruntime

from tests.support.repository import model
from trt_runner.commands.rewrite.run import rewrite_file

SHAPES = ({"batch": 1, "seq": 1}, {"batch": 3, "seq": 7})
TOKENS = "g (float[batch, seq, 16] x%s) => (float[batch, seq, 16] y) { %s }"


def tokens(nodes, opset=18, inputs="", **weights):
    """A model from ``x`` to ``y``, both ``[batch, seq, 16]``."""
    domains = ', "com.microsoft": 1' * ("com.microsoft" in nodes)
    return model(TOKENS % (inputs and f", {inputs}", nodes), opset, domains=domains, **weights)


def feed(net, sizes):
    rng, made = np.random.default_rng(1), {}
    for value in net.graph.input:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [d.dim_value or sizes.get(d.dim_param, 2) for d in tensor.shape.dim]
        low, high = {"f": (-3, 3), "u": (0, 256), "i": (0, 2), "b": (-1, 2)}[dtype.kind]
        values = rng.uniform(low, high, shape)
        made[value.name] = np.asarray(values if dtype.kind == "f" else np.trunc(values), dtype)
    return made


def answers(net, given):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(
        net.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, given)


class Rewriter:
    def __init__(self, folder):
        self.model, self.out = folder / "m.onnx", folder / "out.onnx"

    def __call__(self, net, tensorrt=None):
        self.out.unlink(missing_ok=True)
        onnx.save(net, self.model)
        return rewrite_file(self.model, self.out, tensorrt, lambda _: None)

    def applies(self, net, *rules, tensorrt=None, like=None, given=None, tolerance=2e-5):
        """Asserts that just these rules give a valid model with the same answers. Returns it."""
        outcome = self(net, tensorrt)
        assert outcome.file, outcome.left
        assert {rule.id for rule in outcome.applied} == set(rules), outcome.applied
        out = onnx.load(self.out)
        onnx.checker.check_model(out, full_check=True)
        assert out.graph.input == net.graph.input
        for sizes in SHAPES:
            inputs = feed(net, sizes) | (given(sizes) if given else {})
            for pair in zip(answers(out, inputs), answers(like or net, inputs), strict=True):
                np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance, strict=True)
        return out

    def refuses(self, net, words, tensorrt=None):
        outcome = self(net, tensorrt)
        assert not outcome.file and not self.out.exists(), outcome
        assert words in " ".join(outcome.left), outcome.left
