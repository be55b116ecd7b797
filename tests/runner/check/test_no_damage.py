"""A check damages neither the cache nor the user's files, whatever happens meanwhile."""

import os
import signal
import subprocess

import pytest

from tests.support.exports import MODELS, exporting
from tests.support.processes import eventually
from tests.support.programs import TRTBOT
from tests.support.repository import BATCH, model, normal, only_failure
from trt_ci.errors import TrtbotError
from trt_runner.check.local import LocalCheck

TABLE = model(
    """g (float[batch, 4] x) => (float[batch, 4] y) {
        n = Shape<end=1>(x) t = Slice(w, z, n) y = Add(x, t)}""",
    w=normal(16, 4),
    z=[0],
)
CONFIG = "models:\n  m:\n    path: m.onnx\n    dims:\n      batch: [1, 4, 32]\n"


def meanwhile(repo, tmp_path, action, **options):
    """A check during whose first step on head ``action`` happens."""
    pending = [action]

    def progress(step):
        if step.startswith("head:") and pending:
            pending.pop()()

    (tmp_path / "meanwhile").mkdir()
    return LocalCheck(repo.root, None, tmp_path / "meanwhile", progress, **options)


def test_a_model_that_changes_during_a_check_is_not_cached_under_its_old_key(repo, tmp_path):
    repo.holding(MODELS["broken"], dims=BATCH)
    check = meanwhile(
        repo, tmp_path, lambda: repo.write("m.onnx", MODELS["good"]), suites=["coverage"]
    )
    with pytest.raises(TrtbotError, match=r"m\.onnx changed during the check"):
        check.run()

    assert (
        "3840"
        in only_failure(repo.write("m.onnx", MODELS["broken"]).check(suites=["coverage"])).message
    )


def test_a_fix_keeps_an_edit_made_meanwhile_and_the_files_link_and_mode(repo, tmp_path):
    repo.write("m.onnx", TABLE).write("real.yml", CONFIG)
    (repo.root / "trtbot.yml").symlink_to("real.yml")
    (repo.root / "real.yml").chmod(0o640)
    edited = f"# The sizes that we deploy\n{CONFIG}"

    check = meanwhile(repo, tmp_path, lambda: repo.write("real.yml", edited), suites=["shapes"])
    assert check.run_and_fix().exit_status == 0
    assert (repo.root / "real.yml").read_text() == edited.replace("32]", "16]")
    assert (repo.root / "trtbot.yml").is_symlink()
    assert (repo.root / "real.yml").stat().st_mode & 0o777 == 0o640


def test_a_fix_that_cannot_be_written_whole_leaves_the_file_as_it_was(repo, monkeypatch):
    def full(handle):
        raise OSError(28, "No space left on device")

    repo.write("m.onnx", TABLE).write("trtbot.yml", CONFIG)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TrtbotError, match="No space left"):
        repo.check(fix=True, suites=["shapes"])
    assert (repo.root / "trtbot.yml").read_text() == CONFIG
    assert sorted(file.name for file in repo.root.iterdir()) == [".git", "m.onnx", "trtbot.yml"]


def test_formatters_run_where_there_is_no_model(repo):
    repo.write(
        "trtbot.yml", "formatters: [{name: tidy, run: sed -i s/teh/the/ notes.txt}]"
    ).commit()
    report = repo.write("notes.txt", "teh end\n").commit().check("HEAD~")
    assert [suggestion.replacement for suggestion in report.suggestions] == ["the end"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_during_an_export_leaves_nothing_behind(repo, tmp_path, number):
    exporting(repo, f"touch {tmp_path}/began; sleep 600").commit()
    (temporary := tmp_path / "temporary").mkdir()
    env = os.environ | {"TMPDIR": str(temporary)}
    # A shell makes its background jobs ignore SIGINT, and their children with them.
    command = ["env", "--default-signal", TRTBOT, "check", "--base", "main"]
    with subprocess.Popen(command, cwd=repo.root, env=env) as check:
        try:
            eventually((tmp_path / "began").exists)
            check.send_signal(number)
            assert check.wait(60) == 128 + number
        finally:
            check.kill()
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("merge", [False, True])
def test_uncommitted_changes_are_not_passed_off_as_the_commit(repo, merge):
    repo.write("a", "old").commit().git("branch", "topic")
    repo.write("b", "main").commit().git("checkout", "-q", "topic")
    head = repo.write("a", "committed").commit().git("rev-parse", "HEAD").strip()
    assert repo.write("untracked", "").check("main", merge=merge).head == head
    assert repo.write("a", "edited").check("main", merge=merge).head is None
    assert repo.check().head is None
