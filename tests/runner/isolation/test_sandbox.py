"""What a repository's own command can and cannot do. Each attempt also runs with no sandbox, where
it must succeed, so that a rejection shows the sandbox and not a mistake in the attempt."""

import os
import shlex
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.processes import require_sandbox
from trt_runner.isolation.sandbox import Child, Command, Isolation, run_shell, sandbox_problem

OPEN, SANDBOX = Isolation(), Isolation(sandbox=True)
TOKEN = "planted-3f9a1c"


@pytest.fixture(scope="module", autouse=True)
def _bubblewrap():
    require_sandbox()


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree").mkdir()
    return tmp_path / "tree"


def export(script, tree, isolation):
    return run_shell(script, tree, isolation, time_limit=60)


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(TOKEN)
    return path


def test_an_export_has_python_and_trtbot_and_writes_its_tree(tree):
    finished = export("python -c 'import trt_runner, click' && echo ok > out", tree, SANDBOX)
    assert finished.problem is None, finished.output
    assert (tree / "out").read_text() == "ok\n"


@pytest.mark.parametrize("place", ["home/.token", "cache/entry", "other-job/model.onnx"])
def test_an_export_cannot_read_a_planted_file(tmp_path, tree, monkeypatch, place):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    script = f"cat {plant(tmp_path / place)}"
    assert TOKEN in export(script, tree, OPEN).output
    assert TOKEN not in export(script, tree, SANDBOX).output


def test_an_export_cannot_read_a_token_in_the_environment(tree, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", TOKEN)
    assert TOKEN in export("env", tree, OPEN).output
    assert TOKEN not in export("env; cat /proc/self/environ /proc/1/environ", tree, SANDBOX).output


def test_an_export_cannot_read_a_token_through_proc(tree):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": TOKEN}) as holder:
        script = f"cat /proc/{holder.pid}/environ"
        assert TOKEN in export(script, tree, OPEN).output
        assert TOKEN not in export(script, tree, SANDBOX).output


def test_our_settings_are_withheld_even_with_no_sandbox(tree, monkeypatch):
    for name in ("TRTBOT_RUNNER_TOKEN", "TRTBOT_BROKER_URL", "CELERY_BROKER_URL"):
        monkeypatch.setenv(name, TOKEN)
    output = export("env; cat /proc/$PPID/environ", tree, OPEN).output
    assert "PATH=" in output
    assert TOKEN not in output


@pytest.mark.parametrize(
    ("isolation", "offline", "reaches"),
    [
        (OPEN, False, True),
        (SANDBOX, False, False),
        (SANDBOX.but(network=True), False, True),
        (SANDBOX.but(network=True), True, False),
    ],
)
def test_a_loopback_server_is_reached_only_where_allowed(tree, isolation, offline, reaches):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()!r}, 10)"
        child = Child(Command([sys.executable, "-c", code], tree, offline=offline), isolation)
        assert (child.wait(60) == 0) == reaches
        assert ("ConnectionRefusedError" in child.take_output()) != reaches


def test_an_export_has_no_capabilities(tree):
    assert export("grep CapEff /proc/self/status", tree, SANDBOX).output.split()[1] == "0" * 16


def test_the_operators_paths_are_readable_but_not_writable(tmp_path, tree):
    tool = plant(tmp_path / "toolchain" / "tool")
    isolation = SANDBOX.but(readable=[tool.parent])
    assert export(f"cat {tool}", tree, isolation).output == TOKEN
    assert "Read-only" in export(f"echo changed > {tool}", tree, isolation).output
    assert tool.read_text() == TOKEN


def test_home_and_cache_stay_hidden_inside_a_readable_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    secrets = [plant(tmp_path / "home" / ".token"), plant(tmp_path / "cache" / "entry")]
    (tmp_path / "public").write_text("public")
    tree = tmp_path / "cache" / "job"
    tree.mkdir()
    isolation = SANDBOX.but(readable=[tmp_path], hidden=[tmp_path / "cache"])
    output = export(f"cat {tmp_path}/public {secrets[0]} {secrets[1]} | tee out", tree, isolation)
    assert TOKEN not in output.output
    assert (tree / "out").read_text() == "public"


def test_an_interpreter_in_the_home_shows_nothing_else_of_it(tmp_path, tree):
    home = tmp_path / "home"
    venv.create(home, symlinks=True)
    token = plant(home / ".token")
    script = f"python -c 'import sys; print(sys.prefix)'; cat {token}"
    code = (
        "import pathlib; from trt_runner.isolation.sandbox import *; "
        f"print(run_shell({script!r}, pathlib.Path.cwd(), Isolation(sandbox=True), time_limit=60))"
    )
    env = os.environ | {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    python = home / "bin" / "python"
    output = subprocess.check_output([python, "-c", code], cwd=tree, env=env, text=True)
    assert f"output='{home}\\n" in output
    assert TOKEN not in output


def test_an_editable_install_shows_only_its_packages(tree):
    script = f"test -e {shlex.quote(str(Path(__file__).resolve()))}"
    assert export(script, tree, OPEN).status == 0
    assert export(script, tree, SANDBOX).status == 1


def test_a_tree_reached_through_a_link_works(tmp_path, tree):
    (tmp_path / "link").symlink_to(tree)
    assert export(f"touch {tmp_path}/link/a b", tmp_path / "link", SANDBOX).problem is None
    assert sorted(path.name for path in tree.iterdir()) == ["a", "b"]


def test_the_choice_of_gpu_reaches_only_a_command_that_wants_one(tree, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    for gpu in (True, False):
        child = Child(Command(["env"], tree, gpu=gpu), SANDBOX)
        assert child.wait(60) == 0
        assert ("CUDA_VISIBLE_DEVICES=3" in child.take_output()) == gpu


def test_a_missing_bubblewrap_is_named_with_its_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install the package `bubblewrap`" in sandbox_problem()


def test_a_blocked_bubblewrap_is_named_with_its_fix(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "(bwrap: No permissions). Allow unprivileged user namespaces" in sandbox_problem()
