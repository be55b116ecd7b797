"""The steps in the making of a shared environment that need its own Python.

``shared.py seed UV`` installs pip, as ``python -m venv`` would.
``shared.py finish UV TOP BYTECODE`` readies it for other checks. TOP is the repository's root.
"""

from __future__ import annotations

import hashlib
import json
import os
import py_compile
import subprocess
import sys
import sysconfig
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path
from urllib.parse import unquote, urlsplit

OWN_PROJECTS = "own-projects.txt"
"""The requirements file, in the environment, of what each side must install itself."""
SEALED = 1_000_000_000
"""The modification time of every file, by which a later write is seen."""
_MOST_PROCESSES = 8


def _uv_pip(uv: str, verb: str, *arguments: str) -> int:
    return subprocess.call([uv, "pip", verb, "--quiet", "--python", sys.executable, *arguments])


def seed(uv: str) -> None:
    """Installs the wheels that come with this Python. Without any, the index may have pip."""
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled")
    folders = map(Path, filter(None, [sysconfig.get_config_var("WHEEL_PKG_DIR"), bundled]))
    names = ("pip", "setuptools") if sys.version_info < (3, 12) else ("pip",)
    wheels = [wheel for folder in folders for wheel in sorted(folder.glob("*.whl"))]
    found = [next((str(w) for w in wheels if w.name.startswith(f"{n}-")), n) for n in names]
    for name in ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_REQUIRE_HASHES"):
        os.environ.pop(name, None)
    _uv_pip(uv, "install", *(["--no-config"] if wheels else []), *found)


def forget_own_projects(uv: str, prefix: Path, top: Path) -> None:
    """Uninstalls the packages that came from a folder, and lists them in ``OWN_PROJECTS``."""
    lines, names = [], []
    for note in sorted(prefix.glob("lib/*/site-packages/*.dist-info/direct_url.json")):
        origin = json.loads(note.read_text("utf-8"))
        if "dir_info" in origin:
            folder = Path(unquote(urlsplit(origin["url"]).path)).resolve()
            path = f"./{os.path.relpath(folder)}" if top in (folder, *folder.parents) else folder
            lines.append(f"-e {path}\n" if origin["dir_info"].get("editable") else f"{path}\n")
            names.append(note.parent.name.partition("-")[0])
    if names:
        (prefix / OWN_PROJECTS).write_text("".join(lines), "utf-8")
        if _uv_pip(uv, "uninstall", *names):
            sys.exit(1)


def seal(prefix: Path) -> list[Path]:
    """Gives each file the same time, and returns the modules among them."""
    modules = []
    for folder, _, names in os.walk(prefix):
        for file in (Path(folder, name) for name in names):
            if not file.is_symlink():
                os.utime(file, (SEALED, SEALED))
                modules += [file] if file.suffix == ".py" else []
    return modules


def compile_all(modules: list[Path], kept: Path) -> None:
    """Links each module's bytecode from a folder that keeps it by content, and compiles the rest.

    A check writes none, and compiling takes far longer than uv takes to install.
    """
    kept = kept / f"{sys.implementation.cache_tag}-{MAGIC_NUMBER.hex()}"
    kept.mkdir(parents=True, exist_ok=True)
    pairs = [(m, kept / hashlib.sha256(m.read_bytes()).hexdigest()) for m in modules]
    if new := {code: module for module, code in pairs if not code.exists()}:
        with ProcessPoolExecutor(min(_MOST_PROCESSES, os.cpu_count() or 1)) as pool:
            list(pool.map(_compile, new.values(), new, chunksize=32))
    for module, code in pairs:
        place = Path(cache_from_source(str(module)))
        if code.exists() and not place.exists():
            place.parent.mkdir(exist_ok=True)
            try:
                os.link(code, place)
            except OSError:  # The file system has no hard links.
                place.write_bytes(code.read_bytes())


def _compile(module: Path, code: Path) -> None:
    warnings.simplefilter("ignore")
    # Python puts in the module's real path as it loads the bytecode.
    mode = py_compile.PycInvalidationMode.TIMESTAMP
    py_compile.compile(str(module), str(code), module.name, invalidation_mode=mode, quiet=2)


if __name__ == "__main__":
    if sys.argv[1] == "seed":
        seed(sys.argv[2])
    else:
        environment = Path(sys.executable).parents[1]
        forget_own_projects(sys.argv[2], environment, Path(sys.argv[3]).resolve())
        compile_all(seal(environment), Path(sys.argv[4]))
