"""Picks and groups results by their kind."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from trt_ci.report import Report
from trt_ci.results import Result

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: defaultdict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def compared(report: Report) -> bool:
    """Returns whether the results were judged against a base."""
    return report.base is not None or any(result.change for result in report.results)


def is_probe(result: Result) -> bool:
    """Returns whether it is a shape that works. There are dozens, so they are only counted."""
    return result.role == "probe" and result.status == "passed"


def unbuilt_models(results: Iterable[Result]) -> set[str]:
    """Returns the models that the builder rejected, even under a rule, and that have no plan."""
    rejected, built = set[str](), set[str]()
    for result in results:
        if result.status in ("failed", "xfailed") and result.evidence == "built":
            rejected |= {result.model} if result.own_precision else set()
        if result.evidence == "executed" or "plan_bytes" in result.metrics:
            built.add(result.model)
    return rejected - built


def passes(results: Sequence[Result]) -> list[Result]:
    """Returns the passes, less those that claim a build of a model which does not build."""
    unbuilt = unbuilt_models(results)
    passed = (result for result in results if result.status == "passed")
    return [r for r in passed if not (r.evidence == "built" and r.model in unbuilt)]
