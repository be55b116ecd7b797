"""The operator's lists of runs, and a repository's page."""

import re
from datetime import datetime, timezone

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from tests.bot.story import BUILDS, CHECK, FAILS, NEW_MODEL, PASSES, UNSUPPORTED
from tests.support.markers import service
from trt_bot.settings import DAY
from trt_bot.store.tables import Job

TWO_LABELS = "targets: {quick: {runs_on: cpu}, l4: {runs_on: l4}}"
BROKEN = PASSES.but(results=[UNSUPPORTED.but(change=None)])


def with_models(*names):
    results = [BUILDS.but(id=f"{name}/coverage", model=name, change=None) for name in names]
    return PASSES.but(results=results)


def push(story, repository):
    repository.commit({"a": str(story.now())})
    story.work()


def test_the_operator_opens_a_private_report_whose_link_has_expired(story, page):
    repository = story.repository(private=True)
    pull = repository.open_pull(NEW_MODEL)
    story.work()
    story.run(FAILS)
    pull.push({"a": "1"})
    story.work()
    story.run(None, error="git failed", log="fatal: no route")
    story.skip(story.settings.link_days * DAY + 1)
    story.visit("/operator")
    page.get_by_role("link", name="1 regression in encoder").click()
    expect(page.locator("body")).to_contain_text("Det is unsupported")
    assert story.web.get(page.url).status_code == 401
    page.go_back()
    page.locator("#repositories").get_by_role("link", name="git failed").click()
    page.get_by_role("link", name="log").click()
    expect(page.locator("body")).to_contain_text("fatal: no route")
    assert story.web.get(page.url).status_code == 401
    assert story.visit(pull.checks[CHECK].details_url).status == 410


def test_a_branch_is_failing_only_if_a_check_found_a_failure(story, page):
    repository = story.repository(TWO_LABELS)
    incomplete = PASSES.but(results=[BUILDS.but(status="error", evidence=None, change=None)])
    for quick, l4, expected in [
        (PASSES, None, "checked in part"),
        (PASSES, incomplete, "checked in part"),
        (None, None, "not checked"),
        (BROKEN, None, "failing"),
        (PASSES, PASSES, "passing"),
    ]:
        push(story, repository)
        for report, label in ((quick, "cpu"), (l4, "l4")):
            if report:
                story.run(report, label)
        story.wait(story.settings.queue_timeout_seconds + 1)
        story.visit("/operator")
        expect(page.locator("#repositories h3 .badge")).to_have_text(f"main is {expected}")


def test_the_history_is_of_the_first_target_that_has_one(story, page):
    repository = story.repository(TWO_LABELS)
    push(story, repository)
    story.run(with_models("encoder"), "l4")
    story.wait(story.settings.queue_timeout_seconds + 1)
    story.visit(f"/operator/repositories/{repository.id}")
    expect(page.locator("#history h3")).to_contain_text(["encoder"])
    targets = page.get_by_role("navigation", name="Targets")
    expect(targets.locator("[aria-current]")).to_have_text("l4")
    targets.get_by_role("link", name="quick").click()
    expect(page.locator("#history")).to_contain_text("No model has been checked on quick")


def test_a_deleted_model_leaves_the_history_and_an_unchecked_one_stays(story, page):
    repository = story.repository()
    for report in (with_models("decoder", "encoder"), with_models("encoder"), None):
        push(story, repository)
        story.run(report, **({} if report else {"error": "git failed"}))
    story.visit(f"/operator/repositories/{repository.id}")
    expect(page.locator("#history h3")).to_have_text([re.compile("^encoder")])
    expect(page.locator("#history tbody .cell")).to_have_text(["✓", "✓", "?"])


@pytest.mark.parametrize("database", ["sqlite", service("postgresql")])
def test_runs_have_a_date_and_a_title_and_can_be_filtered(serve, page, database, request):
    url = {} if database == "sqlite" else {"database_url": request.getfixturevalue("postgres_url")}
    story = serve(**url)
    repository = story.repository()
    titles = {"<b>Quantize\0 to INT8": FAILS, "Prune 50% of heads": PASSES, "Retrain": None}
    pulls = []
    for title, report in titles.items():
        pulls.append(repository.open_pull({"a": str(len(pulls))}, title=title))
        story.work()
        story.run(report, **({} if report else {"error": "git failed"}))
    push(story, repository)
    story.visit(f"/operator/repositories/{repository.id}")
    rows = page.locator("#runs tbody tr")
    expect(rows).to_contain_text(["main", "Retrain", "Prune 50%", "<b>Quantize to INT8"])
    expect(rows.first).to_contain_text(
        f"{datetime.fromtimestamp(story.now(), timezone.utc):%Y-%m-%d}"
    )

    def expect_found(text, verdict, *expected):
        page.get_by_role("searchbox").fill(text)
        page.get_by_label("Verdict").select_option(label=verdict)
        with page.expect_navigation():
            page.get_by_role("button", name="Filter").click()
        expect(rows).to_have_text([re.compile(each) for each in expected])

    expect_found("int8", "any verdict", "Quantize")
    expect_found("%", "any verdict", "Prune")
    expect_found("#3", "any verdict", "Retrain")
    expect_found(pulls[1].head_sha[:7], "any verdict", "Prune")
    expect_found("main", "under way", "main")
    expect_found("", "not checked", "Retrain")
    expect_found("", "failed", "Quantize")
    # An earlier release stored no outcome beside a report.
    story.bot.database.write(update(Job).values(outcome=None))
    expect_found("", "passed", "Prune")
    expect_found("Retrain", "passed")
    expect(page.locator("#runs")).to_contain_text("No run matches")
    assert story.visit(f"/operator/repositories/{repository.id}?q=%00&verdict=x").status == 200
    assert story.visit("/operator").status == 200
