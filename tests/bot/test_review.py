import pytest

from tests.bot.story import CHECK, CONFIG, FAILS, PASSES, suggestion
from tests.fake_github.strict import Fault
from trt_bot.publish.review import MAX_SUGGESTIONS, anchor


def lines(count, **changed):
    return "".join(f"{changed.get(f'at{n}', f'line {n}')}\n" for n in range(1, count + 1))


def offering(*suggestions):
    return FAILS.but(suggestions=list(suggestions))


@pytest.mark.parametrize(
    ("first", "last", "fits"),
    [(3, 3, True), (3, 6, True), (2, 3, False), (6, 7, False), (20, 20, True), (6, 20, False)],
)
def test_an_anchor_lies_within_one_hunk(first, last, fits):
    patch = "@@ -3,3 +3,4 @@ def f():\n a\n+@@ -1,9 +1,9 @@\n b\n c\n@@ -19 +20 @@\n-x\n+y"
    assert bool(anchor(suggestion("a.py", first, "", end_line=last), patch)) == fits


def test_suggestions_in_the_diff_make_one_review_and_the_rest_are_patches(story):
    repository = story.repository(files={"a.py": lines(40)})
    pull = repository.open_pull({"a.py": lines(40, at5="five", at6="six"), "b.py": lines(2)})
    story.work()
    story.run(
        offering(
            suggestion("a.py", 5, "```\nboth", end_line=6),
            suggestion("b.py", 2, ""),
            suggestion("a.py", 30, "far from the diff"),
            suggestion("trtbot.yml", 1, "in an untouched file"),
            suggestion("b.py", 1, "never tried", verified=False),
        )
    )
    assert [review.commit_id for review in pull.reviews] == [pull.head_sha]
    places = [(c.path, c.start_line, c.line) for c in pull.review_comments]
    assert places == [("a.py", 5, 6), ("b.py", None, 2)]
    body = pull.bot_comments[0].body
    assert "+far from the diff" in body and "+in an untouched file" in body
    assert "both" not in body and "never tried" not in body

    pull.apply_suggestion(pull.review_comments[0])
    assert b"line 4\n```\nboth\nline 7\n" in pull.read("a.py")


def test_targets_share_one_review(story):
    pull = story.open_pull({"a.py": lines(3)}, config=CONFIG + "targets: {a: {}, b: {}}")
    first, second = story.claim_all()
    first.finish(offering(suggestion("a.py", 1, "one")))
    second.finish(offering(suggestion("a.py", 1, "one"), suggestion("a.py", 2, "two")))
    assert (len(pull.reviews), len(pull.review_comments)) == (1, 2)


def test_a_suggestion_is_not_posted_again_even_when_its_line_has_moved(story):
    pull = story.open_pull({"a.py": lines(3)})
    story.run(offering(suggestion("a.py", 2, "two")))
    pull.push({"a.py": "new first line\n" + lines(3)})
    story.work()
    story.run(offering(suggestion("a.py", 3, "two", original="line 2")))
    assert (len(pull.reviews), len(pull.review_comments)) == (1, 1)
    assert "+two" not in pull.bot_comments[0].body


def test_outdated_suggestions_are_cleared_unless_someone_replied(story):
    pull = story.open_pull({"a.py": lines(3)})
    story.run(offering(suggestion("a.py", 1, "one"), suggestion("a.py", 2, "two")))
    discussed = pull.review_comments[1]
    reply = pull.reply(discussed, "Why?")

    story.say(pull, "/run-trt shapes")
    story.run(PASSES)
    story.say(pull, "/run-trt")
    story.run(None, error="The runner's disk is full.")
    assert len(pull.review_comments) == 3

    pull.push({"encoder.onnx": b"\0fixed"})
    story.work()
    story.run(PASSES)
    assert pull.review_comments == [discussed, reply]


def test_a_review_is_capped_with_fixes_first_and_is_not_doubled_by_a_retry(story):
    pull = story.open_pull({"a.py": lines(40)})
    formatting = [suggestion("a.py", n, f"tidy {n}") for n in range(1, 40)]
    fix = suggestion("a.py", 40, "the fix", fixes=["encoder/coverage"])
    story.github.faults.fail(Fault.ERROR_AFTER, "POST .*/reviews")
    story.run(offering(*formatting, fix))
    story.wait(story.settings.retry_seconds)
    assert (len(pull.reviews), len(pull.review_comments)) == (1, MAX_SUGGESTIONS)
    assert "the fix" in pull.review_comments[0].body
    assert "+tidy 25" in pull.bot_comments[0].body


def test_nothing_is_anchored_once_the_head_has_moved(story):
    pull = story.open_pull({"a.py": lines(3)})
    attempt = story.claim()
    with story.github.webhooks.held():
        pull.push({"a.py": lines(9)})
    attempt.finish(offering(suggestion("a.py", 8, "eight")))
    assert pull.reviews == []


@pytest.mark.slow
def test_a_file_beyond_the_3000_that_github_lists_gets_a_patch(story):
    pull = story.open_pull({f"f{n:04}.txt": "line 1\n" for n in range(3001)})
    story.run(offering(suggestion("f2999.txt", 1, "listed"), suggestion("f3000.txt", 1, "beyond")))
    assert [comment.path for comment in pull.review_comments] == ["f2999.txt"]
    assert "+beyond" in pull.bot_comments[0].body
    assert pull.checks[CHECK].conclusion == "failure"


def test_a_run_that_a_broken_config_stopped_clears_no_suggestion(story):
    pull = story.open_pull({"a.py": lines(3)})
    invalid = FAILS.results[0].but(id="config", status="error")
    offer = offering(suggestion("a.py", 1, "one"))
    for report in (offer, FAILS.but(results=[invalid]), offer):
        story.say(pull, "/run-trt")
        story.run(report)
    assert (len(pull.reviews), len(pull.review_comments)) == (1, 1)
