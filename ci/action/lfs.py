"""Gets the Git LFS objects that the check reads, on head, base and their merge, and no others.

Downloads count against a monthly quota, and the check has no token to make any itself.
"""

import contextlib
import hashlib
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from action import workflow
from trt_ci.config.file import CONFIG_PATHS, models_found
from trt_ci.config.schema import Config
from trt_ci.errors import ConfigError
from trt_ci.wording import count, file_size
from trt_runner.workspace.cache import file_digest
from trt_runner.workspace.git.checkout import checkout
from trt_runner.workspace.git.lfs import Pointer, lfs_storage, object_path, pointer_at, pointers_in
from trt_runner.workspace.git.lfs_client import download
from trt_runner.workspace.git.local import working_tree
from trt_runner.workspace.git.program import Git
from trt_runner.workspace.model_files import calls_code, external_data
from trt_runner.workspace.side import find_config
from trt_runner.workspace.tree import Tree

_NAMES_AT_ONCE = 500


def cache_folder() -> Path:
    return workflow.temp_path("trtbot-lfs")


def _filled_list() -> Path:
    return workflow.temp_path("trtbot-lfs-filled")


@contextlib.contextmanager
def filled_files_unchanged(git: Git) -> Iterator[None]:
    """Has git take the filled files for their pointers. Without git-lfs they would be edits,
    and the merge would conflict with base's changes to them.
    """
    names = _filled_list().read_bytes().split(b"\0") if _filled_list().is_file() else []

    def mark(option: str) -> None:
        for start in range(0, len(names), _NAMES_AT_ONCE):
            batch = filter(None, names[start : start + _NAMES_AT_ONCE])
            git.run("update-index", option, "--", *map(os.fsdecode, batch))

    mark("--assume-unchanged")
    try:
        yield
    finally:
        mark("--no-assume-unchanged")


def cache_key(git: Git, other_commits: list[str]) -> str:
    """Changes with all that decides which objects are needed. Empty if there is no LFS file."""
    commits = ["HEAD", *other_commits]
    oids = git.ask("grep", "-hIoE", "^oid sha256:[0-9a-f]{64}", *commits, "--")
    if not oids:
        return ""
    configs = [git.run("ls-tree", commit, "--", *CONFIG_PATHS) for commit in commits]
    facts = sorted({*oids.splitlines(), *configs, os.environ["INPUT_LFS"]})
    return "trtbot-lfs-" + hashlib.sha256("\n".join(facts).encode()).hexdigest()[:32]


@dataclass
class Store:
    """The repository's own LFS storage, filled from the cache before the server."""

    repository: Path
    cache: Path
    used: set[str] = field(default_factory=set)
    downloaded: dict[str, int] = field(default_factory=dict)

    def fill(self, pointers: list[Pointer]) -> None:
        self.used |= {pointer.oid for pointer in pointers}
        missing = [
            pointer
            for pointer in pointers
            if not object_path(self.repository, pointer.oid).is_file()
            and file_digest(object_path(self.cache, pointer.oid)) != pointer.oid
        ]
        download(workflow.remote_url(), os.environ["TOKEN"], missing, self.cache)
        self.downloaded |= {
            each.oid: each.size for each in missing if object_path(self.cache, each.oid).is_file()
        }
        for pointer in pointers:
            cached, own = (object_path(each, pointer.oid) for each in (self.cache, self.repository))
            if cached.is_file() and not own.is_file():
                _link_or_copy(cached, own)
            # An object that was never pushed stays a pointer, which the check names as the cause.
            pointer.fill_from(self.repository)

    def drop_unused(self) -> None:
        for path in self.cache.glob("objects/*/*/*"):
            if path.name not in self.used:
                path.unlink()


def main() -> None:
    git = Git(Path.cwd())
    store = Store(lfs_storage(git), cache_folder())
    workspace = working_tree(git.folder)
    pointers = pointers_in(workspace)
    _fill_tree(workspace, store)
    for commit in os.environ["OTHER_COMMITS"].split():
        with tempfile.TemporaryDirectory(dir=os.environ["RUNNER_TEMP"]) as folder:
            _fill_tree(checkout(git, commit, Path(folder)), store)
    # The check leaves a pointer in the other commits wherever the workspace still has it.
    store.fill([each for each in pointers if each.oid in store.used and pointer_at(each.path)])
    filled = (each.path.relative_to(workspace.root) for each in pointers if each.oid in store.used)
    _filled_list().write_bytes(b"\0".join(map(bytes, filled)))
    store.drop_unused()
    print(
        f"Git LFS: the check needs {count(len(store.used), 'object')}. "
        f"Downloaded {len(store.downloaded)} ({file_size(sum(store.downloaded.values()))})."
    )
    workflow.set_outputs(worth_saving=str(any(store.cache.glob("objects/*/*/*"))).lower())


def _fill_tree(tree: Tree, store: Store) -> None:
    try:
        file = find_config(tree.root)
    except ConfigError:
        file = None  # The check reports it.
    config = file.config if file else Config()
    models = [model.path for model in (config.models or models_found(tree.files)).values()]
    waiting = {each.path.relative_to(tree.root).as_posix(): each for each in pointers_in(tree)}

    def take(paths: Iterable[str], patterns: Iterable[str] = ()) -> None:
        named = set(paths)
        names = [name for name in waiting if _is_wanted(name, named, patterns)]
        store.fill([waiting.pop(name) for name in names])

    take([*models, *_texts(config.model_dump(exclude_defaults=True))], _patterns(config))
    if waiting:
        take(name for model in models for name in external_data(tree.root, model))


def _patterns(config: Config) -> list[str]:
    """Returns globs for what the repository's code reads: anything, unless the workflow says.

    ``depends_on`` sets no limit: an export may read more, and may take a pointer for the file.
    """
    given = os.environ["INPUT_LFS"].replace(",", "\n").splitlines()
    named = [pattern for line in given if (pattern := line.strip().strip("/"))]
    if not named and _runs_code(config):
        return ["*"]
    named += [pattern for model in config.models.values() for pattern in model.depends_on]
    # Here a star also crosses folders, so this form matches at any depth, none included.
    return [pattern.replace("**/", "*") for pattern in named]


def _runs_code(config: Config) -> bool:
    builds = config.conformance and config.conformance.build
    return bool(config.prepare or config.tests or builds) or any(
        calls_code(model) or model.export for model in config.models.values()
    )


def _is_wanted(name: str, paths: set[str], patterns: Iterable[str]) -> bool:
    """Whether a path or a pattern names the file, or a folder above it."""
    places = [name, *(folder.as_posix() for folder in Path(name).parents[:-1])]
    return any(
        place in paths or any(fnmatchcase(place, pattern) for pattern in patterns)
        for place in places
    )


def _texts(value: object) -> Iterator[str]:
    """Yields every text in the config, so that no key that names a file is overlooked."""
    if isinstance(value, str):
        yield posixpath.normpath(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
