"""Chooses a repository's exports, and finds the call and the packages with which each runs."""

import posixpath
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from trt_ci.wording import listing
from trt_runner.commands.init.arguments import WEIGHTS_FILE
from trt_runner.commands.init.candidates import Candidate, Invocation, candidates
from trt_runner.commands.init.dialog import Dialog
from trt_runner.commands.init.failures import LEGACY_EXPORT, SETTINGS, next_step
from trt_runner.commands.init.imports import known_package, usual_roots
from trt_runner.commands.init.packages import Packages
from trt_runner.commands.init.sources import Sources
from trt_runner.commands.init.text import Setup
from trt_runner.commands.init.trial import Trial, Trials
from trt_runner.isolation.sandbox.shell import active_environment
from trt_runner.workspace.python.interpreters import installed_in

_MOST_OFFERED, _MOST_WAYS, _MOST_CURES = 9, 6, 12
_UNPINNED = (
    "`python` has the newest packages, not the versions that the repository pins, since those do "
    "not work here. Your own export may write another graph."
)


def chosen_exports(sources: Sources, given: list[str], dialog: Dialog) -> list[Candidate]:
    """Returns the exports to run: those ``given``, or else those found and agreed to."""
    if given:
        return [_given(sources, command) for command in given]
    found = candidates(sources)
    offered = [replace(one, likely=False, ways=one.ways[n:]) for one in found for n in (1, 2)]
    offered = [*found, *(one for one in offered if one.ways)][:_MOST_OFFERED]
    if not offered:
        return []
    if dialog.asks:
        dialog.say("These commands may export your models. They run in a copy of the repository.")
    answer = dialog.pick(
        "Run which? Give numbers, a command of your own, or `none`",
        [f"{one.ways[0]}  (from {one.source})" for one in offered],
        [place for place, one in enumerate(offered) if one.likely],
        or_text=True,
    )
    if isinstance(answer, str):
        return [_given(sources, answer)]
    if not dialog.asks and (others := [f"`{one.ways[0]}`" for one in found if not one.likely]):
        dialog.say(f"Not run: {listing(others, 3)}. To choose, give `--export COMMAND`.")
    # A command that the user chose is as good as documented.
    return [replace(offered[n], documented=offered[n].documented or dialog.asks) for n in answer]


def _given(sources: Sources, command: str) -> Candidate:
    scripts = filter(sources.has, re.findall(r"\S+\.py\b", command))
    program = posixpath.normpath(next(scripts, posixpath.basename(command.split()[0])))
    return Candidate([Invocation((command,), program)], "--export")


@dataclass
class Exporting:
    """Runs exports one after another. Each starts with the packages that the last one needed."""

    sources: Sources
    trials: Trials
    dialog: Dialog
    setup: Setup
    has_models: bool
    """Whether the repository holds models that can be checked with no export."""
    remarks: list[str] = field(default_factory=list)
    """What the user should know of the exports that ran."""
    _lacked: list[str] = field(default_factory=list)
    _tried: list[Setup] = field(default_factory=list)
    _given_up: set[str] = field(default_factory=set)
    """The kinds of setup that could not be installed, or that a later kind had to replace."""

    def run(self, candidate: Candidate) -> Trial:
        """Returns the first call that writes a model, or else the failure that got furthest."""
        first, *others = *candidate.ways, *candidate.spare
        self.dialog.say(f"Running `{first}` in a copy (from {candidate.source}).")
        tried = [self._cured(first, candidate)]
        for way in others:
            last, trial = tried[-1]
            # Another call must not take the place of one that shows a fault in the code.
            if trial.models or not _may_be_miscalled(last, trial) or len(tried) == _MOST_WAYS:
                break
            absent = {posixpath.basename(n) for _, each in tried for n in each.absent_weights}
            if absent.intersection(map(posixpath.basename, way.words)):
                continue
            if not self.dialog.agrees(f"run `{way}`, since {trial.gist}"):
                break
            alike = (way.program, way.folder) == (last.program, last.folder)
            settings = last.settings if alike else ()
            tried.append(self._cured(replace(way, settings=settings), candidate))

        def progress(way: Invocation, trial: Trial) -> tuple[bool, bool, bool]:
            return bool(trial.models), not _may_be_miscalled(way, trial), bool(trial.absent_weights)

        spare = {way.words for way in candidate.spare} - {way.words for way in candidate.ways}
        counted = (each for each in tried if each[1].models or each[0].words not in spare)
        way, trial = max(counted, key=lambda each: progress(*each))
        if trial.failure:
            step = next_step(trial, self.sources)
            return replace(trial, failure=f"{trial.failure}\n{step}".strip())
        if way.words in spare:
            self.remarks.append(f"`{first}` is left out, since {tried[0][1].gist}.")
        self.remarks += [each for each in self._remarks(way, trial) if each not in self.remarks]
        return trial

    def _remarks(self, way: Invocation, trial: Trial) -> Iterator[str]:
        yield from (SETTINGS[each].remark for each in way.settings if each in SETTINGS)
        if way.guessed:
            yield f"The arguments of `{way}` are partly guessed. See that they are what you ship."
        packages = Packages(self.sources, way.program, "")
        if pins := [
            name + pin
            for module in dict.fromkeys([*packages.imports, *self._lacked])
            if (name := packages.package(module)) and name in self.setup.packages
            if re.search("<|==|~=", pin := packages.pin(module))
        ]:
            yield f"`prepare` takes newest versions, though the repository pins {listing(pins)}."
        loads = re.search(r"torch\.load|load_state_dict", self.sources.text(way.program))
        if loads and not any(map(WEIGHTS_FILE.search, trial.read())):
            yield (
                f"`{way}` read no checkpoint of the repository's, so its weights may be random. "
                "Accuracy and changed answers then say nothing of the model that you ship."
            )

    def _cured(self, way: Invocation, candidate: Candidate) -> tuple[Invocation, Trial]:
        """Runs a call, and again with each variable or package that it is seen to lack."""
        packages, refused = Packages(self.sources, way.program, candidate.source), set[str]()
        # A script that is only guessed to make the committed models is worth no guessed packages.
        may_install = candidate.documented or not self.has_models or packages.names_any
        trial = self._trial(way, self.setup)
        for _ in range(_MOST_CURES):
            if trial.models or (trial.problem and trial.problem.finished.cut_short):
                break
            settings = self._settings(trial, way, packages)
            if setting := next((each for each in settings if each not in refused), ""):
                refused.add(setting)
                if self.dialog.agrees(f"run it with {setting}, since {trial.gist}"):
                    changed = replace(way, settings=(*way.settings, setting))
                    again = self._trial(changed, self.setup)
                    if again.models or again.gist != trial.gist:
                        way, trial = changed, again
                continue
            if not may_install or (not trial.missing_module and _may_be_miscalled(way, trial)):
                break
            setups = {k: s for k, s in self._setups(trial, packages) if s not in self._tried}
            kind = next((kind for kind in setups if kind not in self._given_up), None)
            if kind is None:
                break
            self._tried.append(setup := setups[kind])
            what = setup.python.title if setup.python else " ".join(setup.packages)
            if not self.dialog.agrees(f"install {what} for the copy, since {trial.gist}"):
                break
            again = self._trial(way, setup)
            if not again.ran:
                self.dialog.say(again.failure)
                self._given_up.add(kind)
            elif again.models or _got_further(trial, again, packages):
                trial, self.setup = again, setup
                self._given_up |= {"declared"} if kind in ("pinned", "newest") else set()
                if kind == "newest" and _UNPINNED not in self.remarks:
                    self.remarks.append(_UNPINNED)
            elif not trial.missing_module:
                break
        return way, trial

    def _settings(self, trial: Trial, way: Invocation, packages: Packages) -> Iterator[str]:
        """Yields the variables that may cure a failure."""
        if folder := self._folder_of(trial.missing_module, way.program):
            yield f"PYTHONPATH={shlex.quote(posixpath.relpath(folder, way.folder))}:$PYTHONPATH"
        for name, setting in SETTINGS.items():
            # In a project that is written for today's exporter, its failure is a fault.
            barred = trial.missing_module or (name == LEGACY_EXPORT and packages.expects_dynamo)
            if setting.sign.search(trial.output) and not barred and name not in way.settings:
                yield name

    def _setups(self, trial: Trial, packages: Packages) -> Iterator[tuple[str, Setup]]:
        """Yields the setups that may cure a failure, the likeliest first, each with its kind."""
        setup, module = self.setup, trial.missing_module
        if not module and (setup.python or not trial.problem):
            return
        self._lacked += [module] if module and module not in self._lacked else []
        # The PyTorch at hand may be one whose exporter does without onnxscript.
        modules = ["torch", *(name for name in packages.imports if name != "onnxscript")]
        active = active_environment(self.trials.pool.isolation)
        at_hand = active / "bin/python" if active else Path(sys.executable)
        versions, lacking = installed_in(at_hand, [*modules, *self._lacked])
        # A few packages over an environment that has PyTorch spare a download of gigabytes.
        if (
            not setup.python
            and "torch" not in lacking
            and module in lacking
            and packages.package(module)
        ):
            added = dict.fromkeys([*setup.packages, *filter(None, map(packages.package, lacking))])
            yield "added", replace(setup, packages=tuple(added))
        for kind, python in packages.environments(self._lacked).items():
            holds = packages.package(module) or kind == "declared"
            if holds if module else (kind != "newest" and packages.conflicts(python, versions)):
                yield kind, replace(setup, python=python, packages=())

    def _folder_of(self, module: str, script: str) -> str:
        """Returns the folder from which a module of the repository's own is imported."""
        if not module:
            return ""
        like = re.compile(rf"(?:(.*?)/)??{re.escape(module)}(/.*)?\.py")
        found = {m[1] or "." for name in self.sources.files if (m := like.fullmatch(name))}
        others = sorted(found) if len(found) == 1 and not known_package(module) else []
        return next((each for each in (*usual_roots(script), *others) if each in found), "")

    def _trial(self, way: Invocation, setup: Setup) -> Trial:
        return self.trials.run(str(way), setup, way.output)


def _got_further(trial: Trial, again: Trial, packages: Packages) -> bool:
    """A list for inference alone may have less than the environment at hand."""
    lost = again.missing_module and not (
        trial.missing_module or packages.package(again.missing_module)
    )
    return again.gist != trial.gist and not lost


def _may_be_miscalled(way: Invocation, trial: Trial) -> bool:
    """A guessed file that does not fit may raise anything, but does so before the export."""
    reached = re.search(r"onnx\._?export|torch[./]onnx", trial.output)
    return trial.miscalled or (way.guessed and not (trial.missing_module or reached))
