"""Runs ``trtbot check``, and leaves its report, log and exit status for the last step."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from trt_ci.render.escape import visible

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
    env = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
    with (
        (folder / "report.json").open("wb") as report,
        (folder / "log.txt").open("w", encoding="utf-8") as log,
        subprocess.Popen(
            command, env=env, stdout=report, stderr=subprocess.PIPE, text=True, errors="replace"
        ) as check,
    ):
        for line in check.stderr or ():
            for output in (sys.stdout, log):
                print(visible(line.rstrip()), file=output, flush=True)
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as outputs:
        outputs.write(f"folder={folder}\nstatus={check.returncode}\n")


if __name__ == "__main__":
    main()
