import gc
import os
import sys
from collections import defaultdict
from itertools import chain
from statistics import mean

import pytest

from tests.support.compiling import lazy_url_builders, shared_statements  # noqa: F401
from tests.support.folders import shared_folder
from tests.support.forks.fixtures import forks, no_forks_where_marked, start_servers  # noqa: F401
from tests.support.gpu import lacking_for_gpu
from tests.support.markers import is_quick, mark_by_needs
from tests.support.report_page import browser, show, tab, window  # noqa: F401
from tests.support.shared_workers import own_workers_where_marked, shared_workers  # noqa: F401
from tests.support.torch_env import torch_env  # noqa: F401
from trt_runner.backends.gpu import find_gpu

# Tests load ONNX Runtime in this process too, and nothing may leave the machine.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Else each Python that imports NumPy starts threads, which spin for a while.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Else pytest rewrites the assertions of each file on every run.
sys.dont_write_bytecode = False
# Importing makes many objects and no garbage.
gc.set_threshold(100_000)


@pytest.fixture(autouse=True, scope="session")
def own_cache_and_git_identity(tmp_path_factory):
    """Keeps tests away from the developer's cache and git settings."""
    # Git's own template is mostly sample hooks, which would be copied for each repository.
    template = tmp_path_factory.mktemp("git-template")
    for name in ("hooks", "info"):
        (template / name).mkdir()
    # Weights do not compress, and each commit would start a process to see that nothing is due.
    (template / "config").write_text("[core]\ncompression = 0\n[maintenance]\nauto = false\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTBOT_CACHE_DIR", str(shared_folder(tmp_path_factory, "session-cache")))
        patch.setenv("GIT_TEMPLATE_DIR", str(template))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "trtbot tests")
            patch.setenv(f"GIT_{role}_EMAIL", "tests@trtbot.invalid")
        yield


def pytest_configure(config):
    # Only now may pytest keep the bytecode of Hypothesis, whose assertions it rewrites too.
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")
    start_servers(config)


def pytest_itemcollected(item):
    mark_by_needs(item)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Starts the files with the longest tests first, so that the processes end together."""
    files = defaultdict(list)
    for item in items:
        files[item.path].append(item)
    longest_first = sorted(files.values(), key=lambda tests: mean(map(is_quick, tests)))
    items[:] = chain.from_iterable(longest_first)


def pytest_collection_finish():
    """Keeps the garbage collector from searching all that was imported, again and again."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not find_gpu():
        lacking_for_gpu("this machine has no NVIDIA GPU")
