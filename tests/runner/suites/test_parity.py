import numpy as np
import pytest

from tests.support.programs import require
from tests.support.repository import BATCH, assert_quiet, by_id, having, model, normal, only_failure
from trt_ci.config.schema import Model
from trt_runner.backends.task import Task
from trt_runner.check.request import CheckRequest
from trt_runner.check.run import run_check
from trt_runner.isolation.sandbox import Isolation
from trt_runner.models.tracer_warnings import tracer_warnings
from trt_runner.suites.parity.suite import Parity
from trt_runner.suites.suite import Checked
from trt_runner.workspace.git.local import checkout_base, working_tree

DIMS = BATCH | {"seq": [1, 16, 100]}
TANH = model("g (float[batch, seq, 4] x) => (float[batch, seq, 4] y) {y = Tanh(x)}")


def numpy_model(answer):
    return f"import numpy as np\ndef load():\n    return lambda x: {answer}\n"


def checked(repo, answer, content=TANH, base=None, **settings):
    repo.write("net.py", numpy_model(answer))
    repo.holding(content, **{"dims": DIMS, "reference": "net.py:load"} | settings)
    return repo.check(base, suites=["parity"], backend="ort-cpu")


def test_a_file_that_agrees_passes_whatever_else_the_reference_returns(repo):
    report = checked(repo, "{'hidden': x, 'y': np.tanh(x.astype('float64'))}")
    assert_quiet(report)
    assert "shapes of batch 1–8, seq 1–100" in by_id(report, "m/parity/outputs").message


@pytest.mark.parametrize(
    ("differs", "where"),
    [
        ("x.shape[1] > 37 or len(x) == 1", "unless batch is at least 2 and seq is at most 37."),
        ("x.shape[1] % 4", "unless seq is a multiple of 4."),
        ("len(x) > 6 and x.shape[1] > 90", "at batch=8,seq=100."),
        ("x.flat[0] > 0", "on some generated inputs."),
    ],
)
def test_it_finds_where_the_two_part(repo, differs, where):
    assert (
        f"disagree {where}" in only_failure(checked(repo, f"np.tanh(x) + bool({differs})")).message
    )


def test_one_percent_fails_and_rounding_only_warns_unless_a_tolerance_is_given(repo):
    assert "at every shape" in only_failure(checked(repo, "np.tanh(x) * 1.01")).message
    [warning] = having(report := checked(repo, "np.tanh(x) + 2e-4"), "warned")
    assert (report.exit_status, warning.failure.kind) == (0, "slight-mismatch")
    assert only_failure(checked(repo, "np.tanh(x) + 2e-4", tolerance={"fp32": {"atol": 1e-6}}))


def test_a_mismatch_is_excused_only_at_bases_size(repo):
    answer = "np.tanh(x) + (x.shape[1] > %d)"
    repo.write("net.py", numpy_model(answer % 64)).holding(TANH, dims=DIMS, reference="net.py:load")
    repo.commit()
    for edge, change in [(64, "unchanged"), (32, "regressed")]:
        assert only_failure(checked(repo, answer % edge, TANH, "main")).change == change


def test_swapped_outputs_fail_and_a_missing_one_is_warned_of(repo):
    text = "g (float[batch, 4] x) => (float[batch, 4] a, float[batch, 4] b) {a = Sin(x) b = Cos(x)}"
    failure = only_failure(checked(repo, "(np.cos(x), np.sin(x))", model(text), dims=BATCH))
    assert "a matches item 1, not 0" in failure.message
    [warning] = having(checked(repo, "np.sin(x)", model(text), dims=BATCH), "warned")
    assert "nothing for the output b" in warning.message


def test_a_tie_that_is_broken_otherwise_does_not_fail_but_a_wrong_ranking_does(repo):
    text = """g (float[batch, 32] x) => (float[batch, 4] v, int64[batch, 4] i) {
        s = Sign(x) [best] v, i = TopK(s, k) }"""
    ranking = "(lambda s, i: (np.take_along_axis(s, i, 1), i))(np.sign(x), np.argsort(%s)[:, -4:])"
    report = checked(repo, ranking % "x", model(text, k=[4]), dims=BATCH)
    assert report.exit_status == 0
    assert "best (TopK), where scores tie" in having(report, "warned")[0].message
    # Two of the 32 tie, which cannot account for a whole ranking that differs.
    text = """g (float[batch, 32] x) => (int64[batch, 32] i) {
        s = Gather<axis=1>(x, j) v, i = TopK(s, k) }"""
    one_tie = model(text, k=[32], j=[0, *range(31)])
    assert only_failure(checked(repo, "np.argsort(x[:, [0, *range(31)]])", one_tie, dims=BATCH))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("np.tanh(x) + 0 * np.ones(50)[x.shape[1]]", "seq=100 failed in net.py:3: IndexError"),
        ("np.tanh(x) + np.random.rand()", "gives two answers for the same inputs"),
    ],
)
def test_a_reference_that_cannot_be_compared_is_never_green(repo, answer, cause):
    report = checked(repo, answer)
    assert report.exit_status == 3
    assert cause in having(report, "error")[0].message
    assert not having(report, "passed")


def test_real_inputs_are_compared_too_and_the_reference_gets_a_score(repo):
    x = normal(20, 4, std=3)
    np.savez(repo.root / "eval.npz", x=x, labels=x.argmax(1))
    clipped = model("g (float[batch, 4] x) => (float[batch, 4] y) {y = Min(x, one)}", one=1.0)
    report = checked(repo, "x", clipped, dims=BATCH, dataset={"path": "eval.npz"})
    assert "disagree on eval.npz" in by_id(report, "m/parity/outputs").message
    score = by_id(report, "m/parity/dataset")
    assert (score.summary, score.metrics) == ("top-1 100.0%", {"native_score": 1})
    assert score.failure.kind == "score-below-native"


def test_with_no_reference_only_a_new_tracer_warning_is_a_warning():
    def side(*lines):
        warning = "TracerWarning: Converting a tensor to a Python boolean. More.\n  "
        output = "".join(f"{place}: {warning}{code}\n" for place, code in lines)
        exported = Model(path="m.onnx", export="python export.py")
        warnings = tracer_warnings(output, ("net.py",))
        task = Task.model_construct(name="m", model=exported, tracer_warnings=warnings)
        return Checked("", task=task)

    library = ("/venv/lib/site-packages/torch/nn.py:5", "if a:")
    head = side(("net.py:8", "if x.any():"), ("net.py:12", "if n > 64:"), library)
    [unchecked] = Parity().model_steps(head.task)
    assert unchecked.status == "not_run"
    [new] = Parity().compare_models(head, side(("net.py:7", "if x.any():")))
    assert (new.status, new.nodes[0].frames[0].line) == ("warned", 12)


NET = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.project, self.drop = torch.nn.Linear(4, 4), torch.nn.Dropout()
    def forward(self, x):
        x = x[:, -64:] if x.shape[1] > 64 else x
        return self.drop(self.project(x)).mean(1)
def load():
    return Net()
def load_bf16():
    return Net().bfloat16()
"""
EXPORT = """import torch, net
torch.onnx.export(net.load(), (torch.randn(2, 16, 4),), "m.onnx", dynamo=False, input_names=["x"],
    output_names=["y"], dynamic_axes={"x": {0: "batch", 1: "seq"}, "y": {0: "batch"}})"""


def test_a_branch_that_tracing_baked_in_is_bisected_and_shown_at_its_line(
    repo, monkeypatch, torch_env
):
    monkeypatch.setenv("VIRTUAL_ENV", str(torch_env))
    entry = {"path": "m.onnx", "export": "python export.py"}
    short = {"dims": BATCH | {"seq": [1, 16, 64]}, "reference": "net.py:load_bf16"}
    models = {"m": entry | {"dims": DIMS, "reference": "net.py:load"}, "short": entry | short}
    repo.write("net.py", NET).write("export.py", EXPORT).configure({"models": models}).commit()
    report = repo.check(suites=["parity"], backend="ort-cpu")
    assert "disagree unless seq is at most 64." in only_failure(report).message
    assert by_id(report, "short/parity/outputs").status == "passed"
    [warning] = having(report, "warned")
    assert (warning.model, warning.location.path, warning.location.line) == ("m", "net.py", 8)
    assert by_id(report, "short/parity/tracer").status == "passed"


def test_in_a_sandbox_each_side_runs_its_own_reference_and_cannot_write(repo, tmp_path):
    require("bwrap")
    answer = "np.tanh(x) + __import__('os').access('.', 2)"
    repo.write("net.py", numpy_model(answer)).write("m.onnx", TANH)
    repo.configure({"suites": ["parity"]}, dims=DIMS, reference="net.py:load").commit()
    repo.write("net.py", numpy_model("np.sin(x)"))
    request = CheckRequest(
        head=working_tree(repo.root),
        base=checkout_base(repo.root, "main", tmp_path / "base"),
        isolation=Isolation(sandbox=True),
    )
    failure = only_failure(run_check(request, print, print))
    assert (failure.change, failure.base.status) == ("regressed", "passed")
