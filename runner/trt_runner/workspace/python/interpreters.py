"""Finds the Python that a project asks for, among those on this machine. It downloads none."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from uv import find_uv_bin

from trt_ci.errors import TrtbotError
from trt_runner.workspace.python.recipe import Recipe

_VERSION_LINE = re.compile(r"^ *(?:c?python[-@]?)?(3\.\d+)(\.\d+)?", re.MULTILINE)
_INVENTORY = """import importlib.metadata as m, importlib.util as u, json, sys
versions = {each.metadata["Name"]: each.version for each in list(m.distributions())[::-1]}
print(json.dumps([versions, [name for name in sys.argv[1:] if not u.find_spec(name)]]))
"""


@dataclass(frozen=True)
class _Request:
    source: str
    ranges: list[str]
    """The versions that will do, the best first."""
    binding: bool = True


def choose_python(recipe: Recipe, at_hand: Path) -> Path | TrtbotError:
    """Returns the interpreter to build an environment on, or the error to raise if one is built."""
    request = next(_requests(recipe), None)
    if request is None:
        return at_hand
    version = _version_of(at_hand)
    for allowed in request.ranges:
        if version and SpecifierSet(allowed).contains(version):
            return at_hand
        if found := _find(allowed):
            return found
    if not request.binding:
        return at_hand
    shown = re.sub(r"^==([\d.]+?)(\.\*)?$", r"\1", request.ranges[-1])
    return TrtbotError(
        f"{request.source} asks for Python {shown}, which is not on this machine, and trtbot "
        f"downloads none. Install it, as with `uv python install '{shown}'`, or name another "
        f"in the config's `python.version`. The one at hand is {version or at_hand}."
    )


def _requests(recipe: Recipe) -> Iterator[_Request]:
    """Yields what the config and the project say of the version, the most binding first."""
    settings, files = recipe.settings, recipe.files
    if version := settings.version:
        yield _Request("`python.version`", [f"=={version}" + ".*" * (version.count(".") < 2)])
    for folder in files.upward(settings.project or "."):
        if found := _VERSION_LINE.search(files.text(f"{folder}/.python-version") or ""):
            # The patch release is that of the author's machine.
            exact = [f"=={found[1]}{found[2]}"] if found[2] else []
            yield _Request(".python-version", [*exact, f"=={found[1]}.*"], bool(settings.project))
    if settings.project:
        project = files.table(f"{settings.project}/pyproject.toml")["project"]
        try:
            allowed = str(SpecifierSet(project.text("requires-python")))
        except InvalidSpecifier:
            return
        if re.fullmatch(r"[\d.*,<>=!~]+", allowed):
            yield _Request("The project's `requires-python`", [allowed])


def installed_in(python: Path, modules: list[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the version of each of a Python's packages, and those modules that it lacks."""
    found = _output([python, "-I", "-c", _INVENTORY, *modules]).rpartition("\n")[2]
    versions, lacking = json.loads(found) if found else ({}, modules)
    return versions, lacking


def _version_of(python: Path) -> str:
    if python.resolve() == Path(sys.executable).resolve():
        return ".".join(map(str, sys.version_info[:3]))
    return _output(
        [python, "-I", "-S", "-c", "import sys; print('%d.%d.%d' % sys.version_info[:3])"]
    )


def _find(allowed: str) -> Path | None:
    """Searches uv's own Pythons, PATH and pyenv. The repository's files play no part."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))  # noqa: PTH111
    # pyenv's shims run only the version that is selected.
    folders = [*os.get_exec_path(), *sorted(map(str, pyenv.glob("versions/3.*/bin")), reverse=True)]
    options = ["--system", "--no-project", "--no-config", "--no-cache", "--no-python-downloads"]
    found = _output([find_uv_bin(), "python", "find", *options, allowed], os.pathsep.join(folders))
    if not found:
        return None
    # What it found may be a shim.
    real = _output([found, "-I", "-S", "-c", "import sys; print(sys.executable)"])
    return Path(real or found).resolve()


def _output(command: list[str | Path], path: str | None = None) -> str:
    env = os.environ | ({"PATH": path} if path else {})
    try:
        done = subprocess.run(command, cwd="/", env=env, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.strip()
