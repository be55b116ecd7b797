import pytest

from tests.support.actions import ActionsRunner


@pytest.fixture
def actions_runner(tmp_path_factory):
    return ActionsRunner(tmp_path_factory)


@pytest.fixture
def run(actions_runner):
    return actions_runner.run
