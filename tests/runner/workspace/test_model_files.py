"""The external data that a model names, as found without a model library."""

import subprocess
import sys

import pytest
from onnx import TensorProto, helper

from tests.support.exports import exporting
from tests.support.repository import assert_quiet, by_id
from trt_runner.workspace.model_files import external_data


def stored_in(location):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[1])
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


def test_each_tensors_file_is_found_and_no_other_text(tmp_path):
    # With 120 characters only the entry's length takes two bytes, and with 200 the name's too.
    inside = ["w.bin", "weights/é.bin", "a" * 120, "b" * 200, "j\n"]
    outside = ["../w.bin", "/w.bin", "a/../../w.bin", "", "."]
    constant = helper.make_node("Constant", [], ["c"], value=stored_in("./in_branch"))
    branch = helper.make_graph([constant], "branch", [], [])
    node = helper.make_node("If", ["x"], ["y"], "README.md", then_branch=branch)
    tensors = [stored_in(location) for location in (*inside, *outside, "w.bin")]
    model = helper.make_model(helper.make_graph([node], "g", [], [], tensors))
    helper.set_model_props(model, {"location": "data"})
    (tmp_path / "net").mkdir()
    (tmp_path / "net/m.onnx").write_bytes(model.SerializeToString())

    expected = sorted(f"net/{name}" for name in (*inside, "in_branch"))
    assert external_data(tmp_path, "net/m.onnx") == expected


def test_a_model_that_cannot_be_read_has_none(tmp_path):
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "folder.onnx").mkdir()
    for name in ("empty.onnx", "folder.onnx", "absent.onnx", "x" * 300):
        assert external_data(tmp_path, name) == []


@pytest.mark.slow
def test_committed_weights_in_a_subfolder_are_compared_with_the_exports(repo):
    script = """
import onnx, os
os.mkdir("weights")
model = onnx.load("good")
onnx.save(model, "m.onnx", save_as_external_data=True, location="weights/w", size_threshold=0)"""
    exporting(repo, "rm -rf weights; python e.py", files={".gitignore": "", "e.py": script})
    subprocess.run([sys.executable, "e.py"], cwd=repo.root, check=True)
    quick = {"suites": ["load"], "backend": "ort-cpu"}
    assert_quiet(repo.commit().check(**quick))

    weights = repo.root / "weights/w"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert by_id(repo.commit().check(**quick), "m/load/tracked").status == "warned"
