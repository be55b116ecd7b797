import pytest

from tests.fake_github.strict.rest import Call
from tests.support.github import schema_violation, strict_github

NOTE = {"path": "a", "start_line": 1, "end_line": 1, "annotation_level": "notice", "message": "m"}
BUTTON = {"label": "Run", "description": "Runs it", "identifier": "run"}


def output(**fields):
    return {"output": {"title": "Title", "summary": "Summary"} | fields}


@pytest.fixture
def create(api, pull):
    return lambda **body: api(
        "POST", "/check-runs", {"name": "c", "head_sha": pull.head_sha} | body
    )


def test_a_check_run_may_reach_every_limit(create, pull):
    button = {"label": "l" * 20, "description": "d" * 40, "identifier": "i" * 20}
    notes = [NOTE | {"title": "é" * 255}] * 50
    body = output(summary="é" * 32767 + "x", text="x" * 65535, annotations=notes)
    assert create(actions=[button] * 3, **body).status_code == 201
    assert len(pull.checks["c"].annotations) == 50


@pytest.mark.parametrize(
    "body",
    [
        output(summary="é" * 32768),
        output(text="é" * 32768),
        output(annotations=[NOTE] * 51),
        output(annotations=[NOTE | {"title": "t" * 256}]),
        output(annotations=[NOTE | {"end_line": 2, "start_column": 1}]),
        output(annotations=[NOTE | {"start_line": 2}]),
        output(annotations=[NOTE | {"annotation_level": "error"}]),
        output(sumary="misspelled"),
        {"output": {"title": "No summary"}},
        {"actions": [BUTTON] * 4},
        {"actions": [BUTTON | {"identifier": "a" * 40}]},
        {"status": "completed"},
        {"conclusion": "stale"},
        {"details_url": None},
        {"detail_url": "https://example.invalid"},
        {"head_sha": "1" * 40},
    ],
    ids=lambda body: str(body)[:90],
)
def test_a_bad_check_run_is_rejected(create, repo, body):
    assert create(**body).status_code == 422
    assert repo.check_runs == []


def test_a_repeated_update_doubles_the_annotations(create, api):
    url = create().json()["url"]
    for _ in range(2):
        api("PATCH", url, output(annotations=[NOTE]))
    assert api("GET", url).json()["output"]["annotations_count"] == 2


def test_a_conclusion_completes_the_run_for_good(create, api, pull):
    url = create(status="in_progress").json()["url"]
    assert api("PATCH", url, {"conclusion": "neutral"}).json()["status"] == "completed"
    assert pull.checks["c"].passes
    assert api("PATCH", url, {"status": "in_progress"}).status_code == 422


def test_only_the_newest_run_of_a_name_counts(create, api, pull):
    first, second = create(conclusion="success").json()["id"], create().json()["id"]
    path = f"/commits/{pull.head_sha}/check-runs"

    def listed(query):
        return [run["id"] for run in api("GET", path + query).json()["check_runs"]]

    assert (listed(""), listed("?filter=all")) == ([second], [second, first])
    assert listed("?check_name=other") == []
    assert not pull.checks["c"].passes


def test_a_button_shows_only_on_a_completed_run(create, api, repo, pull, github):
    url = create(actions=[BUTTON]).json()["url"]
    with pytest.raises(LookupError):
        repo.press(pull.checks["c"], "Run")
    api("PATCH", url, {"conclusion": "action_required"})
    repo.press(pull.checks["c"], "Run")
    payload = github.webhooks.attempts[-1].delivery.payload
    assert payload["requested_action"] == {"identifier": "run"}


def test_the_schemas_object_independently_of_the_stand_in():
    body = {"name": "c", "head_sha": "1" * 40, "status": "queued"}
    path = "/repos/acme/models/check-runs"
    assert schema_violation(Call("POST", path, body, 201)) is None
    assert "actions" in schema_violation(Call("POST", path, body | {"actions": [BUTTON] * 4}, 201))


def test_a_malformed_request_fails_the_test_that_made_it(tmp_path, api):
    with pytest.raises(AssertionError, match="no such route"), strict_github(tmp_path) as strict:
        api("GET", f"{strict.api_url}/repos/acme/models/chekc-runs")
