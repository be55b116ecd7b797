"""What a step reads from GitHub's runner, and says to it."""

import hashlib
import os
from pathlib import Path

from trt_ci.render.escape import visible, visible_lines


def remote_url() -> str:
    return f"{os.environ['GITHUB_SERVER_URL']}/{os.environ['GITHUB_REPOSITORY']}.git"


def temp_path(name: str) -> Path:
    """In a container this differs from ``runner.temp``, which is the host's path."""
    return Path(os.environ["RUNNER_TEMP"], name)


def job_digest() -> str:
    """Returns a name for this job, or this job of a matrix, that is the same in each run."""
    parts = [os.environ[name] for name in ("GITHUB_WORKFLOW", "GITHUB_JOB", "VARIANT")]
    matrix = [] if os.environ["MATRIX"] in ("", "null") else [os.environ["MATRIX"]]
    return hashlib.sha256("\n".join(parts + matrix).encode()).hexdigest()[:12]


def set_outputs(**outputs: object) -> None:
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as file:
        file.writelines(f"{name.replace('_', '-')}={value}\n" for name, value in outputs.items())


def annotate(level: str, message: str, *, title: str = "trtbot", **place: str) -> None:
    properties = {**place, "title": title}
    pairs = (f"{key}={_escaped(visible(value), '%:,')}" for key, value in properties.items())
    print(f"::{level} {','.join(pairs)}::" + _escaped(visible_lines(message), "%\n"))


def _escaped(text: str, special: str) -> str:
    return text.translate({ord(each): f"%{ord(each):02X}" for each in special})
