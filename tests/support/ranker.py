"""The demo's example model as a file, for repositories that commit their model."""

import functools
import tempfile
from pathlib import Path

from tests.support.folders import chdir
from trt_bot.demo import example

PATH = "models/ranker.onnx"
LONGEST = 128
"""The longest seq that the default model takes."""


@functools.cache
def model(**changes):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        exec(example.files(**changes)["export.py"], {})
        return Path(PATH).read_bytes()


def config(longest=LONGEST):
    return example.files(longest=longest)["trtbot.yml"].replace(
        "    export: python export.py\n", ""
    )


def files():
    return {PATH: model(), "trtbot.yml": config()}
