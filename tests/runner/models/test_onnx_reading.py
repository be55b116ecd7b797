import random

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from tests.support.repository import model, normal
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.models.onnx.graph import OnnxGraph
from trt_runner.models.onnx.reading import read_graph
from trt_runner.models.onnx.weights import point_to, read_external, read_model, values_of

TEXT = "g (float[n, 200] x) => (float[n, 100] y) { t = MatMul(x, w) u = Add(t, b) y = Mul(u, c) }"


def content():
    made = model(TEXT, b=normal(100), w=normal(200, 100), c=normal(100))
    listed = onnx.helper.make_tensor("listed", onnx.TensorProto.FLOAT, [20_000], np.ones(20_000))
    made.graph.initializer.append(listed)
    return made.SerializeToString()


def whole(file):
    read = read_graph(file)
    for tensor in read.graph.initializer:
        if uses_external_data(tensor) and tensor.external_data:
            tensor.raw_data = read_external(tensor, file.parent)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return read


def outcome(read, file):
    try:
        return read(file)
    except DecodeError:
        return "damaged"


def test_only_large_raw_weights_stay_in_the_file(tmp_path):
    (file := tmp_path / "m.onnx").write_bytes(content())

    left = [t.name for t in read_graph(file).graph.initializer if uses_external_data(t)]
    assert left == ["w"]
    assert whole(file) == onnx.load(file)


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_file_reads_as_protobuf_reads_it(tmp_path, seed):
    rng, file, good = random.Random(seed), tmp_path / "m.onnx", content()
    around_weights = good.index(b"\x01w\x4a") + 20
    for _ in range(200):
        damaged = bytearray(good if rng.random() < 0.8 else good[: rng.randrange(1, len(good))])
        at = rng.choice(
            [rng.randrange(100), around_weights - rng.randrange(40), -rng.randrange(30)]
        )
        damaged[at % len(damaged)] = rng.randrange(256)
        file.write_bytes(damaged)

        assert outcome(whole, file) == outcome(read_model, file)


@pytest.mark.parametrize("kind", sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}))
def test_external_values_of_every_type_are_read_as_stored(tmp_path, kind):
    values = (np.arange(303) % 2).reshape(3, 101).astype(helper.tensor_dtype_to_np_dtype(kind))
    tensor = numpy_helper.from_array(values)
    (tmp_path / "data").write_bytes(bytes(7) + tensor.raw_data + bytes(999))
    point_to(tensor, "data", 7)
    assert values_of(tensor, tmp_path).tobytes() == values.tobytes()


def test_a_weight_is_copied_only_for_a_model_that_reads_it(tmp_path):
    text = "g (float[n, 200] x) => (float[n, 300] y) { t = MatMul(x, w) y = MatMul(t, v) }"
    w, v = (np.float32(normal(*shape)) for shape in ((200, 101), (101, 300)))
    onnx.save(model(text, w=w, v=v), tmp_path / "m.onnx")
    graph, copy = OnnxGraph.read(tmp_path / "m.onnx", tmp_path), tmp_path / "weights.bin"
    x = np.float32(normal(2, 200))
    assert np.array_equal(graph.value("v"), v) and copy.stat().st_size == 0

    [t] = cpu_session(graph.original.as_floats(["t"]).save(["t"])).run({"x": x}).values()
    assert np.allclose(t, x @ w, atol=1e-4) and copy.stat().st_size == w.nbytes

    y = cpu_session(graph.original.save()).run({"x": x})["y"]
    assert np.allclose(y, x @ w @ v, atol=1e-4) and np.array_equal(graph.value("v"), v)
