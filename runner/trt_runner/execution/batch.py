"""What goes into one run of a model, with any calls before it, and a first look at its outputs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

import numpy as np

from trt_runner.backends.worker.backend import Tensors
from trt_runner.models.calls import CALL, joined
from trt_runner.models.profiles import ShapeProfile, Sizes

LAST_CALLS = (2, 4, 8)


@dataclass(frozen=True)
class Batch:
    feed: Tensors
    sizes: Sizes
    profile_index: int = 0
    rows: slice = field(default_factory=lambda: slice(0))
    """The archive's rows that it holds."""
    padding: int = 0
    """How many more rows follow those in the feed, to fit the profile."""
    stacked: bool = False
    """Its one row of the archive is the whole feed."""


def has_nan(outputs: Tensors) -> list[str]:
    """Returns the names of the outputs that hold a NaN."""
    arrays = ((name, value) for name, value in outputs.items() if isinstance(value, np.ndarray))
    return [name for name, values in arrays if values.dtype.kind == "f" and np.isnan(values).any()]


def later_calls(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yields a few later calls of a run through these batches, which repeat if they are too few.

    Each holds the calls before it, and its sizes tell which it is.
    """
    # Each profile has a compiled module, and so a state, of its own.
    first = list(islice(batches, LAST_CALLS[-1]))
    usable = cycle(batch for batch in first if batch.profile_index == first[0].profile_index)
    run = list(islice(usable, LAST_CALLS[-1]))
    for count in LAST_CALLS if run else ():
        last, feed = run[count - 1], joined([batch.feed for batch in run[:count]])
        yield replace(last, feed=feed, sizes=last.sizes | {CALL: count})


def smallest_filled(profile: ShapeProfile) -> Sizes:
    """Returns the smallest sizes that leave no input empty, at which a cache lasts longest."""
    return {name: dim.min or min(dim.multiple_of, dim.max) for name, dim in profile.dims.items()}
