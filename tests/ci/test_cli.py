import subprocess

import pytest

from tests.support.programs import TRTBOT

pytestmark = pytest.mark.slow


def test_help_lists_every_command():
    shown = subprocess.run([TRTBOT, "--help"], capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    for command in ("check", "conformance", "demo", "doctor", "init", "runner", "serve", "setup"):
        assert f"  {command} " in shown.stdout
