"""Starts ``trtbot``, a job's process and a worker as forks of a server that has imported them.

Importing takes most of the time of a process that checks a tiny model. Python still starts where
a fork would differ: with other variables for Python or the loader, and on a machine with a GPU. So
it does for a test that is marked ``no_forks``, which is for one that looks at the process itself.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.forks.redirection import connection_to, redirected
from trt_runner.backends.gpu import find_gpu
from trt_runner.isolation.workers.process import _VARIABLES


class Forks:
    """Starts the server when the first fork is wanted."""

    def __init__(self, address):
        self.wanted = True
        self._address, self._variables = address, os.environ | _VARIABLES
        self._server, self._lock = None, threading.Lock()

    def connect(self):
        if not self.wanted:
            return None
        with self._lock:
            self._server = self._server or self._start()
        return connection_to(self._address)

    def close(self):
        if self._server:
            self._server.communicate()

    def _start(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(self._address))
            listener.listen()
            return subprocess.Popen(
                [sys.executable, "-m", "tests.support.forks.server", str(listener.fileno())],
                cwd=Path(__file__).parents[3],
                env=self._variables,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )


@pytest.fixture(scope="session", autouse=True)
def forks(own_cache_and_git_identity):
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory(prefix="trtbot-forks-") as folder,
        closing(Forks(Path(folder, "socket"))) as forks,
        redirected((lambda: None) if find_gpu() else forks.connect),
    ):
        yield forks


@pytest.fixture(autouse=True)
def no_forks_where_marked(request, forks, monkeypatch):
    if request.node.get_closest_marker("no_forks"):
        monkeypatch.setattr(forks, "wanted", False)
