import subprocess
import sys

import pytest

from tests.support.programs import TRTBOT

pytestmark = pytest.mark.slow


def test_help_lists_every_command():
    shown = subprocess.run([TRTBOT, "--help"], capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    for command in ("check", "conformance", "demo", "doctor", "init", "runner", "serve", "setup"):
        assert f"  {command} " in shown.stdout


@pytest.mark.parametrize("word", ["check", "--help"])
def test_a_system_without_fcntl_is_told_that_it_needs_linux(word):
    script = "import sys; sys.modules['fcntl'] = None; import trt_ci.__main__"
    shown = subprocess.run([sys.executable, "-c", script, word], capture_output=True, text=True)
    assert shown.returncode == 3
    assert shown.stderr == "trtbot needs Linux. On Windows, install and run it in WSL 2.\n"
