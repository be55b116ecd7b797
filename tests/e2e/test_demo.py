import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import psutil
import pytest

from tests.support import ranker
from tests.support.programs import TRTBOT, require

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def scratch(tmp_path):
    """The demo's temporary folder, which also marks its processes."""
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def start(scratch, survivors, tmp_path):
    started = []
    # The demo must work where the sandbox does not.
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/bwrap").symlink_to(shutil.which("false"))

    def start(*arguments, program=TRTBOT, active=""):
        # An operator's real settings must not reach the demo's processes.
        settings = {"TMPDIR": str(scratch), "TRTBOT_DATABASE_URL": "sqlite:////missing/real.db"}
        settings |= {"VIRTUAL_ENV": str(active), "CONDA_PREFIX": ""}
        settings["PATH"] = f"{tmp_path}/broken:{os.environ['PATH']}"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
        command = [program, "demo", *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=scratch, env=os.environ | settings, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
    assert survivors(scratch) == []


def finish(process, status=0):
    printed, errors = process.communicate(timeout=300)
    assert process.returncode == status, printed + errors
    assert "Traceback" not in errors
    return errors if status else printed


def comments(printed):
    return [part.split("\n▶")[0] for part in printed.split("── Comment by trtbot[bot]")[1:]]


def git(folder, *arguments):
    subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)


def commit(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    git(folder, "add", "--all")
    git(folder, "commit", "--message=Update")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "init", "--initial-branch=trunk", "my modèles")
    return tmp_path / "my modèles"


@pytest.fixture
def installed_wheel(tmp_path):
    """A virtual environment with the built wheel, which borrows all other packages from ours."""
    quietly = {"check": True, "capture_output": True}
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run([*build, "--outdir", tmp_path, PROJECT], **quietly)
    venv.create(tmp_path / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install"]
    subprocess.run([*pip, "--no-deps", "--no-index", *tmp_path.glob("*.whl")], **quietly)
    # The editable install is a .pth file too, and one of those is never followed from another.
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "venv/bin/trtbot"


def test_pytorch_source_is_repaired_as_the_readme_shows(start, torch_env):
    printed = finish(start(active=torch_env))
    red, green = comments(printed)
    assert "### ❌" in red and "### ✅" in green
    assert printed.index("The verdict is posted") < printed.index("```suggestion")
    readme = (PROJECT / "README.md").read_text(encoding="utf-8").splitlines()
    quoted = [line.removeprefix(">").strip() for line in readme if line.startswith(">")]
    assert "x = x.view(x.shape[0], -1)" in "".join(quoted)
    assert set(quoted) - {line.strip() for line in printed.splitlines()} == set()


def test_a_wheel_with_no_pytorch_repairs_a_config_whatever_environment_is_active(
    start, scratch, installed_wheel, tmp_path
):
    venv.create(tmp_path / "empty", symlinks=True)
    printed = finish(start(program=installed_wheel, active=tmp_path / "empty"))
    red, green = comments(printed)
    assert all(word in red for word in ("### ❌", "position_lookup"))
    assert "`make demo`" in printed
    assert "edited in place" in green
    assert all(word in green for word in ("### ✅", "Outputs differ", "match_catalogue", "FLOPs"))
    assert all(part in printed for part in ("── Check run", "── Annotation", "```suggestion"))
    assert list(scratch.iterdir()) == []


def test_a_detached_head_with_a_model_in_lfs_and_a_labeled_target(start, scratch, repo):
    require("git-lfs")
    git(repo, "lfs", "install", "--local")
    git(repo, "lfs", "track", "*.onnx")
    config = ranker.config() + "targets: {l4: {runs_on: l4}}\nsuites: [coverage]\n"
    commit(repo, ranker.files() | {"trtbot.yml": config})
    git(repo, "checkout", "--detach")
    commit(repo, {ranker.PATH: ranker.model(shortlist=5000)})
    (repo / ranker.PATH).write_bytes(b"not committed")
    before = snapshot(repo)

    printed = finish(start("--repo", repo / "models", "--base", "trunk", "--keep"))
    [comment] = comments(printed)
    assert all(word in comment for word in ("### ❌", "shortlist", "`trunk`"))
    assert "“trtbot / l4”: failure" in printed
    assert snapshot(repo) == before
    [page] = scratch.glob("*/report-*.html")
    assert "shortlist" in page.read_text()
    assert str(page.parent) in printed


def test_a_shallow_clone_with_no_config(start, tmp_path, repo):
    commit(repo, {"README.md": "Models\n"})
    commit(repo, {ranker.PATH: ranker.model()})
    commit(repo, {ranker.PATH: ranker.model(shortlist=5000)})
    git(tmp_path, "clone", "--depth=2", repo.as_uri(), "shallow")
    assert "--unshallow" in finish(start("--repo", tmp_path / "shallow", "--base", "HEAD~2"), 2)
    [comment] = comments(finish(start("--repo", tmp_path / "shallow", "--base", "HEAD~1")))
    assert "shortlist" in comment


def test_no_models_give_no_comment_even_on_a_latin_1_terminal(start, repo, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    commit(repo, {"README.md": "Words\n"})
    printed = finish(start("--repo", repo, "--base", "HEAD"))
    assert "default?: success" in printed
    assert "No comment" in printed


def test_bad_arguments_are_explained(start, tmp_path, repo):
    def refusal(*arguments):
        return finish(start(*arguments), 2)

    assert "go together" in refusal("--repo", repo)
    assert "not a git repository" in refusal("--repo", tmp_path, "--base", "trunk")
    assert "has no commit yet" in refusal("--repo", repo, "--base", "trunk")
    commit(repo, {"README.md": "Words\n"})
    assert "--base mian names no commit" in refusal("--repo", repo, "--base", "mian")
    git(repo, "checkout", "--orphan", "apart")
    commit(repo, {"README.md": "Other words\n"})
    assert "no commit in common" in refusal("--repo", repo, "--base", "trunk")


def test_a_partial_clone_that_lacks_the_base_is_refused_and_downloads_nothing(
    start, tmp_path, repo
):
    git(repo, "config", "uploadpack.allowFilter", "true")
    for text in ("Words", "Other words"):
        commit(repo, {"README.md": text})
    git(tmp_path, "clone", "--filter=blob:none", repo.as_uri(), "partial")
    before = snapshot(tmp_path / "partial")
    assert "partial clone" in finish(start("--repo", tmp_path / "partial", "--base", "HEAD~1"), 2)
    assert snapshot(tmp_path / "partial") == before


def read_until(process, text):
    assert any(text in line for line in process.stdout), process.stderr.read()


@pytest.mark.no_forks
def test_a_runner_that_dies_is_reported_with_its_log(start):
    demo = start()
    read_until(demo, "The runner is checking")
    [runner] = [c for c in psutil.Process(demo.pid).children() if c.cmdline()[-1] == "runner"]
    runner.kill()
    errors = finish(demo, 3)
    assert "`trtbot runner` ended with status -9. Its log ends:" in errors
    assert "info: Ready for jobs" in errors


@pytest.mark.parametrize(
    ("ending", "status", "folders"),
    [
        (signal.SIGINT, 130, 0),
        (signal.SIGTERM, 143, 0),
        pytest.param(signal.SIGKILL, -9, 1, marks=pytest.mark.no_forks),
    ],
)
def test_an_interrupted_demo_leaves_no_process(start, scratch, ending, status, folders):
    demo = start()
    read_until(demo, "The runner is checking")
    demo.send_signal(ending)
    finish(demo, status)
    assert len(list(scratch.glob("trtbot-demo-*"))) == folders
