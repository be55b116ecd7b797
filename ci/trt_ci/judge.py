"""Judges head's results against base's: regressed, fixed, unchanged, new or removed."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator

from trt_ci.results import BaseOutcome, Failure, Result
from trt_ci.summary.selection import grouped
from trt_ci.vocabulary import Change

_FAILING = ("failed", "xfailed", "error")
_NOT_CLEAN = (*_FAILING, "warned")
_NOISE = 1.5
"""Retraining or another export moves the size of a known error by less than this factor."""

_Name = tuple[str, ...]
"""Which check a result is among those of one group, alike on both sides."""


def judge(head: list[Result], base: list[Result] | None) -> list[Result]:
    """Returns head's results with their change from base, and one for each check that is gone."""
    if base is None:
        return head
    before, after = grouped(base, _group), grouped(head, _group)
    judged = [
        result
        for group, results in after.items()
        for result in _judge_group(results, before.get(group, []))
    ]
    # A model that does not load has lost no checks; it has one failure.
    stopped = {r.model for r in head if r.prerequisite and r.status != "passed"}
    loaded = {result.model for result in head}
    for group, results in before.items():
        if group not in after and results[0].model not in stopped:
            judged += _removed([r for r in results if not (r.prerequisite and r.model in loaded)])
    return judged


def _group(result: Result) -> Hashable:
    return result.model, result.suite, None if result.own_precision else result.precision


def _name(result: Result) -> _Name:
    return tuple(result.detail)


def _cause(result: Result) -> Hashable:
    """Returns what is equal for two results that may show one failure."""
    failure = result.failure
    return (failure.kind, failure.subject) if failure else (_name(result),)


def _size(result: Result) -> Failure:
    return result.failure or Failure(kind="")


def covers(old: Result, new: Result) -> bool:
    """Whether base's failure accounts for all of head's. Names of nodes play no part."""
    if old.status == "warned" and new.status != "warned":
        return False
    before, now = _size(old), _size(new)
    more_nodes = Counter(n.operator for n in new.nodes) - Counter(n.operator for n in old.nodes)
    more_places = before.places and set(now.places) - set(before.places)
    more_sizes = before.places == now.places and spared(before, now.sizes)
    grown = any(e > _NOISE * before.errors.get(name, 0) for name, e in now.errors.items())
    # Curing the worst cause uncovers the next, at nodes that base's failure did not name.
    moved = more_nodes and not _has_shrunk(before.errors, now.errors)
    return now.extent <= before.extent and not (moved or more_places or more_sizes or grown)


def spared(failure: Failure, sizes: Iterable[int]) -> set[int]:
    """Returns those of the sizes at which it is known not to occur. It may list only its least."""
    last = max(failure.sizes, default=-math.inf)
    is_whole = 0 < len(failure.sizes) >= failure.extent
    return {size for size in sizes if is_whole or size < last}.difference(failure.sizes)


def _has_shrunk(before: dict[str, float], now: dict[str, float]) -> bool:
    """Whether no error has grown at all, and some error has fallen by more than noise."""
    fallen = any(_NOISE * now.get(name, 0) < error for name, error in before.items())
    return bool(now) and fallen and all(e <= before.get(name, 0) for name, e in now.items())


def _nearest(name: _Name, by_name: dict[_Name, Result]) -> Result | None:
    """Returns the result with this name, or the nearest one that sums it up."""
    while name and name not in by_name:
        name = name[:-1]
    return by_name.get(name)


def _outcome(result: Result | None) -> BaseOutcome | None:
    if result is None:
        return None
    return BaseOutcome(status=result.status, summary=result.brief, metrics=result.metrics)


def _judge_group(head: list[Result], base: list[Result]) -> list[Result]:
    old_by_name = {_name(result): result for result in base}
    unmatched = defaultdict(list)
    for result in sorted(base, key=lambda result: _size(result).extent):
        if result.status in _NOT_CLEAN:
            unmatched[_cause(result)].append(result)
    judged = []
    for new in head:
        old = same = old_by_name.get(_name(new))
        # A step that has both sides before it says itself how base did.
        change: Change = new.change or ("unchanged" if same or new.base else "new")
        if new.status in _NOT_CLEAN:
            alike = unmatched[_cause(new)]
            twin = next((result for result in alike if covers(result, new)), None)
            # Base's whole range tells more than that it ran at this one shape.
            context = _name(new)[:-1] if same and same.shape else _name(new)
            old = twin or next(iter(alike), None) or _nearest(context, old_by_name) or same
            old = old or (base[0] if base and new.prerequisite else None)
            if twin:
                alike.remove(twin)
            if twin and new.prerequisite and new.status == "failed":
                new = _unchecked(new)
            if twin and new.intended_if_on_base and new.status != "xfailed":
                new = _intended(new)
            if not base and new.intended_if_on_base and new.status == "failed":
                new = _maybe_intended(new)
            worse = new.status in ("failed", "error")
            if change != "removed":
                change = "unchanged" if twin else "regressed" if worse else "new"
        elif new.status == "passed" and same and same.status in _NOT_CLEAN:
            change = "fixed"
        judged.append(new.but(change=change, base=new.base or _outcome(old)))
    gone = [old for results in unmatched.values() for old in results if old.status in _FAILING]
    return _with_fixes(judged, gone)


def _unchecked(result: Result) -> Result:
    """Returns the failure as an error, since base never excuses a model that was not checked."""
    remark = "Base has the same trouble, so this model was not checked on either side."
    return result.but(status="error", message=f"{remark} {result.message}")


def _intended(result: Result) -> Result:
    message = f"As on base, so it is taken to be intended. {result.message}"
    same = BaseOutcome(status="passed", summary=result.brief)
    return result.but(status="passed", failure=None, message=message, base=same)


def _maybe_intended(result: Result) -> Result:
    """Returns a new model's failure as a warning, as it may be meant. A Dropout never is."""
    is_slip = any(node.operator == "Dropout" for node in result.nodes)
    return result if is_slip else result.but(status="warned")


def _with_fixes(head: list[Result], gone: list[Result]) -> list[Result]:
    """Shows base's failures that head has no result for, where head's results prove them gone."""
    names = {_name(result) for result in head}
    passes = {_name(result): result for result in head if result.status == "passed"}
    failures = [result for result in head if result.status in _FAILING]
    for old in (old for old in gone if _name(old) not in names):
        proof = _nearest(_name(old), passes)
        if not proof and old.prerequisite:
            proof = next(iter(passes.values()), None)
        if proof:
            fixed = proof.but(change="fixed", base=_outcome(old))
            head = [fixed if result.id == proof.id else result for result in head]
        elif failures and all(each.change == "unchanged" for each in failures) and old.evidence:
            message = f"Base's failure is gone ({old.brief}), though others remain."
            more = {"change": "fixed", "summary": "gone", "base": _outcome(old)}
            head = [*head, old.with_outcome("passed", old.evidence, message, **more)]
    return head


def _removed(results: list[Result]) -> Iterator[Result]:
    for old in results:
        if old.status not in ("warned", "not_run", "skipped"):
            yield old.with_outcome(
                "skipped",
                None,
                f"Base has this check ({old.brief}), and head does not.",
                change="removed",
                summary="no longer checked",
                base=_outcome(old),
            )
