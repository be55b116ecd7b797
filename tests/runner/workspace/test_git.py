"""Trees and copies of the user's own repository."""

import os
import shutil
import subprocess

import onnx
import pytest

from tests.fake_github.strict import GitHub
from tests.support.programs import require
from trt_ci.errors import TrtbotError, UsageError
from trt_runner.workspace import ignored_files
from trt_runner.workspace.git.copies import scratch_copy
from trt_runner.workspace.git.history import add_history
from trt_runner.workspace.git.local import checkout_base, working_tree
from trt_runner.workspace.git.program import Git
from trt_runner.workspace.git.submodules import Submodule, fetched

ODD_NAMES = ["-rf", "a b/é.onnx", 'quo"te', "tab\tand\nnewline", "back\\slash", ":(glob)*"]


def git(root, *arguments, stdin=None):
    return subprocess.check_output(["git", "-C", root, *arguments], input=stdin, text=True).strip()


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def commit(root, files):
    write(root, files)
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Change", "--allow-empty")
    return git(root, "rev-parse", "HEAD")


def contents(root):
    return {
        str(path.relative_to(root)): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in root.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.fixture
def root(tmp_path):
    git(tmp_path, "init", "-qb", "main", "repository")
    return tmp_path / "repository"


def test_a_working_tree_has_the_tracked_files_that_exist(root):
    sha = commit(root, dict.fromkeys([*ODD_NAMES, "deleted", os.fsdecode(b"latin\xe9")], "x"))
    (root / "deleted").unlink()
    write(root, {"untracked": ""})
    tree = working_tree(root / "a b" / "é.onnx")
    assert (tree.root, tree.commit, tree.disposable) == (root, sha, False)
    assert sorted(tree.files) == sorted(ODD_NAMES)


def test_a_repository_with_no_commit_has_a_working_tree(root):
    write(root, {"model.onnx": ""})
    git(root, "add", ".")
    assert (working_tree(root).commit, working_tree(root).files) == (None, ["model.onnx"])


def test_a_folder_outside_git_is_walked_without_its_environments(tmp_path):
    write(tmp_path, {"m/a.onnx": "", "env/pyvenv.cfg": "", "env/lib/b.onnx": ""})
    assert working_tree(tmp_path).files == ["m/a.onnx"]


def test_base_is_the_merge_base_and_the_repository_is_untouched(root, tmp_path):
    write(root, {"run.sh": "old"})
    (root / "run.sh").chmod(0o755)
    fork_point = commit(root, dict.fromkeys(ODD_NAMES, "old"))
    commit(root, {"later-on-main": ""})
    git(root, "checkout", "-qb", "topic", fork_point)
    commit(root, {"-rf": "new"})
    before = contents(root)
    base = checkout_base(root, "main", tmp_path / "base")
    assert (base.commit, base.disposable) == (fork_point, True)
    assert contents(base.root) == dict.fromkeys([*ODD_NAMES, "run.sh"], b"old")
    assert sorted(base.files) == sorted(contents(base.root))
    assert os.access(base.root / "run.sh", os.X_OK)
    assert contents(root) == before


@pytest.mark.parametrize(
    ("rev", "cause"),
    [("mian", "names no commit"), ("--all", "names no commit"), ("main", "no commit in common")],
)
def test_a_bad_base_is_a_usage_error(root, tmp_path, rev, cause):
    commit(root, {"a": ""})
    git(root, "checkout", "-q", "--orphan", "unrelated")
    commit(root, {"b": ""})
    with pytest.raises(UsageError, match=cause):
        checkout_base(root, rev, tmp_path / "base")


def test_no_filter_hook_or_monitor_runs(root, tmp_path):
    commit(root, {".gitattributes": "* filter=own eol=crlf ident\n", "a": "$Id$\n"})
    script = tmp_path / "hooks" / "post-checkout"
    write(tmp_path, {"hooks/post-checkout": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    script.chmod(0o755)
    for key in ("filter.own.smudge", "filter.own.clean", "core.fsmonitor"):
        git(root, "config", key, str(script))
    git(root, "config", "core.hooksPath", str(script.parent))
    base = checkout_base(root, "HEAD", tmp_path / "base")
    copy = scratch_copy(working_tree(root), tmp_path / "copy")
    copy.add_history(copy.root)
    ignored_files.IgnoredFiles(working_tree(root), copy, []).copy_all(but=[])
    assert (base.root / "a").read_bytes() == b"$Id$\n"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("folder", ["..", ".git", ".GIT"])
def test_a_commit_with_a_path_that_git_forbids_is_refused(root, tmp_path, folder):
    blob = git(root, "hash-object", "-w", "--stdin", stdin="x")
    inner = git(root, "mktree", stdin=f"100644 blob {blob}\tescaped\n")
    outer = git(root, "mktree", stdin=f"040000 tree {inner}\t{folder}\n")
    git(root, "update-ref", "HEAD", git(root, "commit-tree", "-m", "Crafted", outer))
    with pytest.raises(TrtbotError, match="forbidden path"):
        checkout_base(root, "HEAD", tmp_path / "base")
    assert not list(tmp_path.rglob("escaped"))


def test_links_never_lead_out_of_a_checkout_or_a_copy(root, tmp_path):
    write(tmp_path, {"outside/secret": "secret"})
    links = {"good": "models/a", "absolute": root / "models/a", "far": tmp_path / "outside"}
    links |= {"up": "../outside/secret", "here": ".", "chain": "here/../outside", "loop": "loop"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    commit(root, {"models/a": "model"})
    base = checkout_base(root, "HEAD", tmp_path / "base")
    copy = scratch_copy(working_tree(root), tmp_path / "copy")
    assert sorted(base.files) == sorted(contents(base.root)) == ["good", "here", "loop", "models/a"]
    assert sorted(contents(copy.root)) == ["absolute", "good", "here", "loop", "models/a"]
    assert (copy.root / "absolute").resolve() == copy.root / "models/a"


def test_a_tracked_folder_that_became_a_link_is_not_followed(root, tmp_path):
    commit(root, {"data/secret": "tracked"})
    write(tmp_path, {"outside/secret": "secret"})
    shutil.rmtree(root / "data")
    (root / "data").symlink_to(tmp_path / "outside")
    assert contents(scratch_copy(working_tree(root), tmp_path / "copy").root) == {}


def test_a_scratch_copy_is_the_tree_as_it_stands(root, tmp_path):
    commit(root, {"edited": "old", ".gitignore": "*.pt"})
    write(root, {"edited": "new", "untracked": "u", "ignored.pt": "", "env/pyvenv.cfg": ""})
    copy = scratch_copy(working_tree(root), tmp_path / "copy")
    assert contents(copy.root) == {".gitignore": b"*.pt", "edited": b"new", "untracked": b"u"}
    assert (copy.files, copy.disposable) == ([".gitignore", "edited"], True)
    write(copy.root, {"exported.pt": "e", ".git/HEAD": "planted"})
    os.mkfifo(copy.root / "pipe")
    again = scratch_copy(copy, tmp_path / "again")
    assert sorted(contents(again.root)) == [".gitignore", "edited", "exported.pt", "untracked"]


def test_ignored_files_are_copied_and_a_model_only_on_request(root, tmp_path, monkeypatch):
    monkeypatch.setattr(ignored_files, "MOST_UNASKED_BYTES", 100)
    huge = "x" * 101
    commit(root, {".gitignore": "*.pt\nbuild/\n.venv/"})
    write(root, {"small.pt": "s", "huge.pt": huge, ".venv/pyvenv.cfg": "", "env/pyvenv.cfg": ""})
    write(root, dict.fromkeys(["build/m.onnx", "build/m.onnx.data", "build/weights"], "w"))
    model = onnx.ModelProto()
    model.graph.initializer.add().external_data.add(key="location", value="m.onnx.data")
    (root / "build/m.onnx").write_bytes(model.SerializeToString())
    copy = scratch_copy(working_tree(root), tmp_path / "copy")
    ignored = ignored_files.IgnoredFiles(working_tree(root), copy, ["build/m.onnx"])

    assert ignored.copy_all(but=[]) == ["build", "small.pt"]
    assert contents(copy.root) == {
        ".gitignore": b"*.pt\nbuild/\n.venv/",
        "small.pt": b"s",
        "build/weights": b"w",
    }
    assert ignored.environments == [".venv", "env"]
    assert "huge.pt, which git ignores, was not copied" in ignored.withheld()[0]
    assert ignored.copy(["huge.pt", "../outside"]) == ["huge.pt"]
    assert not (copy.root / "huge.pt").is_symlink()
    assert ignored.copy_model("build/m.onnx") == ["build/m.onnx", "build/m.onnx.data"]


@pytest.mark.parametrize("in_reach", [True, False])
def test_a_copy_gets_a_history_of_its_own(root, tmp_path, in_reach):
    commit(root, {"a": "1"})
    git(root, "tag", "-am", "First", "v1")
    sha = commit(root, {"deep/a": "2"})
    before = contents(root)
    base = checkout_base(root, "HEAD", tmp_path / "base")
    add_history(Git(root), sha, base.root, in_reach=in_reach)
    git(base.root, "diff", "--quiet", "HEAD")

    assert git(base.root, "describe", "--dirty") == f"v1-1-g{sha[:7]}"
    assert git(base.root, "status", "--porcelain") == ""
    git(base.root, "tag", "planted")
    assert contents(root) == before


def test_base_gets_its_lfs_objects_from_the_repository(root, tmp_path):
    require("git-lfs")
    git(root, "lfs", "install", "--local")
    git(root, "lfs", "track", "*.onnx")
    commit(root, {"model.onnx": "old weights"})
    commit(root, {"model.onnx": "new weights"})
    base = checkout_base(root, "HEAD~", tmp_path / "base")
    assert (base.root / "model.onnx").read_text() == "old weights"


def test_base_downloads_the_lfs_objects_that_a_clone_lacks(tmp_path):
    require("git-lfs")
    name, root = "my [1], model.onnx", tmp_path / "clone"
    with GitHub(tmp_path / "github") as github:
        remote = github.create_repository()
        unwanted = remote.lfs(b"a video that head leaves as a pointer too")
        remote.commit({name: remote.lfs(b"old weights"), "video": unwanted})
        remote.commit({name: "new weights"})
        git(tmp_path, "clone", "-q", remote.clone_url, root)
        git(root, "lfs", "install", "--local", "--skip-smudge")
        before = contents(root)
        base = checkout_base(root, "HEAD~", tmp_path / "base")
    assert contents(base.root) == {name: b"old weights", "video": unwanted.encode()}
    assert contents(root) == before


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_a_submodule_is_fetched_whatever_names_its_objects(tmp_path, algorithm):
    vendor = tmp_path / "vendor"
    git(tmp_path, "init", "-q", f"--object-format={algorithm}", vendor)
    wanted = commit(vendor, {"net": "weights"})

    own = fetched(Submodule("vendor", wanted, vendor.as_uri()), tmp_path / "base", {}, {})

    assert own.commit(wanted) == wanted
