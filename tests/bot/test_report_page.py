import base64
import hashlib
import re

from tests.bot.story import CHECK, FAILS, NEW_MODEL, PASSES
from trt_bot.settings import DAY


def test_the_page_shows_results_and_log_under_a_policy_that_admits_only_its_own_code(story):
    pull = story.open_pull()
    story.run(FAILS, log="<script>from the export</script>")
    page = story.open_page(pull.checks[CHECK])
    assert "Det is unsupported" in page.text and "&lt;script&gt;from the export" in page.text

    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    for tag in ("style", "script"):
        (code,) = re.findall(f"<{tag}>(.*?)</{tag}>", page.text, re.DOTALL)
        assert base64.b64encode(hashlib.sha256(code.encode()).digest()).decode() in policy
    assert page.headers["Referrer-Policy"] == "no-referrer"


def test_pushes_to_the_default_branch_become_the_history_of_that_repository(story):
    repository, other = story.repository(), story.repository(name="acme/other")
    repository.commit({"a": "1"}, branch="feature")
    commits = [each.commit({"a": each.name}) for each in (repository, other)]
    commits.append(repository.commit({"a": "2"}))
    story.work()
    baselines = story.claim_all()
    assert sorted(job.assignment.head_sha for job in baselines) == sorted(commits)
    for baseline in baselines:
        assert baseline.assignment.base_sha is None
        baseline.finish(PASSES)
    assert repository.check_runs == []

    pull = repository.open_pull(NEW_MODEL)
    story.work()
    story.run(FAILS)
    page = story.open_page(pull.checks[CHECK]).text
    assert [commit[:7] in page for commit in commits] == [True, False, True]


def test_only_the_link_to_a_private_report_expires_and_it_cannot_be_derived(story):
    checks = []
    for name, private in [("acme/open", False), ("acme/closed", True)]:
        pull = story.repository(name=name, private=private).open_pull(NEW_MODEL)
        story.work()
        story.run(FAILS)
        checks.append(pull.checks[CHECK])
    assert [story.open_page(check).status_code for check in checks] == [200, 200]
    assert story.web.get(f"/reports/{checks[1].external_id}").status_code == 404

    story.wait(story.settings.link_days * DAY + 1)
    assert [story.open_page(check).status_code for check in checks] == [200, 410]


def test_a_job_without_a_report_shows_its_log_as_plain_text(story):
    pull = story.open_pull()
    story.run(None, error="git fetch failed", log="<b>fatal</b>")
    page = story.open_page(pull.checks[CHECK])
    assert page.mimetype == "text/plain"
    assert "git fetch failed" in page.text and "<b>fatal</b>" in page.text
    assert "git fetch failed" in pull.bot_comments[0].body
