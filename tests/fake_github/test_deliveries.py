import hmac
import json

import pytest
import requests

from tests.fake_github.strict import Fault


def events(received):
    return [(h["X-GitHub-Event"], json.loads(body).get("action")) for h, body in received]


def test_a_push_sends_signed_deliveries(github, pull, received):
    before = pull.head_sha
    after = pull.push({"é": "1"})
    assert events(received) == [
        ("push", None),
        ("check_suite", "requested"),
        ("pull_request", "synchronize"),
    ]
    headers, body = received[-1]
    digest = hmac.new(github.app.webhook_secret.encode(), body, "sha256").hexdigest()
    assert headers["X-Hub-Signature-256"] == f"sha256={digest}"
    assert (json.loads(body)["before"], json.loads(body)["after"]) == (before, after)


def test_a_comment_names_no_commit_and_the_bots_own_comes_back(pull, api, received):
    api("POST", "/issues/1/comments", {"body": "/run-trt runs it again"})
    [(_, body)] = received
    assert json.loads(body)["sender"]["type"] == "Bot"
    assert pull.head_sha.encode() not in body


def test_a_forks_check_run_names_no_pull_request(repo, api, received):
    pull = repo.open_pull({"a": "1"}, fork=True)
    api("POST", "/check-runs", {"name": "c", "head_sha": pull.head_sha})
    repo.rerun(pull.checks["c"])
    assert events(received) == [("pull_request", "opened"), ("check_run", "rerequested")]
    run = json.loads(received[-1][1])["check_run"]
    assert (run["pull_requests"], run["check_suite"]["head_branch"]) == ([], None)


def test_a_merge_group_holds_both_sides(repo, pull, received):
    tip = repo.commit({"other.txt": "1"})
    sha = pull.enqueue()
    group = json.loads(received[-1][1])["merge_group"]
    assert (group["head_sha"], group["base_sha"]) == (sha, tip)
    assert repo.bare.read(sha, "other.txt") == b"1"
    assert repo.bare.read(sha, "notes.txt") == pull.read("notes.txt")


def test_held_deliveries_go_out_in_any_order(github, pull, received):
    with github.webhooks.held() as held:
        pull.close()
        pull.reopen()
    assert received == []
    for index in (1, 0, 1):
        github.webhooks.send(held[index])
    assert [action for _, action in events(received)] == ["reopened", "closed", "reopened"]


def test_a_missed_delivery_is_sent_again_under_its_id(github, pull, as_app, received):
    with github.webhooks.held() as held:
        pull.close()
    github.webhooks.drop(held[0])
    pull.reopen()
    log = [row for page in as_app.pages("/app/hook/deliveries?per_page=2") for row in page]
    assert [row["id"] for row in log] == [5, 4, 3, 2, 1]
    assert (log[1]["action"], log[1]["status_code"]) == ("closed", 0)
    assert as_app("POST", "/app/hook/deliveries/4/attempts").status_code == 202
    assert received[-1][0]["X-GitHub-Delivery"] == log[1]["guid"]
    assert as_app("GET", "/app/hook/deliveries").json()[0]["redelivery"]


@pytest.mark.parametrize(
    ("fault", "status", "header", "comments"),
    [
        (Fault.ERROR, 502, "Content-Type", 0),
        (Fault.ERROR_AFTER, 502, "Content-Type", 1),
        (Fault.SECONDARY_LIMIT, 403, "Retry-After", 0),
        (Fault.PRIMARY_LIMIT, 429, "X-RateLimit-Reset", 0),
    ],
)
def test_a_planned_failure_strikes_once(github, pull, api, fault, status, header, comments):
    github.faults.fail(fault, r"POST .*/comments$")
    assert api("GET", "/issues/1/comments").status_code == 200
    response = api("POST", "/issues/1/comments", {"body": "Hello"})
    assert (response.status_code, len(pull.comments)) == (status, comments)
    assert header in response.headers
    assert api("POST", "/issues/1/comments", {"body": "Hello"}).status_code == 201


@pytest.mark.parametrize(("fault", "comments"), [(Fault.TIMEOUT, 0), (Fault.TIMEOUT_AFTER, 1)])
def test_a_timeout_gives_no_answer(github, pull, api, fault, comments):
    github.faults.fail(fault)
    with pytest.raises(requests.ConnectionError):
        api("POST", "/issues/1/comments", {"body": "Hello"})
    assert len(pull.comments) == comments


def test_random_failures_repeat_with_their_seed(github):
    def draws(seed):
        github.faults.at_random(0.1, seed)
        return [github.faults.draw("GET /") for _ in range(2000)]

    first = draws(1)
    assert first == draws(1) != draws(2)
    assert set(first) == {None, *Fault}
    assert 1750 < first.count(None) < 1850
