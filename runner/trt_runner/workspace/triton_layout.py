"""Finds a model's place in a Triton model repository: ``NAME/config.pbtxt``, ``NAME/1/FILE``."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from trt_ci.config.schema import Model
from trt_runner.backends.task import Task
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.workspace.tree import Tree

_CONFIG = "config.pbtxt"


@dataclass(frozen=True)
class Layout:
    """Paths are from the repository's root."""

    config: str
    neighbors: list[str]
    """The configs of the other models in its model repository."""
    entry: PurePosixPath | None
    """The model's file or folder, if it lies in one of the config's version folders."""
    versions: list[str]
    """The names of the config's version folders."""

    @property
    def files(self) -> list[str]:
        """All that decides the verdict. Another version may take this one's place."""
        entry = self.entry
        others = [v for v in self.versions if entry and v != entry.parent.name]
        versions = [str(entry.parents[1] / v / entry.name) for v in others if entry]
        return [self.config, *self.neighbors, *versions]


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
    neighbors = [str(folder.parent / name / _CONFIG) for name in beside]
    return Layout(
        str(config),
        [path for path in neighbors if is_file(task.root, path)],
        entry if config == around else None,
        [name for name in _folders(task.root, folder) if _is_version(name)],
    )


def need_layout(tree: Tree, model: Model) -> None:
    """Asks the tree for all that ``layout_of`` looks at."""
    if config := model.triton or _place(model)[1]:
        folder = PurePosixPath(config).parent
        for each in (folder, folder.parent):
            tree.contents.need_outline(str(each))
        beside = (folder.parent / name / _CONFIG for name in _folders(tree.root, folder.parent))
        tree.contents.need(str(config), *map(str, beside))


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
