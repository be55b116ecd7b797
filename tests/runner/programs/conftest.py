import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.folders import shared_folder


@pytest.fixture(scope="session")
def exported(tmp_path_factory, torch_env):
    """The folder with net.py and the programs that it exports, once for all processes."""
    folder = shared_folder(tmp_path_factory, "programs")
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "finished").exists():
            folder.mkdir(exist_ok=True)
            shutil.copy(Path(__file__).with_name("net.py"), folder)
            subprocess.run([torch_env / "bin/python", "net.py"], cwd=folder, check=True)
            (folder / "finished").touch()
    return folder
