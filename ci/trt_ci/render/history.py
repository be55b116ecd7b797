"""A model's past on the default branch, as the report page shows it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from trt_ci.render import plots, wording
from trt_ci.render.digest import grouped
from trt_ci.results import Result
from trt_ci.vocabulary import Status

_MOST_COMMITS = 30
_TRACKED_METRICS = ("score", "median_ms", "max_abs_error", "plan_bytes")
_WORST_FIRST = list(wording.STATUS_WORDS)


@dataclass(frozen=True)
class HistoryPoint:
    """What one commit of the default branch gave."""

    commit: str
    when: datetime
    results: Sequence[Result]


@dataclass
class Track:
    """One suite at one precision. Both maps are keyed by the commit's place in ``commits``."""

    statuses: dict[int, Status] = field(default_factory=dict)
    metric: str = ""
    values: dict[int, float] = field(default_factory=dict)

    @property
    def line(self) -> list[tuple[int, float]]:
        return list(zip(self.values, plots.heights(list(self.values.values())), strict=True))


@dataclass(frozen=True)
class History:
    commits: list[HistoryPoint]
    """Oldest first."""
    tracks: dict[str, dict[str, Track]]
    """By model, then by the check's question."""


def arrange(points: Sequence[HistoryPoint]) -> History:
    commits = sorted(points, key=lambda point: point.when)[-_MOST_COMMITS:]
    tracks: defaultdict[str, defaultdict[str, Track]] = defaultdict(lambda: defaultdict(Track))
    for place, point in enumerate(commits):
        for results in grouped(point.results, lambda result: result.group).values():
            if model := results[0].model:
                _extend(tracks[model][wording.question(results[0])], place, results)
    return History(commits, {model: dict(rows) for model, rows in tracks.items()})


def _extend(track: Track, place: int, results: Sequence[Result]) -> None:
    track.statuses[place] = min((result.status for result in results), key=_WORST_FIRST.index)
    present = (name for name in _TRACKED_METRICS if any(name in r.metrics for r in results))
    track.metric = track.metric or next(present, "")
    if values := [r.metrics[track.metric] for r in results if track.metric in r.metrics]:
        track.values[place] = min(values) if track.metric == "score" else max(values)
