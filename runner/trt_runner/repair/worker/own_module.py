"""Makes the module that head exports a task's ``reference``."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from itertools import dropwhile, takewhile
from pathlib import Path

from pydantic import TypeAdapter

from trt_runner.backends.task import Task
from trt_runner.workspace.build_scripts.shell import Variables, commands

_PYTHON = re.compile(r"(.*/)?python[\d.]*")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_NOTE = """import json, os, sys
with open(sys.argv[1], "a") as notes:
    print(json.dumps([os.getcwd(), dict(os.environ), sys.argv[2:]]), file=notes)"""
_NOTING_PYTHON = """#!/bin/sh
case " $* " in *" -m pip "*) exit 0;; *".py "*|*" -m "*) exec {noting} "$@";; esac
exec {python} "$@"
"""


class OwnModule:
    """The module that a task's export command gives its exporter. It writes into the tree."""

    def __init__(self, task: Task, command: str) -> None:
        self._task = task
        self._folder = Path(tempfile.mkdtemp(prefix=".trtbot-", dir=task.root))
        self._examples = self._folder / "examples.json"
        self.scripts = list(python_scripts(command, task.root)) or self._noted_scripts(command)

    def as_reference(self, texts: dict[str, str]) -> Task:
        """Returns the task with the module as its ``reference``, and these texts as its code."""
        task, loader = self._task, self._folder / "exported_module.py"
        shutil.copyfile(Path(__file__).with_name(loader.name), loader)
        job = {
            "scripts": self.scripts,
            "file": str((task.root / task.model.path).resolve()),
            "inputs": [spec.name for spec in task.facts.inputs],
            "texts": {str((task.root / path).resolve()): text for path, text in texts.items()},
            "examples": str(self._examples),
        }
        loader.with_suffix(".json").write_text(json.dumps(job))
        reference = f"{loader.relative_to(task.root)}:load"
        return task.but(model=task.model.model_copy(update={"reference": reference}))

    def examples(self) -> list[list[int]]:
        """Returns the shapes of the example inputs, once the reference has been loaded."""
        return TypeAdapter(list[list[int]]).validate_json(self._examples.read_bytes())

    def _noted_scripts(self, command: str) -> list[dict[str, object]]:
        """Runs ``make`` or a shell script with a ``python`` that only notes what it is to run."""
        task, notes = self._task, self._folder / "scripts.jsonl"
        python = str(task.python.executable)
        noting = shlex.join([python, "-I", "-S", "-c", _NOTE, str(notes)])
        for stub in (self._folder / name for name in ("python", "python3")):
            stub.write_text(_NOTING_PYTHON.format(noting=noting, python=shlex.quote(python)))
            stub.chmod(0o755)
        env = {**os.environ, **task.python.env}
        first = {"PATH": f"{self._folder}{os.pathsep}{env['PATH']}"}
        notes.touch()
        # make would take the model for up to date.
        aside = task.file.rename(self._folder / "model")
        try:
            subprocess.run(
                command, shell=True, cwd=task.root, env=env | first, input=b"", capture_output=True
            )
        finally:
            task.file.parent.mkdir(parents=True, exist_ok=True)
            aside.replace(task.file)
        scripts: list[dict[str, object]] = []
        for folder, own, given in map(json.loads, notes.read_text().splitlines()):
            variables = dict(own.items() - (env | first).items())
            if words := _from_script_on(given):
                scripts.append({"folder": folder, "variables": variables, "words": words})
        return scripts


def _from_script_on(words: Iterable[str]) -> list[str]:
    return list(dropwhile(lambda word: not (word == "-m" or word.endswith(".py")), words))


def python_scripts(command: str, folder: Path) -> Iterator[dict[str, object]]:
    """Yields each script or module that a command has Python run, with its arguments."""
    for words in (each.words for each in commands(command, Variables())):
        if words[:1] == ["cd"]:
            folder = folder.joinpath(*words[1:2])
        given = takewhile(bool, map(_ASSIGNMENT.fullmatch, words))
        variables = {found[1]: found[2] for found in given if found}
        rest = dropwhile(lambda word: not (_PYTHON.fullmatch(word) or word.endswith(".py")), words)
        if script := _from_script_on(rest):
            yield {"folder": str(folder), "variables": variables, "words": script}
