import base64
import hashlib
import re
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.bot.story import BUILDS, CHECK, CONFIG, FAILS, NEW_MODEL, PASSES, UNSUPPORTED
from tests.support.report_page import color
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
    story.work()
    baselines = story.claim_all()
    commits.append(repository.commit({"a": "2"}))
    story.work()
    baselines += story.claim_all()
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


def test_a_missing_or_expired_report_names_the_cause_and_the_next_step(story):
    pull = story.repository(private=True).open_pull(NEW_MODEL)
    story.work()
    story.run(FAILS)
    path = urlsplit(pull.checks[CHECK].details_url).path
    mistyped = story.web.get(path[:-1])
    assert mistyped.status_code == 404
    assert "link is whole" in mistyped.text and "deleted after 30 days" in mistyped.text

    story.wait(story.settings.link_days * DAY + 1)
    for expired in map(story.web.get, (path, f"{path}/log")):
        assert expired.status_code == 410
        assert "lasts 7 days" in expired.text and "comment /run-trt" in expired.text


def test_a_job_without_a_report_gives_its_problem_and_the_way_to_its_log(story):
    pull = story.open_pull()
    story.run(None, error="git fetch failed", log="<b>fatal</b>")
    check = pull.checks[CHECK]
    page = story.open_page(check)
    assert (page.status_code, page.headers["Cache-Control"]) == (404, "no-store")
    for words in ("git fetch failed", "comment /run-trt", f"{check.details_url}/log"):
        assert words in page.text
    log = story.web.get(f"{urlsplit(check.details_url).path}/log")
    assert log.mimetype == "text/plain" and "<b>fatal</b>" in log.text
    assert "git fetch failed" in pull.bot_comments[0].body


def test_the_page_of_a_gpu_target_that_executed_nothing_is_as_red_as_its_check(story, show):
    pull = story.open_pull(config=CONFIG + "targets:\n  default: {gpu: true}\n")
    story.run(PASSES)
    check = pull.checks[CHECK]
    assert check.conclusion == "failure"
    page = show(story.open_page(check).text)
    expect(page.locator("h1")).to_have_text("TensorRT: nothing was executed on a GPU")
    assert color(page.locator("h1")) == "red"
    assert color(page.locator("#models .badge")) == "gray"
    expect(page.locator("#problem")).to_contain_text("Run trtbot doctor")
    address = f"{story.github.web_url}/acme/models/pull/{pull.number}"
    expect(page.get_by_role("link", name="Pull request")).to_have_attribute("href", address)


def test_the_page_of_a_partial_run_says_what_it_left_out_and_what_the_full_run_found(story, show):
    pull = story.open_pull()
    story.run(FAILS)
    story.say(pull, "/run-trt contract")
    story.run(PASSES)
    page = show(story.open_page(pull.checks[f"{CHECK} (partial)"]).text)
    expect(page.locator("h1")).to_contain_text("partial run")
    assert color(page.locator("h1")) == "blue"
    expect(page.locator("#partial")).to_contain_text("Left out: the suites load, coverage, ")
    full = page.get_by_role("link", name="1 regression in encoder")
    expect(full).to_have_attribute("href", pull.checks[CHECK].details_url)


def test_history_shows_a_baseline_that_failed_or_gave_no_report(story, show):
    repository = story.repository()
    builds = PASSES.but(results=[BUILDS.but(change=None, metrics={"plan_bytes": 5e3})])
    commits = []
    for number, report in enumerate(
        [builds, None, FAILS.but(results=[UNSUPPORTED.but(change=None)])]
    ):
        commits.append(repository.commit({"a": str(number)}))
        story.work()
        story.run(report, **({} if report else {"error": "git fetch failed"}))
    pull = repository.open_pull(NEW_MODEL)
    story.work()
    story.run(PASSES)
    history = show(story.open_page(pull.checks[CHECK]).text).locator("#history")
    expect(history.locator("tbody tr").first.locator(".cell")).to_have_text(["✓", "?", "✕"])
    expect(history.locator(".legend > span")).to_contain_text(["✕ failed", "? error", "✓ passed"])
    expect(history.locator(".latest").last).to_have_text("Det is unsupported.")
    stopped = history.get_by_role("link", name="git fetch failed")
    expect(stopped).to_have_attribute("href", re.compile(f"/commit/{commits[1]}$"))
