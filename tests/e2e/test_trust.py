"""Real repositories' pull requests, through a real bot and a sandboxed runner."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.exports import MODELS, installable_project, requirements
from tests.support.github import strict_github
from tests.support.programs import require
from tests.support.repository import BATCH
from trt_bot.demo.deployment import Deployment, fetch

CHECK = "trtbot / default"
SECRET = "a-secret-for-the-store"


@pytest.fixture(scope="module")
def github(tmp_path_factory):
    with strict_github(tmp_path_factory.mktemp("github")) as running:
        yield running


@pytest.fixture(scope="module")
def checks(github, tmp_path_factory):
    """Waits until the bot has said all that it will, and gives the pull request's check runs."""
    require("bwrap")
    settings = {"TRTBOT_PREPARE_NETWORK": "true", "TRTBOT_SECRET_STORE_KEY": SECRET}
    settings["TRTBOT_TRUSTED_REPOSITORIES"] = "acme/*"
    with Deployment(github, tmp_path_factory.mktemp("deployment"), settings) as deployment:
        deployment.add_bot()
        deployment.add_runner()
        deployment.wait_until_ready()

        def wait(pull):
            deployment.wait_for(deployment.is_idle, "the verdict", 300)
            return pull.checks

        yield wait


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A server of checkpoints."""
    folder = tmp_path_factory.mktemp("store")
    for name, content in MODELS.items():
        (folder / name).write_bytes(content)
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def files(export, top=None, **settings):
    entry = {"path": "m.onnx", "export": export, "dims": BATCH, **settings}
    config = {"models": {"m": entry}, "suites": ["contract", "coverage"], **(top or {})}
    return MODELS | {"trtbot.yml": json.dumps(config)}


def assert_regressed(pull, checks):
    assert checks(pull)[CHECK].conclusion == "failure"
    assert "1 regression" in pull.bot_comments[0].body and "3840" in pull.bot_comments[0].body


def test_an_export_that_fails_on_both_sides_holds_back_the_gpu_target(github, checks):
    targets = {"default": {}, "gpu": {"gpu": True, "needs": "default"}}
    repo = github.create_repository(
        "acme/unmade", files("python -c 'import x9'", {"targets": targets})
    )
    pull = repo.open_pull({"good": MODELS["broken"]})

    assert {name: run.conclusion for name, run in checks(pull).items()} == {
        CHECK: "failure",
        "trtbot / gpu": "cancelled",
    }
    assert "could not be done" in pull.bot_comments[0].body


def test_each_side_installs_its_own_code_and_packages_and_a_readme_is_no_news(github, checks):
    export = "python tools/export.py"
    top = {"python": {"requirements": "requirements.txt"}, "prepare": "git rev-parse HEAD"}
    repo = github.create_repository(
        "acme/installed", files(export, top, depends_on="src") | installable_project()
    )
    assert_regressed(repo.open_pull({"src/net/__init__.py": "CHOICE = 'broken'"}), checks)
    assert_regressed(repo.open_pull({"requirements.txt": requirements("2")}), checks)

    quiet = repo.open_pull({"README.md": "Hello"})
    check = checks(quiet)[CHECK]
    assert (check.conclusion, quiet.bot_comments) == ("success", [])
    assert "exporting" not in fetch(check.details_url)


@pytest.mark.parametrize("fork", [False, True])
def test_only_prepare_gets_the_network_and_a_fork_no_secret(github, checks, store, fork):
    get = f"python -c \"import urllib.request as r; r.urlretrieve('{store}/$(cat weights)', 'w')\""
    prepare = f'echo "prepare has [$STORE_KEY]"; {get}'
    export = f'echo "export has [$STORE_KEY]"; cp w m.onnx; ! {get}'
    repo = github.create_repository(
        f"acme/store-{fork}", files(export, {"prepare": prepare}) | {"weights": "good"}
    )
    pull = repo.open_pull({"weights": "broken"}, fork=fork)
    if fork:
        checks(pull)
        pull.comment(f"/run-trt {pull.head_sha}", by="maintainer")

    assert_regressed(pull, checks)
    page = fetch(pull.checks[CHECK].details_url)
    assert page.count("prepare has []" if fork else "prepare has [***]") == 2
    assert page.count("export has []") == 2 and SECRET not in page


def test_a_branch_older_than_the_config_is_checked(github, checks):
    repo = github.create_repository("acme/older", MODELS)
    pull = repo.open_pull({"README.md": "Hello"})
    checks(pull)
    repo.commit({"trtbot.yml": files("cp good m.onnx")["trtbot.yml"]})
    pull.push({"good": MODELS["broken"]})
    assert_regressed(pull, checks)
