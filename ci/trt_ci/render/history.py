"""A model's past on the default branch, as the report page shows it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from trt_ci.render.figures import amount, metric_name, scores_a_share
from trt_ci.results import Result
from trt_ci.summary.findings import check_title
from trt_ci.summary.selection import grouped
from trt_ci.summary.standing import ERROR, NOT_RUN, PASSED, WARNING, Standing, standing
from trt_ci.wording import score

MOST_COMMITS = 30
_LEAST_SPAN = 0.2
_TRACKED_METRICS = ("score", "median_ms", "tolerance_ratio", "max_abs_error", "plan_bytes")
# The default max_drop, as a share of right answers, and a twentieth of any other score.
_SHARE_DROP, _OTHER_MOVE = 0.01, 0.05
# A commit of the default branch has no base, so its own check cannot tell that a score fell.
SCORE_MOVED = Standing(WARNING.rank, "score fell or moved", "warning", "▼", WARNING.emoji)


@dataclass(frozen=True)
class HistoryPoint:
    """What one commit of the default branch gave."""

    commit: str
    when: datetime
    results: Sequence[Result]
    problem: str | None = None
    """Why its check could not be done, or not in full."""

    @cached_property
    def obstacle(self) -> str | None:
        """The problem, or else an error that concerns every model, such as an invalid config."""
        errors = (r.brief for r in self.results if r.status == "error" and not r.model)
        return self.problem or next(errors, None)


@dataclass(frozen=True)
class Cell:
    """One track at one commit."""

    point: HistoryPoint
    standing: Standing
    text: str
    value: float | None = None


@dataclass
class Track:
    """One suite at one precision, or all of a model's checks. Cells run from the oldest."""

    name: str
    cells: list[Cell] = field(default_factory=list)

    @property
    def line(self) -> list[tuple[int, float]]:
        values = {at: cell.value for at, cell in enumerate(self.cells) if cell.value is not None}
        return list(zip(values, _heights(list(values.values())), strict=True)) if values else []

    @property
    def eventful(self) -> bool:
        return any(cell.standing < PASSED or cell.value is not None for cell in self.cells)


def arrange(points: Sequence[HistoryPoint], models: Sequence[str]) -> dict[str, list[Track]]:
    """Returns each model's tracks: its whole check, then those with a failure or a figure."""
    commits = sorted(points, key=lambda point: point.when)[-MOST_COMMITS:]
    by_model = [grouped(point.results, lambda result: result.model) for point in commits]
    stopped = bool(commits and commits[-1].obstacle)
    return {
        model: _tracks(commits, [each.get(model, []) for each in by_model])
        for model in models
        if model and (stopped or any(model in each for each in by_model))
    }


def legend(history: dict[str, list[Track]]) -> list[Standing]:
    cells = (cell for tracks in history.values() for track in tracks for cell in track.cells)
    return sorted({cell.standing for cell in cells})


def _tracks(commits: Sequence[HistoryPoint], results: Sequence[list[Result]]) -> list[Track]:
    by_title = [grouped(each, check_title) for each in results]
    tracks = []
    for title in dict.fromkeys(title for each in by_title for title in each):
        own = [each.get(title, []) for each in by_title]
        recorded = {name for each in own for result in each for name in result.metrics}
        metric = next((name for name in _TRACKED_METRICS if name in recorded), "")
        cells = [
            _cell(point, own[at], metric, _score_news(own, results, at))
            for at, point in enumerate(commits)
        ]
        tracks.append(Track(title, cells))
    whole = Track("all checks", [_whole(p, tracks, at) for at, p in enumerate(commits)])
    return [whole, *(track for track in tracks if track.eventful)]


def _cell(point: HistoryPoint, results: list[Result], metric: str, news: str) -> Cell:
    if not results:
        return Cell(point, NOT_RUN, "not checked")
    gravest = min(results, key=standing)
    mark, text, value = standing(gravest), standing(gravest).word, None
    if measured := [result for result in results if metric in result.metrics]:
        shown = max(measured, key=lambda result: result.metrics[metric])
        value = shown.metrics[metric]
        figure = f"{metric_name(metric)} {amount(value, metric, shown)}"
        text = shown.summary if metric == "score" and shown.summary else figure
        text += " (CPU estimate)" if shown.estimate else ""
    if mark < PASSED:
        text = gravest.brief
    if news:
        mark, text = min(mark, SCORE_MOVED), f"{text}; {news}"
    return Cell(point, mark, text, value)


def _whole(point: HistoryPoint, tracks: Sequence[Track], at: int) -> Cell:
    cells = [(track.cells[at], track.name) for track in tracks]
    unchecked = _cell(point, [], "", ""), ""
    gravest, name = min(cells, key=lambda pair: pair[0].standing, default=unchecked)
    if point.obstacle and gravest.standing > ERROR:
        return Cell(point, ERROR, point.obstacle)
    text = f"{name}: {gravest.text}" if gravest.standing < PASSED else gravest.standing.word
    return Cell(point, gravest.standing, text)


def _score_news(own: Sequence[list[Result]], model: Sequence[list[Result]], at: int) -> str:
    """Returns how a score has moved. The file's own is followed across precisions."""
    for metric, past in (("reference_score", model), ("score", own)):
        now = next((result for result in own[at] if metric in result.metrics), None)
        if not (
            now and (earlier := [r for each in past[:at] for r in each if metric in r.metrics])
        ):
            continue
        value, last = now.metrics[metric], earlier[-1].metrics[metric]
        if scores_a_share(now):
            shares = [result.metrics[metric] for result in earlier if scores_a_share(result)]
            if round((best := max(shares, default=0)) - value, 9) > _SHARE_DROP:
                return f"down from {score(best, is_share=True)}"
        elif abs(value - last) > _OTHER_MOVE * abs(last):
            return f"moved from {score(last, is_share=False)}"
    return ""


def _heights(values: Sequence[float]) -> list[float]:
    """Returns each value's height from 0 to 1, in such a way that a small change stays small."""
    # Halved, so that the distance between two finite numbers is finite too.
    low, high = min(values) / 2, max(values) / 2
    span = max(high - low, _LEAST_SPAN * abs(high))
    return [0.5 + (value / 2 - (low + high) / 2) / span if span else 0.5 for value in values]
