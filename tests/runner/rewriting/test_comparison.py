"""The comparison of answers finds a rewrite that is wrong only for rare inputs or sizes."""

from contextlib import closing

import numpy as np
import onnx
import pytest

from tests.support.repository import model
from trt_ci.config.schema import Model, Target
from trt_ci.report import Environment
from trt_runner.backends.task import Task
from trt_runner.execution.session import ModelSession
from trt_runner.models.facts import ModelFile
from trt_runner.models.onnx.inspection import inspect
from trt_runner.rewriting.worker.equivalence import compare
from trt_runner.rewriting.worker.probes import ProbeSweep

NUMBERS = {"step": 0.1, "zero": np.int8(0), "rate": 16_000, "second": [1], "size": [96], "far": 1e6}


def session(file, nodes):
    text = f"g (float[batch, seq] x, int64 sr) => (float[batch, n] y) {{ {nodes} }}"
    onnx.save(model(text, **NUMBERS), file)
    where = ModelFile(root=file.parent, file=file, shown=file.name)
    task = Task(
        name="m",
        root=file.parent,
        file=file,
        model=Model(path=file.name),
        configured=False,
        facts=inspect(where, lambda _: True).facts,
        target=Target(),
        environment=Environment(backend="ort-cpu", version=""),
    )
    return closing(ModelSession(task))


def problem(folder, original, rewritten):
    with (
        session(folder / "a.onnx", original) as before,
        session(folder / "b.onnx", rewritten) as after,
    ):
        return compare(ProbeSweep(before), ProbeSweep(after), folder, None).problem


@pytest.mark.parametrize(
    ("original", "rewritten"),
    [
        (
            "q = QuantizeLinear(x, step, zero) y = DequantizeLinear(q, step, zero)",
            "d = Div(x, step) r = Round(d) y = Mul(r, step)",
        ),
        ("c = Equal(sr, rate) n = Neg(x) y = Where(c, n, x)", "y = Identity(x)"),
        (
            "y = Identity(x)",
            """s = Shape<start = 1>(x) c = Equal(s, size) start = Cast<to = 7>(c)
            y = Slice(x, start, s, second)""",
        ),
    ],
    ids=["saturation", "switch", "size"],
)
def test_a_rare_difference_is_found(tmp_path, original, rewritten):
    assert "answers differently" in problem(tmp_path, original, rewritten)


def test_columns_that_are_always_nan_prove_nothing(tmp_path):
    nodes = "d = Sub(x, far) l = Log(d) h = %s(l) y = Concat<axis = 1>(x, h)"
    assert "gives NaN" in problem(tmp_path, nodes % "Sin", nodes % "Cos")
