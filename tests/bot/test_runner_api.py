import html
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.bot.story import CHECK, CONFIG, FAILS, PASSES, TWO_TARGETS, UNSUPPORTED, suggestion
from tests.fake_github.strict import Fault
from trt_bot import tokens
from trt_bot.store.tables import Repository
from trt_ci.protocol.messages import MAX_UPLOAD_BYTES
from trt_ci.protocol.version import PROTOCOL
from trt_ci.results import Location

CLAIM = {"runner": "runner-1"}


def test_a_claim_needs_a_live_token_with_the_label_of_the_job(story):
    story.open_pull(config=TWO_TARGETS)
    (job,) = story.announced("cpu")
    other = tokens.create(story.bot.database, "other", ["l4"])
    assert story.web.post(f"/api/v1/jobs/{job}/claim", json=CLAIM).status_code == 401
    assert story.call(job, "claim", CLAIM, token="guess").status_code == 401
    assert story.call(job, "claim", CLAIM, token=other).status_code == 403
    assert story.call("unknown", "claim", CLAIM).status_code == 409
    attempt = story.call(job, "claim", CLAIM).json["attempt"]

    tokens.revoke(story.bot.database, "fleet")
    assert story.call(job, "heartbeat", {"attempt": attempt}).status_code == 401
    assert story.call(job, "result", {"attempt": attempt, "error": "x"}).status_code == 401


def test_of_runners_that_claim_at_once_one_wins(either_story):
    story = either_story
    story.open_pull()
    (job,) = story.announced()
    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(lambda _: story.call(job, "claim", CLAIM).status_code, range(4))
    assert sorted(statuses) == [200, 409, 409, 409]


def test_the_git_token_reads_one_repository(story):
    pull = story.open_pull()
    story.claim()
    minted = [call.body for call in story.github.calls if call.path.endswith("access_tokens")]
    assert minted[-1] == {
        "repository_ids": [pull.repository.id],
        "permissions": {"contents": "read"},
    }


def test_a_claim_that_github_spoils_costs_no_attempt(begin):
    story = begin(max_attempts=1)
    pull = story.open_pull()
    story.github.faults.fail(Fault.ERROR, "access_tokens")
    assert story.call(story.announced()[0], "claim", CLAIM).status_code == 503
    story.wait(story.settings.retry_seconds)
    story.run(PASSES)
    assert pull.checks[CHECK].passes


def test_the_first_upload_stands_and_only_its_attempt_may_make_it(story):
    pull = story.open_pull()
    attempt = story.claim()
    assert attempt.upload(PASSES, attempt="guéss").status_code == 409
    attempt.finish(FAILS)
    attempt.finish(PASSES)
    assert "❌" in pull.bot_comments[0].body


def test_an_invalid_upload_is_rejected_with_its_cause_and_the_attempt_lives_on(either_story):
    story = either_story
    pull = story.open_pull(config=CONFIG + "targets: {default: {backend: tensorrt-rtx}}")
    attempt = story.claim()
    outside = UNSUPPORTED.but(location=Location(path="/outside.py", line=1))
    no_evidence = PASSES.results[0].model_copy(update={"evidence": None})
    unfounded = PASSES.model_copy(update={"results": [no_evidence]})
    for report, cause in [
        (PASSES.but(head="0" * 40), "but the job of"),
        (PASSES.but(target="l4"), "target l4"),
        (PASSES.but(environment=PASSES.environment.but(backend="ort-cpu")), "ort-cpu was used"),
        (unfounded, "a pass needs evidence"),
        (PASSES.but(suggestions=[suggestion("../a.py", 1, "")]), "inside the repository"),
        (PASSES.but(suggestions=[suggestion("a.py", 2, "", end_line=1)]), "ends before"),
        (FAILS.but(results=[outside]), "inside the repository"),
        (None, "either a report or an error"),
    ]:
        answer = attempt.upload(report)
        assert (answer.status_code, cause in answer.json["error"]) == (422, True), answer.text
    assert attempt.upload(error="x" * MAX_UPLOAD_BYTES).status_code == 413

    attempt.finish(error="Broken\0 by @maintainer\n```", log="A \0 in the log")
    assert pull.checks[CHECK].conclusion == "failure"
    assert pull.checks[CHECK].summary.startswith("````text\nBroken by @maintainer\n```\n````")


def test_an_id_that_no_database_could_hold_is_rejected(either_story):
    assert either_story.call("a%00b", "claim", CLAIM).status_code in (400, 409)


@pytest.mark.parametrize(
    ("protocol", "problem", "status", "cause"),
    [
        (0, "", 426, "Upgrade the runner"),
        (PROTOCOL + 1, "", 426, "Upgrade the bot"),
        (PROTOCOL, "bwrap: /srv is denied", 409, "sandbox, which cannot start"),
    ],
)
def test_an_unfit_runner_leaves_the_job_to_another_and_the_wait_is_explained(
    begin, protocol, problem, status, cause
):
    story = begin(max_attempts=1)
    pull = story.open_pull()
    unfit = {"runner": "unfit", "sandbox_problem": problem}
    answer = story.call(story.announced()[0], "claim", unfit, protocol=protocol)
    assert answer.status_code == status and (problem or cause in answer.json["error"])
    story.wait(story.settings.retry_seconds)
    check = pull.checks[CHECK]
    assert check.status == "queued" and cause in html.unescape(story.open_page(check).text)
    assert cause in check.summary and "/srv" not in check.summary + story.open_page(check).text

    story.check_in()
    story.wait(0)
    assert cause not in check.summary + story.open_page(check).text
    assert story.run(PASSES).repository == "acme/models"
    assert pull.checks[CHECK].passes


def test_a_job_that_only_an_older_runner_was_there_for_times_out_with_that_cause(begin):
    story = begin(queue_timeout_seconds=30)
    pull = story.open_pull()
    story.check_in(protocol=0)
    story.wait(1)
    story.wait(30)
    assert not pull.checks[CHECK].passes and "Upgrade the runner" in pull.checks[CHECK].summary


def test_the_job_of_a_renamed_repository_has_its_new_name(story):
    pull = story.open_pull()
    with story.bot.database.transaction() as session:
        session.get_one(Repository, pull.repository.id).full_name = "acme/before"
    story.say(pull, "/run-trt")
    assert story.run(PASSES).repository == "acme/models"
