"""Batches that show what a program wrote into its buffers in the calls before."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import cycle, islice

from trt_runner.execution.batch import Batch
from trt_runner.models.calls import CALL, joined
from trt_runner.models.profiles import ShapeProfile, Sizes

LAST_CALLS = (2, 4, 8)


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
