"""The demo's example model as a file, for repositories that commit their model."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

from trt_bot.demo import example

PATH = "models/ranker.onnx"
LONGEST = 128
"""The longest seq that the default model takes."""


@functools.cache
def model(**changes):
    with tempfile.TemporaryDirectory() as folder:
        script = example.files(**changes)["export.py"]
        subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
        return Path(folder, PATH).read_bytes()


def config(longest=LONGEST):
    return example.files(longest=longest)["trtbot.yml"].replace(
        "    export: python export.py\n", ""
    )


def files():
    return {PATH: model(), "trtbot.yml": config()}
