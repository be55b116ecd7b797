"""Users' own inputs, from an .npz or a folder of them, cut into batches that fit the profile."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trt_ci.errors import TrtbotError
from trt_ci.wording import count, file_size, listing
from trt_runner.backends.worker.backend import Tensors
from trt_runner.execution.batch import Batch
from trt_runner.execution.inputs.generate import Generator, dtype_of
from trt_runner.isolation.paths import OutsideRepositoryError, locate
from trt_runner.models.facts import ModelFacts, TensorSpec
from trt_runner.models.profiles import ShapeProfile, Sizes, elements

MAX_ARCHIVE_BYTES = 8_000_000_000


@dataclass(frozen=True)
class Archive:
    """The files behind one path of the config, as one model reads them."""

    root: Path
    relative: str
    facts: ModelFacts
    labels: str | None = None
    renamed: Mapping[str, str] = field(default_factory=dict)
    """For an array, the input that it stands for if this model has it under another name."""

    @cached_property
    def files(self) -> list[str]:
        """The file itself, or all in the folder and below it, by name."""
        try:
            folder = locate(self.root, self.relative)
        except OutsideRepositoryError:
            return [self.relative]  # Reading it says so.
        if not folder.is_dir():
            return [self.relative]
        found = (path.relative_to(folder).as_posix() for path in folder.rglob("*.[nN][pP][zZ]"))
        # Hidden files are an editor's or a file manager's, such as the ._a.npz of macOS.
        if not (names := sorted(name for name in found if "/." not in f"/{name}")):
            raise TrtbotError(
                f"The folder {self.relative} holds no .npz. Save each sample there with "
                "numpy.savez, or fetch them with `prepare`."
            )
        return [f"{self.relative}/{name}" for name in names]

    @cached_property
    def first(self) -> Tensors:
        """The arrays of its first file. A folder may be larger than memory, so no other is kept."""
        return self.read(self.files[0])

    def spread(self, most: int) -> list[str]:
        """Returns at most so many files, from small to large, so that their shapes differ."""
        if len(self.files) <= most:
            return self.files
        by_size = sorted(self.files, key=lambda file: (self.root / file).lstat().st_size)
        return [by_size[round(place)] for place in np.linspace(0, len(by_size) - 1, most)]

    def read(self, file: str) -> Tensors:
        """Returns a file's arrays by input. With one input, a lone array needs no name."""
        arrays, inputs = read_archive(self.root, file), self.facts.inputs
        arrays = {self.renamed.get(name, name): array for name, array in arrays.items()}
        unlabeled = [name for name in arrays if name != self.labels]
        if len(inputs) == len(unlabeled) == 1:
            arrays[inputs[0].name] = arrays[unlabeled[0]]
        lacking = {
            s.name: len(s.dims or []) - arrays[s.name].ndim for s in inputs if s.name in arrays
        }
        if file != self.relative and 1 in lacking.values():
            # In a folder, a file may hold one sample without its batch axis.
            return {
                n: array[None] if lacking.get(n, 1) == 1 else array for n, array in arrays.items()
            }
        return arrays


def read_archive(root: Path, relative: str) -> Tensors:
    try:
        path = locate(root, relative)
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_ARCHIVE_BYTES:
                raise TrtbotError(
                    f"{relative} unpacks to more than {file_size(MAX_ARCHIVE_BYTES)}."
                )
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(arrays[name]) for name in arrays.files}
    except OutsideRepositoryError as error:
        raise TrtbotError(f"{error}. Commit the file itself.") from None
    except FileNotFoundError:
        raise TrtbotError(f"{relative} does not exist. Commit it, or correct its path.") from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise TrtbotError(
            f"{relative} is no .npz of plain arrays ({error}). Save it with numpy.savez; if it is "
            "a Git LFS pointer, run `git lfs pull`."
        ) from None


def batches(
    arrays: Tensors, shown: str, profiles: list[ShapeProfile], generator: Generator | None
) -> Iterator[Batch]:
    """Cuts a file's arrays into batches. ``generator`` makes the inputs that it lacks."""
    specs = [spec for spec in profiles[0].inputs if spec.name in arrays]
    if not specs:
        wanted = listing([spec.name for spec in profiles[0].inputs])
        raise TrtbotError(
            f"{shown} has {listing(list(arrays)) or 'nothing'}, but the model's inputs are "
            f"{wanted}. Name each array after its input."
        )
    problems = []
    for index, profile in enumerate(profiles):
        try:
            cut = list(_cut(arrays, specs, profile))
        except ValueError as error:
            problems.append(str(error))
            continue
        for batch in cut:
            lacks = len(specs) < len(profile.inputs)
            feed = generator.feed(profile, batch.sizes) if generator and lacks else {}
            own = {spec.name: _as_input(batch.feed[spec.name], spec, shown) for spec in specs}
            yield replace(batch, feed=feed | own, profile_index=index)
        return
    raise TrtbotError(f"In {shown}, {problems[0]}. Correct the file or `dims`.")


def _as_input(array: NDArray[Any], spec: TensorSpec, shown: str) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        cast = np.asarray(array.astype(dtype_of(spec)))
    if cast.dtype.kind in "biu" and (lost := array[cast != array]).size:
        raise TrtbotError(
            f"In {shown}, {spec.name} holds {lost[0]:g}, but the model takes {spec.dtype}. Save "
            "the inputs as the model gets them."
        )
    return cast


def _cut(arrays: Tensors, specs: list[TensorSpec], profile: ShapeProfile) -> Iterator[Batch]:
    lead = max(specs, key=lambda spec: arrays[spec.name].ndim)
    first, axes = arrays[lead.name], profile.axes[lead.name]
    total = len(first) if first.ndim else 1
    if total == 0:
        raise ValueError(f"{lead.name} has no rows")
    stacked, start = first.ndim == len(axes) + 1, 0
    while start < total:
        size = _batch_size(axes[0], profile, total - start) if axes and not stacked else 1
        given = {}
        for spec in specs:
            array, own_axes = arrays[spec.name], profile.axes[spec.name]
            shares_rows = array.ndim and own_axes[:1] == axes[:1]
            if array.ndim == len(own_axes) + 1 and len(array) == total:
                given[spec.name] = np.asarray(array[start])
            elif shares_rows and len(array) == total:
                given[spec.name] = array[np.arange(start, start + size) % total]
            elif shares_rows and not stacked and isinstance(axes[0], str):
                raise ValueError(
                    f"{lead.name} has {count(total, 'row')}, and {spec.name} has {len(array):,}"
                )
            else:
                given[spec.name] = array
        stop, sizes = min(start + size, total), _sizes_of(given, specs, profile)
        yield Batch(given, sizes, 0, slice(start, stop), start + size - stop, stacked)
        start = stop


def _batch_size(axis: int | str, profile: ShapeProfile, left: int) -> int:
    """Returns the allowed size that takes most of the rows left, with the least padding."""
    if isinstance(axis, int):
        return max(1, axis)
    if (dim := profile.dims.get(axis)) is None:
        return left
    return max(1, dim.min, min(dim.max, left + -left % dim.multiple_of))


def _sizes_of(given: Tensors, specs: list[TensorSpec], profile: ShapeProfile) -> Sizes:
    sizes = profile.corner("opt")
    for spec in specs:
        array, axes = given[spec.name], profile.axes[spec.name]
        misfit = ValueError(
            f"{spec.name} has the shape {list(array.shape)}, which does not fit {spec.describe()}"
        )
        if array.ndim != len(axes) or array.dtype.kind not in "biuf":
            raise misfit
        if spec.is_shape:
            sizes |= dict(zip(elements(spec), map(int, array.flat), strict=False))
        for axis, size in zip(axes, array.shape, strict=True):
            if isinstance(axis, int) and axis != size:
                raise misfit
            if isinstance(axis, str) and (dim := profile.dims.get(axis)):
                if axis in profile.sources and not dim.min <= size <= dim.max:
                    raise ValueError(
                        f"{spec.name} has {axis}={size}, outside its profile of {dim.min}–{dim.max}"
                    )
                sizes[axis] = size
    return sizes
