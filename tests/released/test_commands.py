"""The released command line: options, exit statuses, variables, config keys and JSON keys."""

import json
import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import click
import jsonschema
import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from tests.released.recorded import FIXTURES, RELEASES, documented, missing_from_page, recorded
from tests.released.scenarios import ONE_MODEL, PULLS, dense, write
from tests.released.served import own_environment
from tests.support.programs import TRTBOT
from trt_ci.cli import main

ROOT = Path(__file__).parents[2]
EVERY_KEY = (FIXTURES / "every_key.yml").read_text()
BOT_VARIABLES = [
    *("APP_ID", "PRIVATE_KEY", "WEBHOOK_SECRET", "PUBLIC_URL", "GITHUB_API_URL", "BIND"),
    *("DATA_DIR", "DATABASE_URL", "BROKER_URL", "ALLOWED_ACCOUNTS", "OPERATOR_TOKEN"),
    *("JOB_TIMEOUT_SECONDS", "QUEUE_TIMEOUT_SECONDS", "MAX_ATTEMPTS", "LEASE_SECONDS"),
    *("RETRY_SECONDS", "RETENTION_DAYS", "LINK_DAYS"),
]
RUNNER_VARIABLES = {
    "RUNNER_TOKEN": "trtbot_0123",
    "BOT_URL": "http://127.0.0.1:8080",
    "BROKER_URL": "unknown://",
    "DATA_DIR": "data",
    "LABELS": "cpu,l4",
    "DEVICE": "0",
    "CACHE_DIR": "cache",
    "CACHE_GB": "20",
    "SANDBOX": "false",
    "SANDBOX_NETWORK": "true",
    "SANDBOX_PATHS": "/usr:/etc",
    "DISPOSABLE": "true",
    "TIME_LIMIT": "900",
    "MEMORY_GB": "1.5",
    "MAX_PROCESSES": "4096",
    "RTX_TIMINGS": "true",
}


def trtbot(folder, *arguments, **variables):
    environment = own_environment(**{"cache_dir": folder.with_name("cache")} | variables)
    environment["CUDA_VISIBLE_DEVICES"] = ""
    return subprocess.run(
        [TRTBOT, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )


def repository(parent, base, head=None):
    folder = parent / "repository"
    folder.mkdir()
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    for files in (base, head or {}):
        write(folder, files)
        for arguments in (["add", "--all"], ["commit", "--quiet", "--allow-empty", "-m", "Change"]):
            subprocess.run(["git", *arguments], cwd=folder, check=True)
    return folder


def paths(value, path=()):
    """Each key and each leaf's type, whatever its place in a list."""
    if isinstance(value, dict):
        return {found for key, inner in value.items() for found in paths(inner, (*path, key))}
    if isinstance(value, list):
        return {found for inner in value for found in paths(inner, path)}
    return {(*path, type(value).__name__)}


@pytest.mark.parametrize(
    ("words", "released"), [item for r in RELEASES for item in recorded("commands", r).items()]
)
def test_each_command_keeps_its_parameters(words, released):
    command = main
    for word in words.split():
        command = command.get_command(click.Context(command), word)
    current = {name: parameter for parameter in command.params for name in parameter.opts}
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    kept = set()
    for old in released:
        for name in old["names"]:
            new = current[name] if name.startswith("-") else arguments.pop(0)
            assert getattr(new, "is_flag", False) == old["flag"], name
            assert new.multiple or not old["multiple"], name
            assert set(old["choices"]) <= set(getattr(new.type, "choices", old["choices"])), name
            kept |= {new} if old["required"] else set()
    assert [p.name for p in command.params if p.required and p not in kept] == []


def test_the_action_keeps_its_inputs_and_output():
    action = YAML(typ="safe").load(ROOT / "ci/action/action.yml")
    assert {"target", "backend", "suites", "comment", "token"} <= action["inputs"].keys()
    assert "report" in action["outputs"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("serve", name) for name in BOT_VARIABLES),
        *(("runner", name) for name in RUNNER_VARIABLES),
    ],
)
def test_each_variable_is_read(tmp_path, command, name):
    variable = f"TRTBOT_{name}_FILE"
    unset = dict.fromkeys(f"TRTBOT_{other}" for other in (*BOT_VARIABLES, *RUNNER_VARIABLES))
    given = {"TRTBOT_DATA_DIR": str(tmp_path), variable: str(tmp_path / "absent")}
    ended = CliRunner().invoke(main, [command], env=unset | given)
    assert (ended.exit_code, variable in ended.stderr) == (2, True), ended.stderr


def test_a_runner_accepts_the_released_values(tmp_path):
    """The broker's address is looked at last, and being wrong keeps the runner from starting."""
    ended = trtbot(tmp_path, "runner", **RUNNER_VARIABLES)
    named = [name for name in RUNNER_VARIABLES if f"TRTBOT_{name}" in ended.stderr]
    assert (ended.returncode, named) == (2, ["BROKER_URL"]), ended.stderr


@pytest.mark.no_forks
def test_a_config_with_every_released_key_is_valid(tmp_path):
    config, released = YAML(typ="safe").load(EVERY_KEY), recorded("schemas/config")
    sections = (released, *released["$defs"].values())
    used = {key for path in paths(config) for key in path[:-1]}
    assert {key for section in sections for key in section["properties"]} <= used

    files = {"trtbot.yml": EVERY_KEY, "m.onnx": dense()}
    only = ["--model", "plain", "--suite", "load", "--target", "cpu"]
    ended = trtbot(repository(tmp_path, files), "check", *only)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    for_editors = json.loads((ROOT / "docs/trtbot.schema.json").read_text())
    jsonschema.validate(YAML(typ="safe").load(EVERY_KEY.replace("FP16", "fp16")), for_editors)


@pytest.mark.parametrize("path", [".github/trtbot.yml", ".github/trtbot.yaml", "trtbot.yaml"])
def test_each_place_of_the_config_is_read(tmp_path, path):
    folder = repository(tmp_path, {"m.onnx": dense()})
    (folder / ".github").mkdir()
    write(folder, {path: PULLS["invalid-config"][1]["trtbot.yml"]})
    ended = trtbot(folder, "check", "--format", "json")
    [result] = json.loads(ended.stdout)["results"]
    assert (ended.returncode, result["id"], result["status"]) == (2, "config", "error")


def test_the_exit_statuses(tmp_path):
    folder = repository(tmp_path, {"trtbot.yml": ONE_MODEL, "m.onnx": dense()})
    write(folder, {"cut.onnx": dense()[:50]})
    for status, arguments in [
        (0, ["m.onnx", "--backend", "ort-cpu", "--no-cache"]),
        (1, ["cut.onnx", "--backend", "ort-cpu"]),
        (2, ["--model", "unknown"]),
        (2, ["--base", "unknown"]),
        (3, ["--backend", "ort-cuda"]),
    ]:
        ended = trtbot(folder, "check", *arguments)
        assert ended.returncode == status, (arguments, ended.stdout, ended.stderr)


def test_the_time_limit_ends_an_export(tmp_path):
    config = "models:\n  m: {path: m.onnx, export: sleep 600}\n"
    folder = repository(tmp_path, {"trtbot.yml": config, "m.onnx": dense()})
    ended = trtbot(folder, "check", "--suite", "load", "--format", "json", time_limit=2)
    [result] = json.loads(ended.stdout)["results"]
    assert result["id"] == "m/load/export" and result["status"] in ("failed", "error")


class TestThePullRequestWithRegressions:
    released = recorded("pulls/regressions")["upload"]["report"]
    arguments = ("check", "--base", "HEAD~", "--backend", "tensorrt-rtx")

    @pytest.fixture(scope="class")
    @classmethod
    def folder(cls, tmp_path_factory):
        return repository(tmp_path_factory.mktemp("regressions"), *PULLS["regressions"])

    @pytest.fixture(scope="class")
    @classmethod
    def report(cls, folder):
        ended = trtbot(folder, *cls.arguments, "--format", "json", "--reproducers", "../saved")
        assert ended.returncode == 1, ended.stderr
        return json.loads(ended.stdout)

    def test_json_has_the_released_keys_and_findings(self, folder, report):
        def findings(of):
            telling = (r for r in of["results"] if r["status"] in ("failed", "xfailed"))
            return {(r["model"], r["suite"], r["status"], r["change"]) for r in telling}

        # The released report's only note, on its weaker config, is a result now.
        assert {path[0] for path in paths(documented(self.released)) - paths(report)} <= {"notes"}
        assert report["schema"] == 1
        assert findings(self.released) <= findings(report)
        assert any(result.get("asks_less") for result in report["results"])
        saved = {file.name for file in folder.with_name("saved").iterdir()}
        assert saved == {
            r["reproducer"]["file_name"] for r in report["results"] if "reproducer" in r
        }
        assert any(folder.with_name("cache").iterdir())

    def test_the_ids_that_rules_name_are_kept(self, report):
        ids = {result["id"] for result in report["results"]}
        told = (r for r in self.released["results"] if r["status"] in ("failed", "xfailed"))
        assert {r["id"] for r in told if r["suite"] != "shapes"} <= ids

    @pytest.mark.parametrize("form", ["text", "markdown", "junit", "html"])
    def test_each_format_tells_the_regressions(self, folder, report, form):
        ended = trtbot(folder, *self.arguments, "--format", form)
        assert ended.returncode == 1
        regressed = {r["id"] for r in report["results"] if r["change"] == "regressed"}
        if form == "junit":
            failures = ElementTree.fromstring(ended.stdout).findall(".//testcase[failure]")
            assert {case.get("name") for case in failures} == regressed
        elif form == "html":
            assert missing_from_page(ended.stdout, report) == []
        else:
            facts = [*regressed, "add_positions", "ranker.py:2", "3840", "logits", "[1, 8, 16]"]
            assert [fact for fact in facts if fact not in ended.stdout] == []

    def test_fix_applies_the_suggestion(self, folder, report):
        copy = folder.with_name("copy")
        subprocess.run(["git", "clone", "--quiet", folder, copy], check=True)
        ended = trtbot(copy, *self.arguments, "--model", "encoder", "--fix", "--accept")
        assert ended.returncode == 0, ended.stdout
        assert "seq: [1, 8, 16]" in (copy / "trtbot.yml").read_text()


def test_conformance_keeps_its_json_and_files(tmp_path):
    folder = repository(tmp_path, {})
    only = ["conformance", "--backend", "ort-cpu", "--match"]
    # Other tests have made ONNX's cases there, or will need them.
    cache = {"cache_dir": os.environ["TRTBOT_CACHE_DIR"]}
    ended = trtbot(folder, *only, "test_det_2d", "--format", "json", "--csv", "board", **cache)
    assert ended.returncode == 0, ended.stderr
    report = json.loads(ended.stdout)
    assert {"cases", "operators", "coverage", "causes"} <= report["conformance"].keys()
    [result] = report["results"]
    assert (result["id"], result["constant_operands"]) == ("conformance/test_det_2d", False)
    files = {file.name for file in (folder / "board").iterdir()}
    assert {"nodes.csv", "models.csv", "metadata.csv"} <= files
    assert trtbot(folder, *only, "no_such_case", **cache).returncode == 2
