"""Builds environments with uv, from a store of packages whose files they share by hard links.

Whoever can write to the store can change every environment made from it. So it is trtbot's own,
only a trusted side's install step sees it, and it is dropped once a file of it was written to.
All its files get one modification time, so a changed time shows a write.
"""

import os
import shlex
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from uv import find_uv_bin

from trt_ci.config.schema import Python
from trt_ci.errors import TrtbotError
from trt_runner.isolation.sandbox import Isolation
from trt_runner.isolation.sandbox.bubblewrap import environment_parts
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.cache import digest_of
from trt_runner.workspace.python.interpreters import choose_python
from trt_runner.workspace.python.pip_settings import with_pips_settings
from trt_runner.workspace.python.recipe import Call, Recipe
from trt_runner.workspace.python.scripts import shared
from trt_runner.workspace.tree import Tree

Install = Callable[[str, Sequence[Path]], None]
"""Runs a script of the install step that may write to these folders. Raises if it fails."""


class Installer:
    """What one side is to install, and on which Python. ``at_hand`` is the active one, or ours."""

    def __init__(self, settings: Python, tree: Tree, at_hand: Path, isolation: Isolation) -> None:
        self.recipe, self._at_hand, self._isolation = Recipe(settings, tree), at_hand, isolation
        self._python = choose_python(self.recipe, at_hand)
        self.readable = [Path(find_uv_bin())]
        """What a sandbox must show for uv and that Python to start."""
        real = self._python
        if isinstance(real, Path):
            real = real.resolve()
            self.readable += environment_parts(real.parents[1])
        # What was fetched with a secret must not reach a job that has none.
        secrets = sorted(isolation.secrets)
        self.key = digest_of(str(real), settings, self.recipe.files.digests, secrets)

    def step(self, artifacts: Artifacts, run: Install, *, trusted: bool) -> "InstallStep":
        """Returns the side's install step. Raises ``TrtbotError`` if its Python is missing."""
        if not isinstance(self._python, Path):
            raise self._python
        prefix = self._at_hand.parents[1]
        return InstallStep(
            self.recipe, self._python, prefix, self._isolation, artifacts, run, trusted
        )


@dataclass
class InstallStep:
    recipe: Recipe
    python: Path
    at_hand: Path
    """The folder of the active environment, or of trtbot's own."""
    isolation: Isolation
    artifacts: Artifacts
    run: Install
    trusted: bool

    def shared_environment(self, key: str, home: Path) -> Path:
        """Returns the environment with the recipe's packages, from the cache or newly built."""
        for found in self.artifacts.find(key):
            if not any(_unsealed(found, least_links=1)):
                return found
            self.artifacts.discard(found)
        store, folder = self._store, self.artifacts.new(key, shared=self.trusted)
        # In a sandbox, a hard link cannot cross from one mounted folder to another.
        place = Path(tempfile.mkdtemp(prefix="new-", dir=store))
        uv, top = find_uv_bin(), str(self.recipe.files.tree.top)
        step = [f"{place}/bin/python", "-I", "-S", "-B", shared.__file__]
        create = ["venv", "--quiet", "--relocatable", "--no-project", "--no-config"]
        commands = [
            [uv, *create, f"--python={self.python}", str(place)],
            [*step, "seed", uv],
            *(_uv(call, place / "bin/python") for call in self.recipe.calls(home)),
            [*step, "finish", uv, top, str(store / "bytecode")],
        ]
        try:
            self._run(" && ".join(map(shlex.join, commands)), place, store, "hardlink")
            _move_contents(place, folder)
        finally:
            shutil.rmtree(place, ignore_errors=True)
            self.artifacts.finish(store)
        self.artifacts.finish(folder)
        return folder

    def install_own_projects(self, environment: Path, layer: Path) -> None:
        """Installs the repository's own projects into a side's layer over the environment."""
        recipe, listed = self.recipe, environment / shared.OWN_PROJECTS
        install, python = ["pip", "install", "--no-deps"], layer / "bin/python"
        calls = [*recipe.own_calls]
        calls += [[*install, f"--requirements={listed}"]] if os.path.lexists(listed) else []
        commands = [shlex.join(_uv(call, python)) for call in calls]
        if recipe.package:
            command = shlex.join(_uv([*install, f"--editable={recipe.package}"], python))
            commands.append(f"{{ {command} || true; }}" if recipe.package_is_optional else command)
        if commands:
            # Exports may write to the layer, so it gets copies. A sandbox is kept from the store.
            store = None if self.isolation.sandbox else self._store
            self._run(" && ".join(commands), layer, store, "copy")

    def _run(self, script: str, environment: Path, store: Path | None, link_mode: str) -> None:
        cache = (store or environment.parent) / "uv"
        if self.trusted and not self.isolation.sandbox and (own := os.environ.get("UV_CACHE_DIR")):
            # The user's environments are linked to these files.
            cache, link_mode = Path(own).absolute(), "copy"
        variables = {
            "UV_CACHE_DIR": cache,
            "UV_LINK_MODE": link_mode,
            "UV_PROJECT_ENVIRONMENT": environment,
            "UV_PYTHON_DOWNLOADS": "never",
        }
        exports = shlex.join(f"{name}={value}" for name, value in variables.items())
        project = self.recipe.settings.project or "."
        command = with_pips_settings(f"export {exports} && {script}", self.at_hand, project)
        try:
            self.run(command, [store] if store else [])
        finally:
            # uv also links equal files within its cache, such as those of a build's packages.
            for file in _unsealed(store / "uv", least_links=2) if store else ():
                with suppress(OSError):
                    os.utime(file, (shared.SEALED, shared.SEALED), follow_symlinks=False)

    @cached_property
    def _store(self) -> Path:
        key = digest_of("packages", sorted(self.isolation.secrets))
        for found in self.artifacts.find(key) if self.trusted else ():
            if any(_unsealed(found / "uv", least_links=2)):
                self.artifacts.discard(found)
            elif os.access(found, os.W_OK):
                return found
        made = self.artifacts.new(key, shared=self.trusted)
        self.artifacts.finish(made)
        return made


def target_install(tree: Tree, requirements: str, target: str) -> str:
    """Returns the command that installs a requirements file into a folder, for trtbot's Python."""
    lists = Path(tempfile.mkdtemp(dir=tree.root))
    calls = Recipe(Python(requirements=[requirements]), tree).calls(lists)
    # With no cache, the files are linked to nothing that others use.
    options = ["--no-cache", f"--target={target}"]
    commands = (shlex.join([*_uv(call, Path(sys.executable)), *options]) for call in calls)
    return with_pips_settings(" && ".join(commands), Path(sys.prefix))


def _uv(call: Call, python: Path) -> list[str]:
    return [find_uv_bin(), *call, "--quiet", f"--python={python}"]


def _unsealed(folder: Path, *, least_links: int) -> Iterator[str]:
    """Yields the files with that many hard links that are new or were written to, less bytecode."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in names:
            try:
                status = os.lstat(file := f"{parent}/{name}")
            except OSError:
                continue
            counts = stat.S_ISREG(status.st_mode) and status.st_nlink >= least_links
            if counts and status.st_mtime != shared.SEALED:
                yield file


def _move_contents(source: Path, folder: Path) -> None:
    """Moves what a folder holds, once it is out of every sandbox's reach and seen to be no link."""
    taken = Path(shutil.move(source, folder / ".new"))
    if taken.is_symlink():
        raise TrtbotError("The install step replaced its environment with a link.")
    for part in list(taken.iterdir()):
        part.rename(folder / part.name)
    taken.rmdir()
