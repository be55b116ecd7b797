"""``trtbot setup`` as a process, with a browser between it and the fake GitHub."""

import json
import shlex
import stat
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from playwright.sync_api import expect

from tests.fake_github.strict import Fault
from tests.support.github import strict_github
from tests.support.programs import TRTBOT
from trt_bot.context import Bot
from trt_bot.settings import Settings

REGISTER = "Register on GitHub"


@pytest.fixture
def github(tmp_path):
    with strict_github(tmp_path / "github", enterprise=True) as github:
        yield github


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTBOT_DATA_DIR", str(tmp_path / "bot's data"))
    monkeypatch.setenv("TRTBOT_BIND", "0.0.0.0:9090")
    return tmp_path / "bot's data/app.json"


@pytest.fixture
def setup(github, page, saved):
    options = ["--public-url", "https://trtbot.example/webhook/", "--github-url", github.web_url]
    command = [TRTBOT, "setup", *options, "--org", "acme"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            page.goto(next(line for line in process.stdout if line.startswith("http")).strip())
            yield process
        finally:
            process.kill()


def press(page, button):
    page.get_by_role("button", name=button).click()
    page.get_by_role("link", name="Create GitHub App").wait_for()


def test_the_first_page_says_what_will_be_registered(setup, github, page):
    for fact in ("acme", github.web_url, "https://trtbot.example/webhook"):
        expect(page.locator("dl")).to_contain_text(fact)
    expect(page.locator("dl")).not_to_contain_text("/webhook/webhook")
    expect(page.locator("tbody tr", has_text="write")).to_contain_text(["Checks", "Pull requests"])
    root = page.url.partition("?")[0]
    assert requests.get(f"{root}registered?code=1&state=guess").status_code == 403
    assert requests.post(f"{root}register?state=guess").status_code == 403


def test_it_ends_on_the_next_steps_with_an_app_that_serve_can_use(setup, github, page, saved):
    press(page, REGISTER)
    (manifest,) = github.manifests.values()
    assert (manifest["owner"], manifest["public"]) == ("acme", False)
    assert manifest["hook_attributes"]["url"] == "https://trtbot.example/webhook"
    page.get_by_role("link", name="Create GitHub App").click()
    expect(page.locator("h1")).to_have_text("The App is registered")
    expect(page.locator("ol")).to_contain_text("trtbot serve")
    assert setup.wait(60) == 0
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert json.loads(saved.read_text())["public_url"] == "https://trtbot.example"
    assert Bot(Settings.load()).github.request(None, "GET", "/app")["id"] == github.app.id
    assert "PRIVATE KEY" not in page.content()

    with page.expect_popup() as opened:
        page.get_by_role("link", name="Install the App").click()
    opened.value.get_by_role("button", name="Install").click()
    expect(opened.value.locator("body")).to_contain_text("is installed")
    assert "acme" in github.installations
    again = subprocess.run(setup.args, capture_output=True, text=True)
    assert "holds an App already" in again.stderr


def test_back_and_register_does_not_reach_github_again_unasked(setup, github, page):
    press(page, REGISTER)
    page.go_back()
    if (button := page.get_by_role("button", name=REGISTER)).count():
        button.click()
    expect(page.locator("h1")).to_have_text("This was sent to GitHub already")
    assert len(github.manifests) == 1
    with page.context.new_page() as other:
        other.goto(page.url.replace("register?", "?"))
        press(other, "No App was created: send it again")
    assert len(github.manifests) == 2


def test_once_it_is_done_an_older_tab_cannot_register_a_second_app(setup, github, page):
    with page.context.new_page() as older:
        older.goto(page.url)
        page.get_by_role("button", name=REGISTER).click()
        page.get_by_role("link", name="Create GitHub App").click()
        assert setup.wait(60) == 0
        with older.expect_event("requestfailed"):
            older.get_by_role("button", name=REGISTER).click()
    assert github.manifests == {}


@pytest.mark.parametrize("missing", ["code", "pem"])
def test_an_answer_without_the_secrets_ends_it_with_the_cause(setup, github, page, saved, missing):
    start = urlsplit(page.url)
    press(page, REGISTER)
    if missing == "pem":
        github.withheld = {"pem"}
        page.get_by_role("link", name="Create GitHub App").click()
    else:
        (state,) = parse_qs(start.query)["state"]
        page.goto(f"http://{start.netloc}/registered?state={state}")
    expect(page.locator("main")).to_contain_text("Delete the App on GitHub")
    assert setup.wait(60) == 3
    assert missing in setup.stderr.read() and not saved.exists()


def test_the_last_page_has_commands_that_fit_this_host(setup, page, saved):
    press(page, REGISTER)
    page.get_by_role("link", name="Create GitHub App").click()
    expect(page.locator("ol")).to_contain_text("listens on 0.0.0.0:9090")
    serve, runner = map(shlex.split, page.locator("pre").all_inner_texts())
    for command in (serve, runner):
        assert command[:2] == ["export", f"TRTBOT_DATA_DIR={saved.parent}"]
    assert "TRTBOT_BIND=0.0.0.0:9090" in serve
    assert {"TRTBOT_BOT_URL=http://127.0.0.1:9090", "--label", "TRTBOT_LABELS=cpu"} <= set(runner)


def test_a_double_click_reaches_github(setup, page):
    # The browser drops the first click's answer, as it does when a second click overtakes it.
    form = page.locator("form").evaluate("form => [form.action, [...new FormData(form)]]")
    assert requests.post(form[0], dict(form[1]), allow_redirects=False).status_code == 307
    press(page, REGISTER)


def test_one_failure_of_github_goes_unnoticed(setup, github, page):
    press(page, REGISTER)
    github.faults.fail(Fault.ERROR, "conversions")
    page.get_by_role("link", name="Create GitHub App").click()
    expect(page.locator("h1")).to_have_text("The App is registered")


def test_while_github_fails_the_app_is_kept_for_another_try(setup, github, page, saved):
    press(page, REGISTER)
    github.faults.fail(Fault.ERROR, "conversions", times=3)
    page.get_by_role("link", name="Create GitHub App").click()
    expect(page.locator("main")).to_contain_text("502")
    expect(page.locator("main")).not_to_contain_text("Delete the App")
    page.get_by_role("link", name="Try again").click()
    expect(page.locator("h1")).to_have_text("The App is registered")
    assert setup.wait(60) == 0 and saved.exists()


def test_secrets_that_were_lost_on_the_way_end_it(setup, github, page):
    press(page, REGISTER)
    github.faults.fail(Fault.ERROR_AFTER, "conversions")
    page.get_by_role("link", name="Create GitHub App").click()
    expect(page.locator("main")).to_contain_text("Delete the App on GitHub")
    assert setup.wait(60) == 3
