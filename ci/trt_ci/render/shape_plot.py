"""The sizes at which a model works and fails, drawn as a range for each dimension."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from trt_ci.render.figures import shape_label
from trt_ci.render.plots import Plot, Row, Span, dimension_axis, mark
from trt_ci.report import Environment
from trt_ci.results import Result, SizeRange
from trt_ci.summary.evidence import evidence
from trt_ci.summary.selection import grouped, is_probe
from trt_ci.summary.standing import PASSED, is_failing, standing, worst
from trt_ci.wording import count, listing

_MOST_SPANS = 128


def fails_at_a_shape(result: Result) -> bool:
    """Returns whether the file fails there as exported, and not only at a lower precision."""
    return bool(result.shape) and result.own_precision and is_failing(result)


def shape_plots(results: Sequence[Result], environment: Environment) -> list[Plot]:
    """Returns a plot for each of a model's profiles."""

    def profile_of(result: Result) -> str:
        return result.parent_id if result.shape else result.id

    own = [r for r in results if r.profile or (is_probe(r) and r.shape)]
    by_profile = grouped(own, profile_of)
    for result in results:
        if fails_at_a_shape(result) and not result.profile:
            # A failure that another check found belongs with the first profile.
            key = result.parent_id if result.parent_id in by_profile else next(iter(by_profile), "")
            by_profile.setdefault(key, []).append(result)
    return [_plot(each, environment) for each in by_profile.values()]


def _plot(results: Sequence[Result], environment: Environment) -> Plot:
    probes = [result for result in results if is_probe(result)]
    failing = [result for result in results if is_failing(result)]
    swept = next((r.metrics for r in results if "swept_shapes" in r.metrics), {})
    complete = bool(swept) and swept["swept_shapes"] == swept.get("profile_shapes")
    rows = [
        _dimension(name, sizes, probes, failing, complete=complete)
        for name, sizes in _ranges(results).items()
    ]
    rows += [Row(shape_label(result), result.brief, standing(result)) for result in failing]
    where = ", ".join(dict.fromkeys(evidence(probe, environment) for probe in probes))
    title = f"Ran at {count(len(probes), 'shape')} ({where})" if probes else "No shape ran"
    if swept:
        title += f"; swept {'all ' * complete}{count(int(swept['swept_shapes']), 'shape')}"
    profile = probes[0].detail[:-1] if probes else []
    return Plot("".join(f"Profile {name}: " for name in profile) + title, rows)


def _ranges(results: Sequence[Result]) -> dict[str, SizeRange]:
    """Returns the profile's ranges. In a report that lacks them, they are those of its shapes."""
    tried = grouped((item for result in results for item in result.shape.items()), lambda i: i[0])
    ranges = {name: SizeRange(min=min(own)[1], max=max(own)[1]) for name, own in tried.items()}
    return next((result.profile for result in results if result.profile), ranges)


def _dimension(
    name: str,
    sizes: SizeRange,
    probes: Sequence[Result],
    failing: Sequence[Result],
    *,
    complete: bool,
) -> Row:
    blamed = [result for result in failing if name in _to_blame(result)]
    limited = [result for result in blamed if name in result.works_at or _failing_sizes(result)]
    limits = [result.works_at[name] for result in blamed if name in result.works_at]
    edges = [edge for limit in limits for edge in (limit.max, limit.min)]
    axis = dimension_axis(sizes.min, sizes.max, edges)

    def span(low: int, high: int, tone: str) -> Span:
        """Returns a stretch in which each size reaches halfway to its neighbors."""
        half = sizes.multiple_of / 2
        ends = (axis.place(low - half), axis.place(high + half))
        return Span(*(ends if sizes.min < sizes.max else (0.0, 1.0)), tone)

    # Only a sweep or a known limit speaks for the sizes that were not run.
    is_known = complete or bool(blamed and limited == blamed)
    spans = [span(sizes.min, sizes.max, "good" if is_known else "quiet")]
    spans += [span(*run, standing(r).tone) for r in limited for run in _runs(r, name, sizes)]
    ran = {} if is_known else {r.shape[name]: r for r in probes if name in r.shape}
    marks = [
        mark(result, axis.place(size), f"{name}={size} {'works' if is_probe(result) else 'fails'}")
        for result in (*ran.values(), *(r for r in blamed if r not in limited))
        for size in [result.shape[name]]
    ]
    extent = _extent(sizes)
    if blamed:
        reading = "; ".join(dict.fromkeys(_reading(result, name, sizes) for result in blamed))
    elif failing:
        reading = "not the cause"
    else:
        reading = "fits at every size" if complete else f"runs at {count(len(ran), 'size')} tried"
    row_standing = worst(blamed) if blamed else PASSED
    return Row(f"{name} {extent}", reading, row_standing, marks, axis.ticks, spans)


def _reading(result: Result, name: str, sizes: SizeRange) -> str:
    if limit := result.works_at.get(name):
        return f"works only at {_extent(limit)}"
    runs = [_extent(SizeRange(min=low, max=high)) for low, high in _runs(result, name, sizes)]
    return f"fails at {listing(runs or [str(result.shape[name])], 4)}"


def _extent(sizes: SizeRange) -> str:
    ends = f"{sizes.min}–{sizes.max}" if sizes.min < sizes.max else str(sizes.min)
    return ends + (f", multiples of {sizes.multiple_of}" if sizes.multiple_of > 1 else "")


def _runs(result: Result, name: str, sizes: SizeRange) -> Iterator[tuple[int, int]]:
    """Yields the first and last size of each stretch that fails."""
    step = sizes.multiple_of
    if limit := result.works_at.get(name):
        stride = limit.multiple_of
        # More gaps than can be told apart are drawn as fewer, in the same proportion.
        scale = 1 + (limit.max - limit.min) // stride // _MOST_SPANS
        starts = range(limit.min, limit.max, stride * scale) if stride > step else ()
        gaps = [(at + step * scale, min(at + stride * scale, limit.max) - step) for at in starts]
        runs = [(sizes.min, limit.min - step), *gaps, (limit.max + step, sizes.max)]
        yield from ((low, high) for low, high in runs if low <= high)
        return
    for _, run in groupby(enumerate(_failing_sizes(result)), lambda at: at[1] - at[0] * step):
        own = [size for _, size in run]
        yield own[0], own[-1]


def _failing_sizes(result: Result) -> list[int]:
    return result.failure.sizes if result.failure else []


def _to_blame(result: Result) -> list[str]:
    """Returns the dimensions that a failure depends on: all of them, unless it says which."""
    places = result.failure.places if result.failure else []
    return [name for place, name in enumerate(result.shape) if not places or place in places]
