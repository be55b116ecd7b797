"""Makes ``fixtures/RELEASE/`` by running that release. README.md has the command."""

import json
import socket
import sqlite3
import sys
import tempfile
import threading
import zlib
from contextlib import closing
from pathlib import Path

import click
import flask
import requests
from scenarios import LATER_PULLS, PULLS, dense
from werkzeug.serving import make_server

from tests.fake_github.strict import GitHub
from trt_bot import tokens
from trt_bot.demo.deployment import Deployment
from trt_ci.cli import main

FIXTURES = Path(__file__).with_name("fixtures") / sys.argv[1]
# With no sandbox a runner rejects a fork's job, which gives an upload that holds an error.
SETTINGS = {"TRTBOT_SANDBOX": "false", "TRTBOT_LEASE_SECONDS": "20"}


def save(name, value):
    (FIXTURES / name).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def options(command, path=()):
    """Each command's parameters, by its words on the command line."""
    found = {" ".join(path): []}
    for parameter in command.params:
        choices = list(getattr(parameter.type, "choices", ()))
        found[" ".join(path)].append(
            {
                "names": parameter.opts,
                "flag": getattr(parameter, "is_flag", False),
                "multiple": parameter.multiple,
                "required": parameter.required,
                "choices": choices,
            }
        )
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            found |= options(command.get_command(context, name), (*path, name))
    return found


def recording_proxy(bot_url, bodies):
    """Passes a runner's requests on, and keeps the last body of each verb."""
    app = flask.Flask(__name__)

    @app.post("/api/v1/<path:route>")
    def relay(route):
        bodies[route.rpartition("/")[2]] = flask.request.json
        headers = dict(flask.request.headers)
        answer = requests.post(bot_url + flask.request.path, flask.request.data, headers=headers)
        return answer.content, answer.status_code, dict(answer.headers)

    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.port}"


def posted(pull):
    [check] = [check for check in pull.checks.values() if check.conclusion]
    return {
        "check": check.name,
        "conclusion": check.conclusion,
        "comment": "".join(comment.body for comment in pull.bot_comments),
    }


def record(github, deployment, database):
    def rows(query):
        return database.execute(query).fetchall()

    def settle():
        work = """SELECT 1 FROM deliveries WHERE handled_at IS NULL
            UNION SELECT 1 FROM subjects WHERE due_at IS NOT NULL
            UNION SELECT 1 FROM jobs WHERE state IN ('queued', 'running') AND label IS NOT 'l4'"""
        deployment.wait_for(lambda: not rows(work), "the bot and the runner", 900)

    deployment.add_bot()
    bot_url, bodies, repositories = next(iter(deployment.bots)), {}, {}
    deployment.add_runner(["cpu"], recording_proxy(bot_url, bodies))
    deployment.wait_until_ready()
    for name, (base, head) in (PULLS | LATER_PULLS).items():
        repository = github.create_repository(f"acme/{name}", base, private=name == "scores")
        repositories[name] = repository
        if name == "scores":
            repository.commit({"README.md": "A push makes a baseline.\n"})
            settle()
        pull = repository.open_pull(head, fork=name == "from-a-fork")
        settle()
        if name == "from-a-fork":
            pull.comment(f"/run-trt {pull.head_sha}")
            settle()
        save(f"pulls/{name}.json", {"upload": bodies.pop("result"), "posted": posted(pull)})
        if name == "accepted":
            pull.comment("/run-trt accept")
            settle()
    named = {verb: bodies[verb] | {"runner": "runner-1"} for verb in ("claim", "check-in")}
    save("requests.json", bodies | named)

    # A job that is running at the upgrade. Its runner is played here, so that it never uploads.
    token = tokens.create(deployment.database, "gpu-1", ["l4"])
    [(job,)] = rows("SELECT id FROM jobs WHERE state = 'queued'")
    repositories["two-targets"].open_pull({"m.onnx": dense(seed=2)})
    settle()
    headers = {"Authorization": f"Bearer {token}"}
    claim = f"{bot_url}/api/v1/jobs/{job}/claim"
    body = bodies["claim"] | {"runner": "runner-2", "labels": ["l4"]}
    requests.post(claim, json=body, headers=headers).raise_for_status()
    settle()
    (FIXTURES / "token.txt").write_text(token + "\n")


def dump(database, folder):
    """The host's name is the one thing that is changed."""
    named = ["jobs.runner", "jobs.runner_id", "runners.name", "runners.id"]
    for table, column in (name.split(".") for name in named):
        renaming = f"UPDATE {table} SET {column} = replace({column}, ?, 'runner-1')"
        database.execute(renaming, [socket.gethostname()])
    text = "\n".join(database.iterdump()) + "\n"
    (FIXTURES / "trtbot.sql").write_text(text)
    for row in database.execute("SELECT packed_report, packed_log FROM jobs"):
        text += "".join(zlib.decompress(packed).decode() for packed in row if packed)
    for path in (folder, Path.home(), Path(click.__file__).parent.parent):
        assert str(path) not in text, f"A fixture holds {path}"


if __name__ == "__main__":
    (FIXTURES / "pulls").mkdir(parents=True, exist_ok=True)
    save("commands.json", options(main))
    with tempfile.TemporaryDirectory() as name, GitHub(Path(name, "github")) as github:
        folder = Path(name)
        with closing(sqlite3.connect(":memory:")) as snapshot:
            with (
                Deployment(github, folder, SETTINGS) as deployment,
                closing(sqlite3.connect(folder / "data/trtbot.db", timeout=30)) as database,
            ):
                record(github, deployment, database)
                database.backup(snapshot)
            dump(snapshot, folder)
