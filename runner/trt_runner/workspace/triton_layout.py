"""Finds a model's place in a Triton model repository: ``NAME/config.pbtxt``, ``NAME/1/FILE``."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from trt_ci.config.schema import Model
from trt_runner.backends.task import Task
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.workspace.tree import Tree

MOST_CONFIG_BYTES = 1024 * 1024
DATA_FOLDERS = {"label_filename": "", "input_data_file": "warmup", "data_file": "initial_state"}
"""For each field that names a file, where in the model's folder Triton looks for it."""
_CONFIG = "config.pbtxt"
_NAMED_FILE = re.compile(
    rf"""\b({"|".join(DATA_FOLDERS)}|default_model_filename)\s*:\s*(["'])(.+?)\2"""
)


@dataclass(frozen=True)
class Layout:
    """Paths are from the repository's root."""

    config: str
    neighbors: dict[str, list[str]]
    """The configs of the other models in its model repository, present or not, with versions."""
    entry: PurePosixPath | None
    """The model's file or folder, if it lies in one of the config's version folders."""
    versions: list[str]
    """The names of the config's version folders."""
    named: list[str]
    """The other files in the config's folder that it has Triton read, present or not."""

    @property
    def files(self) -> list[str]:
        """Returns the paths whose names and contents decide the verdict."""
        configs = {self.config: self.versions, **self.neighbors}
        # A version counts only by being there, so a path in it stands for it, not its large files.
        versions = [
            str(PurePosixPath(config).parent / version / _CONFIG)
            for config, names in configs.items()
            for version in names
        ]
        return [*configs, *self.named, *versions]


def layout_of(task: Task) -> Layout | None:
    """Returns the Triton files that serve a model, or None if it names none and lies in none."""
    entry, around = _place(task.model)
    if task.model.triton:
        config = PurePosixPath(task.model.triton)
    elif around and is_file(task.root, str(around)):
        config = around
    else:
        return None
    folder = config.parent
    beside = [n for n in _folders(task.root, folder.parent) if folder.name and n != folder.name]
    paths = (folder.parent / name / _CONFIG for name in beside)
    neighbors = {str(path): _versions(task.root, path) for path in paths}
    entry = entry if config == around else None
    return Layout(
        str(config),
        {path: found for path, found in neighbors.items() if found or is_file(task.root, path)},
        entry,
        _versions(task.root, config),
        sorted(set(_named_files(task.root, config, entry)) - {str(entry)}),
    )


def data_path(config: str, field: str, name: str) -> str | None:
    """Returns the path of the file that a field names, or None if it leaves the model's folder."""
    # Triton appends even an absolute name to the folder.
    below = posixpath.normpath(f"./{DATA_FOLDERS.get(field, '')}/{name}")
    return None if below.split("/")[0] == ".." else str(PurePosixPath(config).parent / below)


def _named_files(root: Path, config: PurePosixPath, entry: PurePosixPath | None) -> Iterator[str]:
    """Finds them by a pattern, since only a worker parses the config."""
    if not is_file(root, str(config)):
        return
    with locate(root, str(config)).open(encoding="utf-8", errors="replace") as file:
        found = _NAMED_FILE.findall(file.read(MOST_CONFIG_BYTES))
    names = [(field, name) for field, _, name in found if field in DATA_FOLDERS]
    if entry:
        models = [name for field, _, name in found if field not in DATA_FOLDERS]
        names += [("", f"{entry.parent.name}/{name}") for name in (*models, "model.onnx")]
    yield from filter(None, (data_path(str(config), field, name) for field, name in names))


def _versions(root: Path, config: PurePosixPath) -> list[str]:
    return [name for name in _folders(root, config.parent) if _is_version(name)]


def need_layout(tree: Tree, model: Model) -> None:
    """Asks the tree for all that ``layout_of`` looks at."""
    if config := model.triton or _place(model)[1]:
        folder = PurePosixPath(config).parent
        for each in (folder, folder.parent):
            tree.contents.need_outline(str(each))
        beside = [folder.parent / name / _CONFIG for name in _folders(tree.root, folder.parent)]
        tree.contents.need(str(config), *map(str, beside))
        for neighbor in beside:
            tree.contents.need_outline(str(neighbor.parent))


def _place(model: Model) -> tuple[PurePosixPath | None, PurePosixPath | None]:
    """Returns the model's entry in a version's folder, and where its config would lie."""
    file = PurePosixPath(model.path)
    # A model with external data may be a folder in its version's folder.
    entry = next((path for path in (file, file.parent) if _is_version(path.parent.name)), None)
    return entry, entry.parents[1] / _CONFIG if entry else None


def is_file(root: Path, relative: str) -> bool:
    try:
        return locate(root, relative).is_file()
    except OutsideRepositoryError:
        return False


def _is_version(name: str) -> bool:
    """Whether Triton takes a folder for a version. It ignores a number with a leading zero."""
    return name.isascii() and name.isdigit() and (name == "0" or not name.startswith("0"))


def _folders(root: Path, relative: PurePosixPath) -> list[str]:
    try:
        return sorted(path.name for path in locate(root, str(relative)).iterdir() if path.is_dir())
    except (OutsideRepositoryError, OSError):
        return []
