"""What was not checked is not green."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.exports import MODELS, exporting
from tests.support.repository import BATCH, Repository, assert_quiet, by_id, only_failure

pytestmark = pytest.mark.slow

QUICK = {"suites": ["load", "contract"], "backend": "ort-cpu"}
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"
OWN_BUGS = {
    "exits": "echo a bug; exit 1",
    "writes nothing": "true",
    "writes an empty file": ": > m.onnx",
    "writes half": "head -c 50 good > m.onnx",
    "writes and then exits": "cp good m.onnx; exit 1",
}
BAD_LUCK = {
    "is killed": "kill -9 $$",
    "has a child killed": "sh -c 'kill -9 $$'; exit $?",
    "has a recipe killed": "printf 'a:\\n\\tkill -9 $$$$' | make -f -",
    "fills the disk": "cp good /dev/full",
    "meets a file size limit": "ulimit -f 0; cp good m.onnx",
    "has a pointer": "cp pointer m.onnx",
    "cannot fetch": None,
}
WORKS = {name: f"cp {name} m.onnx" for name in ("good", "other", "renamed")}
EXPORTS = WORKS | OWN_BUGS | BAD_LUCK


def scripts(state):
    return {
        "export.sh": EXPORTS[state] or WORKS["good"],
        "fetch.sh": str(bool(EXPORTS[state])).lower(),
    }


def change(repo, base, head, **more):
    top = {"prepare": "sh fetch.sh", **more.pop("top", {})}
    exporting(repo, "sh export.sh", top, scripts(base) | {"pointer": POINTER}, **more).commit()
    for name, script in scripts(head).items():
        repo.write(name, script)
    return repo


@settings(
    max_examples=int(os.environ.get("TRTBOT_TEST_TRUST_EXAMPLES", 25)),
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    base=st.sampled_from(list(EXPORTS)),
    head=st.sampled_from(list(WORKS)) | st.sampled_from(list(EXPORTS)),
    cached=st.booleans(),
    left_over=st.sampled_from([None, "m.onnx", "build/m.onnx"]),
)
def test_green_means_that_head_was_checked_and_compared(tmp_path, base, head, cached, left_over):
    """The examples share one cache, so each also meets what the others left in it."""
    repo = Repository(Path(tempfile.mkdtemp(dir=tmp_path)))
    change(repo, base, head, depends_on=["export.sh", *MODELS] if cached else [])
    if left_over:
        repo.write(left_over, MODELS["good"])

    report = repo.check("main", **QUICK)

    same_interface = (base == "renamed") == (head == "renamed")
    repaired = base in OWN_BUGS and head in WORKS
    healthy = repaired or (base in WORKS and head in WORKS and same_interface)
    assert (report.exit_status == 0) == healthy, [r.message for r in report.results]
    assert any("not compared" in note.message for note in report.notes) == repaired


def test_an_export_that_fails_on_both_sides_could_not_be_done_unless_a_rule_says_so(repo):
    report = change(repo, "exits", "exits").check("main", **QUICK)
    assert report.exit_status == 3 and "a bug" in by_id(report, "m/load/export").message

    rules = [{"match": "m/load", "action": "xfail", "reason": "Being rewritten"}]
    assert (
        change(repo, "exits", "exits", top={"rules": rules}).check("main", **QUICK).exit_status == 0
    )


def test_a_base_that_fails_once_by_chance_is_still_compared(repo, tmp_path):
    exporting(repo, f"mkdir {tmp_path}/tried && exit 1; cp good m.onnx").commit()
    assert exporting(repo, "cp renamed m.onnx").check("main", **QUICK).exit_status == 1


def test_a_base_that_hangs_could_not_be_done_unless_a_rule_says_so(repo, monkeypatch):
    monkeypatch.setattr("trt_runner.workspace.shell.time_limit", lambda: 1)
    exporting(repo, "sleep 60").commit()
    rules = [{"match": "m/load/base", "action": "xfail", "reason": "It hangs"}]
    report = exporting(repo, "cp renamed m.onnx", {"rules": rules}).check(
        "main", accept=True, **QUICK
    )
    excused = by_id(report, "m/load/base")
    assert (excused.status, report.exit_status) == (
        "xfailed",
        0,
    ) and "time limit" in excused.message


def test_a_branch_older_than_the_config_is_checked_with_the_base_branchs(repo):
    repo.write("source", MODELS["good"]).write(".gitignore", "m.onnx").commit().git("branch", "old")
    repo.configure(export="cp source m.onnx", dims=BATCH).commit().git("switch", "old")

    report = repo.write("source", MODELS["renamed"]).check("main", **QUICK)
    assert only_failure(report).id == "m/contract/input/x/renamed" and not report.suggestions
    assert "older than trtbot.yml" in report.notes[0].message


@pytest.mark.parametrize(
    ("before", "after", "tracked", "detail", "status"),
    [
        ("cp good m.onnx", "cp broken elsewhere", "good", "written", "failed"),
        ("true", "true", "good", "written", "warned"),
        ("cp good m.onnx", "cp other m.onnx", "good", "tracked", "warned"),
        ("cp good m.onnx", "cp good m.onnx", "broken", "tracked", "failed"),
    ],
)
def test_a_committed_model_that_is_not_the_exports_is_reported(
    repo, before, after, tracked, detail, status
):
    exporting(repo, before, files={".gitignore": "", "m.onnx": MODELS["good"]}).commit()
    exporting(repo, after, files={".gitignore": "", "m.onnx": MODELS[tracked]})

    result = by_id(repo.check("main", **QUICK), f"m/load/{detail}")
    assert result.status == status and "m.onnx" in result.message


def test_names_and_metadata_are_no_substance(repo):
    script = """
import onnx
model = onnx.load("good")
model.producer_version, model.graph.node[0].name = "next", "renamed"
model.graph.node[0].output[0] = model.graph.node[1].input[0] = "values"
onnx.save(model, "m.onnx")"""
    files = {".gitignore": "", "m.onnx": MODELS["good"], "e.py": script}
    assert_quiet(exporting(repo, "python e.py", files=files).commit().check(**QUICK))


def test_a_full_disk_under_heads_export_is_no_regression(repo):
    report = change(repo, "good", "fills the disk").check("main", **QUICK)
    assert report.exit_status == 3 and "disk is full" in by_id(report, "m/load/export").message


def test_a_base_that_fails_on_what_head_succeeds_with_was_not_repaired(repo):
    """As when a download fails twice. Only base's copy has that folder name."""
    exporting(repo, "case $PWD in */base*) exit 1;; esac; cp good m.onnx").commit()
    report = repo.write("README.md", "").check("main", **QUICK)
    assert (report.exit_status, by_id(report, "m/load/base").status) == (3, "error")


def test_an_export_that_makes_do_with_a_pointer_is_not_green(repo):
    report = exporting(repo, "cat pointer; cp good m.onnx", files={"pointer": POINTER}).check(
        **QUICK
    )
    assert (
        report.exit_status == 3 and "pointer in pointer" in by_id(report, "m/load/export").message
    )
