import os
import shutil
import sys
from contextlib import closing

import pytest

from trt_ci.config.schema import Python
from trt_runner.isolation.sandbox import Isolation, run_shell
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.python.environment import PythonEnvironment
from trt_runner.workspace.python.installer import InstallStep
from trt_runner.workspace.tree import Tree


@pytest.fixture(scope="session")
def pips_bytecode(tmp_path_factory):
    """The bytecode that a store keeps once it has made an environment with nothing but pip."""
    folder, version = tmp_path_factory.mktemp("pip"), "{}.{}".format(*sys.version_info)
    tree = Tree(root=folder, files=[])
    python = PythonEnvironment(Python(version=version), tree, folder, Isolation(), {})

    def run(script, writable):
        assert not run_shell(script, folder, Isolation(), time_limit=300).problem

    with closing(Artifacts(None, folder)) as artifacts:
        python.install(artifacts, run, trusted=True)
    return next(folder.glob("artifacts/*/bytecode"))


@pytest.fixture
def compiled_pip(pips_bytecode, monkeypatch):
    """Starts each new store with that. Compiling pip would take most of a test's time."""
    run = InstallStep._run

    def run_with_it(self, script, environment, store, link_mode):
        if store and not (store / "bytecode").exists():
            shutil.copytree(pips_bytecode, store / "bytecode", copy_function=os.link)
        run(self, script, environment, store, link_mode)

    monkeypatch.setattr(InstallStep, "_run", run_with_it)


@pytest.fixture(params=["with merge-tree", "before 2.38"])
def any_git(request, tmp_path, monkeypatch):
    """The installed git, and that git with an older one's lack of ``merge-tree --write-tree``."""
    if request.param == "before 2.38":
        older = tmp_path / "bin" / "git"
        older.parent.mkdir()
        refusal = '[ "$3" = merge-tree ] && exit 129'
        older.write_text(f'#!/bin/sh\n{refusal}\nexec {shutil.which("git")} "$@"\n')
        older.chmod(0o755)
        monkeypatch.setenv("PATH", f"{older.parent}:{os.environ['PATH']}")
