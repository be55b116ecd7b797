"""Runs ``trtbot check``, and leaves its report, log and exit status for the last step."""

import json
import os
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE, Popen

import pydantic

from action import workflow
from action.lfs import filled_files_unchanged
from action.step_secrets import remove_entries_with, secret_values
from action.workflow import read_event
from trt_ci.render.escape import visible
from trt_ci.render.formats import render
from trt_ci.results import Report
from trt_runner.isolation.sandbox.masking import mask
from trt_runner.isolation.sandbox.report_masking import mask_report
from trt_runner.isolation.sandbox.terms import MASK_VARIABLE
from trt_runner.workspace.cache import prune
from trt_runner.workspace.git.merging import onto_head
from trt_runner.workspace.git.program import Git

_CACHE_BYTES = 500 * 1024 * 1024
# The runner's own credentials, and the files through which a step steers those that follow.
_WITHHELD = (
    "ACTIONS_",
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "GITHUB_ENV",
    "GITHUB_OUTPUT",
    "GITHUB_PATH",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
    "WORKFLOW_VARIABLES",
)


def main() -> None:
    folder = Path(tempfile.mkdtemp(prefix="trtbot-", dir=os.environ["RUNNER_TEMP"]))
    options = [
        ("base", os.environ["INPUT_BASE"]),
        ("backend", os.environ["INPUT_BACKEND"].strip()),
        ("target", os.environ["INPUT_TARGET"].strip()),
        *(("suite", suite) for suite in os.environ["INPUT_SUITES"].replace(",", " ").split()),
    ]
    command = [str(Path(sys.executable).with_name("trtbot")), "check", "--format=json"]
    command += [f"--{name}={value}" for name, value in options if value]
    git, event = Git(Path.cwd()), read_event()
    pull = event.pull_request
    command += ["--merge"] if pull else []
    secrets = secret_values()
    # The check masks a command's output itself, since it quotes only the end of it.
    env = _environment() | {MASK_VARIABLE: json.dumps(secrets)}
    cache = Path(os.environ["RESULTS_FOLDER"])
    if os.environ["INPUT_CACHE"].lower() != "false":
        env["TRTBOT_CACHE_DIR"] = str(cache)
    checked = git.run("rev-parse", "HEAD")
    with filled_files_unchanged(git):
        status, report = _run(command, env, folder / "log.txt", secrets)
    if report and pull and not pull.merged:
        # The author knows their own commit and its lines, not GitHub's trial merge of it.
        report = onto_head(report, git, checked, pull.head.sha)
    text = render(mask_report(report, secrets), "json") if report else ""
    (folder / "report.json").write_text(text, encoding="utf-8")
    prune(cache, _CACHE_BYTES)
    remove_entries_with(secrets, cache, public=event.has_public_cache)
    worth_saving = str(any(cache.glob("results/*"))).lower()
    workflow.set_outputs(folder=folder, status=status, worth_saving=worth_saving)


def _run(
    command: list[str], env: dict[str, str], log_file: Path, secrets: list[str]
) -> tuple[int, Report | None]:
    """Returns the command's status and its report, if it gave one, and logs its standard error."""
    with tempfile.TemporaryFile() as report, log_file.open("w", encoding="utf-8") as log:
        with Popen(
            command, env=env, stdout=report, stderr=PIPE, text=True, errors="replace"
        ) as check:
            for line in check.stderr or ():
                for output in (sys.stdout, log):
                    print(visible(mask(line.rstrip(), secrets)), file=output, flush=True)
        report.seek(0)
        try:
            return check.returncode, Report.model_validate_json(report.read())
        except pydantic.ValidationError:
            return check.returncode, None


def _environment() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
    # The LFS objects that are needed are there. Of a public repository, the check would fetch more.
    index = int(env.get("GIT_CONFIG_COUNT") or 0)
    return env | {
        "GIT_CONFIG_COUNT": str(index + 1),
        f"GIT_CONFIG_KEY_{index}": "lfs.fetchexclude",
        f"GIT_CONFIG_VALUE_{index}": "*",
    }
