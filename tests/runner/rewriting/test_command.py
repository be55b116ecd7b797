"""``trtbot rewrite``: what it writes, where, and what it says."""

import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest

from tests.support.repository import healthy, invoke, model, normal
from tests.support.rewriting import answers, tokens


@pytest.fixture
def rewrite(repo):
    with mock.patch("trt_runner.commands.rewrite.command.exit_on_signals"):
        yield lambda *words: invoke("rewrite", *words, cwd=repo.root)


def names_in(repo):
    return sorted(path.name for path in repo.root.iterdir())


def fused():
    nodes = """[wide] h = MatMul(x, up) [act] a = com.microsoft.BiasGelu(h, bias)
        [narrow] y = MatMul(a, down)"""
    net = tokens(nodes, up=normal(16, 128), down=normal(128, 16), bias=normal(128))
    for node in net.graph.node:
        if not node.domain:
            node.ClearField("domain")
        node.doc_string = f"about {node.name}"
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=f"in {node.name}")
    net.metadata_props.add(key="labels", value="cat,dog")
    return net


def test_a_model_is_rewritten_in_place_at_its_configs_sizes(repo, rewrite):
    net = fused()
    repo.holding(net, dims={"batch": [2, 3, 5], "seq": [4, 9, 20]})
    (repo.root / "m.onnx").chmod(0o750)
    done = rewrite("m.onnx", "-o", "m.onnx")
    assert done.returncode == 0
    assert "fused-gelu: Write a fused Gelu in standard operators, at act (BiasGelu)." in done.stdout
    assert "builds it for batch 2–5, seq 4–20." in done.stdout
    assert "batch=1,seq=1;" in done.stdout and "batch=5,seq=20" in done.stdout
    out = onnx.load(repo.root / "m.onnx")
    assert (out.graph.node[0], out.graph.node[-1]) == (net.graph.node[0], net.graph.node[-1])
    assert out.graph.node[-2].name == "act"
    assert {node.metadata_props[0].value for node in out.graph.node[1:-1]} == {"in act"}
    assert (out.metadata_props, out.graph.initializer) == (
        net.metadata_props,
        net.graph.initializer,
    )
    assert (repo.root / "m.onnx").stat().st_mode & 0o777 == 0o750
    assert names_in(repo) == [".git", "m.onnx", "trtbot.yml"]
    assert "needs no rewrite" in rewrite("m.onnx", "-o", "m.onnx").stdout


def test_a_healthy_model_is_copied_byte_for_byte(repo, rewrite):
    repo.write("m.onnx", healthy())
    done = rewrite("m.onnx", "-o", "out.onnx")
    assert done.returncode == 0 and "which trtbot guessed" in done.stdout
    assert (repo.root / "out.onnx").read_bytes() == (repo.root / "m.onnx").read_bytes()


@pytest.mark.parametrize(
    ("out", "location", "files"),
    [
        ("models/out.onnx", "weights", 1),
        ("out.onnx", "models/weights", 1),
        ("other/out.onnx", "out.onnx.data", 2),
    ],
)
def test_external_data_is_shared_wherever_onnx_allows(repo, rewrite, out, location, files):
    for folder in ("models", "other"):
        (repo.root / folder).mkdir()
    source = repo.root / "models/m.onnx"
    onnx.save(fused(), source, save_as_external_data=True, location="weights", size_threshold=0)
    before = set(repo.root.rglob("*"))
    assert rewrite("models/m.onnx", "-o", out).returncode == 0
    assert len(set(repo.root.rglob("*")) - before) == files
    written = onnx.load(repo.root / out, load_external_data=False)
    assert {tensor.external_data[0].value for tensor in written.graph.initializer} == {location}
    given = {"x": normal(2, 3, 16).astype("f")}
    both = (answers(onnx.load(file), given) for file in (repo.root / out, source))
    np.testing.assert_allclose(*both, atol=1e-5)
    assert "holds the weights" in rewrite("models/m.onnx", "-o", "models/weights").stderr


def test_what_is_left_is_named_and_an_earlier_output_stays(repo, rewrite):
    text = """g (uint8[batch, 3] x) => (float[3, batch] y) {
        t = Transpose(x) f = Cast<to = 1>(t) [crisp] y = acme.Sharpen(f) }"""
    repo.write("m.onnx", model(text, domains=', "acme": 1')).write("out.onnx", "earlier")
    done = rewrite("m.onnx", "-o", "out.onnx")
    assert done.returncode == 1 and "Left: TensorRT-RTX rejects node crisp" in done.stdout
    assert (repo.root / "out.onnx").read_text() == "earlier"


def test_a_random_model_is_compared_with_fixed_noise(rewriter):
    nodes = "n = RandomNormalLike(x) s = Add(x, n) y = com.microsoft.FastGelu(s)"
    assert "answers as the original does" in " ".join(rewriter(tokens(nodes)).basis)


def test_a_model_that_fails_at_the_guessed_sizes_gets_sizes_that_run(rewriter):
    text = """g (float[batch, seq] x) => (float[batch, 4] y) {
        h = MatMul(x, w) y = com.microsoft.FastGelu(h) }"""
    outcome = rewriter(model(text, domains=', "com.microsoft": 1', w=normal(48, 4)))
    assert outcome.file and "batch 1–4, seq 48" in outcome.basis[0]


def test_an_input_too_short_for_its_window_is_no_fault_of_the_node(rewriter):
    text = """g (float[batch, 1, samples] x) => (float[batch, 2, frames] y) {
        y = Conv<strides = [160]>(x, w) }"""
    outcome = rewriter(model(text, w=normal(2, 1, 512)))
    assert outcome.file and not outcome.applied, outcome.left


def test_sizes_that_leave_a_scan_empty_and_crash_onnx_runtime_are_avoided(rewriter):
    text = """g (float[batch, samples] x) => (float[batch, n, 1] y) {
        part = Slice(x, start, end, one) frames = Unsqueeze(part, two) first = ReduceMax(x, one)
        last, t = Scan(first, frames) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_output_axes = [1], body = b (float[batch, 1] s, float[batch, 1] p)
            => (float[batch, 1] sum, float[batch, 1] q) { sum = Add(s, p) q = Tanh(sum) }>
        y = com.microsoft.FastGelu(t) }"""
    net = model(text, domains=', "com.microsoft": 1', start=[200], end=[208], one=[1], two=[2])
    outcome = rewriter(net)
    assert outcome.file and [rule.id for rule in outcome.applied] == ["fused-gelu"], outcome.left


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["junk.onnx", "-o", "junk.onnx"], 1, "truncated or corrupt"),
        (["m.onnx", "-o", "nowhere/out.onnx"], 2, "there is no folder nowhere"),
        (["m.onnx", "-o", "out.onnx", "--tensorrt", "7.2"], 2, "not 7.2"),
        (["m.pt2", "-o", "out.onnx"], 2, "only ONNX models"),
    ],
)
def test_bad_input_changes_nothing(repo, rewrite, words, status, said):
    repo.write("m.onnx", fused()).write("junk.onnx", "junk").write("m.pt2", "program")
    done = rewrite(*words)
    assert done.returncode == status and said in done.stdout + done.stderr
    assert names_in(repo) == [".git", "junk.onnx", "m.onnx", "m.pt2"]
    assert (repo.root / "junk.onnx").read_text() == "junk"


def test_a_full_disk_leaves_the_model_as_it_was(repo, rewrite):
    repo.write("m.onnx", net := fused())
    with mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")):
        done = rewrite("m.onnx", "-o", "m.onnx")
    assert done.returncode == 3 and "No space left on device. It is as it was." in done.stderr
    assert onnx.load(repo.root / "m.onnx") == net
    assert names_in(repo) == [".git", "m.onnx"]


@pytest.mark.slow
def test_only_a_model_that_needs_a_rewrite_loads_the_rewriter():
    modules = "trt_runner.rewriting.worker.run, trt_runner.check.local, trt_runner.suites.worker"
    code = f"import sys, {modules}; sys.exit(bool({{'onnx_ir', 'onnxscript'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_model_that_runs_at_few_of_the_guessed_sizes_is_compared_at_its_own(rewriter):
    text = """g (float[batch, 3, h, w] x) => (float[n, batch, 2] y) {
        c = Conv(x, kernel) s = Squeeze(c, height) t = Transpose<perm = [2, 0, 1]>(s)
        y = com.microsoft.FastGelu(t) }"""
    net = model(text, domains=', "com.microsoft": 1', kernel=normal(2, 3, 32, 3), height=[2])
    outcome = rewriter(net)
    assert outcome.file and "batch=4,h=32," in outcome.basis[1], outcome


def test_unnamed_axes_stay_tied_at_the_sizes_that_run(rewriter):
    text = """g (float[?, ?] x, float[?, ?] mask, float[2, ?, 4] state) => (float[2, ?, 4] y) {
        m = Mul(x, mask) h = MatMul(m, w) s = Add(h, state) y = com.microsoft.FastGelu(s) }"""
    outcome = rewriter(model(text, domains=', "com.microsoft": 1', w=normal(48, 4)))
    assert outcome.file and "builds it for x:0 1–4, x:1 48." in outcome.basis[0], outcome
