"""Tells which files a check reads for a model, without loading a model library."""

import mmap
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from trt_ci.config.schema import Model
from trt_ci.formats import is_program
from trt_runner.isolation.paths import spellings

# In protobuf, an entry with the key "location" and then its value's length. The tag before it
# tells a tensor's `external_data` (field 13) from metadata with the same key.
_LOCATION = re.compile(
    rb"\x0a\x08location\x12(?:(?<=\x6a.{12})|(?<=\x6a[\x80-\xff].{12}))([\x80-\xff]?[\x00-\x7f])",
    re.DOTALL,
)


def calls_code(model: Model) -> bool:
    """Returns whether the check calls the repository's Python, which may read any file."""
    own_metric = model.dataset and model.dataset.own_metric
    return bool(model.reference or own_metric or is_program(model.path))


def data_files(models: Iterable[Model]) -> list[str]:
    """Returns the paths of the models' samples and datasets."""
    named = ((model.samples, model.dataset.path if model.dataset else None) for model in models)
    return [path for paths in named for path in paths if path]


def external_data(root: Path, model: str) -> list[str]:
    """Returns the files in or below an ONNX model's folder that hold its weights.

    Paths start at ``root``. A model that cannot be read has none, and loading it names the cause.
    """
    if is_program(model):
        return []
    try:
        file = next(filter(Path.is_file, map(root.joinpath, spellings(model))))
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
            locations = set(_locations(data))
    except (OSError, StopIteration, ValueError):
        return []
    below = (name for name in locations if name.split("/")[0] not in ("", ".", ".."))
    return sorted(posixpath.join(posixpath.dirname(model), name) for name in below)


def _locations(data: mmap.mmap) -> Iterator[str]:
    end = 0
    while entry := _LOCATION.search(data, end):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(entry[1]))
        end = entry.end() + length
        yield posixpath.normpath(os.fsdecode(data[entry.end() : end]))
