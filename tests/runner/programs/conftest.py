import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.folders import filled_once


@pytest.fixture(scope="session")
def exported(tmp_path_factory, torch_env):
    """The folder with net.py and the programs that it exports, once for all processes."""

    def export(folder):
        shutil.copy(Path(__file__).with_name("net.py"), folder)
        subprocess.run([torch_env / "bin/python", "net.py"], cwd=folder, check=True)

    return filled_once(tmp_path_factory, "programs", export)
