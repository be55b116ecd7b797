"""The environment with PyTorch that tests use as a repository's own Python."""

import os

import pytest

from tests.support.forks.redirection import TORCH_ENV


@pytest.fixture(scope="session")
def torch_env():
    """Its folder. Without it the test skips, or in CI fails."""
    if not (TORCH_ENV / "installed").exists():
        reason = "PyTorch is not installed; run `make torch`"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return TORCH_ENV
