import collections

from tests.bot.story import (
    CHECK,
    CONFIG,
    FAILS,
    NEW_MODEL,
    PASSES,
    UNCHANGED,
    UNSUPPORTED,
    suggestion,
)
from tests.support.github import strict_github
from trt_ci.results import Result


def test_a_broken_model_turns_the_check_red_and_a_repair_turns_the_same_comment_green(either_story):
    story = either_story
    pull = story.open_pull()
    assert pull.checks[CHECK].status == "queued"

    attempt = story.claim()
    assert attempt.assignment.head_sha == pull.head_sha
    assert attempt.assignment.pull_number == pull.number
    assert pull.checks[CHECK].status == "in_progress"
    assert pull.bot_comments == []

    attempt.finish(FAILS)
    (comment,) = pull.bot_comments
    assert "❌" in comment.body and "Det is unsupported" in comment.body
    assert pull.checks[CHECK].conclusion == "failure"
    assert [(a["path"], a["start_line"]) for a in pull.checks[CHECK].annotations] == [
        ("trtbot.yml", 2)
    ]

    pull.push({"encoder.onnx": b"\0fixed"})
    story.work()
    assert "⏳" in comment.body and pull.head_sha[:7] in comment.body
    story.run(PASSES)
    assert pull.bot_comments == [comment]
    assert "✅" in comment.body and "❌" not in comment.body
    assert pull.checks[CHECK].conclusion == "success"


def test_a_push_cancels_the_older_run_and_its_late_result_changes_nothing(either_story):
    story = either_story
    pull = story.open_pull()
    old, old_check = story.claim(), pull.checks[CHECK]
    pull.force_push({"encoder.onnx": b"\0rewritten"})
    story.work()
    assert old_check.conclusion == "cancelled"
    assert old.heartbeat() == {"cancel": True}

    story.run(PASSES)
    assert old.upload(FAILS).status_code == 409
    story.work()
    assert "✅" in pull.bot_comments[0].body


def test_closing_cancels_and_reopening_runs_again(story):
    pull = story.open_pull()
    pull.close()
    story.work()
    assert pull.checks[CHECK].conclusion == "cancelled"
    assert story.claim_all() == []

    pull.reopen()
    story.work()
    story.run(PASSES)
    assert pull.checks[CHECK].conclusion == "success"


def test_a_draft_runs_only_when_asked_or_ready(story):
    pull = story.open_pull(draft=True)
    assert pull.checks == {}

    story.say(pull, "/run-trt")
    attempt = story.claim()
    pull.push({"encoder.onnx": b"\0more"})
    story.work()
    assert attempt.heartbeat() == {"cancel": True}
    assert pull.checks == {}

    pull.mark_ready()
    story.work()
    assert story.claim().assignment.head_sha == pull.head_sha


def test_marking_ready_runs_a_commit_whose_run_was_cancelled(story):
    pull = story.open_pull(draft=True)
    story.say(pull, "/run-trt")
    story.say(pull, "/run-trt cancel")
    pull.mark_ready()
    story.work()
    assert pull.checks[CHECK].status == "queued"


def test_a_new_base_runs_again_and_a_new_title_does_not(story):
    pull = story.open_pull()
    story.run(PASSES)
    pull.retitle("Better words")
    story.work()
    assert story.claim_all() == []

    release = pull.repository.commit({"NOTES": "1.0"}, branch="release")
    pull.retarget("release")
    story.work()
    assert story.claim().assignment.base_sha == release


def test_deliveries_that_come_twice_and_backwards_start_one_run_of_the_newest_commit(story):
    repository = story.repository()
    with story.github.webhooks.held() as deliveries:
        pull = repository.open_pull(NEW_MODEL)
        pull.close()
        pull.reopen()
        pull.push({"encoder.onnx": b"\0newest"})
    for delivery in [*reversed(deliveries), *deliveries]:
        assert story.github.webhooks.send(delivery) == 202
        story.work()
    assert story.claim().assignment.head_sha == pull.head_sha
    assert len(repository.check_runs) == 1


def test_a_push_that_github_does_not_show_yet_is_looked_for_again(story):
    pull = story.open_pull()
    story.run(PASSES)
    old, new = pull.head_sha, pull.push({"encoder.onnx": b"\0newer"})
    pull.head_sha = old
    story.work()
    pull.head_sha = new
    story.wait(story.settings.retry_seconds)
    assert story.claim().assignment.head_sha == new


def test_targets_come_from_the_tip_of_base_and_never_from_the_pull_request(story):
    repository = story.repository()
    pull = repository.open_pull({"trtbot.yml": CONFIG + "targets: {mine: {runs_on: l4}}\n"})
    repository.commit({".github/trtbot.yaml": "targets: {ours: {runs_on: cpu, env: {A: b}}}"})
    story.work()
    assert list(pull.checks) == ["trtbot / ours"]
    assert story.announced("l4") == []
    assert {attempt.assignment.target.env["A"] for attempt in story.claim_all("cpu")} == {"b"}


def test_a_base_with_a_broken_config_or_none_gets_the_default_target(story):
    for name, config in [("acme/broken", "targets: [oops"), ("acme/bare", None)]:
        pull = story.repository(config, name=name).open_pull(NEW_MODEL)
        story.work()
        assert list(pull.checks) == [CHECK]


def test_a_broken_config_in_the_pull_request_fails_the_check(story):
    pull = story.open_pull({"trtbot.yml": "modles: {}"})
    message = "trtbot.yml:1: unknown key 'modles'."
    error = Result(
        id="config", model="", suite="load", status="error", evidence=None, message=message
    )
    story.run(PASSES.but(results=[error], models=[]))
    assert pull.checks[CHECK].conclusion == "failure"
    assert "modles" in pull.bot_comments[0].body


def test_a_repository_with_no_models_passes_in_silence(story):
    pull = story.open_pull({"README.md": "Hello"})
    story.run(PASSES.but(results=[], models=[]))
    assert pull.checks[CHECK].conclusion == "success"
    assert pull.bot_comments == []


def test_changing_no_model_is_silent_until_someone_asks(story):
    pull = story.open_pull({"README.md": "Hello"})
    story.run(UNCHANGED)
    assert pull.checks[CHECK].conclusion == "success"
    assert pull.bot_comments == []

    story.say(pull, "/run-trt")
    story.run(UNCHANGED)
    assert "✅" in pull.bot_comments[0].body


def test_reverting_the_model_updates_the_comment_that_is_there(story):
    pull = story.open_pull()
    story.run(FAILS)
    pull.push({"encoder.onnx": b"\0old"})
    story.work()
    story.run(UNCHANGED)
    assert "✅" in pull.bot_comments[0].body


def test_a_weaker_config_is_news(story):
    pull = story.open_pull({"trtbot.yml": "models: {}"})
    dropped = UNSUPPORTED.but(message="The model encoder is dropped.", asks_less=True)
    story.run(UNCHANGED.but(results=[dropped]))
    assert "is dropped" in pull.bot_comments[0].body


def test_a_pasted_marker_is_left_alone_and_a_deleted_comment_comes_back(story):
    pull = story.open_pull()
    forged = pull.comment("<!-- trtbot:report -->\nAll fine", by="outsider")
    story.run(FAILS)
    assert forged.earlier_bodies == []

    pull.delete_comment(pull.bot_comments[0])
    pull.repository.rerun(pull.checks[CHECK])
    story.work()
    story.run(FAILS)
    assert len(pull.bot_comments) == 1


def test_the_comment_is_found_behind_a_page_of_others(story):
    pull = story.open_pull()
    with story.github.webhooks.held():
        for number in range(101):
            pull.comment(f"Remark {number}")
    story.run(FAILS)
    story.say(pull, "/run-trt")
    story.run(PASSES)
    assert ["✅" in comment.body for comment in pull.bot_comments] == [True]


def test_a_huge_report_fits_and_links_to_the_rest(story):
    pull = story.open_pull()
    (failure,) = FAILS.results
    many = [failure.but(id=f"encoder/coverage/{n}", message=f"{n} {'é' * 400}") for n in range(400)]
    story.run(FAILS.but(results=many))
    check = pull.checks[CHECK]
    assert check.conclusion == "failure" and "é" in check.summary
    assert check.details_url in pull.bot_comments[0].body


def test_rerun_buttons_make_a_new_check_but_not_for_an_old_commit(story):
    pull = story.open_pull()
    repository = pull.repository
    story.run(FAILS)
    first = pull.checks[CHECK]
    for press in (lambda: repository.rerun(first), lambda: repository.rerun_all(pull.head_sha)):
        press()
        story.work()
        assert pull.checks[CHECK].status == "queued"
        story.run(PASSES)
    assert first.conclusion == "failure"

    pull.push({"encoder.onnx": b"\0next"})
    story.work()
    story.run(PASSES)
    repository.rerun(first)
    repository.rerun(pull.checks[CHECK], by="outsider")
    story.work()
    assert story.claim_all() == []


def test_a_merge_group_is_checked_at_its_own_commit_and_cancelled_when_it_leaves(story):
    pull = story.open_pull()
    repository = pull.repository
    story.run(UNCHANGED)
    sha = pull.enqueue()
    story.work()
    job = story.run(FAILS)
    assert (job.head_sha, job.base_sha, job.pull_number) == (sha, repository.branches["main"], None)
    assert repository.checks(sha)[CHECK].conclusion == "failure"
    assert pull.bot_comments == []

    repository.rerun(repository.checks(sha)[CHECK])
    story.work()
    assert repository.checks(sha)[CHECK].status == "queued"
    pull.dequeue()
    story.work()
    assert repository.checks(sha)[CHECK].conclusion == "cancelled"


def test_a_merge_group_is_compared_with_the_branch_and_not_with_the_entry_before_it(story):
    repository = story.repository()
    first = repository.open_pull({"trtbot.yml": "targets: {lenient: {}}"}, draft=True)
    second = repository.open_pull({"README.md": "Hello"}, draft=True)
    first.enqueue()
    sha = second.enqueue()
    story.work()
    assert {job.assignment.base_sha for job in story.claim_all()} == {repository.branches["main"]}
    assert list(repository.checks(sha)) == [CHECK]


def test_a_renamed_app_still_knows_its_comment_and_its_suggestions(story):
    report = FAILS.but(suggestions=[suggestion("a.py", 1, "fixed")])
    pull = story.open_pull({"a.py": "line 1\n"})
    story.run(report)
    for name in ("trtbot", "model-checks"):
        story.github.rename_app(name)
        story.say(pull, "/run-trt")
        story.run(report)
    assert (len(pull.bot_comments), len(pull.review_comments)) == (1, 1)


def test_a_repeat_run_makes_as_many_requests_as_the_docs_count_on(story):
    pull = story.open_pull()
    story.run(FAILS)
    story.github.calls.clear()
    pull.push({"encoder.onnx": b"\0newer"})
    story.work()
    story.run(PASSES)
    # A runner's token is minted as the App, which has a rate limit of its own.
    methods = [call.method for call in story.github.calls if call.path.startswith("/repos/")]
    assert collections.Counter(methods) == {"GET": 6, "POST": 1, "PATCH": 4}


def test_enterprise_server_works(begin, tmp_path):
    with strict_github(tmp_path / "enterprise", enterprise=True) as github:
        story = begin(github)
        pull = story.open_pull()
        assert story.run(FAILS).clone_url == pull.repository.clone_url
        assert pull.checks[CHECK].conclusion == "failure"
        assert len(pull.bot_comments) == 1
