"""Saves a report's smallest failing models, and replaces none of the user's files."""

import os
from itertools import count
from pathlib import Path

from trt_ci.errors import TrtbotError
from trt_ci.results import Report, Reproducer


def save_reproducers(report: Report, folder: Path) -> Report:
    """Returns the report with the names that they got, which are numbered where one was taken."""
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
