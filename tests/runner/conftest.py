import os
import shutil
import sys
from contextlib import closing

import pytest

from tests.support.folders import filled_once
from tests.support.repository import Repository
from trt_ci.config.schema import Python
from trt_runner.isolation.sandbox import Isolation, run_shell
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.python.environment import PythonEnvironment
from trt_runner.workspace.python.installer import InstallStep
from trt_runner.workspace.tree import Tree


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTBOT_CACHE_DIR", str(tmp_path / "cache"))
    return Repository(tmp_path)


@pytest.fixture(scope="session")
def pips_bytecode(tmp_path_factory):
    """The bytecode that a store keeps once it has made an environment with nothing but pip."""

    def install(folder):
        def run(script, writable):
            assert not run_shell(script, folder, Isolation(), time_limit=300).problem

        settings = Python(version="{}.{}".format(*sys.version_info))
        tree = Tree(root=folder, files=[])
        python = PythonEnvironment(settings, tree, folder, Isolation(), {})
        with closing(Artifacts(None, folder)) as artifacts:
            python.install(artifacts, run, trusted=True)

    return next(filled_once(tmp_path_factory, "pip", install).glob("artifacts/*/bytecode"))


@pytest.fixture
def compiled_pip(pips_bytecode, monkeypatch):
    """Starts each new store with that. Compiling pip would take most of a test's time."""
    run = InstallStep._run

    def run_with_it(self, script, environment, store, link_mode):
        if store and not (store / "bytecode").exists():
            shutil.copytree(pips_bytecode, store / "bytecode", copy_function=os.link)
        run(self, script, environment, store, link_mode)

    monkeypatch.setattr(InstallStep, "_run", run_with_it)
