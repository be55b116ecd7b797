"""The Action comments with the verdict before it searches for a repair."""

import psutil
import pytest

from tests.support.actions import CONFIG, model
from tests.support.github import strict_github

UNDER_WAY = "search for a repair is under way"


@pytest.fixture
def pull(tmp_path):
    with strict_github(tmp_path / "github") as github:
        repository = github.create_repository(files={"trtbot.yml": CONFIG, "m.onnx": model()})
        yield repository.open_pull({"trtbot.yml": f"{CONFIG}    precisoins: [fp32]\n"})


def waiting_check(job):
    mark = f"--hand-over={job.values['steps.check.outputs.folder']}.check"
    [check] = [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or ())]
    return check


def test_the_comment_has_the_verdict_first_and_is_then_edited(pull, actions_runner):
    def while_it_waits(job):
        assert UNDER_WAY in pull.bot_comments[0].body
        assert not waiting_check(job).children()
        assert not job.commands

    actions_runner.before["search"] = while_it_waits
    job = actions_runner.run(pull, bash=True)
    assert job.values["steps.search.outcome"] == "success"
    [comment] = pull.bot_comments
    assert (job.status, job.report.searching, len(job.report.suggestions)) == (2, False, 1)
    assert UNDER_WAY not in comment.body + job.summary
    assert "Correct a misspelled key" in comment.body
    assert job.log.count("verifying a fix") == 1


def test_a_check_that_dies_after_its_verdict_leaves_that_as_it_is(pull, actions_runner):
    def kill(job):
        waiting_check(job).kill()

    actions_runner.before["search"] = kill
    job = actions_runner.run(pull, processes=True)
    [comment] = pull.bot_comments
    assert job.status == 2
    assert UNDER_WAY not in comment.body
    assert "The search for a repair did not finish." in comment.body
