"""The guess of which unnamed axes move together."""

import pytest

from trt_ci.config.schema import Model
from trt_runner.models.facts import ModelFacts, TensorSpec
from trt_runner.models.profiles import shape_profiles


@pytest.mark.parametrize(
    ("first", "second", "operator", "axis"),
    [
        ([None, None], [2, None, 8], "MatMul", "a:0"),
        ([None, None], [1, None, 8], "LSTM", "a:0"),
        ([None, None], [1, None, 8], "MatMul", "a:1"),
        ([None], [1, None, 8], "LSTM", "b:1"),
    ],
    ids=["layers", "state", "masked-tokens", "frames-and-length"],
)
def test_a_state_follows_the_batch_and_a_sequence_does_not(first, second, operator, axis):
    a, b = (TensorSpec(name=n, dtype="float32", dims=d) for n, d in (("a", first), ("b", second)))
    rest = {"precision": "fp32", "ir_version": 10, "opsets": {}, "metadata": {}, "size": 1}
    facts = ModelFacts(inputs=[a, b], outputs=[], operators={operator: 1}, **rest)
    [profile] = shape_profiles(facts, Model(path="m.onnx"))
    assert profile.axes["b"][1] == axis
