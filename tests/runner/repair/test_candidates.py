"""The edits that are proposed for source as projects write it. Nothing is exported here."""

import re
from textwrap import dedent, indent

import pytest

from trt_runner.repair.records import Axis, Clues, File, GraphRewrite
from trt_runner.repair.worker.proposal import propose

BATCH = Axis(tensor="x", position=0, index=0, name="batch", is_batch=True)
HEIGHT = Axis(tensor="x", position=0, index=2, name="height")
FROZEN = [BATCH, HEIGHT.but(frozen_at=16)]
TRACING, EXPORTING = "torch.jit.is_tracing()", "torch.onnx.is_in_onnx_export()"
EXPORT = "import torch\ntorch.onnx.export(net, torch.randn(%s), 'm.onnx')\n"


def proposal(*files, symptoms=("sizes",), **clues):
    [found] = propose(Clues(symptoms=symptoms, files=files, model_path="m.onnx", **clues))
    return found


def forward(body):
    return "import math\nimport torch\n\ndef forward(self, x):\n" + indent(dedent(body), "    ")


def bodies(body, example="1, 3, 16, 16", axes=(BATCH,), **clues):
    """The proposed forms of a function's body, all of which the pull request wrote."""
    lines = list(range(5, 12))
    net = File(path="net.py", text=forward(body), changed=lines, blamed=lines)
    found = proposal(net, File(path="e.py", text=EXPORT % example), axes=axes, **clues)
    texts = (each.texts["net.py"] for each in found.candidates if "net.py" in each.texts)
    return [dedent(text.removeprefix(forward(""))) for text in texts]


def scripts(text, **clues):
    found = proposal(File(path="e.py", text="import torch\n" + text), **clues)
    return [each.texts["e.py"].removeprefix("import torch\n") for each in found.candidates]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y = x.reshape(int(x.shape[0]), -1)  # flat", "y = x.reshape(x.shape[0], -1)  # flat"),
        ("b, c = x.size()\ny = f(int(b), int(c * 2))", "b, c = x.size()\ny = f(b, c * 2)"),
        ("y = 3 * int(x.size(1) + 1)", "y = 3 * (x.size(1) + 1)"),
        ("h = int(x.shape[2] / 2)", "h = x.shape[2] // 2"),
        ("y = x.view(len(x), -1)", "y = x.view(x.shape[0], -1)"),
        ("n = torch.tensor(x.shape[0]).item()", "n = x.shape[0]"),
        ("n = torch.tensor(x.shape)[0].item()", "n = x.shape[0]"),
        ("n = torch.tensor(x.size(0))\nf(n.item())", "n = x.size(0)\nf(n)"),
        ("s = [int(n) for n in x.shape[2:]]", "s = [n for n in x.shape[2:]]"),
        ("h, w = map(int, x.shape[2:])", "h, w = x.shape[2:]"),
        ("y = x / math.sqrt(x.size(1))", "y = x / (x.size(1) ** 0.5)"),
        ("y = x.view(1, -1)", "y = x.view(x.shape[0], -1)"),
        ("y = self.pool(x).reshape((1, 8))", "y = self.pool(x).reshape((x.shape[0], 8))"),
        ("y = torch.reshape(x, shape=[1, -1])", "y = torch.reshape(x, shape=[x.shape[0], -1])"),
        ("y = x.view(self.batch_size, -1)", "y = x.view(x.shape[0], -1)"),
        ("n = x.size(0)\nh = torch.zeros(1, 8)", "n = x.size(0)\nh = torch.zeros(n, 8)"),
        ("c = self.token.expand(1, -1, -1)", "c = self.token.expand(x.shape[0], -1, -1)"),
        ("y = self.pool(x).squeeze()", "y = self.pool(x).flatten(1)"),
        ("y = torch.squeeze(self.score(x))", "y = torch.squeeze(self.score(x), -1)"),
        ("if g.shape != x.shape: g = f(x)", f"if {TRACING} or g.shape != x.shape: g = f(x)"),
        ("if x.size(2) % 8: x = pad(x)", f"if {TRACING} or x.size(2) % 8: x = pad(x)"),
        ("if x.shape[2:] == s: return x", f"if not {TRACING} and x.shape[2:] == s: return x"),
        ("if x.size(2) == 1 or a: return", f"if not {TRACING} and (x.size(2) == 1 or a): return"),
        ("h = int(math.ceil(x.size(2) / 8.0)) * 8", "h = ((x.size(2) + 7) // 8) * 8"),
        ("h = math.ceil(float(x.size(2)) / s)", "h = (x.size(2) + s - 1) // s"),
        ("h = math.floor(x.size(2) * 0.75)", "h = x.size(2) * 3 // 4"),
        ("b = int(x.shape[0] / (h * w / s / s))", "b = x.shape[0] * s * s // (h * w)"),
        ("n = x.max().item()", "n = x.max().detach()"),
        ("n = int(x.size(2) + self.pad)", "n = x.size(2) + self.pad"),
        ("h = int(math.ceil(x.size(2) / 8) * 8)", "h = ((x.size(2) + 7) // 8) * 8"),
        (
            "p = -x.size(2) % 8\nif p: x = pad(x)",
            f"p = -x.size(2) % 8\nif {TRACING} or p: x = pad(x)",
        ),
        ("s = 'é𝄞'; n = int(x.shape[0])", "s = 'é𝄞'; n = x.shape[0]"),
    ],
)
def test_the_first_candidate_frees_a_baked_size(before, after):
    assert bodies(before)[0] == after


@pytest.mark.parametrize(
    "body",
    [
        "n = int(x.shape[2] * 0.7)",
        "n = max(self.a, 2) + math.ceil(self.b / 2)",
        "if x.sum() > x.size(0): x = pad(x)",
        "n = len(self.layers) + len(x.shape)",
        "for i in range(len(x)): f(i)",
        "y = x * self.gain.view(1, -1, 1, 1)",
        "y = x.squeeze(1).squeeze(dim=2)",
        "if x.sum() > 0: x = -x",
        "s = x.std()\ny = x / float(s)",
        "y = torch.as_tensor(x)",
        "if x.shape[1] != 3: raise ValueError",
    ],
)
def test_what_is_no_baked_size_is_left_alone(body):
    assert bodies(body) == []


@pytest.mark.parametrize(
    ("axis", "example", "sizes", "freed"),
    [
        (2, "2, 3, 16, 16", "b, 8, 14 * 14", "b, 8, -1"),
        (2, "2, 3, 16, 16", "b, 8, 14, 14", "b, 8, -1, 14"),
        (1, "2, 16, 128", "b, 16, 4, 32", "b, -1, 4, 32"),
        (1, "2, 16, 64", "b, 16, 4, 16", None),
    ],
)
def test_only_the_size_that_follows_from_the_failing_axis_is_freed(axis, example, sizes, freed):
    found = bodies(f"y = x.view({sizes})", example, [BATCH, HEIGHT.but(index=axis, fails=True)])
    assert found[:1] == ([f"y = x.view({freed})"] if freed else [])


def edited(body, **clues):
    """The first proposed form of a file, without the stand-ins that it has gained."""
    net = File(path="net.py", text=forward(body), changed=[5, 6], blamed=[5, 6])
    text = proposal(net, **clues).candidates[0].texts["net.py"]
    copied, _, own = text.partition("\ndef forward(self, x):\n")
    assert all(f" {name}(" in copied for name in re.findall(r"(?i)(?:traced|exportable)\w+", own))
    compile(text, "net.py", "exec")
    return own.strip()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("k = min(9, x.size(1))", "k = traced_min(9, x.size(1))"),
        ("p = max(math.ceil(x.size(2) / 2), 0)", "p = traced_max((x.size(2) + 1) // 2, 0)"),
        ("h = int(self.scale * x.size(2))", "h = traced_times(x.size(2), self.scale)"),
        ("y = x[: int(x[0])]", "y = x[: traced_int(x[0])]"),
        ("n = int(math.sqrt(x.size(1) - 1))", "n = traced_isqrt(x.size(1) - 1)"),
        ("s = torch.Tensor([x.size(1), 1])", "s = traced_tensor([x.size(1), 1], torch.float32)"),
    ],
)
def test_pythons_functions_of_a_size_get_a_stand_in(before, after):
    assert edited(before) == after


@pytest.mark.parametrize(
    ("error", "before", "after"),
    [
        ("aten::linalg_inv", "y = (x @ x).inverse()", "y = exportable_inverse((x @ x))"),
        ("op_type:CumSum", "y = (x > 0).cumsum(-1)", "y = exportable_cumsum((x > 0), -1)"),
        ("aten::col2im", "p = torch.nn.Fold(4, 2)", "p = ExportableFold(4, 2)"),
        ("aten::rms_norm", "n = torch.nn.RMSNorm if x else N", "n = ExportableRMSNorm if x else N"),
        ("aten::__ior_", "m = x > 0; m |= a < b", "m = x > 0; m = m | (a < b)"),
        (
            "avg_pool2d",
            "y = F.avg_pool2d(x, x.size(3))",
            f"y = x.mean([-2, -1], keepdim=True) if {EXPORTING} else F.avg_pool2d(x, x.size(3))",
        ),
        (
            "max_pool2d",
            "y = -max_pool2d(x, (x.size(2), 1))",
            f"y = -(x.amax([-2], keepdim=True) if {EXPORTING} else max_pool2d(x, (x.size(2), 1)))",
        ),
        ("not constant", "y = x.split(x.size(1) // 2, 1)", "y = x.split(int(x.size(1) // 2), 1)"),
        (
            "kernel of unknown shape",
            "k = w.repeat(x.size(1), 1); y = torch.conv1d(x, k, groups=x.size(1))",
            "k = w.repeat(int(x.size(1)), 1); y = torch.conv1d(x, k, groups=int(x.size(1)))",
        ),
    ],
)
def test_what_does_not_export_is_written_in_another_way(error, before, after):
    assert edited(before, symptoms=["export"], error=error) == after


@pytest.mark.parametrize(
    "body", ["x |= a", "m = self.m\nm |= a", "m = x[0]\nm |= a", "x[mask] = 0"]
)
def test_a_write_that_others_may_see_is_left_alone(body):
    assert bodies(body, symptoms=["export"], error="aten::__ior_ NonZero") == []


@pytest.mark.parametrize(
    ("code", "clues"),
    [("x.cumsum(0)", {"symptoms": ["export"], "error": "CumSum"}), ("x.item()", {})],
)
def test_what_only_the_proof_can_show_right_is_edited_only_where_a_model_runs_it(code, clues):
    text = forward("return inner(x)\n") + "def inner(x): return %s\ndef train(x): return %s\n"
    net = File(path="net.py", text=text % (code, code), changed=[6, 7])
    texts = [each.texts["net.py"] for each in proposal(net, **clues).candidates]
    assert texts and all(each.count(code) == 1 and each.endswith(f"{code}\n") for each in texts)


@pytest.mark.parametrize("line", ["n.train()", "loss.backward()"])
def test_a_module_that_a_script_trains_keeps_its_mode(line):
    script = f"torch.onnx.export(n, x, dynamo=True)\n{line}"
    assert "eval" not in "".join(scripts(script, symptoms=["export"], error="batch_norm"))


@pytest.mark.parametrize(
    ("error", "before", "after"),
    [
        ("no attribute '_export'", "_export(n, x, p)", "export(n, x, p)"),
        (
            "export() got an unexpected keyword argument 'a'",
            "export(n, a=1, f=p)",
            "export(n, f=p)",
        ),
        ("batch_norm", "export(n, x, dynamo=True)", "export(n.eval(), x, dynamo=True)"),
    ],
)
def test_an_outdated_call_is_brought_up_to_date(error, before, after):
    found = scripts(f"torch.onnx.{before}", symptoms=["export"], error=error)
    assert found[0] == f"torch.onnx.{after}"


@pytest.mark.parametrize(
    ("symptom", "branch", "guard"),
    [
        ("sizes", "x.size(2) % 2:\n        x = pad(x)", "torch.onnx.is_in_onnx_export() or"),
        ("export", "x.any():\n        raise ValueError", "not torch.onnx.is_in_onnx_export() and"),
    ],
)
def test_a_branch_is_guarded_for_the_other_exporter_too(symptom, branch, guard):
    text = f"import torch\ndef f(x):\n    if {branch}\ntorch.onnx.export(f, dynamo=True)"
    file = File(path="e.py", text=text, changed=[3], blamed=[3] * (symptom == "export"))
    texts = [each.texts["e.py"] for each in proposal(file, symptoms=[symptom]).candidates]
    assert text.replace("if ", f"if {guard} ") in texts[:2]


def test_places_that_cannot_run_are_edited_together_and_others_first_alone():
    fixed = "b, c = x.shape\ny = x.view(%s, c)\nz = y.view(%s, c, 1)"
    assert bodies(fixed % (1, 1))[0] == fixed % ("b", "b")
    joined = bodies("y = x.view(1, -1)\nz = x.reshape(1, -1)")
    assert [each.count("shape[0]") for each in joined[:3]] == [1, 1, 2]


def test_the_pull_requests_own_lines_come_first():
    text = forward("a = int(x.shape[1])\nb = int(x.shape[0])\n")
    found = proposal(File(path="net.py", text=text, changed=[6], blamed=[5, 6])).candidates
    assert [each.texts["net.py"].count("int(") for each in found[:2]] == [1, 0]
    assert "b = x.shape[0]" in found[0].texts["net.py"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('f(n, x, "m.onnx", dynamic_axes={"x": {0: "b"}})', '{"x": {0: "b", 2: "height"}})'),
        ('f(n, x, "m.onnx", dynamic_axes={"x": [0]})', '{"x": [0, 2]})'),
        ('f(n, x, "m.onnx")', '"m.onnx", dynamic_axes={"x": {2: "height"}})'),
        ('f(n, x, "m.onnx", dynamic_axes=dict(y=[0]))', 'dict(y=[0], x={2: "height"}))'),
        ('a = {"x": {0: "b"}}\nf(n, x, p, dynamic_axes=a)', 'a = {"x": {0: "b", 2: "height"}}'),
        ('k = dict(dynamic_axes={"x": {}})\nf(n, x, p, **k)', '{"x": {2: "height"}})'),
        ('b = {0: "b"}\nf(n, x, p, dynamic_axes={"x": b, "y": b})', '{**b, 2: "height"}, "y": b}'),
        ('f(n, x, p, dynamic_axes={"x": [0]} if on else None)', '{"x": [0, 2]} if on'),
        ('i = ["x"]\nf(n, x, p, dynamic_axes={i[0]: [0]})', "{i[0]: [0, 2]}"),
        ('f(n, x, p, input_names=["x"], dynamic_axes={"old": [0]})', '{"x": [0, 2]}'),
        ('f(n, x, p, dynamic_shapes={"image": {0: "b"}})', '{"image": {0: "b", 2: "height"}}'),
        ('h = Dim("height")\nf(n, x, p, dynamic_shapes=({0: b},))', "({0: b, 2: h},)"),
        ('f(n, x, p, dynamic_shapes=[("b", None, None, None)])', '("b", None, "height", None)'),
    ],
)
def test_a_missing_axis_is_added_where_the_others_are(before, after):
    script = "from torch.onnx import export as f\n" + before
    assert after in scripts(script, symptoms=["frozen"], axes=FROZEN)[0]


@pytest.mark.parametrize(
    ("example", "larger"),
    [
        ("x = torch.randn(1, 3, 16, 16).to(device)", "x = torch.randn(2, 3, 16, 16).to(device)"),
        ("B = 1\nx = (torch.randint(0, 9, (B, 1)),)", "B = 2\n"),
        ("shape = 1, 3\nx = torch.zeros(*shape)", "shape = 2, 3\n"),
        ('p.add_argument("--batch-size", default=1)\nx = torch.ones(a.batch_size)', "default=2"),
        ("x = load_image()", "export(n, torch.cat([x] * 2), p"),
        ("x = tuple(map(f, shapes))", "export(n, tuple(torch.cat([each] * 2) for each in x), p"),
    ],
)
def test_an_example_of_one_sample_is_enlarged_where_it_is_made(example, larger):
    script = f"{example}\ntorch.onnx.export(n, x, p, dynamic_axes={{'x': [0]}}, dynamo=True)"
    assert larger in scripts(script, symptoms=["frozen"], axes=[BATCH.but(frozen_at=1)])[0]


@pytest.mark.parametrize(
    ("given", "forms"),
    [("[0]", ["None", "{'x': {2: 'height'}}"]), ("[2]", ["{'x': {2: 'height'}}"])],
)
def test_each_branch_of_a_conditional_gets_the_axis_in_turn(given, forms):
    script = f"torch.onnx.export(n, x, p, dynamic_axes=None if size else {{'x': {given}}})"
    found = scripts(script, symptoms=["frozen"], axes=FROZEN)
    assert [re.search("axes=(.*) if", each)[1] for each in found[: len(forms)]] == forms


def test_a_repositorys_own_to_onnx_is_not_taken_for_lightnings():
    script = "def to_onnx(self, p):\n    torch.onnx.export(self, x, p%s)\nn.to_onnx(p)"
    found = scripts(script % "", symptoms=["export"], output=ADDED_IN_16)
    assert found[0] == script % ", opset_version=16"
    assert all(each.endswith("n.to_onnx(p)") for each in found)


def test_the_example_is_enlarged_only_along_an_axis_that_fails():
    axes = [BATCH, HEIGHT.but(fails=True)]
    assert not any("randn(2" in text for text in scripts(EXPORT % "1, 3, 8, 8", axes=axes))


def test_a_module_that_an_edit_needs_is_imported_after_the_preamble():
    preamble = '"""Doc."""\nfrom __future__ import annotations\n'
    code = "@cache\ndef forward(x):\n    if x.shape != s: x = f(x)\n"
    [edit] = proposal(File(path="net.py", text=preamble + code, blamed=[5])).candidates
    assert edit.texts["net.py"].startswith(f"{preamble}import torch\n@cache\n")
    assert edit.needs_code


ADDED_IN_16 = "UnsupportedOperatorError: Support for this operator was added in version 16"
UNSUPPORTED = "torch.onnx.errors.UnsupportedOperatorError: 'aten::asinh'"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch.onnx.export(n, x, p, True, False, t, i, o, e, 11)", "e, 16)"),
        ("import torch.onnx as o\nOPSET = 11\no.export(n, x, p, opset_version=OPSET)", "= 16\n"),
        ("def run(v=11):\n  torch.onnx.export(n, x, p, opset_version=v)\nrun(12)", "run(16)"),
        ('k = {}\nk["opset_version"] = 11\ntorch.onnx.export(n, x, p, **k)', '"] = 16\n'),
        ("model.to_onnx(p, x)", "(p, x, opset_version=16)"),
    ],
)
def test_the_opset_is_the_one_that_the_exporter_names(before, after):
    assert after in scripts(before, symptoms=["export"], output=ADDED_IN_16)[0]


def test_a_value_that_the_command_gives_is_changed_there():
    text = "import torch\np.add_argument('--opset')\ntorch.onnx.export(n, opset_version=a.opset)"
    command = "python e.py --opset 11"
    config = File(path="trtbot.yml", text=f"export: {command}\n")
    clues = {"symptoms": ["export"], "output": ADDED_IN_16, "command": command, "config": config}
    first = proposal(File(path="e.py", text=text), **clues).candidates[0]
    assert first.texts == {"trtbot.yml": "export: python e.py --opset 16\n"}


def test_only_the_failing_models_call_is_edited_and_the_layout_stays():
    def script(*more):
        lines = ["\ufeffimport torch", "torch.onnx.export(a, x, 'other.onnx')"]
        lines += ["torch.onnx.export(", "\tb,", "\tx,", "\t'out/m.onnx',  # ships", *more, ")", ""]
        return "\r\n".join(lines)

    found = proposal(File(path="e.py", text=script()), symptoms=["export"], output=UNSUPPORTED)
    assert found.candidates[0].texts["e.py"] == script("\tdynamo=True,", "\texternal_data=False,")


def test_the_tracer_replaces_dynamo_unless_the_model_branches_on_data():
    script = 'torch.onnx.export(n, x, p, dynamic_shapes=[{0: "batch"}], dynamo=True)'
    clues = {"symptoms": ["export"], "axes": [BATCH]}
    assert scripts(script, output="torch.onnx.ConversionError", **clues) == [
        'torch.onnx.export(n, x, p, dynamic_axes={"x": {0: "batch"}}, dynamo=False)'
    ]
    assert scripts(script, output="torch.onnx.ExportError: data-dependent", **clues) == []
    masked = {"output": "torch.onnx.ExportError: data-dependent"}
    assert "dynamo=False" in scripts(script, base_by_dynamo=False, **masked, **clues)[0]
    assert scripts(script, output="FileNotFoundError: weights.pt", **clues) == []


def test_folding_is_turned_on_for_a_rejected_graph_and_off_where_it_fails():
    script = "torch.onnx.export(n, x, p, do_constant_folding=%s)"
    assert scripts(script % False, symptoms=["rejected"])[0] == script % True
    failed = {"symptoms": ["export"], "output": "_C._jit_pass_onnx_constant_fold("}
    assert scripts(script % True, **failed)[0] == script % False


def test_the_rewrite_follows_the_last_write_of_the_model():
    text = (
        "import onnx\ndef main(p):\n\ttorch.onnx.export(n, x, p)\n\tonnx.save(simple, p)  # done\n"
    )
    step = GraphRewrite(title="Rewrite", cost="", tensorrt="8.6")
    file = File(path="e.py", text="import torch\n" + text)
    first = proposal(file, symptoms=["rejected"], rewrite=step).candidates[0]
    words = "'trtbot', 'rewrite', p, '-o', p, '--tensorrt', '8.6'".replace("'", '"')
    run = f"\tsubprocess.run([{words}], check=True)\n"
    assert first.texts["e.py"] == f"import subprocess\n{file.text}{run}"


def test_a_file_that_cannot_be_parsed_is_named_and_the_others_are_searched():
    good = File(path="net.py", text=forward("n = int(x.shape[0])"), blamed=[5])
    deep = File(path="deep.py", text="x = " + " + ".join("1" * 900))
    found = proposal(File(path="bad.py", text="x = 1\ndef f(:\n"), deep, good)
    assert "line 2" in found.unparsed["bad.py"]
    assert "nested" in found.unparsed["deep.py"]
    assert len(found.candidates) == 1
