import re

import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from tests.bot.story import BUILDS, CHECK, CONFIG, FAILS, NEW_MODEL, PASSES, UNSUPPORTED
from tests.fake_github.strict import Fault
from trt_bot import tokens
from trt_bot.redelivery import fetch_missed_deliveries
from trt_bot.scheduling import runs
from trt_bot.settings import DAY
from trt_bot.store.tables import Run, Subject
from trt_ci.config.schema import Target
from trt_ci.protocol.version import PROTOCOL

TARGETS = {"default": Target()}
ON_L4 = CONFIG + "targets: {default: {runs_on: l4}}\n"


@pytest.fixture
def look(page):
    """Opens the operator's page, and gives what it shows under that id."""

    def look(story, part):
        story.visit("/operator")
        return page.locator(f"#{part}")

    return look


def test_finished_runs_are_listed_by_repository_with_verdicts_and_links(story, page, look):
    story.check_in(labels=["l4"])
    other = story.repository(name="acme/other")
    other.commit({"a": "1"})
    story.work()
    story.run(FAILS.but(results=[UNSUPPORTED.but(change=None)]))
    other.open_pull(NEW_MODEL, fork=True)
    pull = story.open_pull()
    story.run(FAILS)
    red = pull.checks[CHECK].details_url
    pull.push({"a": "1"})
    story.work()
    story.run(None, error="<b>git</b> fetch failed")
    story.say(pull, "/run-trt contract")
    story.run(PASSES)

    models, failing = look(story, "repositories").locator(".panel").all()
    expect(models.locator("h3")).to_contain_text("acme/models")
    expect(models.locator("tbody tr")).to_contain_text(
        [re.compile(r"partial.*no regression", re.S), "<b>git</b> fetch failed", "1 regression"]
    )
    expect(models.get_by_role("link", name="#1").first).to_have_attribute("href", pull.html_url)
    expect(failing.locator("h3")).to_contain_text("main is failing")
    expect(failing.locator("tbody tr")).to_contain_text(["awaits approval", "1 failure in encoder"])
    models.get_by_role("link", name="1 regression in encoder").click()
    assert page.url == red
    page.go_back()


def test_a_repositorys_page_reaches_back_to_its_first_run(story, page, look):
    pull = story.repository(private=True).open_pull(NEW_MODEL)
    story.work()
    story.run(FAILS)
    story.skip(story.settings.link_days * DAY + 1)
    queue_more(story, 50)
    look(story, "repositories").get_by_role("link", name="acme/models").click()
    expect(page.locator("#runs tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Older runs").click()
    expect(page.locator("#runs tbody tr")).to_contain_text([pull.head_sha[:7]])
    assert story.web.get("/operator/repositories/1").status_code == 401
    assert story.web.get(f"/operator/repositories/{2**70}").status_code == 404


def test_a_repositorys_page_has_each_models_history_for_each_target(story, page, look):
    names = ["<i>backbone", "decoder", "detector", "digits", "encoder", "ranker", "volume"]
    repository = story.repository("targets: {quick: {runs_on: cpu}, l4: {runs_on: l4}}")

    def report(broken=None):
        results = [
            (UNSUPPORTED if name == broken else BUILDS).but(id=f"{name}/coverage", model=name)
            for name in names
        ]
        return PASSES.but(results=[result.but(change=None) for result in results])

    for number, broken in enumerate([None, "digits", "ranker"]):
        repository.commit({"a": str(number)})
        story.work()
        story.run(report(broken), "cpu")
        story.run(report(), "l4")
    look(story, "repositories").get_by_role("link", name="acme/models").click()
    models = page.locator("#history .panel")
    expect(models.locator("h3")).to_contain_text(["ranker", *(n for n in names if n != "ranker")])
    expect(models.first.locator(".latest").last).to_have_text("Det is unsupported.")
    digits = models.filter(has_text="digits").locator("tbody tr").first.locator(".cell")
    expect(digits).to_have_text(["✓", "✕", "✓"])
    page.get_by_role("navigation", name="Targets").get_by_role("link", name="l4").click()
    expect(digits).to_have_text(["✓", "✓", "✓"])
    page.go_back()


def test_runners_on_one_host_are_told_apart(story, look):
    repository = story.repository()
    for number in range(2):
        repository.open_pull({"a": str(number)})
    story.work()
    old = tokens.create(story.bot.database, "old", [])
    story.claim_next(token=old, runner="<b>rack-1", instance="a")
    tokens.revoke(story.bot.database, "old")
    story.skip(30)
    story.claim_next(runner="<b>rack-1", instance="b").heartbeat()
    story.check_in(runner="<b>rack-1", instance="c")
    rows = look(story, "runners").locator("tbody tr")
    expect(rows.locator(".badge")).to_have_text(["busy", "idle", "token revoked"])
    expect(rows.last).to_contain_text(re.compile(r"<b>rack-1.*3\d s ago", re.S))


def test_a_label_that_only_a_token_has_is_served_by_no_runner(story, look):
    story.check_in(labels=["cpu", "h100"])
    story.open_pull(config=ON_L4)
    expect(look(story, "problems").locator("h3")).to_have_text(
        ["No runner serves l4", "A runner's token lacks a label"]
    )
    expect(look(story, "queues")).to_contain_text("No runner serves l4")

    story.check_in(instance="b", labels=["l4"])
    expect(look(story, "queues")).to_contain_text("A free runner is about to take")
    story.skip(story.settings.lease_seconds + 1)
    story.check_in(instance="b", labels=["l4"])
    expect(look(story, "problems")).to_contain_text(re.compile("takes no job.*BROKER_URL", re.S))


@pytest.mark.parametrize("ending", ["stopped", "silent"])
def test_the_only_runner_is_missed_once_it_is_gone(story, look, ending):
    story.check_in()
    expect(look(story, "problems")).to_contain_text("Nothing is wrong")
    if ending == "stopped":
        story.check_in(stopping=True)
    else:
        story.skip(story.settings.lease_seconds + 1)
    expect(look(story, "problems")).to_contain_text("No runner is connected")
    expect(look(story, "runners").locator(".badge")).to_have_text(ending)


def test_a_runner_that_can_take_no_job_is_a_problem_with_its_cause(story, look):
    story.check_in(runner="older", protocol=0)
    story.check_in(runner="newer", protocol=PROTOCOL + 1)
    story.check_in(runner="bare", sandbox_problem="<b>bwrap: No permissions")
    expect(look(story, "runners").locator(".badge")).to_have_text(["takes no job"] * 3)
    expect(look(story, "problems").locator(".notice")).to_have_text(
        [
            re.compile("bare cannot start its sandbox.*SANDBOX=false.*<b>bwrap: No", re.S),
            re.compile("newer speaks another protocol.*Upgrade the bot"),
            re.compile("older speaks another protocol.*Upgrade the runner"),
        ]
    )


def test_a_failing_github_is_a_warning_until_it_recovers(story, look):
    story.check_in()
    story.github.faults.fail(Fault.ERROR, "GET .*/pulls/")
    story.open_pull()
    expect(look(story, "problems")).to_contain_text(re.compile("GitHub is failing.*502", re.S))
    story.wait(10)
    expect(look(story, "problems")).to_contain_text("Nothing is wrong")

    story.github.faults.fail(Fault.ERROR, "access_tokens")
    assert story.claim_all() == []
    expect(look(story, "problems")).to_contain_text("GitHub is failing")
    expect(look(story, "next")).to_contain_text("GitHub gave no token")


def test_an_app_that_github_does_not_know_is_a_warning(serve, look):
    story = serve(app_id=1)
    fetch_missed_deliveries(story.bot)
    expect(look(story, "problems")).to_contain_text(re.compile("TRTBOT_APP_ID.*401", re.S))


def test_a_wrong_webhook_secret_is_logged_and_is_a_warning(serve, look, caplog):
    story = serve(webhook_secret="another")
    story.open_pull()
    assert "Rejected a webhook: The signature does not match" in caplog.text
    fetch_missed_deliveries(story.bot)
    problems = look(story, "problems")
    expect(problems).to_contain_text(re.compile("Webhooks are rejected.*WEBHOOK_SECRET", re.S))
    expect(problems).to_contain_text(re.compile("could not deliver 2 webhooks.*401", re.S))


def test_a_stray_request_is_no_warning_once_github_gets_through(story, look):
    story.web.post("/webhook", data="{}")
    story.open_pull()
    expect(look(story, "problems")).not_to_contain_text("rejected")


def test_dropped_events_are_warnings(serve, look):
    story = serve(allowed_accounts="acme")
    story.repository(name="stranger/models").open_pull(NEW_MODEL)
    story.open_pull()
    story.github.app.permissions["checks"] = "read"
    story.skip(3600)
    story.run(FAILS)
    story.wait_in_steps(120)
    problems = look(story, "problems")
    expect(problems).to_contain_text(re.compile("TRTBOT_ALLOWED_ACCOUNTS.*stranger", re.S))
    expect(problems).to_contain_text(re.compile("gave up.*a check run in acme/models", re.S))


def test_a_stopped_broker_is_a_warning(serve, look, redis_server):
    story = serve(broker_url=redis_server.url)
    story.check_in()
    redis_server.kill()
    story.open_pull()
    expect(look(story, "problems").locator("h3")).to_have_text(["The broker does not answer"])
    expect(look(story, "queues")).to_contain_text("The broker is down")


def queue_more(story, number):
    with story.bot.database.transaction() as session:
        repository_id = session.scalars(select(Subject.repository_id)).first()
        for n in range(number):
            subject = Subject(repository_id=repository_id, kind="pull", key=str(100 + n))
            session.add(subject)
            session.flush()
            start = runs.Start(Run(head_sha=f"{n:x}".ljust(40, "0"), base_ref="main"), TARGETS)
            runs.apply(session, subject, start, story.now() - 600)


def test_a_long_queue_shows_the_running_job_and_a_count(story, look):
    story.open_pull()
    story.claim()
    queue_more(story, 250)
    expect(look(story, "running").locator("tbody tr")).to_contain_text(["#1"])
    expect(look(story, "queues").locator("tbody tr")).to_contain_text(
        [re.compile("250.*is busy", re.S)]
    )
    expect(look(story, "next")).to_contain_text("240 more")


def test_the_page_comes_back_by_itself_after_a_database_error(
    serve, page, postgres_server, postgres_url, monkeypatch, caplog
):
    monkeypatch.setattr("trt_bot.web.pages.REFRESH_SECONDS", 1)
    story = serve(database_url=postgres_url)
    with postgres_server.outage(postgres_url):
        assert story.visit("/operator").status == 503
        expect(page.locator("main")).to_contain_text("The database is not available")
    monkeypatch.undo()
    expect(page.locator("#runners")).to_be_visible(timeout=60_000)
    caplog.clear()
