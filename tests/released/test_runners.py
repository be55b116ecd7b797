"""The routes, the reports that released runners made, and such a runner before this bot."""

from urllib.parse import urlsplit

import pytest

from tests.released.recorded import RELEASES, migrated, missing_from_page, recorded
from tests.released.scenarios import LATER_PULLS, ONE_MODEL, PULLS, dense
from tests.released.served import OPERATOR_TOKEN, ServedBot, addressed
from tests.support.github import strict_github

CHECK = "trtbot / default"


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bot")
    settings = {
        "database_url": f"sqlite:///{folder}/own.db",
        "broker_url": f"sqlite:///{folder}/broker.db",
        "allowed_accounts": "acme,partner",
        "job_timeout_seconds": 1234,
        "queue_timeout_seconds": 7200,
        "max_attempts": 2,
        "retry_seconds": 1,
        "retention_days": 10,
        "link_days": 2,
    }
    with strict_github(folder / "github") as github, ServedBot(github, folder, **settings) as bot:
        bot.token = bot.command("token", "create", "all", "--label", "cpu", "--label", "l4").strip()
        yield bot


def open_pull(bot, config=ONE_MODEL):
    name = f"acme/models-{len(bot.github.repositories)}"
    repository = bot.github.create_repository(name, {"trtbot.yml": config, "m.onnx": dense()})
    return repository.open_pull({"m.onnx": dense(seed=1)})


def job_of(bot, pull, check=CHECK):
    return bot.wait_for(lambda: pull.checks.get(check)).external_id


@pytest.mark.parametrize(
    ("release", "name"),
    [(r, file.stem) for r, folder in RELEASES.items() for file in sorted(folder.glob("pulls/*"))],
)
def test_a_released_report_is_read_and_published(bot, release, name):
    (base, head), saved = (PULLS | LATER_PULLS)[name], recorded(f"pulls/{name}", release)
    posted, report = saved["posted"], saved["upload"]["report"]
    pull = bot.github.create_repository(f"acme/{name}-{release}", base).open_pull(head)
    job = job_of(bot, pull, posted["check"])
    assignment = bot.claim(job)
    assert (assignment["head_sha"], assignment["pull_number"]) == (pull.head_sha, pull.number)
    assert (assignment["time_limit_seconds"], assignment["heartbeat_seconds"]) == (1234, 600)
    assert bot.call(job, "heartbeat", assignment).json() == {"cancel": False}

    upload = addressed(saved["upload"], assignment["attempt"], head=pull.head_sha)
    if report and release == "b99f048":
        upload["report"] = migrated(upload["report"])
    answer = bot.call(job, "result", upload)
    assert answer.status_code == 204, answer.text
    check = pull.checks[posted["check"]]
    assert bot.wait_for(lambda: check.conclusion) == posted["conclusion"]
    page = bot.get(urlsplit(check.details_url).path).text
    if not report:
        assert upload["error"] in page
        return
    assert missing_from_page(page, report) == []

    if check.conclusion == "failure":
        bot.wait_for(lambda: any(check.details_url in c.body for c in pull.bot_comments))
        said = "\n".join(c.body for c in (*pull.bot_comments, *pull.review_comments))
        facts = [r["id"] for r in report["results"] if r["change"] == "regressed"]
        facts += [note["message"] for note in report["notes"]]
        facts += [s["replacement"].split("\n")[-1] for s in report["suggestions"]]
        assert [fact for fact in facts if fact not in said] == []


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_runner_gets_no_job_and_is_told_to_upgrade(bot, release):
    job = job_of(bot, open_pull(bot))
    claim = recorded("requests", release)["claim"] | {"runner": release}
    answer = bot.call(job, "claim", claim, released=True)
    # It logs the text of an answer only if that has none of the statuses 200, 403 and 409.
    assert answer.status_code == 426 and "Upgrade the runner" in answer.text
    assert f"{release} speaks another protocol" in bot.get("/operator", OPERATOR_TOKEN).text
    bot.claim(job)


def test_the_other_routes(bot):
    job_of(bot, open_pull(bot))
    assert bot.get("/healthz").status_code == bot.get("/readyz").status_code == 200
    assert bot.get("/reports/unknown").status_code == 404
    assert bot.post("/webhook", {}).status_code == 401
    for path in ("/operator", "/metrics"):
        assert bot.get(path).status_code == 401
        assert bot.get(path, OPERATOR_TOKEN).status_code == 200
    metrics = bot.get("/metrics", OPERATOR_TOKEN).text
    for name in [
        *("jobs", "oldest_queued_job_seconds", "oldest_delivery_seconds", "oldest_update_seconds"),
        *("webhooks_total", "github_retries_total", "leases_lost_total"),
        *("job_wait_seconds_count", "job_run_seconds_count"),
    ]:
        assert f"\ntrtbot_{name}" in metrics
