import ast
import io
from pathlib import Path

import numpy as np
import pytest

from trt_ci.config.schema import Model
from trt_ci.errors import TrtbotError
from trt_runner.backends.task import Interpreter, Task
from trt_runner.execution.batch import Batch
from trt_runner.execution.user_code.model import UserModel, pair_outputs
from trt_runner.isolation.python.child import wire
from trt_runner.models.facts import ModelFacts, TensorSpec

DOUBLE = "def double(x): return 2 * x"
X = np.float32([[1, 2]])


def answer(root, files, reference=None, inputs=("x",), **python):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    specs = [TensorSpec(name=name, dtype="float32", dims=[1, 2]) for name in inputs]
    task = Task.model_construct(
        root=root,
        model=Model(path="m.onnx", reference=reference or f"{next(iter(files))}:load"),
        facts=ModelFacts.model_construct(inputs=specs),
        python=Interpreter(**python),
    )
    model = UserModel(task)
    try:
        found = model.answer(Batch({name: X + n for n, name in enumerate(inputs)}, {"batch": 1}))
    finally:
        model.close()
    return {name: value.tolist() for name, value in found.items()}


def importing(source):
    return f"from {source} import double\ndef load(): return double"


@pytest.mark.parametrize(
    "files",
    [
        {"src/pkg/net.py": importing(".ops"), "src/pkg/ops.py": DOUBLE, "src/pkg/__init__.py": ""},
        {"src/pkg/net.py": importing("pkg.ops"), "src/pkg/ops.py": DOUBLE},
        {"models/a/net.py": importing("..ops"), "models/ops.py": DOUBLE},
        {"tools/net.py": importing("wire"), "tools/wire.py": DOUBLE},
        {"tools/types.py": importing("lib.ops"), "lib/ops.py": DOUBLE},
    ],
    ids=["package", "src layout", "no __init__", "sibling", "a taken name"],
)
def test_the_file_is_imported_as_its_repository_would_and_leaves_no_bytecode(tmp_path, files):
    assert answer(tmp_path, files) == {"": [[2, 4]]}
    assert not list(tmp_path.rglob("*.pyc"))


def test_it_has_its_own_variables_and_folder_and_may_print_and_parse_arguments(tmp_path):
    code = """
import argparse, dataclasses, os
argparse.ArgumentParser().parse_args()
@dataclasses.dataclass
class Answer:
    loss: object
    logits: object
    more: object
def load():
    def run(ids, past=None, mask=None):
        os.write(1, b'["noise"\\n' * 50_000)
        scale = float(open("scale.txt").read()) * int(os.environ["FACTOR"])
        return Answer(None, ids * scale, {"pair": (mask, [1, 2]), "text": "no array"})
    return run
"""
    files = {"net.py": code, "scale.txt": "2"}
    assert answer(tmp_path, files, inputs=("ids", "mask"), env={"FACTOR": "5"}) == {
        "logits": [[10, 20]],
        "more.pair.0": [[2, 3]],
        "more.pair.1": [1, 2],
    }


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import absent", "failed in net.py:1: ModuleNotFoundError.*python.requirements"),
        ("", "net.py has no function load"),
        ("def load(): pass", "it returns NoneType, which is no torch.nn.Module"),
        ("def load(): raise SystemExit(0)", "SystemExit: 0"),
        ("def load():\n return lambda x: x[5]", "at batch=1 failed in net.py:2: IndexError"),
        ("def load(): return lambda x: None", "NoneType, which holds no array"),
        ("import os\ndef load(): return lambda x: os.kill(os.getpid(), 9)", r"crashed \(Killed\)"),
    ],
)
def test_code_that_does_not_work_is_an_error_with_its_cause(tmp_path, code, cause):
    with pytest.raises(TrtbotError, match=cause):
        answer(tmp_path, {"net.py": code})


def test_a_missing_file_or_python_is_an_error(tmp_path):
    with pytest.raises(TrtbotError, match=r"net\.py:load does not exist"):
        answer(tmp_path, {}, "net.py:load")
    with pytest.raises(TrtbotError, match="does not start"):
        answer(tmp_path, {"net.py": ""}, executable=tmp_path / "python")


def test_the_wire_carries_plain_arrays_and_no_objects():
    arrays = [np.float16(3), np.zeros((0, 2)), np.array(["ab", "c"]), np.eye(3, 2, dtype=bool).T]
    wire.send(stream := io.BytesIO(), {}, arrays)
    stream.seek(0)
    for sent, received in zip(arrays, wire.receive(stream)[1], strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)
    with pytest.raises(ValueError, match="an array of"):
        wire.receive(io.BytesIO(b'[{}, [["|O", [1]]]]\n12345678'))


def test_the_child_is_in_the_syntax_of_python_3_9_and_needs_no_trtbot():
    for file in Path(wire.__file__).parents[3].glob("**/child/*.py"):
        ast.parse(file.read_text(), feature_version=(3, 9))
        assert not any(name in file.read_text() for name in ("trt_ci", "trt_runner"))


@pytest.mark.parametrize(
    ("answer", "pairs"),
    [
        ({"b": (4,), "out.a": (4,)}, {"a": "out.a", "b": "b"}),
        ({"0": (4,), "1": (3,)}, {"a": "0", "b": "1"}),
        ({"first": (4,), "second": (3,)}, {"a": "second", "b": "first"}),
        ({"0": (), "1": (3,), "2": (4,), "3": (4,)}, {"a": "1", "b": "2"}),
        ({"": (4,)}, {"b": ""}),
        ({"": (9,)}, {"a": ""}),
        ({"a": (3,), "hidden": (9,)}, {"a": "a"}),
    ],
    ids=["names", "in order", "other names", "more", "fewer", "no such shape", "unrelated rest"],
)
def test_outputs_are_paired_by_name_and_then_by_order_and_shape(answer, pairs):
    assert pair_outputs({"a": (3,), "b": (4,)}, answer) == pairs
