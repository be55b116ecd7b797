"""The Action publishes no value of its step's secrets, and leaves other values readable."""

import base64
import json
import subprocess
from functools import partial

import pytest

from tests.support.actions import CONFIG, Commit, model
from tests.support.github import strict_github

TOKEN = "st0re/Zk3Qw9+Lm2Xc7Vb5Nn1Ty8"
WORKFLOW = """
env: {DOOR: "${{ secrets.DOOR }}", STAGE: integration}
"""


@pytest.fixture
def repository(tmp_path):
    with strict_github(tmp_path / "github") as github:
        yield github.create_repository(files={"trtbot.yml": CONFIG, "m.onnx": model()})


@pytest.fixture
def run(run):
    return partial(run, processes=True)


def published(job, pull):
    """Returns all that outlasts the job."""
    files = [path for folder in (job.folder, *job.saved) for path in folder.rglob("*")]
    texts = [path.read_text(errors="replace") for path in files if path.is_file()]
    return "\n".join([job.log, job.summary, *(each.body for each in pull.comments), *texts])


def cached_files(job):
    [cache] = job.saved
    return {path.read_bytes() for path in cache.rglob("*") if path.is_file()}


def test_a_failing_prepare_gets_the_secrets_and_its_error_is_shown_without_them(
    repository, run, tmp_path
):
    def leave_token(workspace):
        header = "AUTHORIZATION: basic " + base64.b64encode(b"x-access-token:left-behind").decode()
        key = "http.https://other.test/.extraheader"
        subprocess.run(["git", "config", key, header], cwd=workspace, check=True)

    secrets = {"STORE_TOKEN": TOKEN, "DOOR": "sesame", "LONG": "word " * 400 + "and the end"}
    harmless = {"STAGE": "integration", "DEVICE": "cpu", "MAX_TOKENS": "512", "OUT": "/tmp/no/more"}
    prepare = (
        f'printf %s "$STORE_TOKEN" > {tmp_path}/seen; echo "$LONG"; '
        "echo refused $STORE_TOKEN $DOOR $HOST_PASSWORD left-$(echo behind); "
        'printf "me:%s" "$STORE_TOKEN" | base64; echo in $STAGE $DEVICE $MAX_TOKENS $OUT $IMAGE; '
        "exit 1"
    )
    repository.commit({".github/workflows/tensorrt.yml": WORKFLOW})
    pull = repository.open_pull({"trtbot.yml": f"{CONFIG}prepare: {json.dumps(prepare)}\n"})
    machine = {"HOST_PASSWORD": "of-the-machine", "IMAGE": "TensorRT-25.05"}
    job = run(pull, env=secrets | harmless, machine=machine, meanwhile=leave_token)
    assert job.status == 1
    assert (tmp_path / "seen").read_text() == TOKEN
    comment = pull.bot_comments[0].body.replace("`", "")
    assert "refused *** *** *** ***" in comment
    assert "in integration cpu 512 /tmp/no/more TensorRT-25.05" in comment
    everything = published(job, pull)
    encoded = base64.b64encode(f"me:{TOKEN}".encode()).decode()[4:]
    for value in (TOKEN, encoded, "sesame", "and the end", "of-the-machine", "left-behind"):
        assert value not in everything


def test_what_an_export_wrote_with_a_secret_is_neither_shown_nor_cached(repository, run):
    config = """
models:
  m: {path: m.onnx}
  leaky:
    path: leaky/m.onnx
    export: sed "s|TO_BE_REPLACED_BY_THE_SECRET|$STORE_TOKEN|g" source.bin > leaky/m.onnx
    depends_on: [source.bin]
  clean:
    path: clean/m.onnx
    export: 'echo "net.py:1: TracerWarning: using $STORE_TOKEN"; cp m.onnx clean/m.onnx'
    depends_on: [m.onnx]
"""
    repository.commit({"trtbot.yml": config, "source.bin": model()})
    pull = repository.open_pull({"source.bin": model("TO_BE_REPLACED_BY_THE_SECRET")})
    job = run(pull, env={"STORE_TOKEN": TOKEN})
    assert job.status == 1 and "1 regression in `leaky`" in job.summary
    everything = published(job, pull)
    assert TOKEN not in everything
    assert "using ***" in everything
    assert model() in cached_files(job)

    for private in (True, False):
        event = {"repository": {"id": repository.id, "private": private}}
        push = Commit(repository, repository.branches["main"], event)
        job = run(push, event="push", env={"STORE_TOKEN": TOKEN})
        assert (model() in cached_files(job)) == private
