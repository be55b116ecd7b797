"""Names, in a failure that a trace can cause, the lines that PyTorch's tracer warned of."""

from collections.abc import Sequence

from trt_ci.results import Result
from trt_runner.check.judging import Assessment
from trt_runner.models.tracer_warnings import TracerWarning

_MOST_LINES = 3


def with_traced_lines(found: Assessment) -> list[Result]:
    """Returns the results with those lines, and without those that then add nothing."""
    results = found.results
    for name, model in found.head.items():
        if not (model.task and (warnings := model.task.tracer_warnings)):
            continue
        failures = [r for r in results if r.model == name and _may_be_traced_in(r)]
        base = found.base[name].task if name in found.base else None
        known = {warning.identity for warning in base.tracer_warnings} if base else set()
        suspects = {failure.id: _suspects(warnings, known, failure) for failure in failures}
        # Beside a mismatch with the reference, each warning is annotated at its own line.
        others = (suspects[failure.id] for failure in failures if failure.suite != "parity")
        named = {warning.place for each in others for warning in each[:_MOST_LINES]}
        results = [
            _naming(r, suspects[r.id]) if r in failures else r
            for r in results
            if not (failures and r.model == name and _adds_nothing(r, named))
        ]
    return results


def _may_be_traced_in(result: Result) -> bool:
    """Whether it shows at some sizes or inputs, as a size or a branch that was baked in does."""
    if result.status not in ("failed", "warned") or not result.failure:
        return False
    if result.suite == "shapes":
        return bool(result.shape or result.failure.places) or result.failure.kind == "samples-mix"
    is_frozen = result.suite == "contract" and result.detail[-1:] == ["frozen"]
    return is_frozen or (result.suite == "parity" and result.failure.kind == "mismatch")


def _adds_nothing(result: Result, named: set[str]) -> bool:
    """Whether it calls the warnings harmless or unchecked, or repeats one that a failure names."""
    if result.suite != "parity" or result.detail[:1] != ["tracer"]:
        return False
    if result.status == "warned":
        return result.detail[-1] in named
    return result.status == "passed" or bool(named)


def _suspects(
    warnings: Sequence[TracerWarning], on_base: set[str], failure: Result
) -> list[TracerWarning]:
    """Returns the likeliest causes. Libraries warn in healthy exports, so only their new ones."""
    # An assertion computes nothing.
    warnings = [w for w in warnings if not w.code.startswith("assert")]
    new = [w for w in warnings if w.identity not in on_base]
    own = [w for w in warnings if w.is_own]
    if failure.change == "unchanged":
        return [w for w in own if w not in new]
    return [w for w in new if w.is_own] or (new if failure.base else []) or own


def _naming(failure: Result, suspects: Sequence[TracerWarning]) -> Result:
    if not suspects:
        return failure
    first = suspects[0]
    lines = [
        f"PyTorch's tracer warned at {w.place}{f' of `{w.code}`' if w.code else ''}: {w.text}."
        for w in suspects[:_MOST_LINES]
    ]
    if more := len(suspects[_MOST_LINES:]):
        lines.append(f"It warned of {more} more.")
    others = f" and {len(suspects) - 1} more" if suspects[1:] else ""
    return failure.but(
        message=" ".join([failure.message, *lines]),
        summary=failure.summary and f"{failure.summary}; tracer warning at {first.place}{others}",
        location=first.location if first.is_own and not others else failure.location,
    )
