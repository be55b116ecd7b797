"""What a check's link shows while the job has no report."""

from playwright.sync_api import expect

from tests.bot.story import CHECK, FAILS


def test_a_check_that_waits_for_the_broker_says_so(serve, page, redis_server):
    story = serve(broker_url=redis_server.url)
    story.check_in()
    redis_server.kill()
    pull = story.open_pull()
    story.visit(pull.checks[CHECK].details_url, token=None)
    expect(page.locator("main")).to_contain_text("The broker is down")


def test_a_run_that_could_not_be_done_is_headed_by_that(story, page):
    pull = story.open_pull()
    story.run(None, error="git fetch failed")
    story.visit(pull.checks[CHECK].details_url, token=None)
    expect(page.locator("h1")).to_have_text("The check could not be done")
    expect(page.locator("main")).to_contain_text("git fetch failed")
    expect(page.locator("body")).not_to_contain_text("404")


def test_a_lost_attempt_is_told_while_the_job_waits_and_runs_again(story, page):
    pull = story.open_pull()
    story.claim()
    story.visit(pull.checks[CHECK].details_url, token=None)
    expect(page.locator("main")).not_to_contain_text("stopped answering")
    story.wait(story.settings.lease_seconds + 1)
    page.reload()
    expect(page.locator("main")).to_contain_text("stopped answering on attempt 1 of 3")
    story.claim()
    page.reload()
    expect(page.locator("h1")).to_have_text("Checking")
    expect(page.locator("main")).to_contain_text("stopped answering on attempt 1 of 3")
    expect(page.locator("body")).not_to_contain_text("runner-1")


def test_a_trailing_slash_leads_to_the_same_page(story, page):
    repository = story.repository()
    pull = repository.open_pull({"a": "1"})
    story.work()
    story.run(FAILS)
    root = story.settings.public_url
    for url, query in [
        (f"{root}/operator/repositories/{repository.id}", "?q=a%26b"),
        (pull.checks[CHECK].details_url, ""),
        (f"{root}/operator", ""),
    ]:
        assert story.visit(f"{url}/{query}").status == 200
        assert page.url == url + query
    assert story.visit("/no/such/page/").status == 404
