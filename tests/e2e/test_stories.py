"""Pull requests against a real bot and a real, sandboxed runner that builds with TensorRT."""

import pytest

from tests.support import ranker
from tests.support.github import strict_github
from tests.support.programs import require
from trt_bot.demo import example
from trt_bot.demo.deployment import Deployment, fetch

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
    repo = github.create_repository("acme/forked", ranker.files())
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
    repo = github.create_repository("acme/lfs", {"trtbot.yml": ranker.config()}, private=True)
    attributes = "*.onnx filter=lfs diff=lfs merge=lfs -text\n"
    with github.webhooks.held():
        repo.commit({".gitattributes": attributes, ranker.PATH: repo.lfs(ranker.model())})
    pull = repo.open_pull({ranker.PATH: repo.lfs(ranker.model(positions=100))})
    assert verdict(repo, pull.head_sha).conclusion == "failure"
    assert "position_lookup" in pull.bot_comments[0].body
    assert "100" in pull.bot_comments[0].body


def test_an_export_runs_for_the_pull_request_and_again_in_the_merge_queue(github, verdict):
    repo = github.create_repository("acme/exported", example.files())
    pull = repo.open_pull({"export.py": "raise SystemExit('The checkpoint is missing')\n"})
    assert verdict(repo, pull.head_sha).conclusion == "failure"
    assert "The checkpoint is missing" in pull.bot_comments[0].body

    pull.push(example.files(shortlist=2000))
    assert verdict(repo, pull.head_sha).conclusion == "success"
    assert verdict(repo, pull.enqueue()).conclusion == "success"


def test_a_repository_with_no_models_passes_in_silence(github, verdict):
    repo = github.create_repository("acme/prose", {"README.md": "Words\n"})
    pull = repo.open_pull({"README.md": "Other words\n"})
    assert verdict(repo, pull.head_sha).conclusion == "success"
    assert pull.comments == pull.reviews == []
