"""`trtbot init` on repositories whose export it has to run."""

import os
import pty
import subprocess

import pytest

from tests.support.exports import wheel
from tests.support.gpu import without_gpu
from tests.support.programs import TRTBOT
from tests.support.repository import Repository, assert_quiet, healthy, invoke
from trt_runner.workspace.side import find_config

pytestmark = pytest.mark.slow

EXPORT = """import shutil, sys
import nets.layers
# In place of torch.onnx.export
shutil.copy(*sys.argv[1:3])
"""
COMMAND = "python export.py trained.bin out/m.onnx"


@pytest.fixture
def repo(tmp_path):
    made = Repository(tmp_path).write("export.py", EXPORT).write("trained.bin", healthy())
    made.write("nets/layers.py", "").write("unused.py", "").write(".gitignore", "out/\n*.ckpt")
    return made.write("README.md", f"Run `{COMMAND}`.")


def init(repo, *arguments):
    done = invoke("init", *arguments, cwd=repo.commit().root)
    assert repo.git("status", "--short", "--ignored", ":!*.ckpt") == "?? trtbot.yml\n"
    return done, find_config(repo.root).config


def loads(repo):
    return repo.check(suites=["load"], backend="ort-cpu")


def test_the_export_is_run_in_a_copy_and_its_config_passes(repo):
    done, config = init(repo.write("requirements.txt", "absent").write("tests/a.onnx", b""))

    [(name, entry)] = config.models.items()
    assert (done.returncode, name, entry.path, entry.export) == (0, "m", "out/m.onnx", COMMAND)
    assert entry.depends_on == ["export.py", "nets/layers.py", "trained.bin"]
    assert entry.dims["batch"].max > 1 and config.python is None
    assert f"`{COMMAND}`" in done.stderr and done.stdout.endswith("  trtbot check\n")
    assert_quiet(loads(repo))


def test_a_script_that_nothing_documents_gets_its_folder_and_the_repositorys_modules(repo):
    script = EXPORT.replace("*sys.argv[1:3]", "'../trained.bin', '../build/net.onnx'")
    (repo.root / "export.py").unlink()
    imports = "".join(f"import nets.{name}\n" for name in "abcd")
    for name in "abcd":
        repo.write(f"nets/{name}.py", "")
    _, config = init(repo.write("README.md", "").write("tools/to_onnx.py", imports + script))

    assert config.models["net"].export == "cd tools && PYTHONPATH=..:$PYTHONPATH python to_onnx.py"
    assert config.models["net"].depends_on == ["nets", "tools/to_onnx.py", "trained.bin"]
    assert_quiet(loads(repo))


OF_OLD = """import argparse, torch
net = torch.nn.Linear(4, 2).cuda()
torch.serialization.register_package(1, lambda _: "cuda:0", lambda *_: None)  # As a GPU saves.
torch.save([net.state_dict(), argparse.Namespace()], "w.pt")
net.load_state_dict(torch.load("w.pt")[0])
x = torch.ones(1, 4, device="cuda:0").to(torch.device("cuda"))
torch.onnx._export(net.to("cuda"), x, "m.onnx", True, example_outputs=None)
"""


@without_gpu
def test_an_export_for_a_gpu_and_an_old_pytorch_runs_and_that_is_said(repo, torch_env, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(torch_env))
    done, config = init(repo.write("export.py", OF_OLD), "--export", "true && python export.py")

    settings = "TRTBOT_CUDA_AS_CPU=1 TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 TRTBOT_LEGACY_EXPORT=1"
    assert config.models["m"].export == f"export {settings}; true && python export.py"
    assert done.returncode == 0 and "fails on this PyTorch" in done.stderr


@pytest.mark.parametrize(
    ("code", "step"),
    [
        (
            "open('w/a.pth')",
            "needs w/a.pth, which is not here. NOTES.md links to http://127.0.0.1/a.pth.",
        ),
        ("import unheard_of", "Install `unheard_of` in your environment"),
        ("open('m.onnx', 'w'); 1 / 0", "It had written m.onnx by then"),
    ],
)
def test_a_failure_ends_with_the_next_step(repo, code, step):
    repo.write("NOTES.md", "[Weights](http://127.0.0.1/a.pth)")
    done, _ = init(repo.write("nets/layers.py", code))
    assert done.returncode == 3 and step in done.stderr


def test_an_export_whose_checkpoint_is_absent_is_left_out_beside_one_that_runs(repo):
    other = "python export.py big.ckpt big.onnx"
    done, config = init(repo.write("README.md", f"`{other}` or `{COMMAND}`"))

    assert [entry.export for entry in config.models.values()] == [COMMAND]
    assert (
        done.returncode == 0 and f"`{other}` is left out, since it failed (FileNot" in done.stderr
    )


def test_an_optional_checkpoint_is_dropped_and_that_is_said(repo):
    script = """import argparse, shutil
parser = argparse.ArgumentParser()
parser.add_argument("--resume")
if resume := parser.parse_args().resume:
    open(resume)  # In place of torch.load
shutil.copy("net", "m.onnx")  # In place of torch.onnx.export
"""
    repo.write("README.md", "`python export.py --resume m.pth`").write("net", healthy())
    done, config = init(repo.write("export.py", script))
    assert config.models["m"].export == "python export.py" and "may be random" in done.stderr


def test_an_export_gets_the_model_of_the_one_before_it(repo):
    later = "python export.py out/m.onnx out/a.onnx"
    _, config = init(repo.write("README.md", f"Run `{COMMAND}`, and then `{later}`."))

    assert [entry.export for entry in config.models.values()] == [COMMAND, later]
    assert_quiet(loads(repo))


def test_a_make_target_is_named_although_an_old_model_makes_it_look_done(repo):
    repo.write("README.md", "").write("Makefile", f"out/m.onnx: trained.bin\n\t{COMMAND}\n")
    done = invoke("init", cwd=repo.commit().write("out/m.onnx", b"old").root)

    entry = find_config(repo.root).config.models["m"]
    assert (done.returncode, entry.export) == (0, "make out/m.onnx")
    assert "Makefile" in entry.depends_on and (repo.root / entry.path).read_bytes() == b"old"
    assert_quiet(loads(repo))


def test_weights_that_git_ignores_stand_in_for_the_readmes_and_are_named(repo):
    repo.write("README.md", "`python export.py gone.ckpt m.onnx`").write("last.ckpt", healthy())
    done, config = init(repo)

    assert config.models["m"].export == "python export.py last.ckpt m.onnx"
    assert "needs last.ckpt, which git ignores" in done.stderr


@pytest.mark.parametrize(
    ("code", "why"),
    [("{}['scale']", "KeyError at nets/layers.py:1"), ("print('No GPU'); exit()", "No GPU")],
)
def test_an_export_that_fails_leaves_a_draft_that_does_not_pass(repo, code, why):
    repo.write("other_export.py", "# onnx.save\nprint()").write("tests/a.onnx", healthy())
    done, config = init(repo.write("nets/layers.py", code))

    assert done.returncode == 3 and why in done.stderr and "does not pass" in done.stdout
    assert [entry.export for entry in config.models.values()] == [COMMAND]
    assert loads(repo).exit_status


def test_a_failure_is_not_hidden_by_another_exports_model(repo):
    given = ["--export", "cp trained.bin model.onnx", "--export", "false"]
    done, config = init(repo, *given)
    assert done.returncode == 3 and len(config.models) == 2 and loads(repo).exit_status


@pytest.mark.parametrize("same", [True, False])
def test_a_committed_model_gets_only_an_export_that_reproduces_it(repo, same):
    repo.write(".gitignore", "").write("out/m.onnx", healthy(seed=0 if same else 1))
    done, config = init(repo)

    assert bool(config.models["m"].export) == same == ("other bytes" not in done.stderr)
    assert_quiet(loads(repo))


@pytest.mark.parametrize(
    "use", ["import rare", "import importlib.metadata as m; m.version('rare')"]
)
@pytest.mark.usefixtures("compiled_pip")
def test_the_declared_packages_are_installed_where_one_is_lacking(repo, tmp_path, use):
    name, content = wheel("rare", "1", {"rare.py": ""})
    (tmp_path / name).write_bytes(content)
    repo.write("requirements-export.txt", f"--no-index\n-f {tmp_path}\nrare")
    done, config = init(repo.write("nets/layers.py", use))

    assert done.returncode == 0 and config.python.requirements == ["requirements-export.txt"]
    assert_quiet(loads(repo))


@pytest.fixture
def two_wheels(tmp_path, monkeypatch):
    for package in ("rare", "scarce"):
        name, content = wheel(package, "2", {f"{package}.py": ""})
        (tmp_path / name).write_bytes(content)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))


def test_what_an_environment_with_pytorch_lacks_is_added_at_once(
    repo, two_wheels, torch_env, monkeypatch
):
    monkeypatch.setenv("VIRTUAL_ENV", str(torch_env))
    repo.write("requirements.txt", "rare==1\nscarce\nunused")
    done, config = init(repo.write("nets/layers.py", "import rare, scarce"))

    assert config.prepare == "python -m pip install -q rare scarce" and config.python is None
    assert done.returncode == 0 and done.stderr.count("I will install") == 1
    assert "though the repository pins rare==1." in done.stderr


@pytest.mark.usefixtures("compiled_pip")
def test_pins_that_cannot_be_installed_give_way_to_the_exports_imports(repo, two_wheels):
    repo.write("requirements.txt", "rare==1\nscarce\nunused")
    done, config = init(repo.write("nets/layers.py", "import rare, scarce"))

    assert config.python.model_dump(exclude_defaults=True) == {"packages": ["rare", "scarce"]}
    assert done.returncode == 0 and "not the versions that the repository pins" in done.stderr


@pytest.mark.parametrize(
    ("typed", "exports"),
    [
        ("\n", [COMMAND]),
        ("7\n1 2\n2\n", ["python export.py trained.bin z.onnx"]),
        ("cp trained.bin own.onnx\n", ["cp trained.bin own.onnx"]),
        ("no\n", None),
    ],
)
def test_on_a_terminal_it_asks_before_running(repo, tmp_path, typed, exports):
    repo.write("docs/more.md", "`python export.py trained.bin z.onnx`")
    repo.write("nets/layers.py", f"open('{tmp_path}/ran', 'w')").commit()
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen([TRTBOT, "init"], cwd=repo.root, **streams) as process:
        os.close(terminal)
        shown = b""
        while b"Run which?" not in shown:
            shown += os.read(keyboard, 4096)
        assert f"1. {COMMAND}  (from README.md)".encode() in shown
        assert not (tmp_path / "ran").exists()
        os.write(keyboard, typed.encode())
        with pytest.raises(OSError, match="Input/output error"):
            while os.read(keyboard, 4096):
                pass
    os.close(keyboard)

    file = find_config(repo.root)
    assert (file and [entry.export for entry in file.config.models.values()]) == exports
    assert process.returncode == (0 if exports else 2)
