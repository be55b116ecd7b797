"""Where the tests' forks do not apply, Python starts, and all passes far more slowly."""

import pytest

from tests.support.gpu import without_gpu
from tests.support.repository import BATCH, healthy

TELLS_ITS_PARENT = """import os
def load():
    raise ValueError(open(f"/proc/{os.getppid()}/cmdline").read().split("\\0")[2][:40])
"""


@without_gpu
@pytest.mark.slow
@pytest.mark.parametrize(
    "parent",
    ["tests.support.forks.trtbot_server", pytest.param("import sys", marks=pytest.mark.no_forks)],
)
def test_the_commands_worker_is_a_fork_unless_the_test_is_marked(repo, parent):
    repo.write("net.py", TELLS_ITS_PARENT).holding(healthy(), dims=BATCH, reference="net.py:load")
    done = repo.command("--suite", "parity", "--backend", "ort-cpu", "--format", "json")
    assert f"ValueError: {parent}" in done.stdout
