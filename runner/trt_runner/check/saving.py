"""Writes what ``--save`` and ``--reproducers`` ask for, and replaces none of the user's files."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from trt_ci.errors import TrtbotError, UsageError
from trt_ci.report import ModelSummary, Note, Report
from trt_ci.results import Reproducer
from trt_runner.backends.task import SaveRequest, Task
from trt_runner.backends.trtexec import saved_name, saved_plugins
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.isolation.workers.process import WorkerError
from trt_runner.suites.context import CheckContext
from trt_runner.workspace.cache import file_digest

SCRIPT = "trtexec.sh"
_RECORD = ".trtbot-saved"
"""Has the digest of each file that was saved in its folder."""
_SAVE = "trt_runner.execution.saving:save"
_OPENING = ["#!/bin/sh", "set -e", 'cd -- "$(dirname -- "$0")"']


def save_models(
    report: Report, tasks: Sequence[Task], folder: Path, context: CheckContext
) -> Report:
    """Saves the models, and returns the report with the lines of only those that were written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Files are moved into place, so none is half written, and no link there is followed.
        with tempfile.TemporaryDirectory(dir=folder, prefix=".trtbot-") as temporary:
            staging = Path(temporary).resolve()
            notes = [note for task in tasks for note in _write(task, staging, context)]
            by_name = {task.name: task for task in tasks}
            models = [_written(m, by_name.get(m.name), staging) for m in report.models]
            lines = [line for model in models for line in model.trtexec.values()]
            (staging / SCRIPT).write_text("\n".join([*_OPENING, *lines, ""]), encoding="utf-8")
            _move(staging, folder.resolve(), context)
    except OSError as error:
        raise TrtbotError(f"Cannot save models in {folder}: {error.strerror}.") from None
    return report.but(models=models, notes=report.notes + notes, saved_in=str(folder))


def _write(task: Task, staging: Path, context: CheckContext) -> list[Note]:
    context.progress(f"saving {task.name}")
    pool, request = context.pool, SaveRequest(task=task, folder=staging)
    try:
        for path, name in saved_plugins(task).items():
            shutil.copyfile(locate(task.root, path), staging / name)
        with pool.worker(context.head.worker_env(pool.isolation, "reference")) as worker:
            return list(worker.call(_SAVE, request, Note))
    except (WorkerError, OutsideRepositoryError) as error:
        raise TrtbotError(f"Cannot save {task.name}: {error}") from None


def _written(model: ModelSummary, task: Task | None, staging: Path) -> ModelSummary:
    if task is None:
        return model
    there = (p for p in task.precisions if (staging / saved_name(task, p)).exists())
    return model.but(trtexec={precision: model.trtexec[precision] for precision in there})


def _move(staging: Path, folder: Path, context: CheckContext) -> None:
    """Replaces no file but one that an earlier ``--save`` wrote, and that is still as it was."""
    head, files = context.head, sorted(staging.iterdir())
    paths = [head.root / m.path for m in (*head.models.values(), *head.config.models.values())]
    sources = {place for p in paths for place in (p.resolve(), p.parent.resolve() / p.name)}
    record = folder / _RECORD
    earlier = set(record.read_text(errors="replace").split()) if record.is_file() else set()
    digests = [file_digest(file) for file in files]
    for file, digest in zip(files, digests, strict=True):
        place = folder / file.name
        if place in sources:
            raise UsageError(
                f"--save would overwrite {place}, which is one of the models to check. "
                "Choose a folder that git ignores, or one outside the repository."
            )
        if place.is_symlink() or (place.exists() and file_digest(place) not in {digest, *earlier}):
            raise UsageError(
                f"--save would overwrite {place}, which it did not write or which has been edited "
                "since. Move that file, or choose another folder."
            )
    (staging / _RECORD).write_text("\n".join(sorted({*earlier, *digests})) + "\n")
    for file in (staging / _RECORD, *files):
        file.replace(folder / file.name)


def save_reproducers(report: Report, folder: Path) -> Report:
    """Saves the smallest failing models, and returns the report with the names that they got."""
    try:
        results = [
            result.but(reproducer=_saved(result.reproducer, folder))
            if result.reproducer
            else result
            for result in report.results
        ]
    except OSError as error:
        raise TrtbotError(f"Cannot save reproducers in {folder}: {error.strerror}.") from None
    return report.but(results=results)


def _saved(reproducer: Reproducer, folder: Path) -> Reproducer:
    """Writes it under its name, which is numbered if another file has it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = wanted = folder / reproducer.file_name
    numbers = count(2)
    while os.path.lexists(path) and not _holds(path, reproducer.content):
        path = wanted.with_stem(f"{wanted.stem}-{next(numbers)}")
    if not os.path.lexists(path):
        with path.open("xb") as file:
            file.write(reproducer.content)
    command = reproducer.command.replace(wanted.name, path.name)
    return reproducer.but(file_name=path.name, command=command)


def _holds(path: Path, content: bytes) -> bool:
    plain = path.is_file() and not path.is_symlink()
    return plain and path.stat().st_size == len(content) and path.read_bytes() == content
