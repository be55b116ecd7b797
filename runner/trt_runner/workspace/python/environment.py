"""One side's Python: the environment that ``python:`` describes, or else the one at hand."""

import json
import os
import shlex
import shutil
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trt_ci.config.schema import Python
from trt_runner.backends.task import Interpreter
from trt_runner.isolation.sandbox import Isolation
from trt_runner.isolation.sandbox.bubblewrap import environment_parts
from trt_runner.isolation.sandbox.shell import active_environment, search_path
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.cache import digest_of
from trt_runner.workspace.git.listing import walk
from trt_runner.workspace.inputs import Inputs, states
from trt_runner.workspace.python.scripts import layers
from trt_runner.workspace.tree import Tree
from trt_runner.workspace.watch import stamp

if TYPE_CHECKING:
    from trt_runner.workspace.python.installer import Install, Installer

_SCRIPTS = Path(__file__).with_name("scripts")
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs", "CMakeLists.txt")


class PythonEnvironment:
    def __init__(
        self,
        settings: Python | None,
        tree: Tree,
        home: Path,
        isolation: Isolation,
        env: dict[str, str],
    ) -> None:
        """``home`` is a new folder for this side alone, and ``env`` are the target's variables."""
        self._tree, self.home, self._isolation, self._env = tree, home, isolation, env
        self._active = active_environment(isolation)
        self._at_hand = self._active / "bin/python" if self._active else Path(sys.executable)
        self._installer: Installer | None = None
        if settings:
            from trt_runner.workspace.python import installer  # Most checks can spare its import.

            self._installer = installer.Installer(settings, tree, self._at_hand, isolation)
        self.shared: Path | None = None
        """The environment with the packages, which checks with the same ``key`` share."""

    @cached_property
    def key(self) -> str:
        """Equal for two environments with the same packages, apart from the repository's own."""
        if self._installer:
            return digest_of(self._installer.key, self._env)
        return digest_of(str(self._at_hand.resolve()), packages_in(self._at_hand.parents[1]))

    def built_from(self) -> Inputs:
        """Returns the tracked files that installing its own projects copies or compiles.

        A command then reads them from its environment, where that is not observed.
        """
        tree, installer = self._tree, self._installer
        projects = installer.recipe.requirements.projects if installer else {}
        names = tree.files if not tree.folder else walk(tree.top)[0]
        chosen: list[str] = []
        for folder, editable in projects.items():
            start = f"{tree.from_top(folder)}/".removeprefix("./")
            endings = _COMPILED if editable else ""
            chosen += (name for name in names if name.startswith(start) and name.endswith(endings))
        return states(tree, (f"path {name}" for name in chosen))

    @property
    def readable(self) -> tuple[Path, ...]:
        """What a sandbox must show for this Python to start."""
        parts = environment_parts(self._active) if self._active else []
        parts += self._installer.readable if self._installer else []
        return (self.home, *filter(None, [self.shared]), *parts)

    def installed(self) -> object:
        """Returns a value that changes when a command installs into this side's environment."""
        return list(map(stamp, self.home.glob("env/lib/python*/site-packages")))

    def install(self, artifacts: Artifacts, run: "Install", *, trusted: bool) -> None:
        """Gives this side a thin environment of its own, over the shared or the active one."""
        own = self.home / "env"
        if (installer := self._installer) is None:
            if not self._overlay_in_process(own):
                run(self.overlay(self._at_hand, own), [])
            return
        step = installer.step(artifacts, run, trusted=trusted)
        self.shared = step.shared_environment(self.key, self.home)
        run(self.overlay(self.shared / "bin/python", own), [])
        step.install_own_projects(self.shared, own)

    def overlay(self, python: Path, place: Path) -> str:
        """Returns the command that makes a thin environment over a Python, to take its writes."""
        arguments = ["-I", "-B", layers.__file__, str(place), str(self.home / "hook")]
        return shlex.join([str(python), *arguments])

    def _overlay_in_process(self, place: Path) -> bool:
        """Makes the overlay over trtbot's own Python, which spares a start of it. False if not."""
        if self._at_hand.parents[1] == Path(sys.prefix) and not self._isolation.sandbox:
            with suppress(OSError):  # The command then fails too, and its output has the cause.
                layers.overlay(place, str(self.home / "hook"))
                return True
        return False

    def interpreter(self, original: Path | None, *, is_base: bool) -> Interpreter:
        """Writes the import hook, and returns how to start this side's Python.

        Call it before a command can write to ``home``. ``original`` is the user's tree.
        """
        hook, own = self.home / "hook", self.home / "env"
        hook.mkdir(parents=True)
        shutil.copy(_SCRIPTS / "sitecustomize.py", hook)
        settings = {"side": str(self._tree.top), "original": original and str(original)}
        (hook / "side.json").write_text(json.dumps(settings | {"base": is_base}))
        before = self._env.get("PYTHONPATH") or os.environ.get("PYTHONPATH")
        rest = self._env.get("PATH") or search_path(self._isolation)
        # A target that sets PATH chooses its own Python, unless the config describes one.
        folders = [rest] if "PATH" in self._env and not self._installer else [f"{own}/bin", rest]
        env = {
            "PATH": os.pathsep.join(folders),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(hook), before])),
            "PYTHONDONTWRITEBYTECODE": "1",
            "VIRTUAL_ENV": str(own),
        }
        if self._installer and self._installer.recipe.settings.project:
            # `uv run` then takes this environment as it is, in place of making one.
            env |= {"UV_PROJECT_ENVIRONMENT": str(own), "UV_NO_SYNC": "1"}
        # conda installs into the environment that this variable names.
        env |= {"CONDA_PREFIX": str(own)} if "CONDA_PREFIX" in os.environ else {}
        return Interpreter(executable=own / "bin/python", env=env)


def packages_in(environment: Path) -> list[str]:
    """Returns the names and versions of the packages that an environment can import."""
    notes, prefixes = ("lib/python*/*-packages/*-info", "conda-meta/*.json"), [environment]
    with suppress(OSError, ValueError):
        # As on a Jetson, where PyTorch comes with the system.
        if "system-site-packages = true" in (environment / "pyvenv.cfg").read_text():
            system = (environment / "bin/python").resolve().parents[1]
            prefixes += [system, system / "local"]
    return sorted(each.name for top in prefixes for pattern in notes for each in top.glob(pattern))
