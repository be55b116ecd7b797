"""A cold check of healthy public models, against the same check by the last release."""

import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import minilm, public_models
from benchmarks.commands import SCRIPTS, cost
from benchmarks.row import Row

RELEASE = "630516a"
ROUNDS = 5


def _installed(folder: Path) -> Path:
    """Returns the release's command, in an environment that has this one's libraries."""
    source, venv = folder / "source", folder / "venv"
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    run(["git", "clone", "--quiet", "--no-checkout", Path(__file__).parents[1], source])
    run(["git", "checkout", "--quiet", RELEASE], cwd=source)
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    run([sys.executable, "-m", "pip", "--python", venv, "install", "--quiet", "--no-deps", source])
    [packages] = venv.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return venv / "bin" / "trtbot"


def measure() -> Iterator[Row]:
    writers = {name: partial(public_models.write, name=name) for name in public_models.BATCHES}
    with tempfile.TemporaryDirectory() as scratch:
        programs = SCRIPTS / "trtbot", _installed(Path(scratch))
        checks = [[program, "check", "--no-cache"] for program in programs]
        for name, write in {"minilm": minilm.write, **writers}.items():
            (folder := Path(scratch, name)).mkdir()
            write(folder)
            memory = [[cost(folder, check).megabytes for check in checks] for _ in range(3)]
            times = [
                [cost(folder, check, watch_memory=False).seconds for check in checks]
                for _ in range(ROUNDS)
            ]
            for work, rounds, unit in (("cold check", times, "s"), ("its memory", memory, "MB")):
                ours, theirs = map(statistics.median, zip(*rounds, strict=True))
                yield Row(f"{name}: {work}", ours, theirs, unit, at_most=1.1, remark=RELEASE)
