"""``trtbot check`` as a user runs it."""

import json
import os
import pty
import subprocess
from xml.etree import ElementTree

import pytest

from tests.support.programs import TRTBOT
from tests.support.repository import (
    BATCH,
    assert_quiet,
    by_id,
    having,
    healthy,
    invoke,
    model,
    only_failure,
)
from trt_runner.backends.gpu import find_gpu

BROKEN = model(
    "g (float[batch, 16] x) => (float[batch, 32] y) {[noise] h = Foo(x) y = Concat<axis=1>(h, h)}"
)
without_gpu = pytest.mark.skipif(find_gpu() is not None, reason="this machine has a GPU")


@pytest.mark.slow
def test_each_format_has_only_the_report_on_standard_output(repo):
    repo.holding(healthy(), dims=BATCH).commit().write("m.onnx", BROKEN)
    runs = {"json": repo.command("--base", "main", "--format", "json")}
    for form in ("text", "markdown", "junit", "html"):
        runs[form] = repo.invoke("--base", "main", "--format", form)

    assert {run.returncode for run in runs.values()} == {1}
    assert all("Foo" in run.stdout and "trtbot: " not in run.stdout for run in runs.values())
    assert "trtbot: head: m/coverage/fp32\n" in runs["json"].stderr
    assert ElementTree.fromstring(runs["junit"].stdout).find(".//failure") is not None
    report = json.loads(runs["json"].stdout)
    assert (report["schema"], report["environment"]["backend"]) == (1, "tensorrt-rtx")
    assert report["base"] == repo.git("rev-parse", "main").strip()
    for result in report["results"]:
        assert result.keys() >= {"id", "model", "suite", "status", "evidence", "change", "message"}


def test_base_means_the_merge_base(repo):
    repo.holding(BROKEN, dims=BATCH).commit().git("checkout", "--quiet", "-b", "feature")
    repo.git("checkout", "--quiet", "main")
    repo.write("m.onnx", healthy()).commit().git("checkout", "--quiet", "feature")
    assert only_failure(repo.check("main")).change == "unchanged"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--base", "nowhere"], 2, "nowhere"),
        (["--suite", "speed"], 2, "speed"),
        (["--model", "other"], 2, "There is no model other"),
        (["--target", "other"], 2, "There is no target 'other'"),
        (["missing.onnx"], 2, "does not exist"),
        pytest.param(["--backend", "tensorrt"], 3, "tensorrt", marks=without_gpu),
    ],
)
def test_what_cannot_be_done_gets_a_message_and_its_status(repo, arguments, status, said):
    run = repo.holding(healthy(), dims=BATCH).commit().invoke(*arguments)
    assert (run.returncode, run.stdout) == (status, "")
    assert said in run.stderr
    assert "Traceback" not in run.stderr


def test_a_broken_config_exits_with_2_and_names_the_line(repo):
    run = repo.write("trtbot.yaml", "models:\n  m:\n    path: [\n").invoke()
    assert run.returncode == 2
    assert "trtbot.yaml:4" in run.stderr


@without_gpu
def test_a_gpu_target_never_passes_without_a_gpu(repo):
    targets = {"l4": {"gpu": True}, "quick": {"backend": "ort-cpu"}}
    repo.holding(healthy(), {"targets": targets}, dims=BATCH)
    assert repo.check().target == "quick"
    run = repo.invoke("--target", "l4")
    assert run.returncode == 3
    assert "this machine has no GPU" in run.stderr


def test_one_file_outside_any_repository(tmp_path):
    (tmp_path / "modèle 1.onnx").write_bytes(healthy().SerializeToString())
    run = invoke("check", tmp_path / "modèle 1.onnx", "--format=json")
    assert run.returncode == 0
    assert {result["model"] for result in json.loads(run.stdout)["results"]} == {"modèle 1"}


def test_a_folder_with_its_own_config_is_checked_alone(repo):
    repo.write("other.onnx", BROKEN).write("part/m.onnx", healthy())
    repo.write("part/trtbot.yml", "models: {m: {path: m.onnx, dims: {batch: 2}}}").commit()
    run = repo.write("part/m.onnx", BROKEN).invoke("part", "--base", "main", "--format=json")
    results = json.loads(run.stdout)["results"]
    assert {result["model"] for result in results} == {"m"}
    assert [r["base"]["status"] for r in results if r["change"] == "regressed"] == ["passed"]


def test_a_repository_with_no_models_passes_with_nothing_to_say(repo):
    report = repo.write("README.md", "Hello").commit().check("main")
    assert (report.results, report.exit_status, report.newsworthy) == ([], 0, False)


def test_a_first_config_is_compared_with_the_model_that_was_found_before(repo):
    repo.write("model.onnx", BROKEN).commit()
    repo.write(".github/trtbot.yml", "models: {encoder: {path: model.onnx, dims: {batch: 2}}}")
    report = repo.check("main")
    assert (only_failure(report).change, report.notes) == ("unchanged", [])


def test_a_dropped_model_is_removed_and_the_report_says_so(repo):
    repo.write("a.onnx", healthy()).write("b.onnx", healthy(1)).commit().git(
        "rm", "--quiet", "b.onnx"
    )
    report = repo.check("main")
    *removed, lowered = (result for result in report.results if result.model == "b")
    assert {result.change for result in removed} == {"removed"}
    assert lowered.blocks and "`models.b` is no longer checked" in lowered.message


def test_exports_run_for_both_sides_and_leave_the_tree_as_it_was(repo):
    repo.write("source", healthy()).write(".gitignore", "*.onnx\ncheckpoint\n").write(
        "checkpoint", ""
    )
    repo.configure(
        export="cat checkpoint source > m.onnx && echo done > trace", dims=BATCH
    ).commit()
    repo.write("source", BROKEN).write("m.onnx", "stale")
    before = repo.git("status", "--porcelain", "--ignored")

    failure = only_failure(repo.check("main"))

    assert (failure.change, failure.base.status) == ("regressed", "passed")
    assert repo.git("status", "--porcelain", "--ignored") == before
    assert (repo.root / "m.onnx").read_text() == "stale"


def test_a_failing_export_is_heads_regression_and_no_obstacle_on_base(repo):
    repo.write("source", healthy()).configure(export="cp source m.onnx", dims=BATCH).commit()
    repo.configure(export="echo no such module >&2; exit 4", dims=BATCH)
    failure = only_failure(repo.check("main"))
    assert "exited with status 4" in failure.message
    assert failure.message.endswith("no such module")

    report = repo.commit().configure(export="cp source m.onnx", dims=BATCH).check("main")
    assert_quiet(report)
    assert by_id(report, "m/load/file").change == "fixed"


def test_rules_show_their_reason_and_a_skipped_step_does_not_run(repo):
    rules = [{"match": "m/coverage", "action": "skip", "reason": "Needs our plugin"}]
    report = repo.holding(BROKEN, {"rules": rules}, dims=BATCH).check()
    assert {result.rule.reason for result in having(report, "skipped")} == {"Needs our plugin"}
    assert "head: m/coverage/fp32" not in repo.steps
    assert report.exit_status == 0


@pytest.mark.slow
def test_a_terminal_gets_a_live_display(repo):
    ours, theirs = pty.openpty()
    repo.holding(healthy(), {"suites": ["contract"]}, dims=BATCH)
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [TRTBOT, "check"], cwd=repo.root, stdout=subprocess.DEVNULL, stderr=theirs, env=environment
    ):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert b"\x1b[2K" in shown
    assert b"trtbot: head" not in shown
