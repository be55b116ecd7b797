"""Pull requests against a real bot and a real, sandboxed runner that builds with TensorRT."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import ranker
from tests.support.github import strict_github
from tests.support.programs import TRTBOT, require
from trt_bot.demo import example
from trt_bot.demo.deployment import Deployment, fetch
from trt_runner.workspace.git.program import Git

CHECK = "trtbot / default"


@pytest.fixture(scope="module")
def github(tmp_path_factory):
    with strict_github(tmp_path_factory.mktemp("github"), enterprise=True) as running:
        yield running


@pytest.fixture(scope="module")
def verdict(github, tmp_path_factory):
    """Waits until the bot has said all that it will, and gives the commit's check run."""
    require("bwrap")
    with Deployment(github, tmp_path_factory.mktemp("deployment"), {}) as deployment:
        deployment.add_bot()
        deployment.add_runner()
        deployment.wait_until_ready()

        def wait(repo, sha):
            deployment.wait_for(deployment.is_idle, "the verdict", 180)
            return repo.checks(sha)[CHECK]

        yield wait


def only(suite, files):
    """Returns the files with a config that runs one suite, for a story that reads no other."""
    return files | {"trtbot.yml": f"{files['trtbot.yml']}suites: [{suite}]\n"}


def test_a_profile_beyond_the_limit_is_one_click_from_green(github, verdict):
    repo = github.create_repository("acme/profile", ranker.files())
    pull = repo.open_pull({"trtbot.yml": ranker.config(longest=600)})
    red = verdict(repo, pull.head_sha)
    assert red.conclusion == "failure"
    assert [note["path"] for note in red.annotations] == ["trtbot.yml"]
    assert "position_lookup" in fetch(red.details_url)
    [review], [suggestion], [comment] = pull.reviews, pull.review_comments, pull.bot_comments
    assert review.commit_id == pull.head_sha
    assert "❌" in comment.body

    pull.apply_suggestion(suggestion)
    assert pull.read("trtbot.yml").decode() == ranker.config(longest=ranker.LONGEST)
    assert verdict(repo, pull.head_sha).conclusion == "success"
    assert pull.bot_comments == [comment]
    assert "❌" not in comment.body
    assert pull.review_comments == []


def test_each_commit_of_a_fork_runs_only_once_it_is_approved(github, verdict):
    repo = github.create_repository("acme/forked", only("coverage", ranker.files()))
    pull = repo.open_pull({ranker.PATH: ranker.model(shortlist=5000)}, fork=True)
    assert verdict(repo, pull.head_sha).conclusion == "action_required"
    pull.comment(f"/run-trt {pull.head_sha}", by="outsider")
    waiting = verdict(repo, pull.head_sha)
    assert waiting.conclusion == "action_required"

    repo.press(waiting, waiting.buttons[0])
    red = verdict(repo, pull.head_sha)
    assert red.conclusion == "failure"
    assert "3840" in red.summary + red.text

    pull.force_push({ranker.PATH: ranker.model(shortlist=2000)})
    assert verdict(repo, pull.head_sha).conclusion == "action_required"
    pull.source.delete()
    pull.comment(f"/run-trt {pull.head_sha}")
    assert verdict(repo, pull.head_sha).conclusion == "success"


def test_a_private_repository_keeps_its_model_in_git_lfs(github, verdict):
    require("git-lfs")
    files = only("shapes", {"trtbot.yml": ranker.config()})
    repo = github.create_repository("acme/lfs", files, private=True)
    attributes = "*.onnx filter=lfs diff=lfs merge=lfs -text\n"
    with github.webhooks.held():
        repo.commit({".gitattributes": attributes, ranker.PATH: repo.lfs(ranker.model())})
    pull = repo.open_pull({ranker.PATH: repo.lfs(ranker.model(positions=100))})
    assert verdict(repo, pull.head_sha).conclusion == "failure"
    assert "position_lookup" in pull.bot_comments[0].body
    assert "100" in pull.bot_comments[0].body


def test_an_export_runs_for_the_pull_request_and_again_in_the_merge_queue(github, verdict):
    repo = github.create_repository("acme/exported", only("coverage", example.files()))
    pull = repo.open_pull({"export.py": "raise SystemExit('The checkpoint is missing')\n"})
    assert verdict(repo, pull.head_sha).conclusion == "failure"
    assert "The checkpoint is missing" in pull.bot_comments[0].body

    pull.push(only("coverage", example.files(shortlist=2000)))
    assert verdict(repo, pull.head_sha).conclusion == "success"
    assert verdict(repo, pull.enqueue()).conclusion == "success"


def test_a_repository_with_no_models_passes_in_silence(github, verdict):
    repo = github.create_repository("acme/prose", {"README.md": "Words\n"})
    pull = repo.open_pull({"README.md": "Other words\n"})
    assert verdict(repo, pull.head_sha).conclusion == "success"
    assert pull.comments == pull.reviews == []


TOP_K = '''A = {a}
# The two factors lie apart, so git merges a change of each.
B = {b}
import onnx
model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
    g (float[2, 8000] x) => (float[2, 1] y) <int64[1] k = {{{{{{A * B}}}}}}, int64[1] a = {{{{1}}}}>
    {{{{ v, i = TopK(x, k) y = ReduceMean(v, a) }}}}""")
assert open("data.bin").read() == "main's" or A < 50
onnx.save(model, "m.onnx")
'''


def test_two_healthy_changes_that_break_together_fail_here_and_in_a_clone(
    github, verdict, tmp_path
):
    require("git-lfs")
    config = "models:\n  m: {path: m.onnx, export: python export.py}\nsuites: [coverage]\n"
    attributes = "*.bin filter=lfs -text\n"
    files = {
        "trtbot.yml": config,
        "export.py": TOP_K.format(a=10, b=10),
        ".gitattributes": attributes,
    }
    repo = github.create_repository("acme/together", files | {"data.bin": ""})
    subprocess.run(["git", "clone", "--quiet", repo.clone_url, tmp_path], check=True)
    pull = repo.open_pull({"export.py": TOP_K.format(a=10, b=100)}, fork=True)
    pull.comment(f"/run-trt {pull.head_sha}")
    green = verdict(repo, pull.head_sha)
    assert green.conclusion == "success"

    on_main = {"trtbot.yml": f"# New\n{config}", "export.py": TOP_K.format(a=50, b=10)}
    repo.commit(on_main | {"data.bin": repo.lfs(b"main's")})
    repo.rerun(green)
    red = verdict(repo, pull.head_sha)
    assert red.conclusion == "failure"
    assert "3840" in red.summary + red.text
    assert {(note["path"], note["start_line"]) for note in red.annotations} == {("trtbot.yml", 2)}

    [commands] = re.findall(r"```sh\n(git .*?)```", pull.bot_comments[0].body, re.DOTALL)
    env = os.environ | {"PATH": f"{Path(TRTBOT).parent}:{os.environ['PATH']}"}
    ended = subprocess.run(
        ["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert (ended.returncode, "3840" in ended.stdout) == (1, True), ended.stdout + ended.stderr
    git = Git(tmp_path)
    assert (git.commit("HEAD"), git.run("status", "--porcelain")) == (pull.head_sha, "")


def test_projects_in_sub_folders_are_refused_and_one_moved_to_the_root_is_paired(github, verdict):
    files = only("contract", example.files())
    repo = github.create_repository("acme/projects", {f"ads/{n}": c for n, c in files.items()})
    pull = repo.open_pull({"README.md": "Words\n"})
    refused = verdict(repo, pull.head_sha)
    assert (refused.conclusion, "would pass over ads" in refused.summary) == ("failure", True)

    pull.push({f"ads/{name}": None for name in files} | files)
    moved = verdict(repo, pull.head_sha)
    assert moved.conclusion == "success"
    assert "new" not in moved.summary + moved.text
