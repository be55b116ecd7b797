import numpy as np
import pytest

from tests.support import cases
from tests.support.repository import assert_quiet, having, healthy, model, normal, only_failure
from trt_ci.acceptance import accept_all
from trt_ci.render.terminal import render_text
from trt_ci.results import Location, Node
from trt_runner.check.reporting import source_of

CONFIG = "models:\n  m:  # ours\n    path: m.onnx\n"
BATCH = "    dims:\n      batch: [1, 4, 8]\n"
RULE = "rules:\n  - match: m/coverage*\n    action: xfail\n    reason: Det\n"


@pytest.mark.parametrize(
    ("content", "before", "after"),
    [
        (
            cases.positions_short_of_max(True),
            BATCH + "      seq: [1, 16,  64] # tokens\n",
            BATCH + "      seq: [1, 16,  32] # tokens\n",
        ),
        (
            cases.skip_needs_even_size(True),
            "    dims:\n      height: [16, 32, 65]\n      width: 32\n",
            "    dims:\n      height: {min: 16, opt: 32, max: 64, multiple_of: 2}\n      width: "
            "32\n",
        ),
        (healthy(), "", "    dims:\n      batch: [1, 2, 4]\n"),
        (
            cases.shape_tensor_input(True),
            "",
            "    inputs:\n      target_size:\n        range: [1, 4]\n",
        ),
        (
            cases.fp16_norm_overflow(True),
            "    precisions: fp16\n" + BATCH,
            "    precisions: fp16\n"
            + BATCH
            + "    keep_fp32: [norm_square, variance, pad, spread]\n",
        ),
        (healthy(), BATCH + RULE, BATCH),
        (healthy(), BATCH.replace("batch", "bacth"), BATCH),
        (
            healthy(),
            BATCH.replace("dims", "Dims") + "    precison: fp32\n",
            BATCH + "    precisions: fp32\n",
        ),
    ],
    ids=[
        "narrow",
        "multiple",
        "dims",
        "shape input",
        "keep_fp32",
        "stale xfail",
        "dim",
        "misspelled",
    ],
)
def test_fix_applies_what_was_verified(repo, content, before, after):
    repo.write("m.onnx", content).write("trtbot.yml", CONFIG + before)
    assert_quiet(repo.check(fix=True))
    assert (repo.root / "trtbot.yml").read_text() == CONFIG + after


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_suggestion_says_what_it_gives_up_and_a_fix_keeps_the_encoding(repo, encoding):
    text = (CONFIG + BATCH + "      seq: [1, 16, 64]\n").replace("\n", "\r\n")
    repo.write("m.onnx", cases.positions_short_of_max(True)).write(
        "trtbot.yml", text.encode(encoding)
    )
    report = repo.check()
    [suggestion] = report.suggestions
    assert (suggestion.start_line, suggestion.end_line, suggestion.verified) == (6, 6, True)
    assert (suggestion.replacement, suggestion.evidence) == ("      seq: [1, 16, 32]", "built")
    assert suggestion.cost.startswith("The proper fix is")
    assert only_failure(report).location == Location(path="trtbot.yml", line=2)

    assert repo.invoke("--fix").returncode == 0
    assert (repo.root / "trtbot.yml").read_bytes() == text.replace("64", "32").encode(encoding)


def test_an_interface_change_is_accepted_and_never_fixed_by_a_rule(repo):
    repo.write("m.onnx", cases.input_renamed(False)).write("trtbot.yml", CONFIG + BATCH).commit()
    report = repo.write("m.onnx", cases.input_renamed(True)).check("main", fix=True)
    assert report.exit_status == 1 and (repo.root / "trtbot.yml").read_text() == CONFIG + BATCH
    report = repo.check("main", accept=True)
    assert [result.id for result in having(report, "xfailed")] == [
        "m/contract/input/images/renamed"
    ]
    assert report.exit_status == 0


def test_a_candidate_that_does_not_fix_the_failure_is_not_offered(repo):
    dims = "    dims:\n      bacth: [1, 4, 8]\n      width: [1, 2, 3]\n"
    report = repo.write("m.onnx", healthy()).write("trtbot.yml", CONFIG + dims).check()
    assert any(step.startswith("verifying a fix") for step in repo.steps)
    assert report.suggestions == []


def test_a_candidate_that_breaks_something_else_is_not_offered(repo):
    np.savez(repo.root / "real.npz", x=normal(2, 48, 8))
    config = CONFIG + BATCH + "      seq: [1, 16, 64]\n    samples: real.npz\n"
    report = (
        repo.write("m.onnx", cases.positions_short_of_max(True)).write("trtbot.yml", config).check()
    )
    assert "verifying a fix: Narrow seq to 1–32" in repo.steps
    assert report.suggestions == []


FILES = ("net/model.py", "model.py", "linear.py", "src/ours/layers.py")


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (
            ["/home/a/repo/net/model.py", "/usr/lib/python3.11/site-packages/torch/nn/linear.py"],
            "net/model.py",
        ),
        (["/ci/model.py", "C:\\Users\\a\\repo\\net\\model.py"], "net/model.py"),
        (
            ["/ci/model.py", "/venv/lib/python3.12/site-packages/ours/layers.py"],
            "src/ours/layers.py",
        ),
        (["./ours/layers.py"], "src/ours/layers.py"),
        (["/somewhere/else.py"], None),
    ],
)
def test_the_innermost_frame_inside_the_repository_is_the_source(frames, expected):
    node = Node(name="n", operator="Det", frames=[Location(path=path, line=7) for path in frames])
    assert source_of(node, FILES) == (expected and Location(path=expected, line=7))


def test_a_model_that_is_expected_not_to_build_is_never_said_to_be_built(repo):
    text = "g (float[2, 8000] %s) => (float[2, 5000] y) { y, i = TopK(%s, k) }"
    rules = {"rules": [{"match": "m/coverage", "action": "xfail", "reason": "Known."}]}
    repo.holding(model(text % ("x", "x"), k=[5000]), rules).commit()
    suites = ["load", "contract", "coverage"]
    assert "no engine built" in render_text(repo.check(suites=suites))

    report = repo.write("m.onnx", model(text % ("z", "z"), k=[5000])).check("main", suites=suites)
    assert "no engine built" in render_text(accept_all(report, "me"))


def test_verifying_keep_fp32_repeats_only_the_steps_that_convert(repo):
    text = """g (float[batch, 8] x) => (float[batch, 8] y) {
        h = Mul(x, big) square = Mul(h, h) y = Sqrt(square)
    }"""
    repo.write("m.onnx", model(text, big=1e3))
    report = repo.write("trtbot.yml", CONFIG + BATCH + "    precisions: [fp32, fp16]\n").check()
    assert "keep_fp32" in report.suggestions[0].replacement
    start = next(n for n, step in enumerate(repo.steps) if step.startswith("verifying"))
    again = set(repo.steps[start + 1 :])
    assert {"head: m/accuracy/fp16/build", "head: m/accuracy/fp16/estimate"} <= again
    assert not {step for step in again if "/coverage" in step or "/shapes" in step}


@pytest.mark.parametrize(("after_the_fix", "offered"), [("table", True), ("broken", False)])
def test_a_fix_is_tried_through_an_export_that_reads_what_it_edits(repo, after_the_fix, offered):
    text = """g (float[batch, 4] x) => (float[batch, 4] y) {
        n = Shape<end=1>(x) t = Slice(w, z, n) y = Add(x, t)}"""
    repo.write("table", model(text, w=normal(16, 4), z=[0])).write("broken", "no model")
    repo.write("e.sh", f"grep -q 32 trtbot.yml && cp table m.onnx || cp {after_the_fix} m.onnx")
    config = "models:\n  m:\n    path: m.onnx\n    export: sh e.sh\n    dims: {batch: [1, 4, 32]}\n"

    report = (
        repo.write("trtbot.yml", config)
        .write("README", "")
        .commit()
        .check(suites=["shapes"], backend="ort-cpu")
    )
    assert report.exit_status == 1 and bool(report.suggestions) == offered


def test_a_triton_config_that_is_not_utf_8_gets_its_verdict_and_no_fix(repo):
    text = 'backend: "tensorrt" max_batch_size: 64 # é\n'
    text += 'input { name: "x" data_type: TYPE_FP32 dims: 16 }'
    repo.holding(healthy(), dims={"batch": [1, 4, 8]}, triton="config.pbtxt")
    static = {"suites": ["contract"], "backend": "ort-cpu"}
    assert repo.write("config.pbtxt", text).commit().check(**static).suggestions
    report = repo.write("config.pbtxt", text.encode("latin-1")).check(**static)
    assert (only_failure(report).id, report.suggestions) == ("m/contract/triton/batch", [])
