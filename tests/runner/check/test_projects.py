"""Folders with a config of their own: none is passed over, and a moved one keeps its past."""

import json

import pytest

from tests.support.repository import BATCH, healthy, model
from trt_ci.errors import UsageError
from trt_runner.check.projects import former_project, require_all_checked
from trt_runner.workspace.git.local import checkout_base, working_tree

RENAMED_INPUT = model("g (float[batch, 16] z) => (float[batch, 16] y) {y = Tanh(z)}")


def config(*paths):
    models = {path.partition("/")[0].removesuffix(".onnx"): path for path in paths}
    return json.dumps({"models": {n: {"path": p, "dims": BATCH} for n, p in models.items()}})


def project(folder, content="model"):
    return {f"{folder}/trtbot.yml": config("m.onnx"), f"{folder}/m.onnx": content}


def holding(repo, files):
    repo.git("rm", "-rq", "--ignore-unmatch", ".")
    for name, content in files.items():
        repo.write(name, content)
    return repo.commit()


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (project("ads") | project("services/search"), "ads and services/search"),
        (project("ads") | {"stray.onnx": "model"}, "ads"),
        (project(".") | project("ads") | project("examples/a"), "ads"),
        (project(".") | {"ads/.github/trtbot.yaml": "models: ["}, "ads"),
        (project("examples/a"), "examples/a"),
        (project(".") | project("services/docs"), "services/docs"),
        (project("ads") | project("search") | {"trtbot.yml": config("ads/m.onnx")}, "search"),
    ],
)
def test_a_project_is_never_passed_over(repo, files, named):
    with pytest.raises(UsageError, match=f"would pass over {named}:"):
        holding(repo, files).check()


@pytest.mark.parametrize(
    "files",
    [
        project(".") | project("examples/a") | {"src/__tests__/b/trtbot.yml": "models: ["},
        {".github/trtbot.yml": config("m.onnx"), "ads/not-trtbot.yml": ""},
        project("ads") | {"trtbot.yml": config("ads/m.onnx")},
    ],
)
def test_examples_fixtures_and_listed_projects_raise_no_alarm(repo, files):
    assert require_all_checked(working_tree(holding(repo, files).root)) is None


@pytest.mark.parametrize(
    ("before", "after", "pairs"),
    [
        (project("ads"), project("promo", "new"), {"promo": "ads"}),
        (project("."), project("ads", "new"), {"ads": ""}),
        (project("ads"), project(".", "new"), {"": "ads"}),
        (project("ads"), project("ads") | project("copy"), {"copy": "copy"}),
        (
            project("a", "first") | project("b", "second"),
            project("x", "new") | project("y", "first"),
            {"x": "b", "y": "a"},
        ),
        (
            project("ads", "1") | project("search", "2"),
            project("ml/ads", "3") | project("ml/search", "4"),
            {"ml/ads": "ads", "ml/search": "search"},
        ),
        (project("ads"), {"ads/m.onnx": "its config is deleted"}, {"": "ads"}),
        (project("examples/a"), {"trtbot.yml": config("net.onnx")}, {"": ""}),
    ],
)
def test_a_project_is_paired_with_what_it_was(repo, tmp_path, before, after, pairs):
    head = working_tree(holding(holding(repo, before), after).root)
    base = checkout_base(repo.root, "HEAD^", tmp_path / "base")
    assert {new: former_project(base, head, new).folder for new in pairs} == pairs


@pytest.mark.parametrize(("old", "new"), [("ads", "promo"), (".", "ads"), ("ads", ".")])
def test_a_move_hides_no_change_of_interface(repo, old, new):
    holding(holding(repo, project(old, healthy())), project(new, RENAMED_INPUT))
    ended = repo.invoke(new, "--base", "HEAD^", "--suite", "contract")
    assert (ended.returncode, "m/contract" in ended.stdout) == (1, True), ended.stderr


def test_a_folder_whose_config_was_deleted_is_still_the_project(repo):
    holding(repo, project("ads", healthy()) | project("search", healthy()))
    holding(repo, {"ads/m.onnx": RENAMED_INPUT} | project("search", healthy()))
    ended = repo.invoke("ads", "--base", "HEAD^", "--suite", "contract")
    assert (ended.returncode, "m/contract" in ended.stdout) == (1, True), ended.stderr
