"""How far a merge group's code is trusted."""

from tests.bot.story import CHECK, PASSES


def drafts(story, *forks):
    repository = story.repository()
    return [repository.open_pull({f"{n}": "1"}, fork=f, draft=True) for n, f in enumerate(forks)]


def from_fork(story):
    attempts = story.claim_all()
    for attempt in attempts:
        attempt.finish(PASSES)
    return {attempt.assignment.head_sha: attempt.assignment.from_fork for attempt in attempts}


def test_from_a_forks_entry_on_each_group_runs_as_a_fork_and_needs_no_approval(story):
    pulls = drafts(story, False, False, True, False)
    with story.github.webhooks.held() as deliveries:
        groups = [pull.enqueue() for pull in pulls]
    for delivery in reversed(deliveries):
        story.github.webhooks.send(delivery)
        story.work()
    story.wait_in_steps(40)
    assert from_fork(story) == dict(zip(groups, [False, False, True, True], strict=True))

    repository = pulls[0].repository
    assert all(repository.checks(sha)[CHECK].passes for sha in groups)
    repository.rerun(repository.checks(groups[-1])[CHECK])
    story.work()
    assert from_fork(story) == {groups[-1]: True}


def test_a_group_behind_one_that_was_never_announced_runs_as_a_fork(story):
    lost, pull = drafts(story, False, False)
    with story.github.webhooks.held():
        lost.enqueue()
    sha = pull.enqueue()
    story.wait_in_steps(200)
    assert from_fork(story) == {sha: True}
