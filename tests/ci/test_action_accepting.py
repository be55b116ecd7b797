"""The Action's acceptance holds for the change that a reviewer saw, and for no other."""

from functools import partial

import pytest

from tests.support.actions import CONFIG, READ, WRITE, model, queued
from tests.support.github import strict_github

CHECKS = {"checks": "read"}


@pytest.fixture
def repository(tmp_path):
    with strict_github(tmp_path / "github") as github:
        yield github.create_repository(files={"trtbot.yml": CONFIG, "m.onnx": model()})


def relabel(pull, name="ok"):
    pull.set_label(name, on=False)
    return pull.set_label(name)


def test_a_label_holds_until_the_model_changes_and_in_the_queue_until_it_is_removed(
    repository, run
):
    run = partial(run, accept_label="ok")
    pull = repository.open_pull({"m.onnx": model("pixels")})
    job = run(pull, fields=pull.set_label("ok"))
    assert job.status == job.report.exit_status == 0
    assert "accepted by maintainer" in pull.bot_comments[0].body
    assert 'failures="0"' in (job.folder / "junit.xml").read_text()

    # The same failure, by its id, of another model.
    pull.push({"m.onnx": model("image")})
    job = run(pull, fields=pull.set_label("docs"))
    assert job.status == 1 and "remove the label and add it again" in job.summary
    assert run(queued(pull), event="merge_group", accept="true").status == 1
    pull.dequeue()

    # Its run is canceled by the push.
    relabel(pull)
    pull.push({"README.md": "Models"})
    assert run(pull).status == 0
    assert len(pull.bot_comments) == 1

    queued(pull)
    behind = queued(repository.open_pull({"NEWS.md": "None"}))
    assert run(behind, event="merge_group").status == 0
    pull.set_label("ok", on=False)
    assert run(behind, event="merge_group").status == 1


def test_a_workflow_that_ties_the_input_to_the_label_needs_no_change(repository, run):
    pull = repository.open_pull({"m.onnx": model("pixels")})
    assert run(pull).status == 1

    # The label comes while the run of a new model is under way, whose event does not have it.
    pull.push({"m.onnx": model("image")})
    assert run(pull, meanwhile=lambda _: pull.set_label("accepted")).status == 1
    pull.push({"README.md": "Models"})
    assert run(pull, accept="true").status == 1

    pull.push({"m.onnx": model("pixels")})
    assert run(pull, accept="true").status == 0
    assert run(queued(pull), event="merge_group").status == 0
    pull.dequeue()
    same = repository.open_pull({"m.onnx": model("pixels")})
    assert run(queued(same), event="merge_group").status == 1


def test_the_input_alone_accepts_once_and_each_job_of_a_matrix_for_itself(repository, run):
    pull = repository.open_pull({"m.onnx": model("pixels")})
    assert run(pull, accept="true", matrix={"python": "3.11"}).status == 0
    pull.set_label("intended")
    pull.push({"m.onnx": model("image")})
    for python in ("3.11", "3.12"):
        job = run(pull, accept="true", matrix={"python": python})
        assert job.status == 1 and "turned true before the check had shown" in job.summary
    assert len(pull.bot_comments) == 2


def test_nobody_without_write_permission_accepts(repository, run):
    run = partial(run, accept_label="ok")
    repository.roles["helper"] = "triage"
    pull = repository.open_pull({"m.onnx": model("pixels")})
    job = run(pull, fields=pull.set_label("ok", by="helper"))
    assert job.status == 1 and "helper lacks write permission" in job.summary

    assert run(pull, fields=relabel(pull)).status == 0
    [comment] = pull.bot_comments
    pull.delete_comment(comment)
    pull.comment(comment.body, by="outsider")
    assert run(queued(pull), event="merge_group").status == 1


def test_a_forks_acceptance_is_for_one_commit_and_reaches_the_queue(repository, run):
    run = partial(run, accept_label="ok", permissions=READ | CHECKS)
    pull = repository.open_pull({"m.onnx": model("pixels")}, fork=True)
    # No check has shown this commit yet.
    assert run(pull, fields=pull.set_label("ok")).status == 1
    assert run(pull, fields=relabel(pull)).status == 0
    assert run(queued(pull), event="merge_group", permissions=WRITE | CHECKS).status == 0
    pull.dequeue()
    pull.push({"README.md": "Models"})
    assert run(pull).status == 1
    job = run(pull, fields=relabel(pull), permissions=READ)
    assert job.status == 0 and "unless the workflow has `checks: read`" in job.log
    assert pull.comments == []


def test_without_comments_an_acceptance_outlasts_pushes(repository, run):
    run = partial(run, accept_label="ok", comment="false", permissions=WRITE | CHECKS)
    pull = repository.open_pull({"m.onnx": model("pixels")})
    assert run(pull, fields=pull.set_label("ok")).status == 0
    pull.push({"README.md": "Models"})
    pull.push({"README.md": "More"})
    assert run(pull).status == 0
    assert run(queued(pull), event="merge_group").status == 0
    before = pull.head_sha
    pull.force_push({"m.onnx": model("image")})
    assert run(pull, fields={"before": before} | pull.set_label("docs")).status == 1
    assert pull.comments == []


def test_a_config_that_asks_less_is_accepted_as_it_was_shown(repository, run):
    run = partial(run, accept_label="ok")
    rules = "rules: [{{match: '{}', action: skip, reason: Later}}]\n"
    pull = repository.open_pull({"trtbot.yml": CONFIG + rules.format("m/shapes")})
    assert run(pull).status == 1
    assert run(pull, fields=pull.set_label("ok")).status == 0
    assert run(queued(pull), event="merge_group").status == 0
    pull.push({"trtbot.yml": CONFIG + rules.format("*")})
    assert run(pull).status == 1


def test_the_input_accepts_no_change_that_comes_after_a_run_with_none(repository, run):
    run = partial(run, permissions=WRITE | CHECKS)
    pull = repository.open_pull({"README.md": "Words"})
    assert run(pull, accept="true").status == 0
    pull.push({"m.onnx": model("image")})
    assert run(pull, accept="true").status == 1
