"""What a second export of head shows of a drift from base, and how that reads."""

from trt_ci.results import Record, Result
from trt_ci.wording import count, listing
from trt_runner.backends.task import Task

_BEYOND_NOISE = 10
"""A drift is real if it is so many times that between two exports."""


class Exports(Record):
    head: Task
    again: Task
    """Head, exported a second time."""
    base: Task


class Noise(Record):
    """How two exports of head differ, if their outputs do."""

    largest_error: float | None = None
    varying: list[str] = []
    """The weights that differ between them."""
    changed: list[str] = []
    """The other weights that are not base's."""
    same_graph: bool = True
    """Head has base's graph."""


def with_noise(drift: Result, command: str, noise: Noise) -> Result:
    """Returns the drift with a remark on an export that is not deterministic."""
    weights = f"other weights ({listing(noise.varying, 3)})" if noise.varying else "another model"
    remark = (
        f"The export `{command}` is not deterministic: a second run on the same files gave "
        f"{weights}. Seed it, or load all of its weights."
    )
    error = drift.metrics.get("largest_error")
    if error and noise.largest_error and error > _BEYOND_NOISE * noise.largest_error:
        return drift.with_remark(f"{remark} That explains only a small part.")
    sentences = [remark, "Until then its outputs cannot be compared with base's."]
    summary = "the export is not deterministic"
    if noise.changed:
        changed = f"{count(len(noise.changed), 'weight')} changed"
        sentences.insert(0, f"{changed}: {listing(noise.changed, 3)}.")
        summary = f"{changed}; {summary}"
    elif not noise.same_graph:
        sentences.insert(0, "The graph changed.")
        summary = f"the graph changed; {summary}"
    if drift.status == "failed":
        sentences.append("So the config's `drift` cannot be met. Accept this if it is intended.")
    return drift.but(message=" ".join(sentences), summary=summary, metrics={}, nodes=[])
