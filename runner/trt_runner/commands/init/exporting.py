"""Chooses a repository's exports, and finds the call and the packages with which each runs."""

import posixpath
import shlex
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from trt_ci.wording import listing
from trt_runner.commands.init.candidates import Candidate, Invocation, candidates
from trt_runner.commands.init.dialog import Dialog
from trt_runner.commands.init.packages import Packages
from trt_runner.commands.init.sources import Sources
from trt_runner.commands.init.text import Setup
from trt_runner.commands.init.trial import Trial, Trials
from trt_runner.isolation.sandbox.shell import active_environment

_MOST_OFFERED, _MOST_SETUPS = 9, 10


def chosen_exports(sources: Sources, given: list[str], dialog: Dialog) -> list[Candidate]:
    """Returns the exports to run: those ``given``, or else those found and agreed to."""
    if given:
        return [Candidate([Invocation((command,))], "--export") for command in given]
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
        return chosen_exports(sources, [answer], dialog)
    if not dialog.asks and (others := [f"`{one.ways[0]}`" for one in found if not one.likely]):
        dialog.say(f"Not run: {listing(others, 3)}. To choose, give `--export COMMAND`.")
    # A command that the user chose is as good as documented.
    return [replace(offered[n], documented=offered[n].documented or dialog.asks) for n in answer]


@dataclass
class Exporting:
    """Runs exports one after another. Each starts with the packages that the last one needed."""

    sources: Sources
    trials: Trials
    dialog: Dialog
    setup: Setup
    _useless: list[object] = field(default_factory=list)
    _lacked: list[str] = field(default_factory=list)

    def run(self, candidate: Candidate) -> Trial:
        """Returns the first call that writes a model, or else the failure that got furthest."""
        packages = Packages(self.sources, candidate.program, candidate.source)
        first, *others = candidate.ways
        self.dialog.say(f"Running `{first}` in a copy (from {candidate.source}).")
        tried, guessed = [self._with_packages(first, packages)], first.guessed
        for way in others:
            last = tried[-1]
            # Another call must not take the place of one that shows a fault in the code.
            if last.models or not (last.miscalled or (guessed and not last.missing_module)):
                break
            if not self.dialog.agrees(f"run `{way}`, since {_gist(last)}"):
                break
            tried.append(self._with_packages(way, packages))
            guessed = way.guessed
        return max(tried, key=lambda t: (bool(t.models), not t.miscalled, len(t.read())))

    def _with_packages(self, way: Invocation, packages: Packages) -> Trial:
        trial = self._trial(way, self.setup)
        for _ in range(_MOST_SETUPS):
            if not trial.problem or trial.problem.finished.cut_short:
                break
            if (setting := self._lacking_setting(trial, way)) and setting not in way.settings:
                self.dialog.say(f"Running it with {setting}, since {_gist(trial)}.")
                way = replace(way, settings=(*way.settings, setting))
                trial = self._trial(way, self.setup)
                continue
            if (setup := self._better_setup(trial, packages)) is None:
                break
            python = setup.python if setup.python != self.setup.python else None
            what = python.title if python else setup.packages[-1]
            if not self.dialog.agrees(f"install {what} for the copy, since {_gist(trial)}"):
                break
            again = self._trial(way, setup)
            lacks = again.missing_module
            # A list for inference alone has less than the environment at hand.
            worse = python and lacks and not (packages.package(lacks) or self._folder_of(lacks))
            if (again.ran or lacks) and not worse:
                trial, self.setup = again, setup
            else:
                self.dialog.say(again.failure)
                self._useless.append(python or what)
        return trial

    def _better_setup(self, trial: Trial, packages: Packages) -> Setup | None:
        """Returns a setup that may cure a failure, if the packages so far are seen to lack any."""
        setup, module = self.setup, trial.missing_module
        self._lacked += [module] if module else []
        python = packages.declared(self._lacked)
        if python and python not in (setup.python, *self._useless):
            at_hand = active_environment(self.trials.pool.isolation) or Path(sys.prefix)
            other_cause = setup.python or trial.miscalled or trial.lacks_gpu
            unmet = not other_cause and packages.unmet(python, at_hand)
            if packages.may_hold(module) if module else unmet:
                return replace(setup, python=python)
        package = packages.package(module) if module else None
        if package and package not in (*setup.packages, *self._useless):
            return replace(setup, packages=(*setup.packages, package))
        return None

    def _lacking_setting(self, trial: Trial, way: Invocation) -> str:
        """Returns the variable that may cure a failure, or nothing."""
        if folder := self._folder_of(trial.missing_module):
            return f"PYTHONPATH={shlex.quote(posixpath.relpath(folder, way.folder))}:$PYTHONPATH"
        return "TRTBOT_CUDA_AS_CPU=1" if trial.lacks_gpu else ""

    def _folder_of(self, module: str) -> str:
        """Returns the folder from which a module of the repository's own is imported."""
        ends = (f"/{module}.py", f"/{module}/")
        names = (f"./{name}" for name in self.sources.files if module and name.endswith(".py"))
        found = {n.partition(end)[0] for n in names for end in ends if end in n}
        return next((posixpath.normpath(f) for f in (".", "./src", "./lib") if f in found), "")

    def _trial(self, way: Invocation, setup: Setup) -> Trial:
        return self.trials.run(str(way), setup, way.output)


def _gist(trial: Trial) -> str:
    """Returns a clause that says how a run failed."""
    if not trial.problem:
        return "it wrote no model"
    raised = trial.problem.raised(trial.side.tree)[:1]
    ending = [f"{each.type}: {each.message}".partition("\n")[0] for each in raised]
    return f"it failed ({''.join(ending or trial.problem.finished.tail.splitlines()[-1:])[:160]})"
