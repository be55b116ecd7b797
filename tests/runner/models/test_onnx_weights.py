import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.repository import model, normal
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.models.onnx.graph import OnnxGraph
from trt_runner.models.onnx.weights import point_to, values_of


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
    onnx.save(model(text, w=w, v=v), tmp_path / "m.onnx", save_as_external_data=True)
    graph, copy = OnnxGraph.read(tmp_path / "m.onnx", tmp_path), tmp_path / "weights.bin"
    x = np.float32(normal(2, 200))
    assert np.array_equal(graph.value("v"), v) and copy.stat().st_size == 0

    [t] = cpu_session(graph.original.as_floats(["t"]).save(["t"])).run({"x": x}).values()
    assert np.allclose(t, x @ w, atol=1e-4) and copy.stat().st_size == w.nbytes

    y = cpu_session(graph.original.save()).run({"x": x})["y"]
    assert np.allclose(y, x @ w @ v, atol=1e-4) and np.array_equal(graph.value("v"), v)
