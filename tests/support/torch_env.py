"""The environment with PyTorch that tests use as a repository's own Python."""

import os
from pathlib import Path

import pytest

_ENVIRONMENT = Path(os.environ.get("TORCH_ENV") or Path(__file__).parents[2] / ".venv/torch")


@pytest.fixture(scope="session")
def torch_env():
    """Its folder. Without it the test skips, or in CI fails."""
    if not (_ENVIRONMENT / "installed").exists():
        reason = "PyTorch is not installed; run `make torch`"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return _ENVIRONMENT
