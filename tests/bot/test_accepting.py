"""Intended changes turn green on a maintainer's word, for that very model."""

import pytest

from tests.bot.story import BUILDS, CHECK, ENCODER, EXECUTED, PASSES, TWO_TARGETS, UNSUPPORTED

RENAMED = BUILDS.but(
    id="encoder/contract/input/x/renamed",
    suite="contract",
    status="failed",
    evidence="static",
    change="regressed",
    message="The input x was renamed to y.",
    acceptable=True,
)
DRIFTED = RENAMED.but(id="encoder/drift", suite="drift", message="The outputs moved.")


def changed(*failures, content="new", like=PASSES):
    return like.but(results=[*like.results, *failures], models=[ENCODER.but(content=content)])


def after_a_push(story, pull, report):
    pull.push({"README.md": pull.head_sha})
    story.work()
    story.run(report)
    return pull.checks[CHECK].conclusion


def test_acceptance_needs_no_runner_and_lasts_as_long_as_the_model(either_story):
    story = either_story
    pull = story.open_pull()
    story.run(changed(RENAMED))
    assert "/run-trt accept" in pull.bot_comments[0].body

    assert story.say(pull, "/run-trt accept") == ""
    assert (pull.checks[CHECK].conclusion, story.claim_all()) == ("success", [])
    body = pull.bot_comments[0].body
    assert "Accepted by" in body and "maintainer" in body and RENAMED.id in body

    assert after_a_push(story, pull, changed(RENAMED)) == "success"
    assert after_a_push(story, pull, changed(RENAMED, DRIFTED)) == "failure"
    assert after_a_push(story, pull, changed(RENAMED, content="newer")) == "failure"


@pytest.mark.parametrize(("content", "conclusion"), [("new", "success"), ("merged", "failure")])
def test_it_holds_in_the_merge_queue_but_in_no_other_pull_request(story, content, conclusion):
    pull = story.open_pull()
    story.run(changed(RENAMED))
    story.say(pull, "/run-trt accept")

    other = pull.repository.open_pull({"encoder.onnx": b"\0new", "more": ""})
    story.work()
    story.run(changed(RENAMED))
    assert other.checks[CHECK].conclusion == "failure"
    sha = pull.enqueue()
    story.work()
    story.run(changed(RENAMED, content=content))
    assert pull.repository.checks(sha)[CHECK].conclusion == conclusion


def test_a_closed_pull_requests_word_does_not_hold_in_the_merge_queue(story):
    closed = story.open_pull()
    story.run(changed(RENAMED))
    story.say(closed, "/run-trt accept")
    closed.close()
    other = closed.repository.open_pull({"encoder.onnx": b"\0new", "more": ""})
    story.work()
    story.run(PASSES)

    sha = other.enqueue()
    story.work()
    story.run(changed(RENAMED))
    assert other.repository.checks(sha)[CHECK].conclusion == "failure"


def test_what_an_engine_showed_is_accepted_for_its_target_alone(story):
    larger = RENAMED.but(id="encoder/cost/fp32/engine/plan_size", suite="cost", evidence="built")
    pull = story.open_pull(config=TWO_TARGETS)
    story.run(changed(larger), "cpu")
    story.say(pull, "/run-trt accept")
    story.run(changed(larger, like=EXECUTED), "l4")
    assert sorted(check.conclusion for check in pull.checks.values()) == ["failure", "success"]


@pytest.mark.parametrize("rest", ["?", " (encoder)", " - all but drift"])
def test_a_command_that_may_mean_less_accepts_nothing(story, rest):
    pull = story.open_pull()
    story.run(changed(RENAMED))
    assert "Nothing was accepted" in story.say(pull, f"/run-trt accept{rest}")
    assert pull.checks[CHECK].conclusion == "failure"
    assert story.say(pull, "/run-trt accept encoder - the clients are ready") == ""
    assert pull.checks[CHECK].conclusion == "success"


def test_the_button_obeys_only_those_who_may_write_and_only_for_its_commit(story):
    pull = story.open_pull()
    story.run(changed(RENAMED))
    old = pull.checks[CHECK]
    after_a_push(story, pull, changed(RENAMED, content="newer"))
    pull.repository.press(old, "Accept changes")
    pull.repository.press(pull.checks[CHECK], "Accept changes", by="outsider")
    assert "needs write permission" in story.say(pull, "/run-trt accept", by="outsider")
    assert pull.checks[CHECK].conclusion == "failure"

    pull.repository.press(pull.checks[CHECK], "Accept changes")
    story.work()
    assert (pull.checks[CHECK].conclusion, pull.checks[CHECK].buttons) == ("success", [])


def test_nothing_is_accepted_unseen_and_a_model_that_does_not_build_never(story):
    pull = story.open_pull()
    assert "nothing to accept" in story.say(pull, "/run-trt accept")
    story.run(changed(RENAMED, DRIFTED, UNSUPPORTED))

    story.say(pull, "/run-trt accept drift")
    assert "2 regressions" in pull.checks[CHECK].title
    story.say(pull, "/run-trt accept")
    assert "1 regression" in pull.checks[CHECK].title
    assert "nothing to accept" in story.say(pull, "/run-trt accept")


def test_a_target_that_was_held_back_runs_once_the_change_is_accepted(story):
    pull = story.open_pull(config=TWO_TARGETS)
    story.run(changed(RENAMED), "cpu")
    assert pull.checks["trtbot / l4"].conclusion == "cancelled"

    story.say(pull, "/run-trt accept")
    story.run(changed(RENAMED, like=EXECUTED), "l4")
    assert {check.conclusion for check in pull.checks.values()} == {"success"}


def test_a_lower_bar_is_accepted_for_that_very_change_and_needs_no_execution(story):
    def lowered(content):
        key = {"id": "config/suites", "model": "", "suite": "load", "content": content}
        return PASSES.but(
            results=[RENAMED.but(**key, asks_less=True)], models=[ENCODER.but(changed=False)]
        )

    pull = story.open_pull(config="targets: {default: {gpu: true}}")
    story.run(lowered("fewer"))
    assert "restore what base checks" in pull.bot_comments[0].body
    story.say(pull, "/run-trt accept")
    [check] = pull.checks.values()
    assert check.conclusion == "success"
    assert after_a_push(story, pull, lowered("fewer still")) == "failure"
    assert after_a_push(story, pull, lowered("fewer")) == "success"

    sha = pull.enqueue()
    story.work()
    story.run(lowered("fewer"))
    assert pull.repository.checks(sha)[CHECK].conclusion == "success"
