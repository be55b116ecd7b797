"""Runs ``trtbot check``, and leaves its report, log and exit status for the last step.

A check that has a search for repairs ahead of it waits instead, with none of the repository's code
running, while a step publishes its verdict. The step ``search`` then lets it go on.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, Popen

import pydantic

from action import workflow
from action.lfs import filled_files_unchanged
from action.step_secrets import remove_entries_with, secret_values
from action.workflow import read_event
from trt_ci.render.escape import visible
from trt_ci.render.formats import render
from trt_ci.report import Report
from trt_runner.commands.verdict_first import VERDICT_FILE
from trt_runner.isolation.sandbox.masking import mask
from trt_runner.isolation.sandbox.report_masking import mask_report
from trt_runner.isolation.sandbox.terms import MASK_VARIABLE
from trt_runner.workspace.cache import prune
from trt_runner.workspace.git.merging import onto_head
from trt_runner.workspace.git.program import Git

REPORT_FILE, _LOG_FILE = "report.json", "log.txt"
_LOOK_SECONDS = 0.05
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
    # Only a comment can show a verdict before the job ends.
    comments = pull and not pull.from_fork and os.environ["COMMENT"].strip().lower() != "false"
    output = Output(folder)
    own = output.own
    own.mkdir(mode=0o700)
    command += [f"--hand-over={own}"] if comments else []
    # The check masks a command's output itself, since it quotes only the end of it.
    env = _environment() | {MASK_VARIABLE: json.dumps(output.secrets)}
    cache = Path(os.environ["RESULTS_FOLDER"])
    if os.environ["INPUT_CACHE"].lower() != "false":
        env["TRTBOT_CACHE_DIR"] = str(cache)
    (own / "commit").write_text(git.run("rev-parse", "HEAD"), encoding="utf-8")
    with (
        filled_files_unchanged(git),
        (own / REPORT_FILE).open("wb") as stdout,
        (own / _LOG_FILE).open("wb") as stderr,
    ):
        check = Popen(command, env=env, stdin=DEVNULL, stdout=stdout, stderr=stderr)
        output.follow_log(lambda: check.poll() is not None or (own / VERDICT_FILE).exists())
    searching = check.poll() is None
    report = output.keep_report(VERDICT_FILE if searching else REPORT_FILE)
    if not searching:
        output.tidy()
    workflow.set_outputs(
        folder=folder,
        status=report.exit_status if report and searching else check.returncode,
        searching=str(searching).lower(),
        worth_saving=str(any(cache.glob("results/*"))).lower(),
    )


class Output:
    """What the check writes, and the masked copies of it in the report's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.secrets = folder, secret_values()
        self.own = folder.with_name(f"{folder.name}.check")

    def follow_log(self, is_done: Callable[[], bool]) -> None:
        """Prints and keeps each new line that the check logs, until it is done."""
        own, done = self.own, False
        with (
            (own / _LOG_FILE).open("rb") as source,
            (self.folder / _LOG_FILE).open("a", encoding="utf-8") as log,
        ):
            source.seek(int((own / "read").read_text()) if (own / "read").exists() else 0)
            unfinished = b""
            while not done:
                done = is_done()
                *lines, unfinished = (unfinished + source.read()).split(b"\n")
                for line in [*lines, unfinished] if done and unfinished else lines:
                    text = visible(mask(line.decode(errors="replace").rstrip(), self.secrets))
                    for stream in (sys.stdout, log):
                        print(text, file=stream, flush=True)
                time.sleep(0 if done else _LOOK_SECONDS)
            (own / "read").write_text(str(source.tell()))

    def keep_report(self, name: str) -> Report | None:
        """Returns the report in this file of the check's, and makes it the one to publish."""
        own, kept, pull = self.own, self.folder / REPORT_FILE, read_event().pull_request
        try:
            report = Report.model_validate_json((own / name).read_bytes())
        except pydantic.ValidationError:
            kept.touch()
            return None
        # The author knows their own commit and its lines, not GitHub's trial merge of it.
        checked = (own / "commit").read_text(encoding="utf-8")
        head = pull.head.sha if pull and not pull.merged else checked
        report = onto_head(report, Git(Path.cwd()), checked, head)
        kept.write_text(render(mask_report(report, self.secrets), "json"), encoding="utf-8")
        return report

    def tidy(self) -> None:
        """Removes what the check has left that may hold a secret, and trims the cache."""
        shutil.rmtree(self.own)
        cache = Path(os.environ["RESULTS_FOLDER"])
        prune(cache, _CACHE_BYTES)
        remove_entries_with(self.secrets, cache, public=read_event().has_public_cache)


def _environment() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
    # The LFS objects that are needed are there. Of a public repository, the check would fetch more.
    index = int(env.get("GIT_CONFIG_COUNT") or 0)
    return env | {
        "GIT_CONFIG_COUNT": str(index + 1),
        f"GIT_CONFIG_KEY_{index}": "lfs.fetchexclude",
        f"GIT_CONFIG_VALUE_{index}": "*",
    }
