"""Runs one export as a check would, in a copy, and tells what it wrote and read."""

import os
import posixpath
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from trt_ci.config.schema import Config, Model
from trt_ci.errors import TrtbotError
from trt_runner.commands.init.arguments import DEFAULT_OUTPUT, MODEL_FILE, WEIGHTS_FILE
from trt_runner.commands.init.text import Setup
from trt_runner.commands.progress import progress_display
from trt_runner.isolation.workers.pool import Pool
from trt_runner.suites.load.messages import not_produced
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.inputs import MISSING, Inputs
from trt_runner.workspace.preparation import Preparer
from trt_runner.workspace.side import Problem, Side
from trt_runner.workspace.tree import Tree

_NO_MODULE = re.compile(
    r"No module named '?(\w+)(?![\w.])|Module (\w+) is not installed|(\S+): (?:command )?not found$"
    r"|No package metadata was found for (\S+)"
)
_MISCALLED = re.compile(r"(?i): error: |No such file|FileNotFoundError|not exist|not found")
_MOST_IN_A_FOLDER, _MOST_NAMED, _LAST_LINES = 3, 10, 5


@dataclass(frozen=True)
class Trial:
    """One run of an export."""

    command: str
    path: str
    """The model that it was expected to write."""
    side: Side
    """Its tree is the copy that the command ran in."""
    failure: str = ""
    problem: Problem | None = None
    models: list[str] = field(default_factory=list)
    inputs: Inputs = field(default_factory=dict)
    output: str = ""

    @property
    def ran(self) -> bool:
        """Whether it got as far as the export."""
        return bool(self.side.exports) or bool(self.problem and self.problem.stage == "export")

    @property
    def missing_module(self) -> str:
        """The module or program for lack of which it failed, or nothing."""
        if self.models or not self.ran:
            return ""
        if "libGL.so" in self.gist:
            return "cv2"
        raised = self.problem.raised(self.side.tree) if self.problem else []
        # Many scripts catch what their export raises, and only print it.
        lines = [each.message for each in raised] or self.output.splitlines()[-_LAST_LINES:]
        return next(("".join(m.groups("")) for m in map(_NO_MODULE.search, lines) if m), "")

    @property
    def gist(self) -> str:
        """A clause that says how it failed."""
        raised = self.problem.raised(self.side.tree)[:1] if self.problem else []
        ending = [f"{each.type}: {each.message}".partition("\n")[0] for each in raised]
        said = [line for line in self.output.splitlines() if re.search("(?i)error|fail", line)]
        last = "".join(ending or said[-1:] or self.output.strip().splitlines()[-1:])[:160]
        return ("it failed" if self.problem else "it wrote no model") + (last and f" ({last})")

    @property
    def absent_weights(self) -> list[str]:
        """The checkpoints that it looked for in vain, if it failed for lack of a file."""
        names = (i.removeprefix("path ") for i, state in self.inputs.items() if state == MISSING)
        absent = (name for name in names if name not in self.side.written and self.miscalled)
        return [
            n for n in absent if WEIGHTS_FILE.search(n) and posixpath.basename(n) in self.output
        ]

    @property
    def left_behind(self) -> list[str]:
        """The models that it wrote before it failed."""
        names = filter(MODEL_FILE.search, sorted(self.side.written))
        return [name for name in names if os.path.isfile(self.side.root / name)]  # noqa: PTH113

    @property
    def misused(self) -> bool:
        """Whether its parser rejected the arguments."""
        return bool(self.problem and re.search(r"(?im)^usage:", self.output))

    @property
    def miscalled(self) -> bool:
        """Whether its arguments or folder may be at fault, and not the code."""
        if not (self.ran and self.problem):
            return self.ran
        lacks = _MISCALLED.search(self.problem.finished.tail) and not self.left_behind
        return self.misused or bool(lacks)

    def read(self) -> list[str]:
        """Returns the files that it read and did not write."""
        files = (i for i, state in self.inputs.items() if state.startswith(("file ", "program ")))
        return sorted({each.removeprefix("path ") for each in files} - self.side.written)

    def depends_on(self) -> list[str]:
        """Returns the repository's files that it read, or their folder in place of many."""
        names = [name for name in self.read() if name not in self.side.copied]
        counts = Counter(map(posixpath.dirname, names))
        for depth in (None, 2, 1):
            folders = {"/".join(f.split("/")[:depth]) + "/" for f in counts if f}
            full = {f for f in folders if sum(n.startswith(f) for n in names) > _MOST_IN_A_FOLDER}
            # The cache's key would otherwise cover a model that lies there.
            full = {f for f in full if not any(model.startswith(f) for model in self.models)}
            found = {min((f for f in full if n.startswith(f)), default=n) for n in names}
            if len(found) <= _MOST_NAMED:
                break
        return sorted(found)


@dataclass(frozen=True)
class Trials:
    tree: Tree
    pool: Pool
    artifacts: Artifacts
    _made: dict[str, str] = field(default_factory=dict)
    """The models so far, each with the command that wrote it."""

    def run(self, command: str, setup: Setup, path: str) -> Trial:
        """Runs the command, and once more if it failed at a model that it was not known to use.

        A check makes the folder of a model's path, takes an older file there out of the way, and
        runs the earlier exports first.
        """
        trial = self._once(command, setup, path or DEFAULT_OUTPUT, {})
        # The dynamo exporter writes a model's weights first.
        names = (each.removeprefix("path ").removesuffix(".data") for each in trial.inputs)
        used = list(filter(MODEL_FILE.search, names))
        earlier = self._made if not self._made.keys().isdisjoint(used) else {}
        others = [name for name in used if name != trial.path and name not in earlier]
        if not trial.models and (earlier or (others and trial.miscalled)):
            trial = self._once(command, setup, [*others, trial.path][0], earlier)
        elif not (trial.models or path) and others:
            trial = replace(trial, path=others[0])
        self._made.update({name: command for name in trial.models if name not in self._made})
        return trial

    def _once(self, command: str, setup: Setup, path: str, earlier: dict[str, str]) -> Trial:
        models = {n: Model.model_construct(path=n, export=its) for n, its in earlier.items()}
        models["model"] = Model.model_construct(path=path, export=command)
        config = Config.model_construct(models=models, python=setup.python, prepare=setup.prepare)
        # A side's name is that of its copy.
        name = Path(tempfile.mkdtemp(prefix="init-", dir=self.pool.scratch)).name
        side = Side(name, self.tree, None, config, models)
        log: list[str] = []

        def shown(text: str) -> None:
            progress(text.removeprefix(f"{name}: "))

        preparer = Preparer(self.tree, self.pool, self.artifacts, shown, log.append, False)
        try:
            with progress_display() as progress, preparer.prepared([side], shells=False) as sides:
                prepared = sides[0]
        except TrtbotError as error:
            return Trial(command, path, side, str(error))
        trial = Trial(command, path, prepared, output="".join(log[-1:]).partition("\n")[2])
        if problem := prepared.problems.get("model"):
            failure = not_produced("model", problem, prepared).message
            return replace(trial, failure=failure, problem=problem, inputs=problem.inputs)
        inputs = prepared.exports["model"].inputs
        written = (
            n for n in sorted(prepared.written) if f"path {n}" in inputs and n not in earlier
        )
        made = [n for n in written if MODEL_FILE.search(n) and os.path.isfile(prepared.root / n)]  # noqa: PTH113
        failure = "" if made else f"`{command}` wrote no .onnx or .pt2 file into the repository."
        if failure and (last := trial.output.strip().splitlines()[-_LAST_LINES:]):
            failure = "\n".join([f"{failure} Its output ends:", *last])
        return replace(trial, failure=failure, models=made, inputs=inputs)
