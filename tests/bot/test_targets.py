import pytest

from tests.bot.story import (
    BUILDS,
    CONFIG,
    EXECUTED,
    FAILS,
    PASSES,
    TWO_TARGETS,
    UNCHANGED,
    UNSUPPORTED,
)

QUICK, L4 = "trtbot / quick", "trtbot / l4"
TESTS = "tests: {own: {run: ctest, junit: out.xml}}\n"
RTX_ONLY = UNSUPPORTED.but(id="encoder/coverage/NonZero", rtx_only=True)


def test_a_gpu_job_waits_for_the_target_that_it_needs(either_story):
    story = either_story
    pull = story.open_pull(config=TWO_TARGETS)
    assert story.announced("l4") == []
    assert pull.checks[L4].status == "queued" and "`quick`" in pull.checks[L4].summary

    story.run(PASSES, "cpu")
    assert "⏳" in pull.bot_comments[0].body
    story.run(EXECUTED, "l4")
    assert pull.checks[QUICK].passes and pull.checks[L4].passes
    (comment,) = pull.bot_comments
    assert "NVIDIA L4" in comment.body and "⏳" not in comment.body


@pytest.mark.parametrize(
    "upload",
    [
        {"report": FAILS},
        {"report": FAILS.but(results=[RTX_ONLY, UNSUPPORTED])},
        {"error": "git fetch failed"},
    ],
)
def test_a_failure_holds_back_all_that_depends_on_it(story, upload):
    pull = story.open_pull(config=TWO_TARGETS + "  h100: {needs: l4}\n")
    story.claim("cpu").finish(**upload)
    assert story.announced("l4") == story.announced() == []
    assert [(c.status, c.passes) for c in pull.checks.values()] == [("completed", False)] * 3
    assert "needs quick" in pull.checks[L4].summary


def test_a_failure_that_only_rtx_has_lets_the_gpu_decide(story):
    pull = story.open_pull(config=TWO_TARGETS)
    story.run(FAILS.but(results=[RTX_ONLY]), "cpu")
    story.run(EXECUTED, "l4")
    assert pull.checks[L4].passes


def test_a_target_waits_for_all_that_it_needs(story):
    story.open_pull(config=CONFIG + "targets: {a: {}, b: {}, c: {runs_on: l4, needs: [a, b]}}")
    first, second = story.claim_all()
    first.finish(PASSES)
    assert story.announced("l4") == []
    second.finish(PASSES)
    assert len(story.announced("l4")) == 1


def test_changing_no_model_costs_no_gpu_time_unless_a_fresh_run_is_asked_for(story):
    pull = story.open_pull({"README.md": "Hello"}, config=TWO_TARGETS + "  h100: {needs: l4}\n")
    story.run(UNCHANGED, "cpu")
    assert story.announced("l4") == story.announced() == []
    assert [check.conclusion for check in pull.checks.values()] == ["success"] * 3
    assert pull.checks[L4].title == "No model changed"
    assert pull.bot_comments == []

    story.say(pull, "/run-trt fresh")
    story.run(UNCHANGED, "cpu")
    assert len(story.announced("l4")) == 1


def test_a_gpu_target_runs_its_tests_even_if_no_model_changed(story):
    pull = story.open_pull({"plugin.cu": "//"}, config=TWO_TARGETS + TESTS)
    story.run(UNCHANGED, "cpu")
    story.run(UNCHANGED, "l4")

    story.say(pull, "/run-trt tests")
    assert story.run(UNCHANGED, "cpu").selection.suites == ["tests"]
    assert len(story.announced("l4")) == 1


@pytest.mark.parametrize("setting", ["plugins: plugin.so", "env: {EXPORT_FOR: gpu}"])
def test_a_target_with_plugins_or_variables_runs_even_if_no_model_changed(story, setting):
    story.open_pull(config=TWO_TARGETS.replace("gpu: true", setting))
    story.run(UNCHANGED, "cpu")
    assert len(story.announced("l4")) == 1


@pytest.mark.parametrize(
    "config",
    [
        TWO_TARGETS.replace("gpu: true", "gpu: true, plugins: plugin.so"),
        TWO_TARGETS + "rules: [{match: '*', when: {backend: tensorrt}, action: xfail, reason: r}]",
    ],
    ids=["plugin", "rule"],
)
def test_a_change_to_the_config_runs_every_target_even_if_no_model_changed(story, config):
    pull = story.open_pull({"trtbot.yml": config}, config=TWO_TARGETS)
    story.run(UNCHANGED, "cpu")
    story.run(UNCHANGED, "l4")

    repository, sha = pull.repository, pull.enqueue()
    story.work()
    story.run(UNCHANGED, "cpu")
    story.run(UNCHANGED, "l4")
    repository.rerun_all(sha)
    story.work()
    story.run(UNCHANGED, "cpu")
    assert len(story.announced("l4")) == 1


def test_a_gpu_target_never_passes_without_executing(story):
    pull = story.open_pull(config=CONFIG + "targets: {l4: {gpu: true}}")
    story.run(PASSES)
    assert pull.checks[L4].conclusion == "failure"
    body = pull.bot_comments[0].body
    assert "nothing was executed" in body and "✅" not in body

    pull.push({"encoder.onnx": b"\0old"})
    story.work()
    story.run(UNCHANGED)
    assert pull.checks[L4].conclusion == "success"


def test_a_gpu_target_lets_the_last_model_be_removed(story):
    pull = story.open_pull({"encoder.onnx": None}, config="targets: {l4: {gpu: true}}")
    removed = BUILDS.but(status="skipped", evidence=None, change="removed")
    story.run(PASSES.but(environment=EXECUTED.environment, results=[removed], models=[]))
    assert pull.checks[L4].conclusion == "success"
