from tests.bot.story import CHECK, NEW_MODEL, PASSES


def test_a_fork_waits_for_its_exact_commit_to_be_approved(story):
    pull = story.open_pull(fork=True)
    check = pull.checks[CHECK]
    assert check.conclusion == "action_required" and not check.passes
    assert f"/run-trt {pull.head_sha}" in check.summary
    assert pull.bot_comments == []

    assert f"```\n/run-trt {pull.head_sha}\n```" in story.say(pull, "/run-trt")
    assert "abbreviated" in story.say(pull, f"/run-trt {pull.head_sha[:12]}")
    assert "write permission" in story.say(pull, f"/run-trt {pull.head_sha}", by="outsider")
    pull.repository.rerun(check)
    pull.repository.rerun_all(pull.head_sha)
    story.work()
    assert story.claim_all() == []

    story.say(pull, f"/run-trt {pull.head_sha}")
    job = story.run(PASSES)
    assert job.from_fork and job.clone_url == pull.repository.clone_url
    assert pull.checks[CHECK].passes


def test_the_button_approves_once_and_only_for_someone_who_may_write(story):
    pull = story.open_pull(fork=True)
    check = pull.checks[CHECK]
    pull.repository.press(check, "Approve and run", by="outsider")
    story.work()
    assert story.claim_all() == []

    pull.repository.press(check, "Approve and run")
    pull.repository.press(check, "Approve and run")
    story.work()
    assert len(story.announced()) == 1


def test_an_approval_holds_for_its_commit_and_not_for_the_next(story):
    pull = story.open_pull(fork=True)
    story.say(pull, f"/run-trt {pull.head_sha}")
    story.run(PASSES)
    story.say(pull, "/run-trt")
    story.run(PASSES)

    pull.push({"export.py": "print('new code')"})
    story.work()
    assert story.claim_all() == []
    assert pull.checks[CHECK].conclusion == "action_required"
    assert "awaits approval" in pull.bot_comments[0].body


def test_a_push_that_races_an_approval_is_not_approved(story):
    pull = story.open_pull(fork=True)
    pull.comment(f"/run-trt {pull.head_sha}")
    pull.repository.press(pull.checks[CHECK], "Approve and run")
    pull.push({"export.py": "print('slipped in')"})
    story.work()
    assert story.claim_all() == []
    assert "is not the newest commit" in pull.bot_comments[0].body


def test_a_deleted_fork_is_still_a_fork(story):
    pull = story.repository().open_pull(NEW_MODEL, fork=True)
    pull.source.delete()
    story.work()
    assert pull.checks[CHECK].conclusion == "action_required"
    story.say(pull, f"/run-trt {pull.head_sha}")
    assert story.run(PASSES).from_fork


def test_only_allowed_accounts_get_runners(begin):
    story = begin(allowed_accounts="ACME, partner")
    stranger = story.repository(name="stranger/models").open_pull(NEW_MODEL)
    story.work()
    assert stranger.checks == {} and story.announced() == []
    assert story.open_pull().checks[CHECK].status == "queued"
