"""One side of a check: a tree, its config, and the models that its exports have written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from trt_ci.config.file import CONFIG_PATHS, MAX_CONFIG_BYTES, ConfigFile, models_found, read_config
from trt_ci.config.schema import Config, Model, Target
from trt_ci.errors import ConfigError
from trt_ci.results import Raised
from trt_runner.backends.task import Interpreter
from trt_runner.isolation import sandbox
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.isolation.workers.process import WorkerEnv
from trt_runner.models.tracebacks import raised_in
from trt_runner.models.tracer_warnings import TracerWarning
from trt_runner.workspace.cache import content_digest, digest_of
from trt_runner.workspace.inputs import Inputs
from trt_runner.workspace.shell import SideShell
from trt_runner.workspace.tree import Tree


@dataclass(frozen=True)
class Problem:
    """A command that failed, or that ran without its real inputs."""

    stage: Literal["python", "prepare", "export"]
    command: str
    finished: sandbox.Finished
    key: str = ""
    """A digest of what decides its outcome besides ``inputs``, or empty if that is not known."""
    inputs: Inputs = field(default_factory=dict)
    pointers: Sequence[str] = ()
    """The Git LFS pointers that it read in place of their content."""

    def raised(self, tree: Tree) -> list[Raised]:
        """Returns the exception that ended it, and then those chained to it."""
        return raised_in(self.finished.output, tuple(tree.files))


class StageError(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


@dataclass(frozen=True)
class Export:
    """How one model's export went."""

    warnings: Sequence[TracerWarning]
    written: bool
    key: str
    """A digest of its command, its Python, what ``prepare`` read and what ``depends_on`` names."""
    inputs: Inputs
    declared: bool
    """Whether ``depends_on`` says that it reads nothing else outside the tree that may change."""
    tracked: Path | None = None
    """A copy of the committed file that the export was to replace."""


@dataclass(frozen=True)
class Side:
    name: str
    tree: Tree
    """Once it is prepared, that may be a copy in which the exports ran."""
    file: ConfigFile | None
    config: Config
    models: dict[str, Model]
    target: Target = field(default_factory=Target)
    problems: dict[str, Problem] = field(default_factory=dict)
    """For each model that could not be produced."""
    exports: dict[str, Export] = field(default_factory=dict)
    inputs: Inputs = field(default_factory=dict)
    """Of all its commands, as they were before the first that used each."""
    written: frozenset[str] = frozenset()
    """What its commands made, changed or removed, from the repository's root."""
    python_key: str = ""
    setting: str = ""
    """A digest of its packages, and of what the commands that may have added to them read."""
    python: Interpreter = field(default_factory=Interpreter)
    python_folders: tuple[Path, ...] = ()
    shell: SideShell | Problem | None = None
    """For a suite that runs commands: their shell, or what failed as it was made ready."""
    copied: Sequence[str] = ()
    """The ignored files of the user's own tree that its commands needed."""
    copied_unproven: bool = False
    """They include some that nothing named, which may be what the other side's export left."""
    copied_data: Sequence[str] = ()
    missing_parts: Sequence[str] = ()
    """A sentence for each of its parts that could not be had."""
    trusted: bool = True
    """Whether its results may enter the cache."""

    @property
    def root(self) -> Path:
        return self.tree.root

    def code_digest(self) -> str:
        """Returns a digest of its tracked Python files."""
        code = (name for name in self.tree.files if name.endswith(".py"))
        return digest_of([(name, content_digest(self.root, name)) for name in code])

    def worker_env(self, isolation: sandbox.Isolation, group: str) -> WorkerEnv:
        """Returns what a worker for this side sees. Only the ``engine`` group sees the GPU."""
        # A side's own code, once loaded, must not meet the other side's models.
        apart = isolation.sandbox or self.target.plugins
        return WorkerEnv(
            readable=(self.root, *self.python_folders) if apart else (),
            env=tuple(self.target.env.items()),
            gpu=group == "engine",
            role=group,
        )


def find_config(root: Path, patch: Mapping[str, bytes] | None = None) -> ConfigFile | None:
    """Returns the config of the project in this folder. Raises ``ConfigError``."""
    for relative in CONFIG_PATHS:
        if patch and relative in patch:
            return read_config(patch[relative], relative)
        try:
            path = locate(root, relative)
            if path.is_file():
                with path.open("rb") as file:
                    return read_config(file.read(MAX_CONFIG_BYTES + 1), relative)
        except (OutsideRepositoryError, OSError) as error:
            raise ConfigError(f"{relative} cannot be read: {error}.", path=relative) from None
    return None


def open_side(name: str, tree: Tree, file: ConfigFile | None, only_file: str | None) -> Side:
    config = file.config if file else Config()
    if only_file:
        config = config.model_copy(update={"prepare": None})
        listed = {name: m for name, m in config.models.items() if m.path == only_file}
        models = {name: model.model_copy(update={"export": None}) for name, model in listed.items()}
        if not models and (name == "head" or (tree.root / only_file).exists()):
            models = {Path(only_file).stem: Model.model_construct(path=only_file)}
    else:
        models = config.models or models_found(tree.files)
    return Side(name, tree, file, config, models)
