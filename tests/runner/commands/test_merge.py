"""``trtbot check --merge``."""

from tests.support import ranker
from tests.support.repository import BATCH, assert_quiet, healthy
from trt_ci.render.formats import render


def test_a_fix_lands_on_the_working_trees_lines(repo):
    for name, content in ranker.files().items():
        repo.write(f"ads/{name}", content)
    padded = "# One\n# Two\n" + ranker.config()
    repo.write("ads/trtbot.yml", padded).commit().git("branch", "topic")
    repo.write("ads/trtbot.yml", f"# Main's\n{padded}").commit().git("checkout", "-q", "topic")
    repo.write("ads/trtbot.yml", "# One\n# Two\n" + ranker.config(longest=600))
    ended = repo.invoke("ads", "--base", "main", "--merge", "--suite", "shapes", "--fix")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    fixed = "# One\n# Two\n" + ranker.config(longest=ranker.LONGEST)
    assert (repo.root / "ads/trtbot.yml").read_text() == fixed


def test_with_a_conflict_it_checks_the_working_tree_and_says_so(repo):
    fork_point = repo.write("a", "old").commit().git("rev-parse", "HEAD").strip()
    tip = repo.write("a", "main").commit().git("rev-parse", "HEAD").strip()
    repo.git("checkout", "-q", fork_point)
    report = repo.write("a", "mine").check("main", merge=True)
    assert (report.head, report.base, report.base_tip) == (None, fork_point, tip)
    assert f"The working tree against `{fork_point[:7]}`" in render(report, "markdown")
    assert "conflicts with its base" in report.notes[0].message


def test_it_needs_a_base_that_still_has_the_project(repo):
    ended = repo.invoke("--merge")
    assert (ended.returncode, "--merge needs --base" in ended.stderr) == (2, True)
    repo.write("ads/trtbot.yml", "suites: [shapes]\n").commit().git("branch", "topic")
    repo.git("mv", "ads", "promo")
    repo.commit().git("checkout", "-q", "topic")
    ended = repo.invoke("ads", "--base", "main", "--merge")
    assert (ended.returncode, "main has moved or removed ads" in ended.stderr) == (2, True)


def test_the_merge_gets_the_working_trees_ignored_files(repo):
    repo.configure(export="cp weights m.onnx", dims=BATCH).write(".gitignore", "weights\n")
    repo.write("weights", healthy()).commit().git("branch", "topic")
    repo.write("README.md", "Words").commit().git("checkout", "-q", "topic")
    assert_quiet(repo.check("main", merge=True, suites=["load"]))
