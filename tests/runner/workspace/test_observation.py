"""A cached export is restored only where it would come out the same, and is restored whole."""

import os
import threading

import pytest

from trt_runner.isolation.sandbox import Isolation, run_shell
from trt_runner.workspace import exports, inputs
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.observation import observe
from trt_runner.workspace.tree import Tree

FILES = {"README": "words", "k": "1", "v1/k": "1", "v2/k": "2", "runs/1.bin": "", "log": "old\n"}


def tree_in(folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "current").symlink_to("v1")
    (folder / "Makefile").write_text("out: k\n\tcp k out\n")
    return Tree(root=folder, files=[], disposable=True)


def shell(script, tree, trace=None):
    finished = run_shell(script, tree.root, Isolation(), time_limit=60, trace=trace)
    assert not finished.problem, finished.output
    return finished


def observed(script, tree, **options):
    return observe(tree, lambda trace: shell(script, tree, trace), **options)


def same_after(change, run, folder):
    shell(change, tree := tree_in(folder))
    return inputs.unchanged(tree, run.inputs)


@pytest.mark.parametrize(
    ("script", "change"),
    [
        ("make out", "echo >> Makefile"),
        ("make out", "echo 2 > k"),
        ("cp k out", "echo 2 > k"),
        ("cp k out", "chmod +x k"),
        ("mv k out", "echo 2 > k"),
        ("ln k out", "echo 2 > k"),
        ("cat runs/*.bin > out", "touch runs/2.bin"),
        ("cat override > out || true", "touch override"),
        ("test -d extra || touch out", "mkdir extra"),
        ("cp current/k out", "ln -sfn v2 current"),
        ("cp current/../k out", "ln -sfn runs/deeper current"),
        ("echo > runs/log", "rm -r runs"),
        ("mv v1 moved", "echo 2 > v1/k"),
        ("mv v1 moved", "touch v1/more"),
        ("mkdir draft; cp k draft; mv draft final", "echo 2 > k"),
        ("echo new >> log", "echo other > log"),
        ("touch runs/9.bin; ls runs > out", "touch runs/2.bin"),
    ],
)
def test_a_change_to_any_input_is_a_miss_and_no_other_is(tmp_path, script, change):
    run = observed(script, tree_in(tmp_path / "first"))

    assert not same_after(change, run, tmp_path / "changed")
    assert same_after("echo more >> README; touch v2/new", run, tmp_path / "unrelated")


@pytest.mark.parametrize("outsider", ["reads", "writes", "all"])
def test_what_cannot_be_observed_depends_on_the_whole_tree(tmp_path, outsider):
    """A thread of this process stands for a daemon, such as Docker's."""
    tree = tree_in(tmp_path / "first")
    os.mkfifo(order := tmp_path / "order")
    if outsider == "reads" and os.statvfs(tmp_path).f_flag & os.ST_NOATIME:
        pytest.skip("this file system keeps no access times")
    for name in FILES:
        (tree.root / name).read_text()

    def daemon():
        with order.open("w") as answer:
            if outsider == "writes":
                (tree.root / "model").write_text("")
            answer.write((tree.root / "k").read_text() if outsider == "reads" else "")

    threading.Thread(target=daemon).start()
    run = observed(f"cat {order} > out", tree, traced=outsider != "all", outputs=["model"])

    assert not run.observed and run.inputs_are_known
    assert same_after("true", run, tmp_path / "same")
    for number, change in enumerate(("echo 2 > k", "touch v2/new", "ln -sfn v2 current")):
        assert not same_after(change, run, tmp_path / str(number))


def test_an_unobserved_rewrite_leaves_the_inputs_unknown_unless_it_is_an_output(tmp_path):
    for outputs in ([], ["log"]):
        tree = tree_in(tmp_path / str(len(outputs)))
        run = observed("echo new >> log", tree, traced=False, outputs=outputs)
        assert run.inputs_are_known == bool(outputs)


def test_all_that_a_run_did_is_restored(tmp_path):
    script = """mkdir -p deep/er empty; cp k deep/er/program; chmod +x deep/er/program
    echo new >> log; rm -r v2 README; ln -sfn deep current; rm k; mkdir k; mv runs/1.bin moved"""
    first, second = tree_in(tmp_path / "first"), tree_in(tmp_path / "second")
    run = observed(script, first)
    written = {name: inputs.path_state(first.root / name) for name in run.written}
    artifacts, key = Artifacts(tmp_path / "cache", tmp_path), "a" * 64
    manifest = exports.Manifest(inputs=run.inputs, written=written)
    exports.store(artifacts, key, manifest, first)

    [(manifest, folder)] = exports.matching(artifacts, key, second)
    exports.restore(manifest, folder, second)

    def picture(tree):
        return {str(p.relative_to(tree.root)): inputs.path_state(p) for p in tree.root.rglob("*")}

    assert picture(second) == picture(first) and "empty" in picture(second)
