"""Keeps all that an export wrote, under the inputs that it was seen to read."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from trt_ci.results import Record
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.workspace import inputs
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.cache import file_digest
from trt_runner.workspace.inputs import Inputs
from trt_runner.workspace.tree import Tree

_MANIFEST = "manifest.json"


class Manifest(Record):
    """One run of an export. Names start at the repository's root."""

    inputs: Inputs
    written: dict[str, str]
    """The state that it left each path in. A file's digest is also the name of its copy."""
    output: str
    portable: bool = True
    """False if it also left what serves only its own copy: packages, or that copy's path."""


def matching(artifacts: Artifacts, key: str, tree: Tree) -> Iterator[tuple[Manifest, Path]]:
    """Yields the stored runs whose inputs the tree has, each with its folder."""
    for folder in artifacts.find(key):
        try:
            manifest = Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
        except (OSError, ValueError):
            continue
        copies = _copies(manifest).values()
        if inputs.unchanged(tree, manifest.inputs) and all(
            file_digest(folder / digest) == digest for digest in copies
        ):
            yield manifest, folder


def restore(manifest: Manifest, folder: Path, tree: Tree) -> None:
    """Does to the tree what the run did."""
    # A sparse tree would otherwise write a tracked file later, over the export's.
    tree.contents.need(*(n for n, state in manifest.written.items() if state != inputs.FOLDER))
    for name, state in manifest.written.items():
        kind, _, value = state.partition(" ")
        remove(tree.top, [name])
        if kind == inputs.MISSING:
            continue
        place = _place(tree.top, name)
        place.parent.mkdir(parents=True, exist_ok=True)
        if kind == inputs.FOLDER:
            place.mkdir()
        elif kind == "link":
            place.symlink_to(value)
        else:
            shutil.copy(folder / value, place)


def store(artifacts: Artifacts, key: str, manifest: Manifest, tree: Tree) -> None:
    """Keeps a run that has just ended. One that cannot be kept costs speed, never a result."""
    with contextlib.suppress(OSError, ValueError, OutsideRepositoryError):
        folder = artifacts.new(key, shared=True)
        for name, digest in _copies(manifest).items():
            shutil.copy(locate(tree.top, name), folder / digest)
        (folder / _MANIFEST).write_text(manifest.model_dump_json())
        artifacts.finish(folder)


def remove(top: Path, names: Sequence[str]) -> None:
    """Removes files, links and folders of a tree, and follows no link out of it."""
    for name in names:
        with contextlib.suppress(OutsideRepositoryError, FileNotFoundError, NotADirectoryError):
            place = _place(top, name)
            if place.is_dir() and not place.is_symlink():
                shutil.rmtree(place)
            else:
                place.unlink()


def _place(top: Path, name: str) -> Path:
    folder, _, own = name.rpartition("/")
    return locate(top, folder) / own


def _copies(manifest: Manifest) -> dict[str, str]:
    states = {name: state.partition(" ") for name, state in manifest.written.items()}
    return {name: value for name, (kind, _, value) in states.items() if kind in ("file", "program")}
