"""Finds the projects of a repository, which are its folders with a config of their own."""

import filecmp
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import product

from trt_ci.config.file import CONFIG_PATHS, models_found
from trt_ci.config.schema import Config
from trt_ci.errors import ConfigError, UsageError
from trt_ci.wording import listing
from trt_runner.workspace.side import find_config
from trt_runner.workspace.tree import Tree

_ENDINGS = tuple(f"/{path}" for path in CONFIG_PATHS)
_NOT_SHIPPED_AT_THE_TOP = {
    *("example", "examples", "sample", "samples", "demo", "demos", "tutorials"),
    *("doc", "docs", "templates", "third_party", "vendor"),
}
_NEVER_SHIPPED = {"test", "tests", "testing", "testdata", "test_data", "fixtures"}


def has_config(tree: Tree, folder: str = "") -> bool:
    return any((tree.root / folder / name).is_file() for name in CONFIG_PATHS)


def require_all_checked(tree: Tree) -> None:
    """Raises ``UsageError`` if a check of this tree would pass over a project below it."""
    if not (folders := _folders(tree.files) - {""}):
        return
    try:
        file = find_config(tree.root)
    except ConfigError:
        return  # The check reports it, and fails.
    if file:
        folders = {f for f in folders if _is_shipped(f) and not _is_listed(tree, f, file.config)}
    if folders:
        raise UsageError(
            f"This check would pass over {listing(sorted(folders))}: a folder with a config of its "
            "own is a separate project. Run `trtbot check FOLDER` for each. To check all at once, "
            "as the bot does, list their models in the trtbot.yml above them."
        )


def former_project(base: Tree, head: Tree, folder: str) -> Tree:
    """Returns what head's project in ``folder`` was on base. Both trees are whole repositories."""
    project = base.part(_former_folder(base, head, folder))
    project.root.mkdir(parents=True, exist_ok=True)
    project.contents.need(*CONFIG_PATHS)
    return project


def _former_folder(base: Tree, head: Tree, folder: str) -> str:
    """Pairs the projects that only head has with those that only base has, the most alike first."""
    if has_config(base, folder):
        return folder
    before, after = _folders(base.files), _folders(head.files) | {folder}
    gone = (old for old in before - after if not has_config(head, old))
    pairs = [
        (old, new)
        for old, new in product(sorted(gone), sorted(after - before))
        if _is_shipped(old) == _is_shipped(new) or _shared_files(base.part(old), head.part(new))[0]
    ]
    pairs.sort(key=lambda pair: _likeness(base.part(pair[0]), head.part(pair[1])), reverse=True)
    while pairs:
        old, new = pairs[0]
        if new == folder:
            return old
        pairs = [pair for pair in pairs if pair[0] != old and pair[1] != new]
    return folder


def _folders(files: Iterable[str]) -> set[str]:
    configs = (f"/{name}" for name in files if name.endswith(CONFIG_PATHS))
    # The longest ending first, since .github is no project.
    return {
        config.removesuffix(max(endings, key=len))[1:]
        for config in configs
        if (endings := [ending for ending in _ENDINGS if config.endswith(ending)])
    }


def _is_shipped(folder: str) -> bool:
    parts = [part.strip("_") for part in folder.lower().replace("-", "_").split("/")]
    return parts[0] not in _NOT_SHIPPED_AT_THE_TOP and _NEVER_SHIPPED.isdisjoint(parts)


def _is_listed(tree: Tree, folder: str, config: Config) -> bool:
    """Whether ``config`` lists every model of the project in ``folder``."""
    project = tree.part(folder)
    project.contents.need(*CONFIG_PATHS)
    try:
        file = find_config(project.root)
    except ConfigError:
        return False
    models = (file and file.config.models) or models_found(project.files)
    listed = {tree.root / model.path for model in config.models.values()}
    return bool(models) and all(project.root / model.path in listed for model in models.values())


def _shared_files(old: Tree, new: Tree) -> tuple[int, int]:
    """Returns how many files are the same in both, and how many have the same name."""
    names = list(set(old.files) & set(new.files))
    for tree in (old, new):
        tree.contents.need(*names)
    return len(filecmp.cmpfiles(old.root, new.root, names, shallow=False)[0]), len(names)


def _likeness(old: Tree, new: Tree) -> tuple[float, ...]:
    return *_shared_files(old, new), SequenceMatcher(None, old.folder, new.folder).ratio()
