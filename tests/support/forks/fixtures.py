"""Starts trtbot's processes and PyTorch's as forks of two servers that have done their importing.

Importing takes most of the time of a process that checks or exports a tiny model. Python still
starts where a fork would differ: with other variables for Python or the loader, and on a machine
with a GPU. So it does for a test that is marked ``no_forks``.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.forks.redirection import ROOT, TORCH_ENV, Redirection
from trt_runner.backends.gpu import find_gpu
from trt_runner.isolation.workers.process import _VARIABLES
from trt_runner.models.pt2.process import _TUNING

_FOLDER = "PYTEST_FORK_SERVERS"
"""The variable through which the processes of ``pytest -n`` share the servers."""


def _start(python, name, folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"{folder}/{name}")
        listener.listen()
        return subprocess.Popen(
            [python, "-m", f"{__package__}.{name}_server", str(listener.fileno()), folder],
            cwd=ROOT,
            env=os.environ | _VARIABLES | _TUNING,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )


def start_servers(config):
    if hasattr(config, "workerinput") or find_gpu():
        return
    # A socket's path must be short.
    folder = tempfile.TemporaryDirectory(prefix="trtbot-forks-")
    config.add_cleanup(folder.cleanup)
    os.environ[_FOLDER] = folder.name
    for name, python in (("trtbot", Path(sys.executable)), ("torch", TORCH_ENV / "bin/python")):
        if python.exists():
            config.add_cleanup(_start(python, name, folder.name).communicate)


@pytest.fixture(scope="session", autouse=True)
def forks():
    redirection = Redirection(Path(os.environ.get(_FOLDER, "")))
    if _FOLDER in os.environ:
        redirection.install()
    return redirection


@pytest.fixture(autouse=True)
def no_forks_where_marked(request, forks, monkeypatch):
    if request.node.get_closest_marker("no_forks"):
        monkeypatch.setattr(forks, "wanted", False)
