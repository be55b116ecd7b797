"""Repairs through a whole check. The repository has a tiny tracing exporter of its own."""

import json
import os

import pytest

from tests.support.processes import require_sandbox
from tests.support.repository import BATCH, by_id, having, model, normal
from trt_ci.errors import TrtbotError
from trt_runner.check.request import CheckRequest
from trt_runner.check.run import run_check
from trt_runner.isolation.sandbox import Isolation
from trt_runner.workspace.git.local import checkout_commit, working_tree
from trt_runner.workspace.git.program import Git

pytestmark = pytest.mark.slow

TRACER = '''
import warnings
import numpy, onnx

class TracerWarning(Warning):
    pass

LINES = []

def node(code):
    LINES.append(f"[n{len(LINES)}] t{len(LINES)} = {code}")
    return f"t{len(LINES) - 1}"

class Size:
    def __init__(self, name, example):
        self.name, self.example = name, example

    def __int__(self):
        warnings.warn("Converting a tensor to a Python integer.", TracerWarning, stacklevel=2)
        return self.example

class Tensor:
    def __init__(self, name, example):
        self.name, self.example = name, example

    @property
    def shape(self):
        sizes = enumerate(self.example.shape)
        return [Size(node(f"Shape<start={i}, end={i + 1}>({self.name})"), n) for i, n in sizes]

    def reshape(self, *sizes):
        names = [getattr(s, "name", None) or node(f"Constant<value_ints=[{s}]>()") for s in sizes]
        shape = node(f"Concat<axis=0>({', '.join(names)})")
        example = self.example.reshape([getattr(size, "example", size) for size in sizes])
        return Tensor(node(f"Reshape({self.name}, {shape})"), example)

    def transpose(self, *order):
        name = node(f"Transpose<perm={list(order)}>({self.name})")
        return Tensor(name, self.example.transpose(order))

    def __neg__(self):
        return Tensor(node(f"Neg({self.name})"), self.example)

    def __matmul__(self, weights):
        self.weights = Tensor.weights = weights
        return Tensor(node(f"MatMul({self.name}, w)"), self.example @ weights)

def export(forward, batch):
    y = forward(Tensor("x", numpy.zeros((batch, 2, 4))))
    made = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18]>
        g (float[batch, 2, 4] x) => (float[batch, 3] y)
        {{ {" ".join(LINES)} y = Identity({y.name}) }}""")
    made.graph.initializer.append(onnx.numpy_helper.from_array(Tensor.weights, "w"))
    onnx.save(made, "m.onnx")
'''
NET = """import numpy

W = numpy.arange(24, dtype="f").reshape(8, 3) / 24


def forward(x):
    %s
    return x @ W


def load():
    return forward
"""
SOUND = "x = x.reshape(x.shape[0], -1)"


def pull(repo, *lines, example=1, base=SOUND, **settings):
    script = f"import net, tracer\ntracer.export(net.forward, {example})\n"
    repo.write("tracer.py", TRACER).write("export.py", script).write(".gitignore", "*.onnx")
    repo.configure(export="python export.py", dims=BATCH, precisions=["fp32"], **settings)
    return repo.write("net.py", NET % base).commit().write("net.py", NET % "\n    ".join(lines))


def notes(report):
    return " ".join(note.message for note in report.notes)


def test_a_baked_size_is_repaired_in_the_source_and_the_profile_is_not_narrowed(repo):
    pull(repo, "x = -x.reshape(int(x.shape[0]), -1)  # flat", example=3, reference="net.py:load")
    repo.write("net.py", (repo.root / "net.py").read_text().replace("\n", "\r\n"))
    before = (repo.root / "net.py").read_bytes()
    report = repo.check("main", fix=True)
    assert report.outcome == "passed"
    assert (repo.root / "net.py").read_bytes() == before.replace(b"int(x.shape[0])", b"x.shape[0]")
    assert repo.git("diff", "--name-only").split() == ["net.py"]
    assert "answers as head's `reference` on" in notes(report)
    assert "repairing m, trial 1 of at most 6: Keep the size dynamic: drop int()" in repo.steps


def test_two_faults_take_two_edits_and_the_verdict_comes_first(repo):
    pull(repo, "x = -x.reshape(int(x.shape[0]), 4, 2)", "W.sum()", "x = x.reshape(1, -1)")
    events = []
    report = run_check(CheckRequest(head=working_tree(repo.root)), events.append, id, events.append)
    [verdict] = [event for event in events if not isinstance(event, str)]
    assert (verdict.results, verdict.suggestions) == (report.results, [])
    assert events[events.index(verdict) + 1].startswith("repairing m, trial 1")
    first, second = report.suggestions
    assert first.replacement.strip() == "x = -x.reshape(x.shape[0], 4, 2)"
    assert second.replacement.strip() == "x = x.reshape(x.shape[0], -1)"
    assert "Apply all 2 parts" in first.cost
    assert "for each sample" in first.basis
    assert first.fixes == [result.id for result in having(report, "failed")]


def test_an_edit_that_only_makes_it_run_and_mixes_the_samples_is_no_repair(repo, monkeypatch):
    monkeypatch.setenv("TRTBOT_REPAIR_TRIALS", "2")
    rules = {"rules": [{"match": "m/shapes/fp32/batches", "action": "skip", "reason": "slow"}]}
    pull(repo, "y = x.transpose(1, 0, 2)", "x = y.reshape(1, -1)", top=rules).commit()
    report = repo.check()
    assert not report.suggestions
    assert "with a budget of 2 trials" in notes(report)
    assert "its samples get other answers than head gives each" in notes(report)
    assert "The budget left 1 candidate untried" in notes(report)


@pytest.mark.parametrize("reference", [None, "net.py:load"])
def test_only_a_reference_can_overrule_an_answer_of_heads_file(repo, monkeypatch, reference):
    monkeypatch.setenv("TRTBOT_REPAIR_TRIALS", "1")
    # Head's file fails at odd batch sizes, and at 4 it runs and reorders the samples.
    line = "x = x.reshape(-1, int(x.shape[0]), 8).transpose(1, 0, 2).reshape(x.shape[0], -1)"
    report = pull(repo, line, example=2, reference=reference).commit().check()
    assert [each.path for each in report.suggestions if each.basis] == ["net.py"] * bool(reference)
    assert ("answers differently from head at batch=4" in notes(report)) != bool(reference)


@pytest.mark.parametrize(
    "hiding",
    [
        "warnings.simplefilter('ignore')",
        "kept = warnings.catch_warnings(record=True); kept.__enter__()",
    ],
)
def test_no_size_is_freed_while_the_trace_has_a_new_constant(repo, monkeypatch, hiding):
    monkeypatch.setenv("TRTBOT_REPAIR_TRIALS", "1")
    lines = f"import warnings; {hiding}; n = x.shape[0].__int__()", "x = -x.reshape(1, -1)"
    report = pull(repo, *lines).check("main")
    assert not report.suggestions
    assert "the tracer then records a constant at net.py:7" in notes(report)


def test_a_script_still_gets_the_tracers_warnings_as_its_filters_ask(repo):
    pull(repo, "n = int(x.shape[0])", SOUND)
    script = """import net, tracer, warnings
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", module="net")
    tracer.export(net.forward, 1)
    for action, count in ("always", 2), ("default", 3):
        warnings.simplefilter(action)
        for _ in "ab":
            int(tracer.Size("n", 1))
        assert len(seen) == count
"""
    report = repo.write("export.py", script).commit().check(suites=["parity"])
    assert report.outcome == "passed"
    assert "net.py:7" in by_id(report, "m/parity/tracer").message


def test_a_runner_repairs_in_its_sandbox_and_leaves_its_checkout_as_it_was(repo, tmp_path):
    require_sandbox()
    pull(repo, "x = -x.reshape(1, -1)", reference="net.py:load")
    config = json.loads((repo.root / "trtbot.yml").read_text())
    config["models"]["p"] = {"path": "p.onnx", "dims": BATCH, "precisions": ["fp32"]}
    repo.write("trtbot.yml", json.dumps(config)).write(".gitignore", "")
    repo.write("p.onnx", model(PIXELS, w=normal(4))).commit()
    head = checkout_commit(Git(repo.root), repo.git("rev-parse", "HEAD").strip(), tmp_path / "head")
    report = run_check(CheckRequest(head=head, isolation=Isolation(sandbox=True)), id, id)
    assert [each.path for each in (*report.suggestions, *report.rewrites)] == ["net.py", "p.onnx"]
    assert "`reference`" in report.suggestions[0].basis
    for name in ("net.py", "p.onnx"):
        assert (head.root / name).read_bytes() == (repo.root / name).read_bytes()


@pytest.mark.parametrize(
    ("other", "is_repair"), [("\nprint('done')", False), ("\nTensor.__neg__ = lambda x: x", True)]
)
def test_undoing_the_pull_request_is_no_repair(repo, monkeypatch, other, is_repair):
    """A change to another file that the export reads counts only if it reaches the model."""
    monkeypatch.setenv("TRTBOT_REPAIR_TRIALS", "1")
    line = "x = -x.reshape(int(x.shape[0]), -1)  # a plain number"
    pull(repo, line, base="x = -x.reshape(x.shape[0], -1)").write("tracer.py", TRACER + other)
    report = repo.write("README", "").check("main")
    assert bool(report.suggestions) == is_repair
    assert ("drop int(): that would only undo the pull request" in notes(report)) != is_repair


def test_a_repair_that_cannot_be_written_leaves_the_files_as_they_were(repo, monkeypatch):
    def full(handle):
        raise OSError(28, "No space left on device")

    before = (pull(repo, "x = -x.reshape(1, -1)").root / "net.py").read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TrtbotError, match=r"Cannot write net\.py: No space left"):
        repo.check("main", fix=True)
    assert (repo.root / "net.py").read_bytes() == before
    assert repo.git("status", "--porcelain").split() == ["M", "net.py"]


PIXELS = """g (uint8[batch, 4, 4, 3] x) => (float[batch, 3, 4, 4] y)
    { t = Transpose<perm = [0, 3, 1, 2]>(x) c = Cast<to = 1>(t) y = Mul(c, w) }"""


def test_fix_replaces_a_committed_model_with_its_rewrite(repo):
    repo.holding(model(PIXELS, w=normal(4)), dims=BATCH, precisions=["fp32"]).commit()
    report = repo.check()
    [rewrite] = report.rewrites
    assert rewrite.command == "trtbot rewrite m.onnx -o m.onnx"
    assert by_id(report, rewrite.fixes[0]).blocks
    assert not repo.git("status", "--porcelain")
    fixed = repo.check(fix=True)
    assert fixed.outcome == "passed"
    assert "Fixed m.onnx: Rewrite the graph" in notes(fixed)


def test_an_exported_model_gets_the_rewrite_as_a_step_of_its_export(repo):
    script = "import onnx\n\nonnx.save(onnx.load('source.pb'), 'm.onnx')\n"
    repo.write("source.pb", model(PIXELS, w=normal(4))).write("export.py", script)
    repo.configure(export="python export.py", dims=BATCH, precisions=["fp32"]).commit()
    report = repo.check()
    assert not report.rewrites
    assert "subprocess.run(['trtbot', 'rewrite', 'm.onnx'" in report.suggestions[-1].replacement


TORCH = """import torch

class Net(torch.nn.Module):
    def forward(self, x):
        return %s

net, x = Net(), torch.ones(1, 4)
net.register_buffer("gain", torch.arange(4.0))
names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}}}
%s
"""
TRACED = 'torch.onnx.export(net, (x,), "m.onnx", dynamo=False, %s**names)'


@pytest.fixture
def check_with_pytorch(repo, torch_env, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(torch_env))
    monkeypatch.setenv("TRTBOT_REPAIR_TRIALS", "1")

    def check(answer, export, suite="coverage", export_command="python e.py", **settings):
        repo.configure(export=export_command, dims=BATCH, precisions=["fp32"], **settings)
        return repo.write("e.py", TORCH % (answer, export)).commit().check(suites=[suite])

    return check


def test_an_export_that_fails_in_pytorch_is_repaired(check_with_pytorch):
    [repair] = check_with_pytorch("x.asinh()", TRACED % "").suggestions
    assert "dynamo=True" in repair.replacement
    assert (repair.fixes, repair.evidence) == (["m/load/export"], "built")
    assert "as the module that head exports on" in repair.basis


def test_the_other_exporter_may_not_drop_what_only_a_trace_computes(check_with_pytorch):
    answer = "x.asinh().softmax(1) if torch.jit.is_tracing() else x.asinh()"
    report = check_with_pytorch(answer, TRACED % "")
    assert not report.suggestions
    assert "dynamo=True: head gives no answer to compare it with" in notes(report)


def test_what_only_an_export_computes_is_no_obstacle_to_a_repair(check_with_pytorch):
    answer = "x.tril() * (2.0 if torch.onnx.is_in_onnx_export() else 3.0)"
    [repair] = check_with_pytorch(answer, TRACED % "opset_version=11, ").suggestions
    assert "opset_version=14" in repair.replacement


def test_an_export_that_then_works_must_answer_as_heads_module_at_every_size(check_with_pytorch):
    # The trace takes the range's length for a constant, and does not warn of it.
    report = check_with_pytorch("x.tril() * len(range(x.size(0)))", TRACED % "opset_version=11, ")
    assert not report.suggestions
    assert "opset 14: it answers differently from head's code at batch=" in notes(report)


WIDER = "x + torch.arange(11.0)[:, None]"


@pytest.mark.parametrize(
    ("special", "settings", "refusal"),
    [
        (WIDER, {}, "it answers differently from head's code at batch=11"),
        (f"{WIDER} if torch.is_tensor(x.size(0)) else -x", {}, "from head wherever that runs"),
        ("x.view(11, 4)", {"reference": "e.py:load"}, "head's file runs on none of the inputs"),
    ],
)
def test_a_forced_branch_must_agree_at_the_examples_size_too(
    check_with_pytorch, special, settings, refusal
):
    # The profile has no batch of 11, and only the module's export call shows that the example has.
    export = f"x = x.repeat(11, 1)\n{TRACED % ''}\ndef load(): return net"
    answer = "self.choose(x)\n\n    def choose(self, x):\n        if x.shape[0] == 11:"
    answer += f"\n            return {special}\n        return -x"
    report = check_with_pytorch(answer, export, "shapes", **settings)
    assert not report.suggestions
    assert refusal in notes(report)


BRANCHING = """self.choose(x).view(len(x), 4)

    def choose(self, x):
        if x.shape[0] == 7:
            %s
        return -x"""


def test_no_edit_may_free_a_size_or_hide_the_warning_while_a_branch_stays_baked(
    check_with_pytorch, monkeypatch
):
    monkeypatch.setenv("TRTBOT_REPAIR_TRIALS", "6")
    export = "import warnings\nwarnings.filterwarnings('ignore')\n" + TRACED % ""
    report = check_with_pytorch(BRANCHING % "x = x * 2", export, "shapes")
    assert not report.suggestions
    assert "dynamo=True: the tracer then records a constant at e.py:8" in notes(report)


def test_a_check_of_the_inputs_sizes_is_no_baked_branch(check_with_pytorch):
    [repair] = check_with_pytorch(BRANCHING % "raise ValueError", TRACED % "", "shapes").suggestions
    assert "view(x.shape[0], 4)" in repair.replacement


def test_a_reference_is_asked_at_the_sizes_that_a_traced_branch_names(check_with_pytorch):
    export = TRACED % "" + "\ndef load(): return net"
    report = check_with_pytorch(BRANCHING % "x = x * 2", export, "shapes", reference="e.py:load")
    assert not report.suggestions
    assert "it answers differently from head's code at batch=7" in notes(report)


def test_an_export_through_make_and_a_shell_script_is_repaired(check_with_pytorch, repo):
    repo.write("Makefile", "m.onnx:\n\tGAIN=2 TRTBOT_CUDA_AS_CPU=1 sh e.sh\n").write(
        "e.sh", "python3 -u e.py\n"
    )
    export = (
        "import os\nnet.gain *= torch.tensor(int(os.environ['GAIN'])).cuda()\n"
        + TRACED % "opset_version=11, "
    )
    [repair] = check_with_pytorch("x.tril() * self.gain", export, export_command="make").suggestions
    assert "as the module that head exports on" in repair.basis


def test_a_model_on_a_gpu_exports_with_dynamo_on_the_cpu(check_with_pytorch):
    export = "torch.cuda.set_device(0)\nnet, x = net.cuda().eval(), torch.ones(2, 4).cuda()\n"
    export += TRACED.replace("False", "True") % ""
    answer = "x * self.gain.cuda() + torch.ones(4, device='cuda')"
    report = check_with_pytorch(answer, export, export_command="TRTBOT_CUDA_AS_CPU=1 python e.py")
    assert report.outcome == "passed", [result.message for result in having(report, "failed")]


def test_stand_ins_repair_an_export_and_then_its_invalid_graph(check_with_pytorch, monkeypatch):
    monkeypatch.setenv("TRTBOT_REPAIR_TRIALS", "2")
    report = check_with_pytorch("x.deg2rad() * (x > 0).cumsum(1)", TRACED % "")
    repaired = "exportable_deg2rad(x) * exportable_cumsum((x > 0), 1)"
    assert repaired in report.suggestions[-1].replacement


@pytest.mark.parametrize(("axis", "is_repair"), [(1, True), (0, False)])
def test_only_a_size_that_never_varies_may_become_a_constant(check_with_pytorch, axis, is_repair):
    answer = f"torch.nn.functional.max_pool1d(x.repeat(1, 4), x.size({axis}) + 1, 1, 0).sum(1)"
    report = check_with_pytorch(answer, TRACED % "")
    assert bool(report.suggestions) == is_repair
    assert ("answers differently from head's code" in notes(report)) != is_repair


def test_an_edit_must_work_outside_a_trace_too(check_with_pytorch):
    answer = "x.view(int(x.size(0) + (0 if torch.is_tensor(x.size(0)) else HALF)), 4)"
    report = check_with_pytorch(answer, "HALF = 0.5\n" + TRACED % "", "shapes")
    assert not report.suggestions
    assert "it changes what the module does in Python" in notes(report)


@pytest.mark.parametrize(("limit", "is_repair"), [(3, True), (99, False)])
def test_a_new_warning_of_the_tracer_is_repaired_if_it_does_harm(
    check_with_pytorch, repo, limit, is_repair
):
    repo.configure(export="python e.py", dims=BATCH, precisions=["fp32"])
    repo.write("e.py", TORCH % ("x + 1", TRACED % "")).commit()
    repo.write("e.py", TORCH % (f"x + min(x.size(0), {limit})", TRACED % ""))
    report = repo.check("main", suites=["parity"])
    assert report.outcome == "passed"
    assert any("Head's file is wrong at batch=" in s.basis for s in report.suggestions) == is_repair
    assert "No repair" not in notes(report)


def test_a_check_that_only_warns_gets_one_trial(repo):
    base = f"m = int(x.shape[1])\n    {SOUND}"
    lines = "n = int(x.shape[0])", "k = x.shape[0].__int__()", base
    report = pull(repo, *lines, base=base).check("main", suites=["parity"])
    assert (report.outcome, report.suggestions) == ("passed", [])
    assert sum(step.startswith("repairing") for step in repo.steps) == 1


def test_constant_folding_removes_a_node_that_tensorrt_rejects(check_with_pytorch):
    export = TRACED % "do_constant_folding=False, "
    nine_axes = "self.gain.view(*[1] * 7, 2, 2).transpose(7, 8).reshape(4)"
    report = check_with_pytorch(f"x * {nine_axes}", export)
    assert ["do_constant_folding=True" in each.replacement for each in report.suggestions] == [True]


def test_a_program_with_a_baked_size_is_repaired(check_with_pytorch):
    export = """program = torch.export.export(
    net, (torch.ones(2, 4),), dynamic_shapes=[{0: torch.export.Dim("batch")}])
torch.export.save(program, "m.pt2")"""
    report = check_with_pytorch("x.view(int(x.shape[0]), 2, 2)", export, "contract", path="m.pt2")
    [repair] = report.suggestions
    assert repair.replacement.strip() == "return x.view(x.shape[0], 2, 2)"
    assert "as the module that head exports on" in repair.basis
