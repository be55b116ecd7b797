"""Plays GitHub's runner for action.yml: its conditions, its expressions and its cache.

A job's steps and its check run in pytest's process, unless it is given ``processes=True``, for a
test of what the processes inherit or print. Those are forks. With ``bash=True`` each step's own
script starts Python, which takes several times as long.
"""

import contextlib
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import onnx.parser
from click.testing import CliRunner
from ruamel.yaml import YAML

from action.__main__ import run_step
from tests.support.folders import chdir
from trt_bot.fake_github import CheckRun, Repository
from trt_ci.cli import main
from trt_ci.report import Report

ACTION = Path(__file__).parents[2] / "ci" / "action"
DEFINITION = YAML(typ="safe").load(ACTION / "action.yml")
STEPS = DEFINITION["runs"]["steps"]
INSTALL_STEPS = list(itertools.takewhile(lambda step: step.get("id") != "fetch", STEPS))
WRITE = {"contents": "read", "pull_requests": "write"}
CONFIG = "models:\n  m:\n    path: m.onnx\n"
READ = {"contents": "read", "pull_requests": "read"}


@dataclass
class Commit:
    """What a workflow runs on, if it is no pull request."""

    repository: Repository
    sha: str
    payload: dict


@dataclass
class Job:
    values: dict[str, str]
    """The contexts that expressions read."""
    status: int = 0
    log: str = ""
    summary: str = ""
    saved: list[Path] = field(default_factory=list)

    @property
    def commands(self):
        return [line for line in self.log.split("\n") if line.lstrip().startswith("::")]

    @property
    def token(self):
        return self.values["inputs.token"]

    @property
    def folder(self):
        return Path(self.expand(DEFINITION["outputs"]["report"]["value"]))

    @property
    def report(self):
        return Report.model_validate_json((self.folder / "report.json").read_bytes())

    def expand(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: self.values.get(found[1], ""), text)

    def holds(self, condition):
        given = condition.removeprefix("always() && ").split(" && ")
        terms = [re.fullmatch(r"(\S+) ([!=])= '(.*)'", term) for term in given]
        return all((self.values.get(term[1], "") == term[3]) == (term[2] == "=") for term in terms)


class ActionsRunner:
    """Each job starts on an empty machine, with the same paths. Only the cache outlasts it."""

    def __init__(self, tmp_path_factory):
        self._temp = tmp_path_factory.mktemp("job")
        self._store = tmp_path_factory.mktemp("cache")
        self._caches = []
        self.before = {}
        """By a step's id, a function that gets the job before that step."""
        self._runs = itertools.count(7)

    def install(self, source, env):
        job = self._start({})
        env = env | {"GITHUB_ACTION_PATH": str(source / "ci" / "action")}
        return self._play(job, INSTALL_STEPS, env, self._temp, in_bash)

    def run(
        self,
        subject,
        *,
        trial_merge=True,
        permissions=WRITE,
        meanwhile=None,
        event="pull_request",
        fields=None,
        env=None,
        machine=None,
        matrix=None,
        processes=False,
        bash=False,
        **inputs,
    ):
        """A checkout of depth 1, then the steps after the install, with the tests' own Python.

        ``fields`` are more of the event's. ``env`` is the step's, and ``machine`` the runner's own.
        """
        repository, github, temp = subject.repository, subject.repository.github, self._temp
        token = github.app.mint(repository.installation_id, permissions).value
        inputs = {name.replace("_", "-"): value for name, value in inputs.items()}
        job = self._start(
            {"token": token, "backend": "ort-cpu", "suites": "load, contract"} | inputs
        )
        job.values |= {"toJSON(env)": json.dumps(env or {}), "toJSON(matrix)": json.dumps(matrix)}
        if isinstance(subject, Commit):
            sha = checked_out = reported_on = subject.sha
            payload = subject.payload
        else:
            described = subject.json()
            payload = {"action": "synchronize", "pull_request": described} | (fields or {})
            reported_on = subject.head_sha
            sha = checked_out = merge_commit(subject) if trial_merge else subject.head_sha
        (temp / "trtbot").symlink_to(sys.prefix)
        (temp / "event.json").write_text(json.dumps(payload))
        workspace = check_out(repository, checked_out, temp)
        if meanwhile:
            meanwhile(workspace)
        env = (machine or {}) | (env or {})
        env |= {
            "GITHUB_ACTION_PATH": str(ACTION),
            "GITHUB_API_URL": github.api_url,
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(temp / "event.json"),
            "GITHUB_JOB": "check",
            "GITHUB_REPOSITORY": repository.full_name,
            "GITHUB_RUN_ATTEMPT": "1",
            "GITHUB_RUN_ID": str(next(self._runs)),
            "GITHUB_SERVER_URL": github.web_url,
            "GITHUB_SHA": sha,
            "GITHUB_WORKFLOW": "TensorRT",
            "GIT_CONFIG_GLOBAL": str(temp / "gitconfig"),
            "TRTBOT_CACHE_DIR": str(temp / "machine-cache"),
        }
        shell = in_bash if bash else as_process if processes else in_this_process
        self._play(job, STEPS[len(INSTALL_STEPS) :], env, workspace, shell)
        repository.check_runs.append(check_run(job, github.next_id(), reported_on))
        return job

    def _start(self, inputs):
        if any(self._temp.iterdir()):
            self._temp.rename(self._store / f"job-{next(self._runs)}")
            self._temp.mkdir()
        defaults = {name: spec["default"] for name, spec in DEFINITION["inputs"].items()}
        return Job({f"inputs.{name}": value for name, value in (defaults | inputs).items()})

    def _play(self, job, steps, env, workspace, shell):
        output, summary = self._temp / "output", self._temp / "summary"
        summary.touch()
        files = {"GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": summary, "RUNNER_TEMP": self._temp}
        for step in steps:
            skipped = job.status and not step.get("if", "").startswith("always()")
            if skipped or ("if" in step and not job.holds(step["if"])):
                continue
            if before := self.before.get(step.get("id")):
                before(job)
            if "uses" in step:
                outputs = self._use_cache(job, step)
            else:
                output.write_text("")
                own = {name: job.expand(text) for name, text in step.get("env", {}).items()}
                own |= {name: str(path) for name, path in files.items()}
                job.status, printed = shell(step["run"], workspace, env | own)
                job.log += printed
                assert "Traceback" not in job.log, job.log
                outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
            name = f"steps.{step.get('id')}"
            job.values |= {f"{name}.outputs.{key}": value for key, value in outputs.items()}
            job.values[f"{name}.outcome"] = "failure" if job.status else "success"
        job.summary = summary.read_text()
        if "steps.check.outputs.folder" in job.values:
            kept = self._store / job.folder.name
            job.values["steps.check.outputs.folder"] = str(job.folder.rename(kept))
        return job

    def _use_cache(self, job, step):
        given = {name: job.expand(text) for name, text in step["with"].items()}
        key, path = given["key"], given["path"]
        if step["uses"].startswith("actions/cache/save@"):
            # As on GitHub, a key can be saved only once.
            job.saved.append(shutil.copytree(path, self._store / key, symlinks=True))
            self._caches.insert(0, key)
            return {}
        prefixes = [key, *given.get("restore-keys", "").split()]
        found = next((each for p in prefixes for each in self._caches if each.startswith(p)), None)
        if found is None:
            return {}
        shutil.copytree(self._store / found, path, symlinks=True, dirs_exist_ok=True)
        return {"cache-hit": str(found == key).lower()}


def in_bash(script, folder, env):
    """Returns a step's exit status, and what it printed."""
    return _run(["bash", "-ec", script], folder, env)


def as_process(script, folder, env):
    return _run([sys.executable, str(ACTION / "__main__.py"), script.split()[-1]], folder, env)


def _run(command, folder, env):
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def in_this_process(script, folder, env):
    """As ``in_bash``. The check gets only trtbot's variables, so that it can share workers."""
    usual = dict(os.environ)

    def check(command, env, stdout, stderr, **_):
        own = {name: value for name, value in env.items() if name.startswith("TRTBOT_")}
        # Only a process of its own can wait for a later step.
        arguments = [word for word in command[1:] if not word.startswith("--hand-over")]
        with (
            mock.patch.dict(os.environ, usual | own, clear=True),
            mock.patch("trt_runner.commands.check.exit_on_signals"),
        ):
            ended = CliRunner().invoke(main, arguments, catch_exceptions=False)
        for file, printed in ((stdout, ended.stdout_bytes), (stderr, ended.stderr_bytes)):
            file.write(printed)
            file.flush()
        return mock.Mock(returncode=ended.exit_code, poll=lambda: ended.exit_code)

    with (
        chdir(folder),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        mock.patch.dict(os.environ, env),
        mock.patch("action.run_check.Popen", check),
    ):
        return run_step(script.split()[-1]), printed.getvalue()


def check_run(job, number, sha):
    """Returns what GitHub keeps of a job, which includes its notices."""
    found = (re.fullmatch(r"::notice title=(.*?)::(.*)", command) for command in job.commands)
    notices = [
        {"annotation_level": "notice", "title": notice[1], "message": notice[2][:4096]}
        for notice in filter(None, found)
    ]
    conclusion = "failure" if job.status else "success"
    return CheckRun(number, "check", sha, "completed", conclusion, annotations=notices)


def queued(pull):
    """Adds a pull request to the merge queue, and returns what the workflow then runs on."""
    sha = pull.enqueue()
    return Commit(pull.repository, sha, {"merge_group": pull.merge_group})


def model(input_name="x"):
    parsed = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    parsed.graph.input[0].name = parsed.graph.node[0].input[0] = input_name
    return parsed.SerializeToString()


def merge_commit(pull):
    sha = pull.merge_commit(pull.repository.branches[pull.base])
    pull.repository.bare.git("update-ref", f"refs/pull/{pull.number}/merge", sha)
    return sha


def check_out(repository, sha, temp):
    workspace = temp / "workspace"
    workspace.mkdir()
    for arguments in (
        ["init"],
        ["remote", "add", "origin", repository.clone_url],
        ["fetch", "--depth=1", repository.bare.path.as_uri(), sha],
        ["checkout", sha],
    ):
        env = os.environ | {"GIT_LFS_SKIP_SMUDGE": "1"}
        subprocess.run(["git", *arguments], cwd=workspace, env=env, check=True, capture_output=True)
    return workspace
