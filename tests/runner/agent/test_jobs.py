"""One job from claim to upload: a real fetch and check, against a bot with scripted answers."""

import contextlib
import json
import os
import shutil
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import onnx
import psutil
import pytest

from tests.fake_github.strict import GitHub
from tests.support import own_tests
from tests.support.jobs import assignment, await_daemon, exporting
from tests.support.processes import eventually, is_held, require_sandbox
from tests.support.scripted_bot import TOKEN, scripted_bot
from tests.support.small_disk import run_on_small_disk
from trt_runner.agent import client, job
from trt_runner.agent.client import BotClient
from trt_runner.agent.folders import RunnerFolders
from trt_runner.agent.runner import Runner
from trt_runner.agent.settings import Settings
from trt_runner.isolation.sandbox import Isolation

HANGS = exporting("python daemon.py; sleep 60")
SECRET = "hunter2/hunter2+x"
SECRETS = {"WEIGHTS_KEY": SECRET}
MODEL = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["": 18]> net (float[2] x) => (float[2] y) { y = Neg(x) }'
).SerializeToString()


@pytest.fixture
def repository(tmp_path):
    require_sandbox()
    with GitHub(tmp_path / "github") as github:
        yield github.create_repository(files={"README.md": "Models"}, private=True)


@pytest.fixture
def bot():
    with scripted_bot() as bot:
        yield bot


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def take(bot, cache):
    """Starts a job on a new runner, and gives a future of what the bot then holds."""

    def run(runner):
        runner.take("1")
        return bot.uploads.get("1")

    def begin(job, **settings):
        bot.jobs["1"] = job
        settings = Settings(runner_token=TOKEN, cache_dir=cache, **settings)
        runner = Runner(
            settings, RunnerFolders(cache / "runner"), BotClient(bot.url, TOKEN, "test")
        )
        stack.callback(runner.close)
        bot.uploads.clear()
        return stack.enter_context(ThreadPoolExecutor(1)).submit(run, runner)

    with contextlib.ExitStack() as stack:
        yield begin
    assert not list(cache.glob("runner/jobs/*"))


@pytest.mark.slow
@pytest.mark.no_forks
def test_a_model_is_checked_and_cached_for_its_repository(repository, take, cache):
    pull = repository.open_pull({"net.onnx": MODEL})
    upload = take(assignment(pull)).result()
    assert upload.error is None, upload.log
    assert (upload.report.head, upload.report.base) == (pull.head_sha, pull.base_sha)
    assert upload.report.outcome == "passed", [r.message for r in upload.report.results]
    assert "cpu" in {result.evidence for result in upload.report.results}
    assert [path.name for path in cache.glob("runner/results/*")] == [str(repository.id)]


@pytest.mark.slow
def test_own_tests_run_in_the_sandbox_and_get_no_secret(repository, take, cache):
    config = {"prepare": "echo $WEIGHTS_KEY > key", "tests": own_tests.TESTS}
    passes = own_tests.script(a=own_tests.PASS)
    repository.commit({"trtbot.yml": json.dumps(config), "run.sh": passes})
    told = f"key $(cat key), variable [$WEIGHTS_KEY], cache [$(ls {cache}/runner | grep -v jobs)]"
    written = own_tests.xml(a=f"<failure>{told}</failure>").replace('"', "'")
    fails = f'echo "{written}"'
    pull = repository.open_pull({"run.sh": f"{fails} > out.xml"})
    upload = take(assignment(pull), secrets=SECRETS, trusted_repositories="acme/*").result()
    assert upload.error is None, upload.log
    [failure] = [result for result in upload.report.results if result.blocks]
    assert failure.base.status == "passed"
    assert failure.message.endswith("key ***, variable [], cache []")


@pytest.mark.slow
@pytest.mark.no_forks
def test_a_forks_export_sees_no_token_and_cannot_write_verdict_or_cache(
    repository, take, cache, monkeypatch
):
    monkeypatch.setenv("TRTBOT_RUNNER_TOKEN", TOKEN)
    cache.mkdir()
    (cache / "planted").write_text("planted-secret")
    script = f"""
        echo began
        (env; cat /proc/[0-9]*/environ {cache}/planted) | tr a-z A-Z
        mkdir -p ../{job.VERDICT_FILE} {cache}/runner/results/poison
        ls -a ../base ../../../mirrors || echo others hidden
    """
    assigned = assignment(repository.open_pull(exporting(script), fork=True))
    upload = take(assigned).result()
    assert upload.report, "a folder in the verdict's place would have made this an error"
    assert not (cache / "runner/results/poison").exists()
    for line in ("began", "PATH=", "others hidden"):
        assert line in upload.log
    for secret in (TOKEN, assigned.git_token, "planted-secret"):
        assert secret.upper() not in upload.model_dump_json()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fork", "disposable", "runs"), [(True, False, False), (True, True, True), (False, False, True)]
)
def test_with_no_sandbox_a_fork_needs_a_disposable_runner(repository, take, fork, disposable, runs):
    assigned = assignment(repository.open_pull({"README.md": "New"}, fork=fork))
    upload = take(assigned, sandbox=False, disposable=disposable).result()
    assert (upload.report is not None) == runs
    assert runs or "TRTBOT_SANDBOX is off" in upload.error


@pytest.mark.slow
@pytest.mark.parametrize("disposable", [False, True])
def test_a_runner_whose_sandbox_is_broken_runs_no_code_even_if_it_is_given_a_job(
    repository, take, tmp_path, monkeypatch, disposable
):
    assigned = assignment(repository.open_pull(exporting(f"touch {tmp_path}/ran")))
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert "bubblewrap is not installed" in take(assigned, disposable=disposable).result().error
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [True, False])
def test_a_repository_that_is_not_trusted_gets_no_credential_and_learns_why(
    repository, take, cache, monkeypatch, caplog, sandbox
):
    monkeypatch.setenv("STORE_PASSWORD", "inherited")
    monkeypatch.setenv("TRTBOT_BROKER_URL", "amqp://trtbot:weights@127.0.0.1:9")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "http://login:for-the-index@127.0.0.1:9/simple")
    prepare = 'echo "has [$WEIGHTS_KEY|$STORE_PASSWORD|$PIP_EXTRA_INDEX_URL] weights"'
    prepare += '; test "$WEIGHTS_KEY"'
    config = {"prepare": prepare, "models": {"net": {"path": "net.onnx"}}}
    repository.commit({"trtbot.yml": json.dumps(config), "net.onnx": MODEL})
    assigned = assignment(repository.open_pull({"README.md": "New"}))
    terms = {"secrets": SECRETS, "sandbox": sandbox}
    caplog.set_level("INFO", "trt_runner")

    upload = take(assigned, **terms, trusted_repositories=repository.full_name.upper()).result()
    assert upload.report.outcome == "passed" and not upload.report.notes
    assert f"has [{'***||' if sandbox else '***|***|***'}] weights" in upload.log
    assert [path.name for path in cache.glob("runner/results/*")] == [f"{repository.id}-trusted"]

    upload = take(assigned, **terms, trusted_repositories="acme/other").result()
    assert upload.report.outcome != "passed" and "has [||]" in upload.log
    reason = f"{repository.full_name} is not in its TRTBOT_TRUSTED_REPOSITORIES"
    assert all(
        reason in text for text in (upload.report.notes[-1].message, upload.log, caplog.text)
    )


@pytest.mark.slow
def test_a_secret_that_prepare_left_in_the_tree_is_masked_wherever_it_shows(repository, take):
    code = (
        "import base64\ndef run(**_): raise ValueError(base64.b64encode(open('key', 'rb').read()))"
    )
    model = {"path": "net.onnx", "reference": "reference.py:run"}
    config = {"prepare": "printf %s $WEIGHTS_KEY > key", "models": {"net": model}}
    files = {"trtbot.yml": json.dumps(config), "net.onnx": MODEL, "reference.py": code}
    assigned = assignment(repository.open_pull(files))
    upload = take(assigned, secrets=SECRETS, trusted_repositories="acme/*").result()
    assert any("ValueError: b'***" in result.message for result in upload.report.results), upload
    assert b64encode(SECRET.encode()).decode()[:12] not in upload.model_dump_json()


@pytest.mark.slow
def test_a_bot_that_sends_no_protocol_number_is_told_to_upgrade(repository, take, bot, caplog):
    bot.protocol = 0
    upload = take(assignment(repository.open_pull(HANGS))).result()
    assert upload.error.startswith("Upgrade the bot") and upload.log == ""
    assert "Upgrade the bot" in caplog.text


def test_a_runner_logs_once_that_the_bot_is_newer(bot, caplog):
    bot.protocol += 1
    runner = BotClient(bot.url, TOKEN, "test")
    assert runner.check_in() and runner.check_in()
    assert caplog.text.count("Upgrade the runner") == 1


@pytest.mark.slow
def test_a_cancelled_job_is_killed_and_uploads_nothing(repository, take, bot, cache):
    bot.failures["heartbeat"] = [502, 404]
    future = take(assignment(repository.open_pull(HANGS)))
    with await_daemon(cache) as lock:
        eventually(lambda: bot.calls.count(("1", "heartbeat")) > 2)
        assert is_held(lock)
        bot.cancel = True
        assert future.result() is None
        assert not is_held(lock)


@pytest.mark.slow
def test_a_job_is_stopped_at_its_time_limit(repository, take):
    upload = take(assignment(repository.open_pull(HANGS), time_limit_seconds=0.3)).result()
    assert "time limit of 0.3 s" in upload.error


@pytest.mark.slow
@pytest.mark.no_forks
def test_a_killed_check_is_a_clear_error(repository, take, cache):
    future = take(assignment(repository.open_pull(HANGS)))
    await_daemon(cache).close()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if job.__name__ in child.cmdline() and child.cwd().startswith(str(cache)):
                child.kill()
                break
    assert "The check ended by signal 9" in future.result().error


@pytest.mark.slow
def test_the_operators_settings_reach_the_export(repository, take):
    pull = repository.open_pull(exporting("echo device=$CUDA_VISIBLE_DEVICES; sleep 60"))
    upload = take(assignment(pull), sandbox=False, device="1", time_limit=3).result()
    assert "device=1" in upload.log
    assert "time limit of 3 s" in upload.model_dump_json()


@pytest.mark.slow
def test_a_check_that_cannot_be_done_is_an_error_with_no_token(repository, take):
    assigned = assignment(repository.open_pull({"net.onnx": MODEL}))
    selection = assigned.selection.but(models=[assigned.git_token])
    upload = take(assigned.but(selection=selection)).result()
    assert "There is no model ***" in upload.error and upload.invalid_config


@pytest.mark.slow
def test_transient_failures_are_ridden_out(repository, take, bot):
    bot.failures |= {"claim": [502], "result": [500, 429]}
    assert take(assignment(repository.open_pull({"README.md": "New"}))).result().report


@pytest.mark.slow
@pytest.mark.parametrize("status", [403, 409, 503])
def test_a_job_that_is_not_ours_is_dropped(repository, take, bot, status):
    bot.failures["claim"] = [status]
    assert take(assignment(repository.open_pull({"README.md": "New"}))).result() is None
    assert bot.calls == [("1", "claim")]


@pytest.mark.slow
@pytest.mark.parametrize(("status", "cause"), [(413, "larger than"), (422, "HTTP 422")])
def test_a_rejected_report_becomes_an_error(repository, take, bot, status, cause):
    bot.failures["result"] = [status]
    upload = take(assignment(repository.open_pull({"README.md": "New"}))).result()
    assert "its report was rejected" in upload.error
    assert cause in upload.error


@pytest.mark.slow
def test_an_oversize_report_is_never_sent(repository, take, bot, monkeypatch):
    monkeypatch.setattr(client, "MAX_UPLOAD_BYTES", 2000)
    assigned = assignment(repository.open_pull({"README.md": "New"}), target_name="long" * 500)
    assert "above the limit" in take(assigned).result().error
    assert bot.calls.count(("1", "result")) == 1


@pytest.mark.parametrize(("fork", "timings"), [(True, False), (False, True)])
def test_a_job_becomes_a_request(repository, tmp_path, fork, timings):
    spec = job.JobSpec(
        assignment=assignment(repository.open_pull({"README.md": "New"}, fork=fork)),
        mirror=tmp_path / "mirror",
        cache_dir=tmp_path / "results",
        isolation=Isolation(sandbox=True),
        rtx_timings=timings,
    )
    request, _ = job.prepare(spec, tmp_path / "job")
    assert (request.trust_head, request.hide_rtx_timings) == (not fork, not timings)
    assert (request.target, request.isolation) == (spec.assignment.target, spec.isolation)


def jobs_that_need_most_of_the_disk(disk):
    folders = RunnerFolders(disk)
    folders.mirror(0).mkdir(parents=True)
    (folders.mirror(0) / "pack").write_bytes(bytes(7 * 2**20))
    settings = Settings(runner_token=TOKEN, cache_dir=disk, sandbox=False)
    with GitHub(disk.with_name("github")) as github, scripted_bot() as bot:
        repository = github.create_repository(files={"README.md": "Models"})
        whole_tree = {"trtbot.yml": "prepare: cat weights.bin"}
        pull = repository.open_pull(whole_tree | {"weights.bin": os.urandom(5 * 2**20)})
        with contextlib.closing(
            Runner(settings, folders, BotClient(bot.url, TOKEN, "a"))
        ) as runner:
            for job_id in "12":
                bot.jobs[job_id] = assignment(pull)
                runner.take(job_id)
    assert "No space left" in bot.uploads["1"].error
    assert bot.uploads["2"].report


@pytest.mark.slow
def test_a_job_that_runs_out_of_space_empties_the_cache_for_the_next(tmp_path):
    run_on_small_disk(jobs_that_need_most_of_the_disk, tmp_path / "disk", 16 * 2**20)
