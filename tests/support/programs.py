"""Finds the outside programs that tests use."""

import os
import shutil
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(sys.executable).parent
TOOLS = Path(__file__).parents[2] / ".venv/tools/bin"
"""Where `.ci/run` installs programs from conda-forge."""
TRTBOT = str(SCRIPTS / "trtbot")


def require(name, *folders):
    """The program's path. Without it the test skips, or in CI fails."""
    path = os.pathsep.join([*map(str, folders), str(SCRIPTS), os.environ["PATH"]])
    if (found := shutil.which(name, path=path)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found
