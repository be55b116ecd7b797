"""Gathers the failing probes that no sweep explains by their cause, and bisects each to a limit."""

from dataclasses import dataclass, field
from functools import partial

from trt_runner.models.profiles import ShapeProfile, Sizes
from trt_runner.suites.shapes.worker.conditions import Condition
from trt_runner.suites.shapes.worker.limits import Limit, Verdict, culprits, find_limit
from trt_runner.suites.shapes.worker.trial import ProbeFailure, Trials


@dataclass
class Finding:
    failure: ProbeFailure
    sizes: Sizes
    """The first probe that showed it."""
    cause: Sizes
    """The part of that shape which matters. Empty if no shape works."""
    limits: dict[str, Limit] = field(default_factory=dict)

    tied_with: Sizes = field(default_factory=dict)
    """Set where the cause's size works at other sizes of these dimensions."""
    condition: Condition | None = None
    """All the shapes that have it, where a sweep found it."""

    def explains(self, failure: ProbeFailure, sizes: Sizes) -> bool:
        # A baked size fails outright at some sizes, and at others only gives a wrong shape.
        follows = failure.cause.kind == "declaration"
        if follows and failure.tag == self.failure.tag:
            return True
        if not self.limits:
            return failure.cause == self.failure.cause and (
                not self.cause or failure.tag == self.failure.tag
            )
        broken = any(not limit.allows(sizes[name]) for name, limit in self.limits.items())
        return broken and (follows or failure.cause == self.failure.cause)


def gather(profile: ShapeProfile, probes: list[Sizes], trials: Trials) -> list[Finding]:
    working = [sizes for sizes in probes if not trials.at(sizes)]
    failing = [(failure, sizes) for sizes in probes if (failure := trials.at(sizes))]
    findings: list[Finding] = []
    for failure, sizes in sorted(failing, key=lambda pair: pair[0].cause.kind == "declaration"):
        if any(finding.explains(failure, sizes) for finding in findings):
            continue
        found = _explore(profile, failure, sizes, working, trials)
        twins = [
            f for f in findings if f.limits and found.limits and f.failure.place == failure.place
        ]
        if twins:
            twins[0].limits |= found.limits
        else:
            findings.append(found)
    return findings


def _explore(
    profile: ShapeProfile, failure: ProbeFailure, sizes: Sizes, working: list[Sizes], trials: Trials
) -> Finding:
    if not working:
        return Finding(failure, sizes, {})
    anchor = working[0]

    def works(candidate: Sizes) -> Verdict:
        found = trials.at(candidate)
        return True if found is None else False if found.cause == failure.cause else None

    def works_along(name: str, size: int) -> Verdict:
        return works(anchor | {name: size})

    cause = culprits(sizes, anchor, works)
    finding = Finding(trials.at(anchor | cause) or failure, sizes, cause)
    # Where several dimensions each fail alone, as an odd height and an odd width do, all are found.
    for name in sizes if len(cause) == 1 else ():
        here = trials.at(anchor | {name: sizes[name]})
        if not (here and (name in cause or here.place == failure.place)):
            continue
        limit = find_limit(
            name, profile.dims[name], anchor[name], sizes[name], partial(works_along, name)
        )
        beyond = [other for other in working if not limit.allows(other[name])]
        if beyond and not limit.examples:
            # It is no limit of this dimension alone.
            others = {
                n: anchor[n]
                for n, size in beyond[0].items()
                if n not in cause and size != anchor[n]
            }
            return Finding(finding.failure, sizes, cause, tied_with=others)
        finding.limits[name] = limit
    return finding
