"""The backend's libraries of one side: from its build step, its version pin, or neither."""

import importlib.util
import os
import re
import shutil
from functools import cached_property
from pathlib import Path

from trt_ci.config.schema import Conformance
from trt_ci.errors import TrtbotError
from trt_runner.isolation import sandbox
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.suites.context import CheckContext
from trt_runner.workspace.cache import file_digest, key_of
from trt_runner.workspace.git.copies import scratch_copy
from trt_runner.workspace.side import Side
from trt_runner.workspace.tree import Tree

_EXACT_PIN = re.compile(r"\s*([\w.-]+\s*==\s*[\w.+!]+\s*)?(#.*)?")
_PINNED = ".trtbot-pinned"


class LibrariesError(TrtbotError):
    """The side's own build step or pin has failed."""


class Libraries:
    def __init__(self, settings: Conformance, side: Side, context: CheckContext) -> None:
        self._settings, self._side, self._context = settings, side, context
        self._home = context.pool.scratch / f"conformance-{side.name}"

    @cached_property
    def key(self) -> str:
        """A digest of the libraries. Exact versions need not be installed for it."""
        settings = self._settings
        if settings.pin and not (settings.build or settings.libraries):
            lines = self._pin().read_text(errors="replace").splitlines()
            if all(map(_EXACT_PIN.fullmatch, lines)):
                return key_of([line.partition("#")[0].strip() for line in lines])
        return key_of([_digest(folder) for folder in self.folders])

    @cached_property
    def folders(self) -> list[Path]:
        """Copies outside every tree, which so hold all that a sandboxed worker can load."""
        settings, found = self._settings, []
        if settings.build and not settings.libraries:
            raise LibrariesError("`build` needs `libraries`, the folder that it writes. Add it.")
        if settings.pin:
            from trt_runner.workspace.python.installer import target_install

            self._pin()
            command = target_install(self._build_copy, settings.pin, _PINNED)
            self._run(command, f"Installing {settings.pin}")
            found.append(self._copied(self._build_copy.root, _PINNED, "pinned"))
        if settings.build:
            self._run(settings.build, f"The build `{settings.build}`")
        if settings.libraries:
            root = self._build_copy.root if settings.build else self._side.root
            found.insert(0, self._copied(root, settings.libraries, "built"))
        return found

    def plugins(self) -> list[Path]:
        return [_inside(self._side.root, plugin) for plugin in self._side.target.plugins]

    def variables(self) -> dict[str, str]:
        """Returns the target's variables, with these libraries first on both search paths."""
        env = dict(self._side.target.env)
        # A parser that was built alone needs the rest of TensorRT from its wheel.
        wheels = map(importlib.util.find_spec, ("tensorrt_libs", "tensorrt_rtx_libs"))
        rest = [Path(spec.origin).parent for spec in wheels if spec and spec.origin]
        pinned = [inner for folder in self.folders for inner in folder.glob("tensorrt*_libs")]
        for name, first in (("PYTHONPATH", []), ("LD_LIBRARY_PATH", pinned or rest)):
            if self.folders:
                before = env.get(name) or os.environ.get(name)
                env[name] = os.pathsep.join(map(str, filter(None, [*self.folders, *first, before])))
        return env

    def _pin(self) -> Path:
        path = _inside(self._side.root, str(self._settings.pin))
        if not path.is_file():
            raise LibrariesError(f"The pin {self._settings.pin} is not there. Commit it.")
        return path

    @cached_property
    def _build_copy(self) -> Tree:
        """A copy without what git ignores, since an old build folder points into the user's."""
        return scratch_copy(self._side.tree, self._home / "tree")

    def _run(self, command: str, title: str) -> None:
        side, context = self._side, self._context
        context.progress(f"{side.name}: preparing the backend's libraries")
        finished = sandbox.run_shell(
            command,
            self._build_copy.root,
            context.pool.isolation,
            time_limit=time_limit(),
            env=side.target.env,
        )
        context.log(f"$ {command}  # {side.name}\n{finished.output}")
        if finished.problem:
            raise LibrariesError(finished.explained(title))

    def _copied(self, root: Path, relative: str, name: str) -> Path:
        source, copy = _inside(root, relative).resolve(), self._home / name
        for file in sorted(source.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                real = _inside(root, str(file.relative_to(root.resolve()))).resolve()
                place = copy / file.relative_to(source)
                place.parent.mkdir(parents=True, exist_ok=True)
                if file.is_symlink() and real.is_relative_to(source):
                    place.symlink_to(copy / real.relative_to(source))
                else:
                    shutil.copy(real, place)
        if not copy.exists():
            raise LibrariesError(f"{relative} holds no libraries. Correct the `conformance` entry.")
        return copy


def _inside(root: Path, relative: str) -> Path:
    try:
        return locate(root, relative)
    except OutsideRepositoryError as error:
        raise LibrariesError(f"{error}. Copy the file itself.") from None


def _digest(folder: Path) -> list[tuple[str, str]]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return [(file.relative_to(folder).as_posix(), file_digest(file)) for file in files]
