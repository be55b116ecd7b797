import pytest

from tests.support.rewriting import Rewriter


@pytest.fixture
def rewriter(tmp_path):
    return Rewriter(tmp_path)
