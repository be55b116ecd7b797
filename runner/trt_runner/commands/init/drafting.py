"""Finds a repository's models, has each one sized in a worker, and writes the config."""

import os
from collections.abc import Callable
from pathlib import Path

from trt_ci.config.file import CONFIG_PATHS, read_config
from trt_ci.config.schema import Target
from trt_ci.errors import TrtbotError, UsageError
from trt_ci.results import Environment
from trt_ci.wording import listing
from trt_runner.backends.task import Task
from trt_runner.check.loader import load
from trt_runner.check.request import CheckRequest
from trt_runner.commands.init.deployment import tensorrt_versions, triton_config
from trt_runner.commands.init.recipes import Recipes
from trt_runner.commands.init.text import Draft, Entry, config_text
from trt_runner.isolation.limits import time_limit
from trt_runner.isolation.workers.pool import Pool, open_pool
from trt_runner.isolation.workers.process import WorkerError
from trt_runner.workspace.cache import Cache
from trt_runner.workspace.git.listing import nameable, walk
from trt_runner.workspace.git.local import working_tree
from trt_runner.workspace.side import Side, open_side
from trt_runner.workspace.tree import Tree


def write_config(folder: Path, progress: Callable[[str], None]) -> tuple[Path, Draft]:
    tree = working_tree(folder)
    if taken := [path for path in CONFIG_PATHS if os.path.lexists(tree.root / path)]:
        raise UsageError(f"{taken[0]} is there already. Edit it, or remove it to start again.")
    side, request = _with_models(tree), CheckRequest(head=tree)
    entries = {}
    with open_pool(request.isolation) as pool:
        for name, model in side.models.items():
            progress(f"trying sizes for {model.path}")
            entries[name] = _entry(name, side, request, pool)
    relative = ".github/trtbot.yml" if (tree.root / ".github").is_dir() else "trtbot.yml"
    draft = _draft(tree, entries)
    content = config_text(draft).encode()
    read_config(content, relative)
    try:
        with (tree.root / relative).open("xb") as file:
            file.write(content)
    except OSError as error:
        raise TrtbotError(f"Cannot write {relative}: {error.strerror}.") from None
    return tree.root / relative, draft


def _draft(tree: Tree, entries: dict[str, Entry]) -> Draft:
    recipes, (versions, remarks) = Recipes(tree), tensorrt_versions(tree)
    found = {n: recipes.for_model(e.path, alone=len(entries) == 1) for n, e in entries.items()}
    return Draft(
        entries,
        recipes={name: recipe for name, recipe in found.items() if recipe},
        tracked=set(tree.files),
        requirements=recipes.requirements,
        prepare=recipes.prepare,
        versions=versions,
        remarks=remarks,
    )


def _with_models(tree: Tree) -> Side:
    """The tracked models or, in a repository that tracks none yet, those that lie in it."""
    side = open_side("head", tree, None, None)
    if not side.models:
        files = nameable(tree.root, walk(tree.root)[0])
        side = open_side("head", tree.but(files=files), None, None)
    if not side.models:
        scripts = Recipes(tree).scripts
        how = f" with {listing(scripts, 3)}" if scripts else ""
        raise UsageError(
            f"There is no .onnx or .pt2 file in {tree.root}. Export a model{how}, then try again."
        )
    return side


def _entry(name: str, side: Side, request: CheckRequest, pool: Pool) -> Entry:
    model, loaded = side.models[name], load(name, side, request, pool, Cache(None))
    if not (loaded.facts and loaded.file):
        return Entry(path=model.path, remark=loaded.failure.message if loaded.failure else "")
    triton = triton_config(side.tree, model.path, loaded.facts)
    task = Task(
        name=name,
        root=side.root,
        file=loaded.file,
        model=model.model_copy(update={"triton": triton}),
        configured=False,
        facts=loaded.facts,
        target=Target(),
        environment=Environment(backend="ort-cpu", version=""),
    )
    try:
        with pool.worker(side.worker_env(pool.isolation, "reference")) as worker:
            [entry] = worker.call(
                "trt_runner.commands.init.worker:fit", task, Entry, time_limit=time_limit()
            )
    except WorkerError as error:
        return Entry(path=model.path, facts=loaded.facts, remark=f"No sizes were found. {error}")
    return entry.but(triton=triton)
