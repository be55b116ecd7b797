"""Keeps what a side installs out of the environment that it shares with others.

``layers.py DIR HOOK`` makes a thin environment that has the packages of the Python that runs it,
loads the ``sitecustomize`` in HOOK, and takes whatever is installed into it.
"""

import os
import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path

_OF_A_VENV = ("etc", "include", "lib", "man", "share")
_NOT_OF_CONDA = ("bin", "conda-meta", "envs", "pkgs", "src")
"""conda would install into a folder with conda-meta, and pip resets the checkouts in src."""


def overlay(folder: Path, hook: str) -> None:
    venv.create(folder, symlinks=True)
    own = folder / os.path.relpath(sysconfig.get_path("purelib"), sys.prefix)
    lines = [f"import site; site.addsitedir({shared!r})" for shared in site.getsitepackages()]
    lines.append(f"import sys; sys.path.insert(0, {hook!r})")
    # Its name sorts it after the files of editable installs, which therefore come first.
    (own / "zz-shared.pth").write_text("\n".join(lines) + "\n")
    # The system's own prefix is no environment, and what it holds is found without help.
    if any(Path(sys.prefix, mark).exists() for mark in ("pyvenv.cfg", "conda-meta")):
        _link_parts(Path(sys.prefix), folder)
        _copy_scripts(folder)


def _link_parts(prefix: Path, folder: Path) -> None:
    """Mirrors the environment with folders of its own, since a link to one would let writes in."""

    def existing(inner: str, names: "list[str]") -> "list[str]":
        place = folder / os.path.relpath(inner, prefix)
        return [name for name in names if os.path.lexists(place / name)]

    is_conda = (prefix / "conda-meta").exists()
    for part in filter(Path.is_dir, prefix.iterdir()):
        wanted = part.name not in _NOT_OF_CONDA if is_conda else part.name in _OF_A_VENV
        if wanted and not (folder / part.name).is_symlink():
            shutil.copytree(part, folder / part.name, True, existing, _link, dirs_exist_ok=True)


def _link(original: object, place: "str | Path") -> None:
    """Makes a link that the tracer knows by its start, and replaces with a copy before a write."""
    os.symlink(f"/././.{original}", place)  # noqa: PTH211 - Path would drop that start.


def _copy_scripts(folder: Path) -> None:
    for script in Path(sys.prefix, "bin").iterdir():
        copy = folder / "bin" / script.name
        if script.is_file() and not os.path.lexists(copy):
            with script.open("rb") as file:
                is_script = file.read(2) == b"#!"
            if is_script:
                ours, theirs = (os.fsencode(f"{p}/bin/python") for p in (sys.prefix, folder))
                copy.write_bytes(script.read_bytes().replace(ours, theirs))
                copy.chmod(0o755)
            else:
                _link(script, copy)


if __name__ == "__main__":
    overlay(Path(sys.argv[1]), sys.argv[2])
