import json
import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from click.testing import CliRunner

from tests.bot.story import CHECK, NEW_MODEL, variables
from tests.support.programs import TRTBOT
from tests.support.services import free_port
from trt_bot.registration import Plan
from trt_ci.cli import main


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTBOT_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


def trtbot(*arguments, **env):
    return CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)


def eventually(condition):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(requests.ConnectionError):
            if condition():
                return
        time.sleep(0.05)
    pytest.fail("It never happened")


def test_tokens_are_made_listed_and_revoked_and_never_stored(data_dir):
    token = trtbot("token", "create", "rack-1", "--label", "L4", "--label", "cpu").stdout.strip()
    assert re.fullmatch("trtbot_[0-9a-f]{64}", token)
    assert not any(token.encode() in file.read_bytes() for file in data_dir.iterdir())
    assert re.search(r"rack-1 +cpu l4", trtbot("token", "list").stdout)

    for arguments, cause in [
        (["create", "rack-1"], "exists"),
        (["create", "a b"], "cannot name"),
        (["create", "b", "--label", "no good"], "no runner label"),
        (["revoke", "rack-2"], "No token is named"),
    ]:
        rejection = trtbot("token", *arguments)
        assert (rejection.exit_code, cause in rejection.stderr) == (2, True)
    trtbot("token", "revoke", "rack-1")
    assert "rack-1" not in trtbot("token", "list").stdout


def test_serve_names_every_setting_that_is_missing_or_wrong(github, data_dir):
    rejection = trtbot("serve")
    assert rejection.exit_code == 2
    assert "TRTBOT_APP_ID, TRTBOT_PRIVATE_KEY, TRTBOT_WEBHOOK_SECRET" in rejection.stderr
    for name, value in [
        ("TRTBOT_WEBHOOK_SECRET", " "),
        ("TRTBOT_PRIVATE_KEY", "app.pem"),
        ("TRTBOT_PRIVATE_KEY_FILE", str(data_dir / "missing.pem")),
        ("TRTBOT_PUBLIC_URL", "trtbot.example"),
        ("TRTBOT_BIND", "8080"),
        ("TRTBOT_LEASE_SECONDS", "0"),
        ("TRTBOT_DATABASE_URL", "mysql://bot:hunter2@127.0.0.1/trtbot"),
        ("TRTBOT_BROKER_URL", "127.0.0.1"),
    ]:
        rejection = trtbot("serve", **variables(github, data_dir) | {name: value})
        assert (rejection.exit_code, name in rejection.stderr) == (2, True), rejection.stderr
        assert "hunter2" not in rejection.stderr


@pytest.mark.slow
@pytest.mark.no_forks
def test_serve_works_in_the_background_logs_json_and_stops_cleanly(github, data_dir):
    address = f"127.0.0.1:{free_port()}"
    env = os.environ | variables(github, data_dir) | {"TRTBOT_BIND": address}
    with subprocess.Popen([TRTBOT, "serve"], env=env, stderr=subprocess.PIPE, text=True) as bot:
        try:
            eventually(lambda: requests.get(f"http://{address}/readyz").ok)
            github.webhooks.url = f"http://{address}/webhook"
            pull = github.create_repository(files={"README.md": "Hi"}).open_pull(NEW_MODEL)
            eventually(lambda: CHECK in pull.checks)
        finally:
            bot.terminate()
        lines = [json.loads(line) for line in bot.stderr]
    assert bot.returncode == 0
    assert {line["level"] for line in lines} == {"info"}


@pytest.mark.parametrize("url", ["https://", "https:///webhook", "https://a b", "https://bot?a=1"])
def test_setup_rejects_a_public_url_that_github_could_not_call(url, data_dir):
    data_dir.mkdir()
    (data_dir / "app.json").write_text("{}")  # So that a URL which passes cannot leave it waiting.
    rejection = trtbot("setup", "--public-url", url)
    assert (rejection.exit_code, "--public-url" in rejection.stderr) == (2, True)


@pytest.mark.parametrize(
    ("web", "api"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://git.example", "https://git.example/api/v3"),
    ],
)
def test_the_api_is_found_from_the_web_address(web, api):
    assert Plan("https://trtbot.example", web, None, "trtbot", Path()).api_url == api
