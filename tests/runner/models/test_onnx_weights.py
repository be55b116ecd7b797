import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.repository import model, normal
from trt_runner.backends.worker.ort import cpu_session
from trt_runner.models.facts import ModelFile
from trt_runner.models.graph import peak_of, size_of
from trt_runner.models.onnx.graph import OnnxGraph
from trt_runner.models.onnx.inspection import inspect
from trt_runner.models.onnx.weights import point_to, values_of
from trt_runner.models.onnx.working_graph import WorkingGraph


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


def test_tensors_whose_names_start_alike_each_get_their_own_peak(tmp_path):
    text = (
        "g (float[2] h) => (float[2] y) { h_sum = Add(h, h) h_size = Neg(h_sum) y = Abs(h_size) }"
    )
    names = ["h", "h_sum", "h_size"]
    graph = OnnxGraph(WorkingGraph(model(text), tmp_path, tmp_path))
    found = cpu_session(graph.original.save(peaks=names)).run({"h": np.float32([1, -3])})
    assert [(found[peak_of(n)], found[size_of(n)]) for n in names] == [(3, 2), (6, 2), (6, 2)]


def test_a_model_loads_whose_length_is_compared_with_many_stored_positions(tmp_path):
    text = """g (float[b, 300] x, int64[b, 1] n) => (float[b, 300] y) {
        real = Less(places, n) y = Where(real, x, zero) }"""
    onnx.save(model(text, places=np.arange(300), zero=0.0), file := tmp_path / "m.onnx")
    facts = inspect(ModelFile(root=tmp_path, file=file, shown="m.onnx"), lambda _: True).facts
    assert OnnxGraph.read(file, tmp_path).domain(facts.inputs[1]).usage.positions() == 300


def test_an_axis_declared_as_minus_one_is_dynamic(tmp_path):
    made = model("g (float[n, 2] x) => (float[n, 2] y) { y = Relu(x) }")
    for value in (*made.graph.input, *made.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = -1
    onnx.save(made, file := tmp_path / "m.onnx")
    facts = inspect(ModelFile(root=tmp_path, file=file, shown="m.onnx"), lambda _: True).facts
    assert facts.outputs[0].true_dims == [None, 2]
