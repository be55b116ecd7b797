import contextlib
import time

import psutil
import pytest

from tests.support.services import postgres_server, postgres_url, redis_server  # noqa: F401


def _works_in(process, folder):
    with contextlib.suppress(psutil.Error):
        clues = [process.cwd(), *process.cmdline(), *process.environ().values()]
        return process.status() != psutil.STATUS_ZOMBIE and any(str(folder) in c for c in clues)
    return False


@pytest.fixture
def survivors():
    """Lists the command lines of processes that still use a folder, after a moment's grace."""

    def find(folder):
        deadline = time.monotonic() + 10
        while True:
            found = [p for p in psutil.process_iter(["cmdline"]) if _works_in(p, folder)]
            if not found or time.monotonic() > deadline:
                return [process.info["cmdline"] for process in found]
            time.sleep(0.1)

    return find
