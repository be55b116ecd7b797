"""Each side is made from its own code, packages and weights."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tests.support.exports import MODELS, exporting, installable_project, requirements
from tests.support.repository import BATCH, Repository, assert_quiet, by_id, only_failure
from trt_ci.config.schema import Python
from trt_runner.isolation.sandbox import Isolation
from trt_runner.workspace.git.local import working_tree
from trt_runner.workspace.python.environment import PythonEnvironment
from trt_runner.workspace.python.recipe import Recipe
from trt_runner.workspace.tree import Tree

pytestmark = pytest.mark.slow

INTERFACE = {"suites": ["contract"], "backend": "ort-cpu"}
COVERAGE = {"suites": ["coverage"]}
PACKAGE = {
    "tools/export.py": "import shutil, net.choice\nshutil.copy(net.choice.NAME, 'm.onnx')",
    "src/net/__init__.py": "",
    "src/net/choice.py": "NAME = 'good'",
}
# As setuptools installs a project whose packages lie at its root.
FINDER = """
import importlib.util, sys
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "net":
            return importlib.util.spec_from_file_location(name, {!r})
sys.meta_path.append(Finder)
"""


def assert_regressed(report):
    failure = only_failure(report)
    assert (failure.change, report.exit_status) == ("regressed", 1) and "3840" in failure.message


def notes(report):
    return " ".join(note.message for note in report.notes)


@pytest.mark.parametrize(
    "how", ["pth", "finder", "copy", "namespace", "PYTHONPATH", "other checkout", "inline"]
)
def test_base_imports_its_own_code_wherever_the_environment_points(
    repo, monkeypatch, tmp_path, how
):
    files = {k: v for k, v in PACKAGE.items() if how != "namespace" or "__init__" not in k}
    command = ("PYTHONPATH=tools .venv/bin/" if how == "inline" else "") + "python tools/export.py"
    exporting(repo, command, files=files).commit().write("src/net/choice.py", "NAME = 'broken'")
    venv, source = repo.root / ".venv", repo.root / "src"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    site = next(venv.glob("lib/*/site-packages")).relative_to(repo.root)
    if how == "finder":
        repo.write(site / "net_finder.py", FINDER.format(str(source / "net/__init__.py")))
        repo.write(site / "net.pth", "import net_finder")
    elif how == "copy":
        repo.write(site / "net/__init__.py", "").write(site / "net/choice.py", "NAME = 'other'")
        repo.write(site / "net-1.dist-info/RECORD", "net/__init__.py,,")
        repo.write(site / "net-1.dist-info/direct_url.json", f'{{"url": "{repo.root.as_uri()}"}}')
    elif how == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(source))
    elif how == "other checkout":
        repo.git("clone", "--quiet", ".", tmp_path / "elsewhere")
        repo.write(site / "net.pth", str(tmp_path / "elsewhere/src"))
    else:
        repo.write(site / "net.pth", str(source))

    assert_regressed(repo.check("main", **COVERAGE))
    assert not list(source.rglob("__pycache__"))


@pytest.mark.usefixtures("compiled_pip")
def test_each_side_gets_its_own_requirements_and_equal_ones_are_installed_once(repo, tmp_path):
    top = {"python": {"requirements": "requirements.txt"}}
    exporting(repo, "python tools/export.py", top, installable_project()).commit()

    def environments():
        return len(list(tmp_path.glob("cache/artifacts/*/pyvenv.cfg")))

    repo.write("src/net/__init__.py", "CHOICE = 'broken'")
    assert_regressed(repo.check("main", **COVERAGE))
    assert environments() == 1
    repo.git("checkout", "src")
    assert_regressed(repo.write("requirements.txt", requirements("2")).check("main", **COVERAGE))
    assert environments() == 2


def test_requirements_that_do_not_install_are_named(repo):
    top = {"python": {"requirements": "missing.txt"}}
    failure = only_failure(exporting(repo, "cp good m.onnx", top).check())
    assert failure.id == "m/load/python" and "Installing missing.txt exited" in failure.message


def test_each_side_fetches_its_own_weights(repo):
    top = {"prepare": "cp $(cat weights.txt) m.onnx"}
    exporting(repo, None, top, {"weights.txt": "good"}).commit()
    repo.write("weights.txt", "broken").write("m.onnx", MODELS["other"])

    assert_regressed(repo.check("main", **COVERAGE))
    assert (repo.root / "m.onnx").read_bytes() == MODELS["other"]


@pytest.mark.parametrize("clone", ["full", "shallow"])
def test_each_side_has_its_own_submodule(repo, tmp_path, clone):
    (tmp_path / "vendor").mkdir()
    vendor = Repository(tmp_path / "vendor").write("net", MODELS["good"]).commit()
    allow = ("-c", "protocol.file.allow=always")
    exporting(
        repo, "test -e vendor/.git && git submodule update --init && cp vendor/net m.onnx"
    ).git(*allow, "submodule", "add", vendor.root.as_uri(), "vendor")
    repo.commit()
    vendor.write("net", MODELS["broken"]).commit()
    repo.git(*allow, "submodule", "update", "--remote")
    repo.commit()
    if clone == "shallow":
        repo.git(*allow, "clone", "--recursive", "--shallow-submodules", ".", tmp_path / "clone")
        repo.root = tmp_path / "clone"

    assert_regressed(repo.check("HEAD~", **COVERAGE))
    repo.git("submodule", "deinit", "--all")
    assert "git submodule update" in by_id(repo.check("HEAD~"), "m/load/export").message


def test_an_export_can_ask_git_for_its_commit(repo, tmp_path):
    exporting(repo, f"git describe --tags >> {tmp_path}/seen && cp good m.onnx").commit()
    repo.git("tag", "v1")
    head = repo.commit().git("rev-parse", "--short", "HEAD").strip()

    assert_quiet(repo.check("v1", **COVERAGE))
    assert sorted((tmp_path / "seen").read_text().split()) == ["v1", f"v1-1-g{head}"]


@pytest.mark.parametrize("left_by", ["good", "broken"])
def test_what_an_earlier_export_left_passes_for_neither_side(repo, left_by):
    command = "mkdir -p build; [ -e build/raw ] || cp $(cat choice) build/raw; cp build/raw m.onnx"
    exporting(repo, f"{command}; echo new > build/log", files={"choice": "good"}).commit()
    repo.write("choice", "broken").write("build/raw", MODELS[left_by]).write("build/log", "own")

    report = repo.check("main", **COVERAGE)
    assert_regressed(report)
    assert not report.notes and (repo.root / "build/log").read_text() == "own"


def test_base_gets_only_the_ignored_file_that_it_misses_and_says_so(repo):
    resume = "[ -e build/raw ] || { mkdir -p build; cp $(cat choice) build/raw; }"
    command = f"ls; cat best.ckpt && {{ {resume}; cp build/raw m.onnx; }}"
    exporting(repo, f"{command}; rm best.ckpt", files={"choice": "good"}).commit()
    repo.write("choice", "broken").write("best.ckpt", "").write("build/raw", MODELS["broken"])
    repo.write("other.ckpt", "")

    report = repo.check("main", **COVERAGE)
    assert_regressed(report)
    assert "Base got a copy of best.ckpt from" in notes(report)
    assert (repo.root / "best.ckpt").exists()


def test_a_copied_model_excuses_no_failure(repo):
    exporting(repo, "cp build/best m.onnx").commit().write("build/best", MODELS["good"])
    assert repo.check("main", **COVERAGE).exit_status == 0

    report = repo.write("build/best", MODELS["broken"]).check("main", **COVERAGE)
    assert report.exit_status == 3 and "build/best" in by_id(report, "m/load/base").message


def test_an_ignored_model_is_heads_alone_and_ignored_samples_serve_both(repo):
    models = {
        "a": {"path": "a.onnx", "export": "cp good a.onnx", "samples": "build/x.npz", "dims": BATCH}
    }
    models["m"] = {"path": "m.onnx", "dims": BATCH}
    exporting(repo, None, {"models": models}).commit().write("m.onnx", MODELS["broken"])
    (repo.root / "build").mkdir()
    np.savez(repo.root / "build/x.npz", x=np.random.default_rng(0).random((2, 8000), "f"))

    report = repo.check("main")
    assert_regressed(report)
    assert "a copy of build/x.npz" in notes(report) and "m was not compared" in notes(report)


@pytest.mark.parametrize("python", ["python", ".venv/bin/python"])
def test_what_an_export_installs_stays_out_of_the_users_environment(repo, monkeypatch, python):
    plant = "import site; open(site.getsitepackages()[0] + '/planted.pth', 'w')"
    exporting(repo, f'{python} -c "{plant}" && cp good m.onnx').commit()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.root / ".venv"], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(repo.root / ".venv"))

    assert repo.check(**INTERFACE).exit_status == 0
    assert not list(repo.root.rglob("planted.pth"))


def test_base_finds_a_package_that_head_has_renamed(repo):
    exporting(repo, "python tools/export.py", files=PACKAGE).commit()
    repo.git("rm", "-r", "src", "tools")
    assert exporting(repo, "cp renamed m.onnx").check("main", **INTERFACE).exit_status == 1


def test_a_generated_module_is_copied_without_what_an_export_left(repo):
    script = """import glob, shutil, version
shutil.copy([*glob.glob("build/*"), %r][0], "m.onnx")"""
    exporting(
        repo, "python e.py", files={"e.py": script % "good", ".gitignore": "build\nversion.py"}
    )
    repo.commit().write("e.py", script % "renamed").write("build/raw", MODELS["renamed"])

    report = repo.write("version.py", "").check("main", **INTERFACE)
    assert report.exit_status == 1 and "a copy of version.py from" in notes(report)


def test_a_base_that_was_given_everything_and_equals_head_proves_nothing(repo):
    exporting(repo, "cp build/* m.onnx 2> /dev/null", files={"net.py": "A = 1"}).commit()
    assert repo.write("build/raw", MODELS["renamed"]).check("main", **INTERFACE).exit_status == 0
    assert repo.write("net.py", "A = 2").check("main", **INTERFACE).exit_status == 3


def test_an_optional_checkpoint_is_copied(repo):
    script = "import os, shutil\nshutil.copy(%r if os.path.exists('w.ckpt') else 'good', 'm.onnx')"
    exporting(repo, "python e.py", files={"e.py": script % "good"}).commit().write("w.ckpt", "")

    report = repo.write("e.py", script % "renamed").check("main", **INTERFACE)
    assert report.exit_status == 1 and "a copy of w.ckpt" in notes(report)


def test_with_prepare_base_gets_no_checkpoint_that_it_does_not_miss(repo):
    top = {"prepare": "mkdir -p build && cp $(cat lock) build/$(cat lock)"}
    exporting(
        repo,
        "cp $(ls build/* | tail -1) m.onnx",
        top,
        {"lock": "good"},
        depends_on=["lock", "build/"],
    )
    repo.commit().write("lock", "renamed").write("build/renamed", MODELS["renamed"])

    report = repo.check("main", **INTERFACE)
    assert (report.exit_status, report.notes) == (1, [])


def test_every_list_of_packages_is_part_of_an_environments_key(repo):
    project = '[tool.setuptools.dynamic]\ndependencies = {file = ["deps/export.txt"]}'
    files = {
        "app/requirements.txt": "-r ../common.txt\n-e ../lib[x]",
        "lib/pyproject.toml": project,
    }
    for name, text in {**files, "common.txt": "a==1", "lib/deps/export.txt": "b==1"}.items():
        repo.write(name, text)

    def read():
        tree = Tree(root=repo.root / "app", files=[], folder="app")
        return Recipe(Python(requirements=["requirements.txt"]), tree)

    assert read().requirements.projects == {"../lib": True}
    for name in ("common.txt", "lib/deps/export.txt"):
        before = read().files.digests
        repo.write(name, "c==2")
        assert read().files.digests != before, name


@pytest.mark.parametrize("how", ["cat $n", "test -f $n"])
def test_any_number_of_checkpoints_takes_two_runs_and_no_error_text(repo, tmp_path, how):
    names = ["a.ckpt", "b.ckpt", "one/c.ckpt", "two/deep/d.ckpt", "build/e"]
    read = f"for n in {' '.join(names)}; do {how} 2> /dev/null || exit 1; done"
    exporting(repo, f"echo >> {tmp_path}/runs; {read}; cp good m.onnx")
    for name in (*names, "unused.ckpt"):
        repo.write(name, "")
    (repo.root / "build/circle").symlink_to(".")

    report = repo.check(**INTERFACE)
    assert (report.exit_status, (tmp_path / "runs").read_text()) == (0, "\n\n")
    assert all(name in notes(report) for name in names) and "unused" not in notes(report)
    (repo.root / "one/c.ckpt").unlink()
    assert repo.check(**INTERFACE).exit_status == 1


def test_a_checkpoint_that_appears_outdates_the_cached_export(repo):
    command = "test -e w.ckpt && cp renamed m.onnx || cp good m.onnx"
    exporting(repo, command, depends_on="good").check(**INTERFACE)
    assert "w.ckpt" in notes(repo.write("w.ckpt", "").check(**INTERFACE))


def test_a_command_that_fails_under_the_tracer_runs_again_with_every_ignored_file(repo):
    debugger = "python -c 'import ctypes; exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0) != 0)'"
    exporting(repo, f"{debugger} && cp build/best m.onnx").write("build/best", MODELS["good"])
    (repo.root / "build/circle").symlink_to(".")
    assert repo.check(**INTERFACE).exit_status == 0


@pytest.mark.parametrize(
    ("suite", "gate"), [("drift", {"drift": "forbid"}), ("cost", {"budget": {"flops": "+1%"}})]
)
def test_a_gate_is_not_passed_with_heads_weights_on_base(repo, suite, gate):
    exporting(repo, "cp build/weights m.onnx", **gate).commit()
    report = repo.write("build/weights", MODELS["good"]).check("main", suites=[suite])
    assert report.exit_status == 3 and "build/weights" in by_id(report, "m/load/base").message


def test_prepare_installs_nothing_into_a_conda_environment(repo, monkeypatch, tmp_path):
    """As conda makes it: a prefix of its own, with no pyvenv.cfg."""
    prefix, library = tmp_path / "conda", Path(sysconfig.get_path("stdlib"))
    for folder in ("bin", "conda-meta", "share/jupyter", f"lib/{library.name}/site-packages"):
        (prefix / folder).mkdir(parents=True)
    for part in (*library.iterdir(), *library.parent.glob("libpython*")):
        if not (place := prefix / "lib" / part.relative_to(library.parent)).exists():
            place.symlink_to(part)
    shutil.copy(Path(sys.executable).resolve(), prefix / "bin/python")
    (prefix / "lib" / library.name / "site-packages/helper.py").write_text("")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("CONDA_PREFIX", str(prefix))
    plant = "import helper, sysconfig; open(sysconfig.get_path('purelib') + '/planted.py', 'w')"
    own = [prefix / name for name in ("lib/libown.so", "share/own", "targets/lib/own", "src/own")]
    for file in own:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("the user's")
    writes = "(cd targets/lib; touch planted); touch share/jupyter/planted.json; mkdir -p src; "
    writes += "for f in lib/libown.so share/own targets/lib/own src/own targets/planted; "
    writes += "do echo other >> $f || exit 1; done"
    prepare = f'python -c "{plant}" && cd $CONDA_PREFIX && {writes}'
    exporting(repo, "python -c 'import planted' && cp good m.onnx", {"prepare": prepare})

    assert repo.check(**INTERFACE).exit_status == 0
    assert not list(prefix.rglob("planted*"))
    assert {file.read_text() for file in own} == {"the user's"}


def test_a_second_run_starts_afresh_and_gets_no_leftover_that_the_first_asked_for(repo):
    make = "cat best.ckpt && mkdir -p build && cp $(cat choice) build/raw"
    command = (
        f"mkdir work && rm once && {{ [ -e build/raw ] || {{ {make}; }}; }} && cp build/raw m.onnx"
    )
    exporting(repo, command, files={"choice": "good", "once": ""}).commit()
    repo.write("choice", "renamed").write("best.ckpt", "").write("build/raw", MODELS["good"])
    assert only_failure(repo.check("main", **INTERFACE)).suite == "contract"


def test_what_bases_export_left_does_not_complete_heads(repo):
    command = "mkdir -p build; cp good build/%s; cp build/raw m.onnx"
    exporting(repo, command % "raw").commit()
    report = (
        exporting(repo, command % "other")
        .write("build/raw", MODELS["good"])
        .check("main", **INTERFACE)
    )
    assert report.exit_status == 3 and "build/raw" in by_id(report, "m/load/base").message


def test_a_base_that_lacks_an_untracked_file_was_not_repaired(repo):
    exporting(repo, "cp weights m.onnx").commit().write("weights", MODELS["good"])
    assert repo.check("main", **INTERFACE).exit_status == 3
    assert repo.commit().check("HEAD~", **INTERFACE).exit_status == 0


def test_a_base_with_heads_packages_excuses_no_failure(repo):
    exporting(repo, "cp broken m.onnx", files={"requirements.txt": "exporter==1"}).commit()
    assert repo.write("README.md", "").check("main", **COVERAGE).exit_status == 0
    report = repo.write("requirements.txt", "exporter==2").check("main", **COVERAGE)
    assert report.exit_status == 3 and "requirements.txt" in by_id(report, "m/load/base").message


def test_an_environment_in_an_ignored_folder_gets_a_layer_and_its_installs_are_inputs(repo):
    python = ".pixi/envs/default/bin/python"
    install = "cp choice.py .pixi/envs/default/lib/python*/site-packages; cp good a.onnx"
    export = f"{python} -I -c \"import choice, shutil; shutil.copy(choice.NAME, 'm.onnx')\""
    models = {
        "a": {"path": "a.onnx", "export": install, "depends_on": "good"},
        "m": {"path": "m.onnx", "export": export, "depends_on": "good"},
    }
    files = {"choice.py": "NAME = 'good'", ".gitignore": ".pixi"}
    exporting(repo, None, {"models": models}, files).commit().write("choice.py", "NAME = 'renamed'")
    place = repo.root / ".pixi/envs/default"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", place], check=True)

    report = repo.check("main", **INTERFACE)
    assert (only_failure(report).model, report.notes) == ("m", [])
    assert not list(place.rglob("choice.py"))


@pytest.mark.parametrize(
    ("line", "read"), [("./pkg", {"net.py", "op.cu"}), ("-e ./pkg", {"op.cu"})]
)
def test_what_installing_an_own_project_copies_or_compiles_is_an_input(repo, tmp_path, line, read):
    for name in ("pkg/net.py", "pkg/op.cu", "README.md"):
        repo.write(name, "")
    tree = working_tree(repo.write("requirements.txt", line).commit().root)
    python = PythonEnvironment(
        Python(requirements=["requirements.txt"]), tree, tmp_path, Isolation(), {}
    )
    assert set(python.built_from()) == {f"path pkg/{name}" for name in read}
