"""Makes the module that head exports a task's ``reference``."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import Path

from trt_runner.backends.task import Task
from trt_runner.workspace.build_scripts.shell import Variables, commands

_PYTHON = re.compile(r"(.*/)?python[\d.]*")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)


def with_own_module(task: Task, command: str) -> Task | None:
    """Returns None if the command starts no Python script. It writes into the task's tree."""
    if not (scripts := list(python_scripts(command, task.root))):
        return None
    loader = Path(tempfile.mkdtemp(prefix=".trtbot-", dir=task.root), "exported_module.py")
    shutil.copyfile(Path(__file__).with_name(loader.name), loader)
    job = {
        "scripts": scripts,
        "file": str((task.root / task.model.path).resolve()),
        "inputs": [spec.name for spec in task.facts.inputs],
    }
    loader.with_suffix(".json").write_text(json.dumps(job))
    reference = f"{loader.relative_to(task.root)}:load"
    return task.but(model=task.model.model_copy(update={"reference": reference}))


def python_scripts(command: str, folder: Path) -> Iterator[dict[str, object]]:
    """Yields each script or module that a command has Python run, with its arguments."""
    for words in (each.words for each in commands(command, Variables())):
        if words[:1] == ["cd"]:
            folder = folder.joinpath(*words[1:2])
        given = takewhile(bool, map(_ASSIGNMENT.fullmatch, words))
        variables = {found[1]: found[2] for found in given if found}
        rest = dropwhile(lambda word: not (_PYTHON.fullmatch(word) or word.endswith(".py")), words)
        script = list(dropwhile(lambda word: not (word == "-m" or word.endswith(".py")), rest))
        if script:
            yield {"folder": str(folder), "variables": variables, "words": script}
