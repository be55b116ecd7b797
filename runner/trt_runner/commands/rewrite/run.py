"""Finds a model's sizes, has a worker rewrite it, and puts the result in place."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import ValidationError

from trt_ci.config.schema import Dim, Model, Target
from trt_ci.errors import TrtbotError, UsageError
from trt_ci.formats import is_program
from trt_runner.backends.task import Task
from trt_runner.check.environments import identify
from trt_runner.check.loader import load
from trt_runner.check.request import CheckRequest
from trt_runner.commands.init.text import Entry
from trt_runner.commands.rewrite.output import Output
from trt_runner.isolation.sandbox import Isolation
from trt_runner.isolation.workers.pool import Pool, open_pool
from trt_runner.isolation.workers.process import WorkerDiedError, WorkerEnv
from trt_runner.models.correspondence import batch_dimension
from trt_runner.models.profiles import shape_profiles
from trt_runner.rewriting.records import REWRITE, RewriteCall, Rewritten
from trt_runner.workspace.cache import Cache
from trt_runner.workspace.git.local import root_of
from trt_runner.workspace.side import Side, find_config, open_side
from trt_runner.workspace.tree import Tree

_FIT = "trt_runner.commands.init.worker:fit"


def rewrite_file(
    model: Path, out: Path, tensorrt: str | None, progress: Callable[[str], None]
) -> Rewritten:
    """Writes ``out`` if the result has a ``file``. Raises ``TrtbotError`` if it cannot tell."""
    if is_program(model.name):
        raise UsageError(f"{model} is a PyTorch program, and only ONNX models can be rewritten.")
    target, output = _target(tensorrt), Output(model, out)
    side = _side(model.parent.resolve() / model.name)
    name = next(iter(side.models))
    request = CheckRequest(
        head=side.tree, only_file=side.models[name].path, isolation=Isolation.local()
    )
    with open_pool(request.isolation) as pool:
        progress(f"rewriting {model}")
        loaded = load(name, side, request, pool, Cache(None))
        if not (loaded.facts and loaded.file):
            return Rewritten(left=[loaded.failure.message if loaded.failure else ""])
        # The worker that has read the model builds it too, which needs no GPU.
        env = side.worker_env(pool.isolation, "reference")
        task = loaded.task(name, side, identify(target, pool, env, Cache(None))).but(target=target)
        outcome = _at_sizes_that_run(task, pool, env, progress)
        if not outcome.file:
            return outcome
        remarks = output.write(outcome.file, outcome.data_files, pool, env)
    return outcome.but(basis=[*outcome.basis, *remarks])


def _target(tensorrt: str | None) -> Target:
    try:
        return Target(backend="tensorrt-rtx", tensorrt=tensorrt)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise UsageError(f"--tensorrt: {reason}.") from None


def _side(file: Path) -> Side:
    """Returns the nearest project whose config lists the file, or else the file alone."""
    top = root_of(file)
    for folder in (folder for folder in file.parents if folder.is_relative_to(top)):
        config, path = find_config(folder), file.relative_to(folder).as_posix()
        if config and any(model.path == path for model in config.config.models.values()):
            return open_side("head", Tree(root=folder, files=[path]), config, path)
    return open_side("head", Tree(root=file.parent, files=[file.name]), None, file.name)


def _at_sizes_that_run(
    task: Task, pool: Pool, env: WorkerEnv, progress: Callable[[str], None]
) -> Rewritten:
    """Returns the first outcome that is not down to the guessed sizes, or else the first."""
    first: Rewritten | WorkerDiedError
    try:
        if not (first := _rewritten(task, pool, env)).wrong_sizes:
            return first
    except WorkerDiedError as crash:
        # ONNX Runtime divides by zero on some tensors that too short an input leaves empty.
        first = crash
    for other, narrows in _with_sizes_that_run(task, pool, env):
        progress("trying other sizes")
        retried = _rewritten(other, pool, env)
        # A smaller batch alone is no repair.
        if not retried.wrong_sizes and (retried.applied or not narrows):
            return retried
    if isinstance(first, WorkerDiedError):
        raise first
    return first


def _rewritten(task: Task, pool: Pool, env: WorkerEnv) -> Rewritten:
    folder = Path(tempfile.mkdtemp(prefix="rewrite-", dir=pool.scratch))
    return pool.ask(env, REWRITE, RewriteCall(task=task, folder=folder), Rewritten)


def _with_sizes_that_run(task: Task, pool: Pool, env: WorkerEnv) -> Iterator[tuple[Task, bool]]:
    """Yields the task with the sizes that ``trtbot init`` finds, if the config gives none.

    With each comes whether it narrows the batch. That is tried last, since a model that runs only
    at batch 1 is one to be rewritten.
    """
    [guessed, *others] = shape_profiles(task.facts, task.model)
    if others or guessed.sources or not guessed.dims:
        return
    try:
        settings = pool.ask(env, _FIT, task, Entry).settings
    except TrtbotError:
        return
    found = {keys[1]: value for keys, value in settings if keys[0] == "dims"}
    dims = Model.model_validate({"path": task.model.path, "dims": found}).dims
    batch = batch_dimension(guessed) or ""
    batches = {batch, *guessed.tied_to(batch)}
    rest = {name: dim for name, dim in dims.items() if name not in batches}
    attempts = [(rest, False)] if rest else []
    if rest != dims:
        attempts.append((dims, True))
    if "If" in task.facts.operators:
        # TensorRT holds each branch to the profile, and the one that did not run may need more.
        longer = {name: _longer(dim) for name, dim in rest.items()}
        attempts.append((dims | longer, True))
    for sizes, narrows in attempts:
        yield task.but(model=task.model.model_copy(update={"dims": sizes})), narrows


def _longer(dim: Dim | str) -> Dim | str:
    """Leaves alone a formula, and an axis as short as a batch."""
    if isinstance(dim, str) or dim.max <= 4:
        return dim
    return Dim(min=4 * dim.max, opt=4 * dim.max, max=4 * dim.max)
